"""Many rows in one statement. The ORM's bulk methods cost more for each row than the rest of a stage."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import JSONField, Model
from django.utils import timezone

Row = dict[str, Any]


def marks(values: Sequence[Any]) -> str:
    return ", ".join(["%s"] * len(values))


def numbers(ids: Iterable[int]) -> str:
    return ", ".join(str(int(each)) for each in ids)


def locking(of: str, wait: bool) -> str:
    if connection.vendor == "sqlite":
        return ""  # The transaction already holds the one write lock.
    return f" FOR NO KEY UPDATE OF {of}" + ("" if wait else " SKIP LOCKED")


def moment(value: datetime) -> Any:
    return connection.ops.adapt_datetimefield_value(value)


def _iso(value: datetime) -> str:
    return (value if value.tzinfo else timezone.make_aware(value)).isoformat()


def _as_json(rows: list[Row]) -> list[str]:
    return [json.dumps(rows, default=_iso, separators=(",", ":"))]


def _as_tuples(model: type[Model], rows: list[Row], columns: list[str]) -> list[list[Any]]:
    encoded = {field.attname for field in model._meta.fields if isinstance(field, JSONField)}
    adapt = connection.ops.adapt_datetimefield_value

    def stored(column: str, value: Any) -> Any:
        if column in encoded:
            return json.dumps(value)
        return adapt(value) if isinstance(value, datetime) else value

    return [[stored(column, row[column]) for column in columns] for row in rows]


def insert(model: type[Model], rows: list[Row], *, new_by: str = "") -> dict[Any, int]:
    """With `new_by`, rows whose value in that unique column exists are skipped; returns the others' ids."""
    if not rows:
        return {}
    table, columns = model._meta.db_table, list(rows[0])
    names = ", ".join(f'"{column}"' for column in columns)
    tail = f' ON CONFLICT ("{new_by}") DO NOTHING RETURNING "{new_by}", id' if new_by else ""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            source = f"SELECT {names} FROM jsonb_populate_recordset(NULL::{table}, %s::jsonb)"
            cursor.execute(f"INSERT INTO {table} ({names}) {source}{tail}", _as_json(rows))
            return dict(cursor.fetchall()) if new_by else {}
        sql = f"INSERT INTO {table} ({names}) VALUES ({marks(columns)}){tail}"
        made = {}
        if not new_by:
            cursor.executemany(sql, _as_tuples(model, rows, columns))
        else:
            for values in _as_tuples(model, rows, columns):
                cursor.execute(sql, values)
                made.update(cursor.fetchall())
        return made


def update(model: type[Model], objects: Iterable[Any], columns: Sequence[str]) -> None:
    rows = [{column: getattr(each, column) for column in ("id", *columns)} for each in objects]
    if not rows:
        return
    table = model._meta.db_table
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            changes = ", ".join(f'"{column}" = v."{column}"' for column in columns)
            cursor.execute(
                f"UPDATE {table} t SET {changes} FROM jsonb_populate_recordset(NULL::{table}, %s::jsonb) v "
                f"WHERE t.id = v.id AND t.id IN ({numbers(row['id'] for row in rows)})",
                _as_json(rows),
            )
        else:
            changes = ", ".join(f'"{column}" = %s' for column in columns)
            sql = f"UPDATE {table} SET {changes} WHERE id = %s"
            cursor.executemany(sql, _as_tuples(model, rows, [*columns, "id"]))
