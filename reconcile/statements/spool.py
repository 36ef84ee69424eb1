"""A match's lines, kept in a temporary file and counted as they are written.

Nearly all rows of a large file agree. Those stay packed in columns, and become lines only when asked for.
"""

import marshal
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from itertools import compress, count
from typing import Any

from reconcile.statements.sets import IdSet
from reconcile.statements.verdicts import VERDICTS, Group, MatchedRow
from reconcile.tabular import Batch

FROM_FILE = MatchedRow._fields[: MatchedRow._fields.index("verdict")]
_NUMBERS = ("row", "amount", "at")
Extent = tuple[int, int]  # An offset and a length in the file.


@dataclass
class _Chunk:
    columns: Extent
    agreed: Extent  # For each row, the id of the stage that it plainly agrees with, or 0.
    others: Extent  # The lines of all other rows, by their places. They outrank `agreed`.
    verdicts: set[str]


class Spool:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.totals: Counter[tuple[Group, str]] = Counter()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._chunks: list[_Chunk] = []

    def close(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._chunks)

    def append(self, batch: Batch | None, agreed: list[int], others: Mapping[int, MatchedRow]) -> None:
        packed: list[Any] = []
        if batch and any(agreed):
            columns = {name: getattr(batch, name) for name in FROM_FILE}
            # The reader leaves no NUL in any text.
            packed = [
                list(cells) if name in _NUMBERS else "\0".join(cells) for name, cells in columns.items()
            ]
            sums = dict.fromkeys(batch.currency, 0)
            for amount, currency in compress(zip(batch.amount, batch.currency, strict=True), agreed):
                sums[currency] += amount or 0
            self.totals.update({(Group.AGREED, code): total for code, total in sums.items() if code})
            self.counts["agreed"] += len(agreed) - agreed.count(0)
        for line in others.values():
            self._tally(line, 1)
        verdicts = {line.verdict for line in others.values()} | ({"agreed"} if packed else set())
        extents = self._dump(packed), self._dump(array("q", agreed)), self._dump_lines(others)
        self._chunks.append(_Chunk(*extents, verdicts))

    def naming(self, number: int, stages: IdSet) -> dict[int, MatchedRow]:
        """The lines of a chunk that name any of these stages, by their places."""
        chunk = self._chunks[number]
        agreed, others = array("q", self._load(chunk.agreed)), self._others(chunk)
        lines = list(others.items())
        found = dict(lines[at] for at in stages.places([line.stage or 0 for _, line in lines]))
        if places := list(stages.places(agreed)):
            columns = self._columns(chunk)
            found |= {
                at: MatchedRow._make((*(each[at] for each in columns), *_plain(agreed[at]))) for at in places
            }
        return found

    def amend(self, number: int, changes: Mapping[int, tuple[MatchedRow, MatchedRow]]) -> None:
        """Replaces some lines of a chunk. Each change is the old line and the new."""
        chunk = self._chunks[number]
        chunk.others = self._dump_lines(self._others(chunk) | {at: new for at, (_, new) in changes.items()})
        for old, new in changes.values():
            chunk.verdicts.add(new.verdict)
            self._tally(old, -1)
            self._tally(new, 1)

    def lines(self, verdicts: Set[str]) -> Iterator[MatchedRow]:
        for chunk in self._chunks:
            if not chunk.verdicts & verdicts:
                continue
            lines = self._others(chunk)
            if "agreed" in verdicts and (columns := self._columns(chunk)):
                rows = zip(count(), zip(*columns, strict=True), array("q", self._load(chunk.agreed)))
                lines = {
                    at: MatchedRow._make((*row, *_plain(stage))) for at, row, stage in rows if stage
                } | lines
            yield from (lines[at] for at in sorted(lines) if lines[at].verdict in verdicts)

    def _tally(self, line: MatchedRow, sign: int) -> None:
        self.counts[line.verdict] += sign
        amount, currency = (line.amount, line.currency) if line.row else (line.our_amount, line.our_currency)
        if amount:
            self.totals[VERDICTS[line.verdict].group, currency] += sign * amount

    def _columns(self, chunk: _Chunk) -> list[Any]:
        return [each.split("\0") if isinstance(each, str) else each for each in self._load(chunk.columns)]

    def _others(self, chunk: _Chunk) -> dict[int, MatchedRow]:
        return {at: MatchedRow._make(line) for at, line in self._load(chunk.others)}

    def _dump_lines(self, lines: Mapping[int, MatchedRow]) -> Extent:
        return self._dump([(at, tuple(line)) for at, line in lines.items()])

    def _dump(self, value: Any) -> Extent:
        return self._file.seek(0, 2), self._file.write(marshal.dumps(value, 2))  # 2 looks for no repeats.

    def _load(self, extent: Extent) -> Any:
        self._file.seek(extent[0])
        return marshal.loads(self._file.read(extent[1]))


def _plain(stage: int) -> tuple[Any, ...]:
    """Our side of an agreed line is left out, since it would only repeat the file's."""
    return "agreed", stage, "", "", "", None, "", ()
