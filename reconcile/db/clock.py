"""Time. Leases and windows are judged on the database's clock, which all workers share."""

import time
from datetime import UTC, datetime
from typing import Protocol

from django.conf import settings

from reconcile.db import dialect
from reconcile.db.base import Opening


class Clock(Protocol):
    def time(self) -> float: ...
    def sleep(self, seconds: float) -> None: ...


override: Clock | None = None  # Set by tests and the simulation.


def is_real() -> bool:
    """False under a test's clock, which timers and other threads cannot follow."""
    return override is None


def skips_waits() -> bool:
    """Whether `sleep` only moves a test's clock on."""
    return override is not None and getattr(override, "skips_waits", True)


def time_now(database_time: float | None = None) -> float:
    """`database_time` saves a query, where one that was just made has asked for `Dialect.NOW`."""
    return override.time() if override else database_time or dialect().time_now()


def local_time() -> float:
    """This machine's time, which costs no query. It is only for showing to people."""
    return (override or time).time()


def open_worker_transaction() -> Opening:
    """A test's transaction outlasts the worker's, so it is not given the worker's settings."""
    return Opening(override.time()) if override else dialect().open_worker_transaction()


def now() -> datetime:
    return as_datetime(time_now())


def as_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC if settings.USE_TZ else None)


def ticks() -> float:
    """Local elapsed time. Where it can, it counts a suspended machine too, because the lease does."""
    if override:
        return override.time()
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def sleep(seconds: float) -> None:
    if seconds > 0:
        (override or time).sleep(seconds)
