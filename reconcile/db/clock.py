"""Time. Leases and windows are judged on the database's clock, which all workers share."""

import time
from datetime import UTC, datetime
from typing import Protocol

from django.conf import settings
from django.db import connection


class Clock(Protocol):
    def time(self) -> float: ...
    def sleep(self, seconds: float) -> None: ...


override: Clock | None = None  # Set by tests and the simulation.

NOW_SQL = "extract(epoch FROM clock_timestamp())::float8"


def time_now() -> float:
    if override:
        return override.time()
    if connection.vendor != "postgresql":
        return time.time()  # SQLite has no server, so this machine's clock is the database's.
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {NOW_SQL}")
        return cursor.fetchone()[0]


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
