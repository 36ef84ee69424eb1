"""A backlog as a table: CSV or TSV in any usual encoding, or a workbook."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reconcile.adoption.entries import Choices, Entry, only_external_stage
from reconcile.core.definitions import OperationDefinition
from reconcile.tabular import Limits, Unreadable
from reconcile.tabular.cells import tidy, word
from reconcile.tabular.dates import Dates, to_datetime
from reconcile.tabular.files import open_tables
from reconcile.tabular.identifiers import Identifiers
from reconcile.tabular.problems import quoted
from reconcile.tabular.tables import Table

_PLAIN = {word(role): role for role in ("operation", "key", "tenant", "started_at", "input", "reference")}
_PART = re.compile(r"(input|reference|account)s?\.([^:.]+(?:\.[^:.]+)*?)(:json)?", re.IGNORECASE)
# 1205, 1205.0 or 1,205. Not 12.00, which is more likely in major units.
_WHOLE = re.compile(r"(-?(?:[0-9]{1,15}|[1-9][0-9]{0,2}(?:[,. '\xa0\u202f][0-9]{3}){1,4}))(?:[.,]0)?")
_IDS = ("key", "tenant", "reference", "account")


@dataclass
class Column:
    heading: str
    role: str  # One of _PLAIN's values, or "" if it is not read.
    part: str = ""  # The input's field, the reference's stage, or the account's provider.
    is_json: bool = False
    recognised: bool = True


def _column(cell: str, choices: Choices) -> Column:
    heading = tidy(cell)
    meant = choices.columns.get(heading, heading)
    if part := _PART.fullmatch(meant):
        return Column(heading, part[1].lower(), part[2], bool(part[3]))
    role = _PLAIN.get(word(meant), "")
    return Column(heading, role, is_json=role == "input", recognised=bool(role or (heading and not meant)))


def read(path: Path, choices: Choices) -> Iterator[Entry | Unreadable]:
    table, row, columns = _find_header(open_tables(path, choices.reading, Limits()), choices)
    try:
        _check(columns, choices)
    except Unreadable as problem:
        raise problem.at(row) from None
    yield from _Sheet(table, row, columns, choices).entries()


def _find_header(tables: list[Table], choices: Choices) -> tuple[Table, int, list[Column]]:
    found = []
    for table in tables:
        for row, cells in enumerate(table.top(), 1):
            columns = [_column(cell, choices) for cell in cells]
            if any(column.role == "key" for column in columns):
                found.append((table, row, columns))
                break
    if not found:
        raise Unreadable('No column is headed "key". Name it, as in --column "Order ID=key".')
    if len(sheets := [table.sheet for table, _, _ in found if table.sheet]) > 1:
        names = ", ".join(map(quoted, sheets))
        raise Unreadable(f"Several sheets have a key column: {names}.", option="sheet")
    # The right separator gives the most columns.
    return max(found, key=lambda candidate: len(candidate[-1]))


def _check(columns: list[Column], choices: Choices) -> None:
    # An operation's input can never be changed, so we never guess whether a column belongs to it.
    if unexplained := [column.heading for column in columns if column.heading and not column.recognised]:
        raise Unreadable(
            f"Say what to do with {', '.join(map(quoted, unexplained[:10]))}: --column HEADING=input.FIELD, "
            "--column HEADING=reference.STAGE or --ignore HEADING."
        )
    if absent := choices.columns.keys() - {column.heading for column in columns}:
        raise Unreadable(f"No column is headed {quoted(min(absent))}.")
    seen: dict[str, str] = {}
    for column in filter(lambda column: column.role, columns):
        name = f"{column.role}.{column.part}".rstrip(".") + "."
        for other, heading in seen.items():
            if name.startswith(other) or other.startswith(name):
                raise Unreadable(f"{quoted(heading)} and {quoted(column.heading)} give the same thing.")
        seen[name] = column.heading


class _Sheet:
    def __init__(self, table: Table, header_row: int, columns: list[Column], choices: Choices) -> None:
        self.table, self.header_row, self.columns, self.choices = table, header_row, columns, choices
        reading = choices.reading
        if table.encoding.guessed:
            choices.notes.add(f"The file is not UTF-8. It was read as {table.encoding.name}.")
        id_indexes = [index for index, column in enumerate(columns) if column.role in _IDS]
        self.ids = {index: Identifiers(exact=reading.exact_ids, notes=choices.notes) for index in id_indexes}
        self.dates = Dates(
            date_order=reading.date_order, timezone=reading.timezone, survey=self._times, notes=choices.notes
        )

    def _batches(self) -> Iterator[list[tuple[int, list[str]]]]:
        headings, done = [column.heading for column in self.columns], 0
        for batch in self.table.batches():
            yield [
                (row, cells + [""] * (len(headings) - len(cells)))
                for row, cells in enumerate(batch, done + 1)
                if row > self.header_row and any(tidied := list(map(tidy, cells))) and tidied != headings
            ]
            done += len(batch)

    def _times(self) -> Iterator[str]:
        index = [column.role for column in self.columns].index("started_at")
        return (cells[index] for batch in self._batches() for _, cells in batch)

    def entries(self) -> Iterator[Entry | Unreadable]:
        for batch in filter(None, self._batches()):
            faulty = set()
            for row, cells in batch:
                try:
                    yield self._entry(row, cells)
                except Unreadable as problem:
                    faulty.add(row)
                    yield problem.at(row, problem.column)
            self._check_ids([(row, cells) for row, cells in batch if row not in faulty])

    def _check_ids(self, batch: list[tuple[int, list[str]]]) -> None:
        """Ids that a spreadsheet has rounded show only as a column."""
        for index, ids in self.ids.items() if batch else ():
            try:
                ids.column([cells[index] for _, cells in batch])
            except Unreadable as problem:
                raise problem.at(batch[problem.row or 0][0], self.columns[index].heading) from None

    def _entry(self, row: int, cells: list[str]) -> Entry:
        filled = [index for index, cell in enumerate(cells) if cell.strip()]
        if any(index >= len(self.columns) or not self.columns[index].recognised for index in filled):
            raise Unreadable("A cell has no heading. Is there a separator in a cell without quotation marks?")
        by_role = {column.role: cell for column, cell in zip(self.columns, cells, strict=False)}
        definition = self.choices.definition(tidy(by_role.get("operation", "")))
        entry = Entry(row, definition, "", self.choices.tenant, {}, {}, None)
        for index, column in enumerate(self.columns):
            try:
                if column.role:
                    self._fill(entry, column, index, cells[index])
            except Unreadable as problem:
                raise problem.at(row, column.heading) from None
        return entry

    def _fill(self, entry: Entry, column: Column, index: int, cell: str) -> None:
        if self.table.encoding.doubtful and not cell.isascii():
            raise Unreadable(f"The file is not UTF-8, so {quoted(cell)} is a guess.", option="encoding")
        text = self.ids[index].parse(cell) if index in self.ids else cell.strip()
        if column.role == "key":
            entry.key = text
        elif column.role == "tenant":
            entry.tenant = self.choices.tenant_of(text)
        elif column.role == "reference" and text:
            entry.references[_stage_of(column, entry.definition)] = text
        elif column.role == "account" and text:
            entry.accounts = {**(entry.accounts or {}), column.part: text}
        elif column.role == "started_at" and (seconds := self.dates.parse(text)):
            entry.started_at = to_datetime(seconds)
        elif column.role == "input" and not column.part:
            entry.input = _value(column, "", text, entry.definition)
        elif column.role == "input":
            stages = entry.definition.stages.values()
            declared = {name for stage in stages for name in (stage.amount, stage.currency)}
            field = _as_declared(column.part, declared - {each.part for each in self.columns})
            *parents, name = field.split(".")
            target = entry.input
            for parent in parents:
                target = target.setdefault(parent, {})
            target[name] = _value(column, field, text, entry.definition)


def _as_declared(name: str, declared: Collection[str]) -> str:
    """Spreadsheets and people capitalise headings."""
    alike = [each for each in declared if each.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else name


def _stage_of(column: Column, definition: OperationDefinition) -> str:
    name = _as_declared(column.part, definition.stages) if column.part else only_external_stage(definition)
    if name not in definition.stages:
        raise Unreadable(f"No stage is named {quoted(name)}. Choose among: {', '.join(definition.stages)}.")
    return name


def _value(column: Column, field: str, text: str, definition: OperationDefinition) -> Any:
    if field and any(field == stage.amount for stage in definition.stages.values()):
        if not (whole := _WHOLE.fullmatch(text)):
            raise Unreadable(f"{quoted(text)} is not a whole number of minor units, such as 1250 for 12.50.")
        return int(re.sub(r"[^-0-9]", "", whole[1]))
    if not column.is_json:
        return str(text)
    try:
        return json.loads(text.lower() if text in ("TRUE", "FALSE") else text or "null")
    except (ValueError, RecursionError):
        raise Unreadable("The cell is not JSON.") from None
