"""Judges again the stages that more than one row names, with all of their rows in view."""

import marshal
import sqlite3
from collections.abc import Callable
from contextlib import closing
from itertools import groupby, islice
from operator import itemgetter

from reconcile.statements.finder import current
from reconcile.statements.judging import judge_together
from reconcile.statements.sets import IdSet
from reconcile.statements.spool import Spool
from reconcile.statements.verdicts import MatchedRow


def judge_repeats(
    spool: Spool,
    repeated: IdSet,
    has_amounts: bool,
    borrowed_among: Callable[[list[MatchedRow]], set[int | None]],
    beat: Callable[[], None],
) -> None:
    # A file pasted in twice repeats every row, so they are brought together in a scratch database on disk.
    with closing(sqlite3.connect("")) as scratch:
        scratch.execute("CREATE TABLE line (stage, chunk, place, data)")
        scratch.execute("CREATE TABLE judged (chunk, place, old, new)")
        for number in range(len(spool)):
            rows = [
                (line.stage, number, at, _dump(line)) for at, line in spool.naming(number, repeated).items()
            ]
            scratch.executemany("INSERT INTO line VALUES (?, ?, ?, ?)", rows)
            beat()
        by_stage = groupby(scratch.execute("SELECT * FROM line ORDER BY stage, chunk, place"), itemgetter(0))
        while some := {stage: list(rows) for stage, rows in islice(by_stage, 1000)}:
            loaded = {stage: [_load(row[3]) for row in rows] for stage, rows in some.items()}
            borrowed = borrowed_among([line for lines in loaded.values() for line in lines])
            for stage, (ours, facts) in current(some).items():
                lines = [line.beside(ours) for line in loaded[stage]]
                verdicts = judge_together(lines, facts, has_amounts, borrowed)
                new = [_dump(line._replace(verdict=verdicts[line.row])) for line in lines]
                judged = [(*row[1:], line) for row, line in zip(some[stage], new, strict=True)]
                scratch.executemany("INSERT INTO judged VALUES (?, ?, ?, ?)", judged)
            beat()
        for number, found in groupby(scratch.execute("SELECT * FROM judged ORDER BY chunk"), itemgetter(0)):
            spool.amend(number, {at: (_load(old), _load(new)) for _, at, old, new in found})


def _dump(line: MatchedRow) -> bytes:
    return marshal.dumps(tuple(line))


def _load(data: bytes) -> MatchedRow:
    return MatchedRow._make(marshal.loads(data))
