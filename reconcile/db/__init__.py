"""Everything that differs between PostgreSQL and SQLite, and every use of Django's private parts."""

from contextlib import suppress
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections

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


def unpooled_connection() -> Any:
    """A new one to the default database. It starts no pool, which a forked child would inherit."""
    made: Any = connections.create_connection(DEFAULT_DB_ALIAS)
    options = dialect(made).unpooled_options(made.settings_dict["OPTIONS"])
    made.settings_dict = {**made.settings_dict, "OPTIONS": options}
    return made


def disconnect() -> None:
    """Drop this thread's connections. The next query makes a new one."""
    for link in connections.all(initialized_only=True):
        if not django_internals.is_in_atomic(link):
            with suppress(Exception):
                link.close()
