"""Triggers that keep history from being changed or deleted.

They are put back after every migration rather than made by one, because SQLite drops a table's
triggers whenever Django rebuilds it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.apps import apps
from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from reconcile import db
from reconcile.db import django_internals
from reconcile.guard import Guard


def _of_operation(column: str) -> str:
    return (
        "EXISTS (SELECT 1 FROM reconcile_stage s JOIN reconcile_operation o ON o.id = s.operation_id "
        f"WHERE s.id = OLD.stage_id AND o.{column} IS NOT NULL)"
    )


def _unchanged(*columns: str) -> str:
    return " AND ".join(f"NEW.{column} = OLD.{column}" for column in columns)


_KEPT = _unchanged(
    "id", "stage_id", "at", "source", "kind", "attempt", "reference", "state_before", "state_after"
)
_ERASURE = (
    f"{_of_operation('erased_at')} AND NEW.reason = '' AND NEW.details = '{{}}' AND {_unchanged('actor')}"
)
_RENAMING = (
    "NEW.actor IN (SELECT target FROM reconcile_upkeepentry WHERE action = 'user_erased') "
    f"AND {_unchanged('reason', 'details', 'provider_ref')}"
)
_PURGED = _of_operation("purged_at")
_STAGE_PURGED = (
    "EXISTS (SELECT 1 FROM reconcile_operation o WHERE o.id = OLD.operation_id AND o.purged_at IS NOT NULL)"
)

_ENGINE = [
    Guard(
        "reconcile_operation",
        "DELETE",
        "An operation is never deleted: its identity must go on refusing its key.",
    ),
    Guard("reconcile_stage", "DELETE", "A stage goes only when its operation is purged.", _STAGE_PURGED),
    Guard("reconcile_attempt", "UPDATE", "A send marker cannot be changed."),
    Guard("reconcile_attempt", "DELETE", "A marker goes only when its operation is purged.", _PURGED),
    Guard(
        "reconcile_evidence",
        "UPDATE",
        "Evidence cannot be changed, only have its content erased.",
        f"{_KEPT} AND (({_ERASURE}) OR ({_RENAMING}))",
    ),
    Guard("reconcile_evidence", "DELETE", "Evidence goes only when its operation is purged.", _PURGED),
]


def _guards(connection: BaseDatabaseWrapper) -> list[Guard]:
    """A model adds its own with a `guards` attribute."""
    guards = _ENGINE + [guard for model in apps.get_models() for guard in _own(model)]
    tables = set(connection.introspection.table_names())
    return [guard for guard in guards if guard.table in tables]


def _own(model: Any) -> list[Guard]:
    listed = vars(model).get("guards")  # A host's model may use the name for something else.
    return [item for item in listed if isinstance(item, Guard)] if isinstance(listed, list | tuple) else []


def after_migrating(using: str, **signal: Any) -> None:
    if "plan" in signal:  # A flush sends the signal too, and has left the triggers in place.
        install(using)


def install(using: str) -> None:
    connection = connections[using]
    with transaction.atomic(using), connection.cursor() as cursor:
        for guard in _guards(connection):
            for statement in db.dialect(connection).create_trigger(guard):
                cursor.execute(statement)


def lift(using: str, **_: Any) -> None:
    """On SQLite, a trigger that names another table gets in the way of rebuilding or flushing it."""
    connection = connections[using]
    if db.dialect(connection).TRIGGERS_BLOCK_REBUILDS:
        with transaction.atomic(using), connection.cursor() as cursor:
            for guard in _guards(connection):
                cursor.execute(f"DROP TRIGGER IF EXISTS {guard.name}")


def let_flush_through(connection: BaseDatabaseWrapper, **_: Any) -> None:
    """Django empties a SQLite test database with DELETE, which the guards would refuse."""

    @contextmanager
    def lifted() -> Iterator[None]:
        lift(connection.alias)
        try:
            yield
        finally:
            install(connection.alias)

    if db.dialect(connection).TRIGGERS_BLOCK_REBUILDS:
        django_internals.wrap_flush(connection, lifted)
