"""Prepared statements for a worker's turns, where planning takes PostgreSQL longer than running.

They are used only on a direct connection, because a pooler may give each transaction another session.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from django.db import connection

_wanted: ContextVar[bool] = ContextVar("reconcile_prepared", default=False)
_direct: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


@contextmanager
def statements() -> Iterator[None]:
    token = _wanted.set(connection.vendor == "postgresql")
    try:
        yield
    finally:
        _wanted.reset(token)


def run(sql: str, values: Sequence[Any] = ()) -> Any:
    """The statement's first row, if it gives any."""
    if _wanted.get() and _is_direct():
        link = connection.connection
        threshold, link.prepare_threshold = link.prepare_threshold, 0
        try:
            with connection.wrap_database_errors, psycopg.Cursor(link) as raw:
                raw.execute(sql.encode(), values)
                return raw.fetchone() if raw.description else None
        finally:
            link.prepare_threshold = threshold
    with connection.cursor() as cursor:
        cursor.execute(sql, list(values) or None)
        return cursor.fetchone() if cursor.description else None


def replan() -> None:
    """A plan that was made for a small table may not suit it now."""
    if connection.vendor == "postgresql" and _is_direct():
        run("DISCARD PLANS")


def _is_direct() -> bool:
    """A pooler tells its clients a process id of its own making."""
    link = connection.connection
    if link not in _direct:
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid()")
            _direct[link] = cursor.fetchone()[0] == link.info.backend_pid
    return _direct[link]
