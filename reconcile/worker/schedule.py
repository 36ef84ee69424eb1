"""When a lane's process next has something to do. Times are local ticks."""

import math
from collections import deque
from collections.abc import Callable, Sequence

from reconcile import conf
from reconcile.db import clock
from reconcile.engine import due
from reconcile.engine.batch import StageBatch
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.suspects import Suspects

Room = Callable[[str], int]  # How many more of a provider's steps the process can take now.

SHORT_WAIT = 0.02
LONGEST_WAIT = 0.2


class Schedule:
    def __init__(self, lane: str, suspects: Suspects | None) -> None:
        self.lane, self._suspects = lane, suspects
        handlers = due.handlers_by_provider()
        self.queues = {name: due.Queue(lane, name, handlers[name], suspects) for name in handlers}
        self.pauses = Pauses(())
        self.due_at = dict.fromkeys(handlers, 0.0)  # When each provider has work.
        self.not_before = dict.fromkeys(handlers, 0.0)  # When its limits are worth asking again.
        self.timeout_at = self.poll_at = 0.0
        self._release_at = math.inf
        self._must_poll = False
        self._said_to_have_work: deque[str] = deque()

    def wake(self, providers: Sequence[str] = ()) -> None:
        """These providers have work due now. With none, any may have. Any thread may call it."""
        self._said_to_have_work.extend(providers)
        if not providers:
            self._must_poll = True

    def poll_if_due(self) -> None:
        may_have_suspects = self._suspects is not None and self._suspects.forget_taken()
        if may_have_suspects or self._must_poll or self.poll_at <= clock.ticks():
            self._poll_due()
        while self._said_to_have_work:
            if (name := self._said_to_have_work.popleft()) in self.due_at:
                self.due_at[name] = 0

    def _poll_due(self) -> None:
        self._must_poll = False
        found = due.poll(self.queues.values(), self.pauses)
        if found.pauses_signature != self.pauses.signature:
            self.pauses = Pauses.load()
            found = due.poll(self.queues.values(), self.pauses)
        ticks = clock.ticks()
        self.poll_at = ticks + conf.options().poll_interval
        self.due_at = {name: ticks + found.due_in.get(name, math.inf) for name in self.due_at}
        self._release_at = ticks + found.release_in
        if found.timeout_in is None or found.timeout_in > 0:
            self.timeout_at = ticks + (math.inf if found.timeout_in is None else found.timeout_in)
        elif self.timeout_at > ticks + LONGEST_WAIT:
            self.timeout_at = ticks

    def learn_from_batch(self, batch: StageBatch) -> None:
        """Note what a batch leaves due, so that no query is needed to learn it."""
        for stage in batch.changed_stages():
            if stage.due_at and stage.lane == self.lane and stage.provider in self.due_at:
                at = batch.ticks + (stage.due_at - batch.now).total_seconds()
                self.due_at[stage.provider] = min(self.due_at[stage.provider], at)
            if stage.review_at:
                at = batch.ticks + (stage.review_at - batch.now).total_seconds()
                self.timeout_at = min(self.timeout_at, at)

    def next_claim(self, room: Room) -> float:
        times = [max(at, self.not_before[name]) for name, at in self.due_at.items() if room(name) > 0]
        return min(times, default=math.inf)

    def idle_for(self, room: Room) -> float:
        soonest = min(self.next_claim(room), self.poll_at, self.timeout_at)
        return 0 if self._must_poll else min(soonest - clock.ticks(), LONGEST_WAIT)

    def has_work(self, within: float = 0) -> bool:
        """Whether a poll is about to be made, or anything is due that its limits allow within a second."""
        ticks = clock.ticks()
        soon = ticks + within
        is_due = any(at <= soon and self.not_before[name] < soon + 1 for name, at in self.due_at.items())
        return is_due or ticks < self._release_at < soon + 1 or self.poll_at <= ticks + SHORT_WAIT
