"""When a lane's process next has something to do. Times are local ticks, and nothing here makes a query."""

import math
from collections.abc import Iterable

from reconcile.engine.batch import StageBatch
from reconcile.engine.due import Survey

LONGEST_WAIT = 0.2


class Schedule:
    def __init__(self, lane: str, providers: Iterable[str]) -> None:
        self._lane = lane
        self.due_at = dict.fromkeys(providers, 0.0)  # When each provider has work.
        self.not_before = dict.fromkeys(self.due_at, 0.0)  # When its limits are worth asking again.
        self.review_at = 0.0

    def claim_at(self, provider: str) -> float:
        return max(self.due_at[provider], self.not_before[provider])

    def has_work(self, ticks: float) -> bool:
        """Whether anything is due that its limits will allow within a second."""
        return any(at <= ticks and self.not_before[name] < ticks + 1 for name, at in self.due_at.items())

    def learn_from_survey(self, found: Survey, ticks: float) -> None:
        self.due_at = {name: ticks + found.due_in.get(name, math.inf) for name in self.due_at}
        if found.review_in is None or found.review_in > 0:
            self.review_at = ticks + (math.inf if found.review_in is None else found.review_in)
        elif self.review_at > ticks + LONGEST_WAIT:
            self.review_at = ticks

    def learn_from_turn(self, batch: StageBatch) -> None:
        """What a turn leaves due, so that no query is needed to learn it."""
        for change in batch.changes.values():
            stage = change.stage
            if stage.due_at and stage.lane == self._lane and stage.provider in self.due_at:
                at = batch.ticks + (stage.due_at - batch.now).total_seconds()
                self.due_at[stage.provider] = min(self.due_at[stage.provider], at)
            if stage.review_at:
                at = batch.ticks + (stage.review_at - batch.now).total_seconds()
                self.review_at = min(self.review_at, at)
