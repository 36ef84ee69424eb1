"""A statement's file and rows, stored and read back a piece at a time."""

import json
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from reconcile.core.reasons import Reason
from reconcile.models.statements import Statement, StatementPart
from reconcile.statements.verdicts import Group, MatchedRow

FILE = "file"
PLAN = "plan"  # The rows that applying acts on.
LISTED = "listed"  # The ids of the stages whose effect the plan would report.
PART_ROWS = 500


def put(statement: Statement, kind: str, number: int, data: bytes) -> None:
    run = 0 if kind == FILE else statement.run
    packed = zlib.compress(data, 1)
    StatementPart.objects.create(statement=statement, kind=kind, run=run, number=number, data=packed)


def get(statement: Statement, kind: str, number: int) -> bytes:
    parts = statement.parts.filter(kind=kind, run=0 if kind == FILE else statement.run, number=number)
    return b"".join(zlib.decompress(data) for data in parts.values_list("data", flat=True))


@contextmanager
def file_of(statement: Statement) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile() as file:
        for number in count():
            if not file.write(get(statement, FILE, number)):
                break
        file.flush()
        yield Path(file.name)


def encode(rows: list[MatchedRow]) -> bytes:
    return json.dumps(rows, separators=(",", ":")).encode()


def dump_reason(text: str) -> Any:
    """A problem or a note has no column of English text, so its values are stored with its code."""
    if not isinstance(text, Reason):
        return text
    return {"pattern": text.code, "values": {name: dump_reason(value) for name, value in text.values.items()}}


def load_reason(stored: Any) -> str:
    if isinstance(stored, str):
        return stored
    return Reason(stored["pattern"], **{name: load_reason(value) for name, value in stored["values"].items()})


def rows_in(statement: Statement, kind: str, number: int) -> list[MatchedRow]:
    return [MatchedRow.load(row) for row in json.loads(get(statement, kind, number) or "[]")]


def rows_of(statement: Statement, groups: Iterable[str] = Group) -> Iterator[MatchedRow]:
    for group in groups:
        for number in count():
            if not (rows := rows_in(statement, group, number)):
                break
            yield from rows


def rows_about(statement: Statement, group: Group, stage_id: int) -> Iterator[MatchedRow]:
    """Decoding is the slow step, so it skips the parts in which the id's digits do not occur."""
    parts = statement.parts.filter(kind=group, run=statement.run).values_list("data", flat=True)
    for data in map(zlib.decompress, parts.iterator(chunk_size=100)):
        if b",%d," % stage_id in data:
            yield from (row for row in map(MatchedRow.load, json.loads(data)) if row.stage == stage_id)


class StoredRows:
    """One group's rows as a sequence, for a paginator. A slice reads only the parts that it needs."""

    def __init__(self, statement: Statement, group: Group) -> None:
        self.statement, self.group = statement, group

    def __len__(self) -> int:
        return self.statement.summary["counts"][self.group]

    def __getitem__(self, wanted: slice) -> list[MatchedRow]:
        start, stop, _ = wanted.indices(len(self))
        numbers = range(start // PART_ROWS, (stop - 1) // PART_ROWS + 1)
        rows = [row for number in numbers for row in rows_in(self.statement, self.group, number)]
        return rows[start % PART_ROWS :][: stop - start]
