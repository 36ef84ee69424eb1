"""A match's rows, kept in a temporary SQLite database so that memory does not grow with the file."""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby

from reconcile.statements.verdicts import Group, MatchedRow

_TABLES = """
    CREATE TABLE waiting (stage INTEGER, number INTEGER, data TEXT);
    CREATE INDEX waiting_stage ON waiting (stage, number);
    CREATE TABLE judged (number INTEGER PRIMARY KEY, verdict TEXT, data TEXT);
    CREATE TABLE ambiguous (stage INTEGER PRIMARY KEY);
"""


class Spool:
    """A row that names a stage waits until the whole file is read, since a later row may name it too."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()  # By verdict.
        self.totals: Counter[tuple[Group, str]] = Counter()  # By group and currency.
        self._database = sqlite3.connect("")  # With no name, it is a file that is deleted on closing.
        self._database.executescript(_TABLES)

    def close(self) -> None:
        self._database.close()

    def add_waiting(self, row: MatchedRow) -> None:
        self._database.execute("INSERT INTO waiting VALUES (?, ?, ?)", (row.stage, row.row, json.dumps(row)))

    def waiting_by_stage(self) -> Iterator[tuple[int, list[MatchedRow]]]:
        stored = self._database.execute("SELECT data FROM waiting ORDER BY stage, number")
        for stage_id, rows in groupby(_loaded(stored), lambda row: row.stage or 0):
            yield stage_id, list(rows)

    def add_judged(self, row: MatchedRow) -> None:
        """A stage that is only here has no row number, so SQLite gives it the next free one."""
        self._database.execute("INSERT INTO judged VALUES (?, ?, ?)", (row.row, row.verdict, json.dumps(row)))
        self.counts[row.verdict] += 1
        amount, currency = (row.amount, row.currency) if row.row else (row.our_amount, row.our_currency)
        if amount:
            self.totals[row.group, currency] += amount

    def judged(self, verdicts: Collection[str]) -> Iterator[MatchedRow]:
        query = f"SELECT data FROM judged WHERE verdict IN ({', '.join('?' * len(verdicts))}) ORDER BY number"
        return _loaded(self._database.execute(query, list(verdicts)))

    def add_ambiguous(self, stage_id: int) -> None:
        """Notes a stage that shares a reference or id with another, so that a row may name either."""
        self._database.execute("INSERT OR IGNORE INTO ambiguous VALUES (?)", [stage_id])

    def is_ambiguous(self, stage_id: int) -> bool:
        return bool(self._database.execute("SELECT 1 FROM ambiguous WHERE stage = ?", [stage_id]).fetchone())

    def is_listed(self, stage_id: int) -> bool:
        return bool(self._database.execute("SELECT 1 FROM waiting WHERE stage = ?", [stage_id]).fetchone())


def _loaded(stored: Iterable[tuple[str]]) -> Iterator[MatchedRow]:
    return (MatchedRow.load(json.loads(data)) for (data,) in stored)
