"""Stages that resemble a row in amount and time. They are suggestions, and nothing acts on them."""

from bisect import bisect_left
from collections import defaultdict

from reconcile.statements.verdicts import MatchedRow, StageSummary
from reconcile.tabular.dates import DAY

MAX_CANDIDATES = 50_000
MAX_SUGGESTIONS = 3
WITH_AMOUNT = DAY  # This and the next: how many seconds may lie between the row and the send.
TIME_ALONE = 300


class Lookalikes:
    def __init__(self, has_times: bool) -> None:
        self.slack = 0 if has_times else DAY  # A date alone may be any time of its day.
        self.count = 0
        self._stages: defaultdict[tuple[int | None, str], list[tuple[float, int]]] = defaultdict(list)
        self._sorted = False

    def add(self, stage: StageSummary, at: float) -> None:
        self.count += 1
        if self.count <= MAX_CANDIDATES:
            self._stages[_key(stage.amount, stage.currency)].append((at, stage.id))

    def of(self, row: MatchedRow) -> tuple[int, ...]:
        """The nearest in time first."""
        if not self._sorted:
            self._sorted = True
            for stages in self._stages.values():
                stages.sort()
        at, stages = row.at, self._stages.get(_key(row.amount, row.currency), [])
        if at is None or not stages:
            return ()
        window = TIME_ALONE if row.amount is None else WITH_AMOUNT
        middle = bisect_left(stages, (at, 0))
        near = stages[max(0, middle - MAX_SUGGESTIONS) : middle + MAX_SUGGESTIONS]
        gaps = {
            stage_id: abs(sent - at) for sent, stage_id in near if -window <= sent - at <= window + self.slack
        }
        return tuple(sorted(gaps, key=gaps.__getitem__))[:MAX_SUGGESTIONS]


def _key(amount: int | None, currency: str) -> tuple[int | None, str]:
    return (None, "") if amount is None else (abs(amount), currency)
