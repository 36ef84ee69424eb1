"""Many rows in one statement. The ORM's bulk methods cost more for each row than the rest of a stage."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connection
from django.db.models import DateTimeField, Field, JSONField, Model
from django.db.models.base import ModelState

from reconcile.db import prepared

M = TypeVar("M", bound=Model)
Row = dict[str, Any]


def marks(values: Sequence[Any]) -> str:
    return ", ".join(["%s"] * len(values))


def among(column: str, ids: Iterable[int]) -> tuple[str, list[str]]:
    """A condition and its value. The text is the same for any ids, so it can be prepared."""
    listed = ",".join([str(int(each)) for each in ids])
    if connection.vendor == "postgresql":
        return f"{column} = ANY(%s::bigint[])", [f"{{{listed}}}"]
    return f"{column} IN (SELECT value FROM json_each(%s))", [f"[{listed}]"]


def locking(of: str, wait: bool) -> str:
    if connection.vendor == "sqlite":
        return ""  # The transaction already holds the one write lock.
    return f" FOR NO KEY UPDATE OF {of}" + ("" if wait else " SKIP LOCKED")


def moment(value: datetime) -> Any:
    return connection.ops.adapt_datetimefield_value(value)


@cache
def _columns(model: type[Model], kind: type[Field]) -> tuple[str, ...]:
    return tuple(field.attname for field in model._meta.fields if isinstance(field, kind))


def select(model: type[M], sql: str, values: Sequence[Any] = ()) -> list[M]:
    """Like `raw`, for a query of all the model's columns. On PostgreSQL the rows come as one JSON text."""
    if connection.vendor != "postgresql":
        return list(model._default_manager.raw(sql, values))
    (text,) = prepared.run(f"SELECT json_agg(q)::text FROM ({sql}) q", values)
    found, moments = [], _columns(model, DateTimeField)
    for row in json.loads(text or "[]"):
        for column in moments:
            if row[column] is not None:
                row[column] = datetime.fromisoformat(row[column])
        instance = model.__new__(model)
        state = row["_state"] = ModelState()
        state.adding, state.db = False, DEFAULT_DB_ALIAS
        instance.__dict__ = row
        found.append(instance)
    return found


_encode = json.JSONEncoder(default=datetime.isoformat, separators=(",", ":"), check_circular=False).encode


class Writes:
    """Inserts and updates that PostgreSQL gets as one statement. No two may touch the same row."""

    def __init__(self) -> None:
        self._statements: list[tuple[str, list[Any]]] = []

    def insert(self, model: type[Model], rows: list[Row]) -> None:
        if rows:
            self._statements.append(_insertion(model, rows))

    def update(self, model: type[Model], objects: Iterable[Any], columns: Sequence[str]) -> None:
        table, key = model._meta.db_table, model._meta.pk.attname
        names = (*columns, key)
        values_of = attrgetter(*names)
        rows = [dict(zip(names, values_of(each), strict=True)) for each in objects]
        if not rows:
            return
        if connection.vendor == "postgresql":
            changes = ", ".join(f'"{column}" = v."{column}"' for column in columns)
            source = f"jsonb_populate_recordset(NULL::{table}, %s::jsonb) v"
            # Naming the ids keeps the planner on the primary key.
            narrowed, ids = among("t.id", [row[key] for row in rows]) if key == "id" else ("TRUE", [])
            sql = f"UPDATE {table} t SET {changes} FROM {source} WHERE t.{key} = v.{key} AND {narrowed}"
            self._statements.append((sql, [_encode(rows), *ids]))
        else:
            changes = ", ".join(f'"{column}" = %s' for column in columns)
            self._statements.append(
                (f"UPDATE {table} SET {changes} WHERE {key} = %s", _as_tuples(model, rows))
            )

    def run(self) -> None:
        if not self._statements:
            return
        if connection.vendor == "postgresql":
            *first, (last, _) = self._statements
            parts = ", ".join(f"w{index} AS ({sql})" for index, (sql, _) in enumerate(first))
            values = [value for _, each in self._statements for value in each]
            prepared.run(f"WITH {parts} {last}" if first else last, values)
        else:
            with connection.cursor() as cursor:
                for sql, values in self._statements:
                    cursor.executemany(sql, values)


def _insertion(model: type[Model], rows: list[Row]) -> tuple[str, list[Any]]:
    if len(set(map(len, rows))) > 1:  # PostgreSQL would drop the columns that the first row lacks.
        raise ValueError(f"The rows for {model.__name__} do not all have the same columns.")
    table, names = model._meta.db_table, ", ".join(f'"{column}"' for column in rows[0])
    if connection.vendor == "postgresql":
        source = f"SELECT {names} FROM jsonb_populate_recordset(NULL::{table}, %s::jsonb)"
        return f"INSERT INTO {table} ({names}) {source}", [_encode(rows)]
    return f"INSERT INTO {table} ({names}) VALUES ({marks(list(rows[0]))})", _as_tuples(model, rows)


def _as_tuples(model: type[Model], rows: list[Row]) -> list[list[Any]]:
    encoded, adapt = _columns(model, JSONField), connection.ops.adapt_datetimefield_value

    def stored(column: str, value: Any) -> Any:
        if column in encoded:
            return json.dumps(value)
        return adapt(value) if isinstance(value, datetime) else value

    return [[stored(column, row[column]) for column in rows[0]] for row in rows]


def insert(model: type[Model], rows: list[Row]) -> None:
    writes = Writes()
    writes.insert(model, rows)
    writes.run()


def update(model: type[Model], objects: Iterable[Any], columns: Sequence[str]) -> None:
    writes = Writes()
    writes.update(model, objects, columns)
    writes.run()


def insert_new(model: type[Model], rows: list[Row], unique: str) -> dict[Any, int]:
    """Skip the rows whose `unique` column is taken. Returns the ids of the others, by that column."""
    sql, values = _insertion(model, rows)
    made = {}
    with connection.cursor() as cursor:
        for each in [values] if connection.vendor == "postgresql" else values:
            cursor.execute(f'{sql} ON CONFLICT ("{unique}") DO NOTHING RETURNING "{unique}", id', each)
            made.update(cursor.fetchall())
    return made
