"""Limits on our own transactions, so that a worker which freezes or hangs keeps no lock for long."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, transaction
from psycopg.pq import TransactionStatus

from reconcile.db import clock
from reconcile.errors import ReconcileError

LOCK_WAIT = 5
IDLE = 15
# They are set for each transaction, because a pooler may give each another session.
LIMITS_SQL = (
    f"set_config('lock_timeout', '{LOCK_WAIT}s', true), "
    f"set_config('idle_in_transaction_session_timeout', '{IDLE}s', true)"
)
_SQLITE_STEPS_BETWEEN_CHECKS = 100_000

_limited: ContextVar[bool] = ContextVar("reconcile_limited", default=False)
_timed: ContextVar[bool] = ContextVar("reconcile_timed", default=False)


class TooLate(ReconcileError, DatabaseError):
    """The transaction has outlived its time."""


@contextmanager
def limited() -> Iterator[None]:
    """Give lock and idle limits to each transaction that this thread begins. A host's own is left alone."""
    connection = connections[DEFAULT_DB_ALIAS]
    if _limited.get() or connection.in_atomic_block:
        yield
        return
    token = _limited.set(True)
    try:
        with connection.execute_wrapper(_set_limits_first):
            yield
    finally:
        _limited.reset(token)


def _set_limits_first(execute: Callable[..., Any], sql: Any, values: Any, many: bool, context: Any) -> Any:
    connection = context["connection"]
    link = connection.connection
    if connection.vendor != "postgresql" or link.pgconn.transaction_status != TransactionStatus.IDLE:
        return execute(sql, values, many, context)
    if not link.autocommit:
        with connection.wrap_database_errors:
            link.execute(f"SELECT {LIMITS_SQL}")
    elif str(sql).startswith(("INSERT", "UPDATE", "DELETE")):  # On its own, it too can wait for a row.
        with transaction.atomic():
            return _set_limits_first(execute, sql, values, many, context)
    return execute(sql, values, many, context)


def can_be_timed() -> bool:
    """Whether the open transaction is ours alone, and has no time limit yet."""
    return _limited.get() and not _timed.get()


@contextmanager
def until_deadline(deadline: float, span: float) -> Iterator[None]:
    """For a local stage, inside its transaction. `deadline` is in local ticks, and `span` is as declared."""
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT set_config('statement_timeout', %s, true), "
                "set_config('idle_in_transaction_session_timeout', %s, true)",
                [str(max(round(span * 1000), 1))] * 2,
            )
    # A test's transaction is not ours to end, and its clock is not the timer's.
    if clock.override or len(connection.atomic_blocks) > 1:
        yield
        return
    with ended_after(deadline - clock.ticks(), f"It ran past its deadline of {span:g} s, and was undone."):
        yield


@contextmanager
def ended_after(seconds: float, message: str) -> Iterator[None]:
    """Around the host's code. Once the time is up, the open transaction can do nothing more, nor commit.

    PostgreSQL ends an idle transaction by itself. SQLite has no server, so a timer rolls it back.
    """
    connection = connections[DEFAULT_DB_ALIAS]
    limit = _TimeLimit(seconds, message, connection.connection if connection.vendor == "sqlite" else None)
    token = _timed.set(True)
    try:
        with connection.execute_wrapper(limit.execute):
            yield
    finally:
        _timed.reset(token)
        limit.lift()


class _TimeLimit:
    def __init__(self, seconds: float, message: str, sqlite: sqlite3.Connection | None) -> None:
        self._ends_at, self._message, self._sqlite = time.monotonic() + seconds, message, sqlite
        # Held for each statement: one that ran just after the rollback would commit by itself.
        self._lock = threading.RLock()
        self._lifted = self._rolled_back = False
        if sqlite:
            sqlite.set_progress_handler(self._should_interrupt, _SQLITE_STEPS_BETWEEN_CHECKS)
            self._timer = threading.Timer(seconds, self._roll_back, [sqlite])
            self._timer.daemon = True
            self._timer.start()

    def _is_up(self) -> bool:
        return self._rolled_back or time.monotonic() >= self._ends_at

    def _should_interrupt(self) -> bool:
        return self._is_up() and threading.current_thread() is not self._timer

    def execute(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            if self._is_up():
                raise TooLate(self._message)
            return execute(*arguments)

    def _roll_back(self, sqlite: sqlite3.Connection) -> None:
        with self._lock, suppress(sqlite3.ProgrammingError):  # The host's code may have closed it.
            if not self._lifted:
                self._rolled_back = True
                sqlite.rollback()

    def lift(self) -> None:
        with self._lock:
            self._lifted = True
        if self._sqlite:
            self._timer.cancel()
            with suppress(sqlite3.ProgrammingError):
                self._sqlite.set_progress_handler(None, 0)
        if self._is_up():
            raise TooLate(self._message)
