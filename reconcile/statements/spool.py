"""A match's rows, kept in a temporary SQLite database so that memory does not grow with the file.

Rows are only appended, and are sorted as they are read. An index would be written all over, a row at a time.
"""

import marshal
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import count, groupby

from reconcile.statements.verdicts import Group, MatchedRow

_TABLES = """
    CREATE TABLE waiting (stage INTEGER, number INTEGER, data BLOB);
    CREATE TABLE judged (number INTEGER, verdict TEXT, data BLOB);
    CREATE TABLE listed (stage INTEGER PRIMARY KEY);
    CREATE TABLE ambiguous (stage INTEGER PRIMARY KEY);
"""
_AFTER_THE_FILE = 2**40  # Stages that are only here have no row, and are numbered from this.


class Spool:
    """A row that names a stage waits until the whole file is read, since a later row may name it too."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()  # By verdict.
        self.totals: Counter[tuple[Group, str]] = Counter()  # By group and currency.
        self._numbers = count(_AFTER_THE_FILE)
        self._database = sqlite3.connect("")  # With no name, it is a file that is deleted on closing.
        self._database.executescript(_TABLES)

    def close(self) -> None:
        self._database.close()

    def add_waiting(self, rows: Iterable[MatchedRow]) -> None:
        values = ((row.stage, row.row, _dumped(row)) for row in rows)
        self._database.executemany("INSERT INTO waiting VALUES (?, ?, ?)", values)

    def waiting_by_stage(self) -> Iterator[tuple[int, list[MatchedRow]]]:
        self._database.execute("INSERT INTO listed SELECT stage FROM waiting GROUP BY stage")
        stored = self._database.execute("SELECT data FROM waiting ORDER BY stage, number")
        return ((stage, list(rows)) for stage, rows in groupby(_loaded(stored), lambda row: row.stage or 0))

    def add_judged(self, rows: Collection[MatchedRow]) -> None:
        values = ((row.row or next(self._numbers), row.verdict, _dumped(row)) for row in rows)
        self._database.executemany("INSERT INTO judged VALUES (?, ?, ?)", values)
        for row in rows:
            self.counts[row.verdict] += 1
            amount, currency = (row.amount, row.currency) if row.row else (row.our_amount, row.our_currency)
            if amount:
                self.totals[row.group, currency] += amount

    def judged(self, verdicts: Collection[str], limit: int | None = None) -> Iterator[MatchedRow]:
        if not (present := [verdict for verdict in verdicts if self.counts[verdict]]):
            return iter(())
        among = ", ".join("?" * len(present))
        query = f"SELECT data FROM judged WHERE verdict IN ({among}) ORDER BY number LIMIT ?"
        return _loaded(self._database.execute(query, [*present, -1 if limit is None else limit]))

    def add_ambiguous(self, stage_id: int) -> None:
        """Notes a stage that a row may or may not name, as when it shares a reference or id with another."""
        self._database.execute("INSERT OR IGNORE INTO ambiguous VALUES (?)", [stage_id])

    def is_ambiguous(self, stage_id: int) -> bool:
        return bool(self._database.execute("SELECT 1 FROM ambiguous WHERE stage = ?", [stage_id]).fetchone())

    def listed_between(self, first: int, last: int) -> set[int]:
        """The ids in that range of the stages that some row names."""
        found = self._database.execute("SELECT stage FROM listed WHERE stage BETWEEN ? AND ?", [first, last])
        return {stage_id for (stage_id,) in found}


def _dumped(row: MatchedRow) -> bytes:
    return marshal.dumps(tuple(row))


def _loaded(stored: Iterable[tuple[bytes]]) -> Iterator[MatchedRow]:
    return (MatchedRow._make(marshal.loads(data)) for (data,) in stored)
