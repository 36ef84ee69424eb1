"""Every use of a part of Django that its manual does not promise. Each function has a test of its own."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from functools import wraps
from typing import Any, TypeVar

import django.db
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Model, QuerySet
from django.db.models.base import ModelState

M = TypeVar("M", bound=Model)
_default: Any = django.db.connection
_inherited: list[Any] = []  # Never closed, since that would end the parent process's sessions.


def as_loaded(model: type[M], row: dict[str, Any]) -> M:
    """An instance that takes the dict for its own, as if read from the database. `from_db` is slower."""
    instance = model.__new__(model)
    state = row["_state"] = ModelState()
    state.adding, state.db = False, DEFAULT_DB_ALIAS
    instance.__dict__ = row
    return instance


def attach(instance: Model, name: str, related: Model) -> None:
    """Fill in a foreign key's object, without the checks that assigning it makes."""
    instance._state.fields_cache[name] = related


def sql_of(rows: QuerySet[Any, Any]) -> tuple[str, tuple[Any, ...]]:
    return rows.query.sql_with_params()


def as_parameter(moment: datetime) -> Any:
    return _default.ops.adapt_datetimefield_value(moment)


def as_timestamp(stored: datetime | str) -> float:
    """Of a time that a raw query gave. SQLite gives it with no zone, and perhaps as text."""
    moment = datetime.fromisoformat(stored) if isinstance(stored, str) else stored
    return moment.replace(tzinfo=moment.tzinfo or _default.timezone).timestamp()


def is_in_atomic(connection: Any = _default) -> bool:
    return connection.in_atomic_block


def atomic_depth() -> int:
    return len(_default.atomic_blocks)


def is_in_real_transaction(connection: Any) -> bool:
    """The transaction that Django wraps around a test does not count."""
    is_manual = connection.connection is not None and not (
        connection.in_atomic_block or connection.autocommit
    )
    return is_manual or any(not block._from_testcase for block in connection.atomic_blocks)


@contextmanager
def wrapping_on_commit(wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Replace each callback that this block gives to `on_commit` by what `wrap` makes of it."""
    before = len(_default.run_on_commit)
    yield
    added = _default.run_on_commit[before:]
    _default.run_on_commit[before:] = [(points, wrap(callback), robust) for points, callback, robust in added]


def execute_wrappers() -> list[Any]:
    return _default.execute_wrappers


def wrap_flush(connection: Any, around: Callable[[], AbstractContextManager[None]]) -> None:
    """Empty this connection's database inside `around()`. A second call changes nothing."""
    flush = connection.ops.execute_sql_flush

    @wraps(flush)
    def wrapped(statements: list[str]) -> None:
        with around():
            flush(statements)

    if not hasattr(flush, "__wrapped__"):
        connection.ops.execute_sql_flush = wrapped


def driver_connection(connection: Any = _default) -> Any:
    """The connection of psycopg or sqlite3, or None while there is none."""
    return connection.connection


def driver_errors() -> AbstractContextManager[None]:
    """Turns the driver's exceptions into Django's."""
    return _default.wrap_database_errors


def connect_outside_pool(**options: Any) -> Any:
    return _default.Database.connect(**_default.get_connection_params(), **options)


def second_connection() -> Any:
    return _default.copy()


def execute_on_server(connection: Any, sql: str) -> None:
    """Outside the connection's own database, as creating or dropping a database needs."""
    with connection._nodb_cursor() as cursor:
        cursor.execute(sql)


def switch_databases(databases: dict[str, Any]) -> None:
    """Have a forked process use these, in place of the DATABASES setting, from now on."""
    for wrapper in connections.all(initialized_only=True):
        _inherited.append(wrapper)
        del connections[wrapper.alias]
    settings.DATABASES = completed = connections.configure_settings(databases)
    connections.__dict__.update(settings=completed, _settings=completed)


def has_migrations_due(app: str | None = None) -> bool:
    executor = MigrationExecutor(_default)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes(app)))


def close_before_fork() -> None:
    """A pool is closed too, because its threads would not survive."""
    connection: Any
    for connection in connections.all(initialized_only=True):
        connection.close()
        if getattr(connection, "pool", None):
            connection.close_pool()


def has_seen_errors() -> bool:
    return _default.errors_occurred


def is_usable() -> bool:
    return _default.is_usable()


def is_in_memory() -> bool:
    return _default.is_in_memory_db()


def begin_immediately(connection: Any) -> None:
    """Have SQLite take its write lock when a transaction begins, where it can wait for it."""
    connection.transaction_mode = "IMMEDIATE"
