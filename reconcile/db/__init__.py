"""Everything that differs between PostgreSQL and SQLite, and every use of Django's private parts."""

from contextlib import suppress
from typing import Any

from django.db import connection, connections

from reconcile.db import django_internals
from reconcile.db.base import Dialect
from reconcile.db.postgres import Postgres
from reconcile.db.sqlite import Sqlite

_DIALECTS = {"postgresql": Postgres(), "sqlite": Sqlite()}


def dialect(of: Any = connection) -> Dialect:
    """What to do on this connection's database. A host's database of another kind is left alone."""
    return _DIALECTS.get(of.vendor) or Dialect()


def configure(connection: Any, **_: Any) -> None:
    """Receives `connection_created`."""
    dialect(connection).configure(connection)


def disconnect() -> None:
    """Drop this thread's connections. The next query makes a new one."""
    for link in connections.all(initialized_only=True):
        if not django_internals.is_in_atomic(link):
            with suppress(Exception):
                link.close()
