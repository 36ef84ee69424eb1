"""Large sets of values: passed to the database, fetched from it, and remembered."""

import json
import mmap
import tempfile
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from itertools import compress, count, filterfalse, repeat
from operator import eq
from typing import Any

from django.db import connection
from django.db.models import Aggregate, QuerySet, TextField
from django.db.models.expressions import RawSQL


def among(values: Collection[Any], cast: str = "text") -> RawSQL:
    """A list for `__in` as one parameter: far quicker to build, and under SQLite's limit on their number."""
    if connection.vendor == "postgresql":
        sql = f"SELECT json_array_elements_text(%s::json)::{cast}"
    else:
        sql = "SELECT value FROM json_each(%s)"
    return RawSQL(sql, [json.dumps(list(values))])


class _JsonList(Aggregate):
    function = "JSON_GROUP_ARRAY"
    output_field = TextField()

    def as_postgresql(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return self.as_sql(compiler, connection, template="JSON_AGG(%(expressions)s)::text", **context)


def columns_of(rows: "QuerySet[Any]", *columns: Any) -> list[list[Any]]:
    """A list for each column, in step. It takes half the time of fetching the rows."""
    found = rows.aggregate(**{f"list_{at}": _JsonList(column) for at, column in enumerate(columns)})
    return [json.loads(found[f"list_{at}"] or "[]") for at in range(len(columns))]


class IdSet:
    """Row ids, as one byte each in a sparse file. Only the stretches that are used take any room."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.truncate(mmap.PAGESIZE)
        self._bytes = mmap.mmap(self._file.fileno(), 0)
        self.empty = True

    def close(self) -> None:
        self._bytes.close()
        self._file.close()

    def add(self, ids: Sequence[int]) -> list[int]:
        """Returns those that it already held, or that are given twice. 0 stands for no id."""
        held = self._reaching(ids)
        again = list(filter(held.__getitem__, ids))
        ordered = sorted(filter(None, ids))
        again += compress(ordered, map(eq, ordered, ordered[1:]))
        deque(map(held.__setitem__, ids, repeat(1)), maxlen=0)
        held[0] = 0
        self.empty = self.empty and not ids
        return again

    def without(self, ids: Sequence[int]) -> list[int]:
        """Those that it does not hold."""
        return list(filterfalse(self._reaching(ids).__getitem__, ids))

    def places(self, ids: Sequence[int]) -> Iterable[int]:
        """Where in `ids` are those that it holds."""
        return compress(count(), map(self._reaching(ids).__getitem__, ids))

    def _reaching(self, ids: Sequence[int]) -> mmap.mmap:
        if (highest := max(ids, default=0)) >= len(self._bytes):
            self._bytes.close()
            self._file.truncate(highest + 2**20)
            self._bytes = mmap.mmap(self._file.fileno(), 0)
        return self._bytes
