"""The steps that one process has begun: which are running, and which hang past their deadline."""

import logging
from collections import Counter, deque

from reconcile import logs
from reconcile.db import clock
from reconcile.engine.steps import ClaimedStep, StepResult

OVERRUN = 0.25  # After a deadline, the time that a call gets to report its own timeout.
# How long past its deadline a call may still answer. Then its process is replaced, because threads cannot
# be killed, and nothing can be proven absent while it might yet send.
LATE_ANSWER = 60.0
HUNG_BEFORE_RETIRING = 200


class InFlight:
    def __init__(self) -> None:
        self.running: dict[ClaimedStep, float] = {}  # Each with the tick at which it overruns.
        self.hung: set[ClaimedStep] = set()
        self.in_threads: Counter[str] = Counter()  # By provider.
        self.on_loop: Counter[str] = Counter()
        self.inbox: deque[StepResult] = deque()  # The steps' threads add to it.

    def begin(self, claimed: ClaimedStep) -> None:
        # A step whose time ran out before it began needs a moment to say that it sent nothing.
        self.running[claimed] = max(claimed.deadline, clock.ticks()) + OVERRUN
        self._count(claimed, 1)

    def _count(self, claimed: ClaimedStep, change: int) -> None:
        (self.on_loop if claimed.runs_on_loop else self.in_threads)[claimed.definition.provider_name] += (
            change
        )

    def collect(self) -> list[StepResult]:
        """What has come in, and a result for each step that has just overrun."""
        ended = []
        while self.inbox:
            result = self.inbox.popleft()
            if result.claimed in self.hung:
                self.hung.discard(result.claimed)
                result.healthy = None  # It was counted when it overran.
            ended.append(self._end(result))
        ticks = clock.ticks()
        for claimed in [claimed for claimed, overruns_at in self.running.items() if overruns_at < ticks]:
            self.hung.add(claimed)
            ended.append(self._end(StepResult(claimed, healthy=False, overran=True)))
            names = {"operation_id": claimed.call.operation_id, "stage": claimed.call.stage}
            logs.event("overran", logging.WARNING, **names, outcome="unknown")
        return ended

    def _end(self, result: StepResult) -> StepResult:
        if self.running.pop(result.claimed, None) is not None:
            self._count(result.claimed, -1)
        return result

    def needs_a_new_process(self) -> bool:
        if not self.hung:
            return False
        long_ago = clock.ticks() - LATE_ANSWER
        # An atomic stage has been undone, so no answer is awaited. The restart waits only for other calls.
        return len(self.hung) >= HUNG_BEFORE_RETIRING or any(
            claimed.deadline < long_ago or (claimed.definition.atomic and not self.running)
            for claimed in self.hung
        )

    def may_still_answer(self) -> bool:
        long_ago = clock.ticks() - LATE_ANSWER
        return any(not claimed.definition.atomic and claimed.deadline >= long_ago for claimed in self.hung)
