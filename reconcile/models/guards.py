"""Triggers that keep history from being changed or deleted.

They are put back after every migration rather than made by one, because SQLite drops a table's
triggers whenever Django rebuilds it.
"""

from typing import Any

from django.apps import apps
from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from reconcile.guard import Guard


def _of_operation(column: str) -> str:
    return (
        "EXISTS (SELECT 1 FROM reconcile_stage s JOIN reconcile_operation o ON o.id = s.operation_id "
        f"WHERE s.id = OLD.stage_id AND o.{column} IS NOT NULL)"
    )


_KEPT = (
    "id",
    "stage_id",
    "at",
    "source",
    "kind",
    "attempt",
    "reference",
    "actor",
    "state_before",
    "state_after",
)
_ERASURE = " AND ".join(
    [
        _of_operation("erased_at"),
        "NEW.reason = ''",
        "NEW.details = '{}'",
        *(f"NEW.{c} = OLD.{c}" for c in _KEPT),
    ]
)
_RENAMING = " AND ".join(
    [
        "NEW.actor IN (SELECT target FROM reconcile_upkeepentry WHERE action = 'user_erased')",
        *(f"NEW.{c} = OLD.{c}" for c in (*_KEPT, "reason", "details", "provider_ref") if c != "actor"),
    ]
)
_PURGED = (
    "EXISTS (SELECT 1 FROM reconcile_operation o WHERE o.id = OLD.operation_id AND o.purged_at IS NOT NULL)"
)

_ENGINE = [
    Guard(
        "reconcile_operation",
        "DELETE",
        "An operation is never deleted: its identity must go on refusing its key.",
    ),
    Guard("reconcile_stage", "DELETE", "A stage goes only when its operation is purged.", _PURGED),
    Guard("reconcile_attempt", "UPDATE", "A send marker cannot be changed."),
    Guard(
        "reconcile_attempt",
        "DELETE",
        "A marker goes only when its operation is purged.",
        _of_operation("purged_at"),
    ),
    Guard(
        "reconcile_evidence",
        "UPDATE",
        "Evidence cannot be changed, only have its content erased.",
        f"({_ERASURE}) OR ({_RENAMING})",
    ),
    Guard(
        "reconcile_evidence",
        "DELETE",
        "Evidence goes only when its operation is purged.",
        _of_operation("purged_at"),
    ),
]


def _guards(connection: BaseDatabaseWrapper) -> list[Guard]:
    """A model adds its own with a `guards` attribute."""
    models = apps.get_models()
    guards = _ENGINE + [guard for model in models for guard in _own(model)]
    tables = set(connection.introspection.table_names())
    return [guard for guard in guards if guard.table in tables]


def _own(model: Any) -> list[Guard]:
    listed = vars(model).get("guards")  # A host's model may use the name for something else.
    return [each for each in listed if isinstance(each, Guard)] if isinstance(listed, list | tuple) else []


def after_migrating(using: str, **signal: Any) -> None:
    if "plan" in signal:  # A flush sends the signal too, and has left the triggers in place.
        install(using)


def install(using: str) -> None:
    connection = connections[using]
    with transaction.atomic(using), connection.cursor() as cursor:
        for guard in _guards(connection):
            head = f"{guard.name} BEFORE {guard.action} ON {guard.table} FOR EACH ROW"
            if connection.vendor == "sqlite":
                cursor.execute(f"DROP TRIGGER IF EXISTS {guard.name}")
                cursor.execute(
                    f"CREATE TRIGGER {head} WHEN NOT ({guard.unless}) "
                    f"BEGIN SELECT RAISE(ABORT, '{guard.message}'); END"
                )
            elif connection.vendor == "postgresql":
                cursor.execute(
                    f"CREATE OR REPLACE FUNCTION {guard.name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
                    f"IF NOT ({guard.unless}) THEN RAISE '{guard.message}' USING ERRCODE = '23000'; END IF; "
                    f"RETURN {'OLD' if guard.action == 'DELETE' else 'NEW'}; END $$"
                )
                cursor.execute(f"CREATE OR REPLACE TRIGGER {head} EXECUTE FUNCTION {guard.name}()")


def lift(using: str, **_: Any) -> None:
    """On SQLite, a trigger that names another table gets in the way of rebuilding or flushing it."""
    connection = connections[using]
    if connection.vendor == "sqlite":
        with transaction.atomic(using), connection.cursor() as cursor:
            for guard in _guards(connection):
                cursor.execute(f"DROP TRIGGER IF EXISTS {guard.name}")
