"""Writing many rows in one statement. The ORM's bulk methods cost more for each row than the rest of a stage.

Columns and defaults come from the model, so a new column needs no change here or in any caller.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from django.db.models import NOT_PROVIDED, Model

from reconcile.db import dialect
from reconcile.db.base import Row as Row
from reconcile.db.base import RowsByModel


class Writes:
    """Updates and inserts to run together. No two may touch the same row."""

    def __init__(self) -> None:
        self._updates: RowsByModel = {}
        self._inserts: RowsByModel = {}

    def insert(self, model: type[Model], rows: list[Row]) -> None:
        if rows:
            self._inserts[model] = with_defaults(model, rows)

    def update(self, model: type[Model], instances: Iterable[Model], columns: Sequence[str]) -> None:
        names = (*columns, model._meta.pk.attname)
        if rows := [{name: getattr(instance, name) for name in names} for instance in instances]:
            self._updates[model] = rows

    def run(self) -> None:
        if self._updates or self._inserts:
            dialect().write(self._updates, self._inserts)


def insert(model: type[Model], rows: list[Row]) -> None:
    writes = Writes()
    writes.insert(model, rows)
    writes.run()


def update(model: type[Model], instances: Iterable[Model], columns: Sequence[str]) -> None:
    writes = Writes()
    writes.update(model, instances, columns)
    writes.run()


def insert_new(model: type[Model], rows: list[Row], unique: str) -> dict[Any, int]:
    return dialect().insert_new(model, with_defaults(model, rows), unique)


def with_defaults(model: type[Model], rows: list[Row]) -> list[Row]:
    """Copies of the rows, with the model's default for each column that they leave out."""
    fixed, made = _defaults(model)
    whole = [fixed | {name: make() for name, make in made.items()} | row for row in rows]
    if len(set(map(len, whole))) > 1:  # PostgreSQL would drop the columns that the first row lacks.
        raise ValueError(f"The rows for {model.__name__} do not all have the same columns.")
    return whole


@cache
def _defaults(model: type[Model]) -> tuple[Row, dict[str, Callable[[], Any]]]:
    """Those that are values, and those that are functions. What the database fills in is in neither."""
    fields = [field for field in model._meta.fields if not field.primary_key]
    ours = [field for field in fields if field.has_default() or field.db_default is NOT_PROVIDED]
    made = {
        field.attname: field.get_default for field in ours if field.has_default() and callable(field.default)
    }
    return {field.attname: field.get_default() for field in ours if field.attname not in made}, made
