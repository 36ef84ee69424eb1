"""A clock that skips waits, and running work to rest on it without workers."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from operator import or_
from typing import Any

from django.db.models import Q, QuerySet

from reconcile import signals
from reconcile.core import registry, tracebacks
from reconcile.core.calls import Work
from reconcile.core.states import Concern
from reconcile.db import clock
from reconcile.models import OperationRecord, Stage
from reconcile.testing.keys import refuse_live
from reconcile.worker import inline, sweep, tasks

DAY = 86_400


class Clock:
    """Real time plus what the test has skipped."""

    def __init__(self) -> None:
        self.skipped = 0.0

    def time(self) -> float:
        return time.time() + self.skipped

    def sleep(self, seconds: float) -> None:
        self.skipped += max(seconds, 0)

    def settle(self, within: float = DAY, *, only: OperationRecord | None = None) -> None:
        """Run all work and the sweep in this thread, skipping the waits, for up to `within` seconds."""
        end = self.time() + within
        stages = _stages_of_family(only) if only else Stage.objects.all()
        pause = first_pause = max(1, within / 200)
        learnt_nothing = False
        while True:
            sweep.expire_due()
            if (
                not learnt_nothing
            ):  # A sweep after each of a day's fruitless lookups would take most of the time.
                tasks.run()
            if _take_due_steps(stages):
                pause, learnt_nothing = first_pause, False
                continue
            moments, now = stages.values_list("due_at", "leased_until", "review_at"), self.time()
            ahead = [moment.timestamp() for row in moments for moment in row if moment]
            if not ahead or max(min(ahead), now) >= end:
                if not learnt_nothing:
                    return
                learnt_nothing = False
                continue
            until = min([at + 0.001 for at in ahead if at > now], default=end)
            if min(ahead) <= now:  # Held back by a limit or a pause, which does not say for how long.
                until, pause = min(until, now + pause), min(pause * 2, first_pause * 16)
            self.sleep(min(until, end) - now)
            progress = stages.values_list("id", "revision", "concern")
            before, taken = set(progress), _take_due_steps(stages)
            asks_again = taken or any(concern == Concern.ACCOUNT_CHANGED for *_, concern in before)
            learnt_nothing = bool(asks_again) and before == set(progress.all())
            pause = first_pause if taken else pause


def _stages_of_family(record: OperationRecord) -> QuerySet[Stage]:
    generations = len(record.definition.descendants) if record.definition else 0
    paths = [{"operation" + "__parent" * depth: record} for depth in range(generations + 1)]
    return Stage.objects.filter(reduce(or_, (Q(**path) for path in paths)))


def _take_due_steps(stages: QuerySet[Stage]) -> int:
    due = sorted(set(stages.filter(due_at__lte=clock.now()).values_list("operation_id", flat=True)))
    if any(provider.live for provider in registry.providers.values()):
        names = stages.filter(operation_id__in=due).values_list("provider", flat=True)
        refuse_live(map(registry.providers.get, names))
    return sum(map(inline.run_due, due))


@contextmanager
def skipping() -> Iterator[Clock]:
    """Put the engine on a `Clock`. One that is already in place is kept, so that time never goes back."""
    earlier = clock.override
    clock.override = ours = earlier if isinstance(earlier, Clock) else Clock()
    try:
        yield ours
    finally:
        clock.override = earlier


def run_to_rest(record: OperationRecord, within: float = DAY, *, raise_bugs: bool = False) -> OperationRecord:
    """Take each step of the record and its children, retries and lookups included, and return it as it is.

    A bug's traceback is printed, where pytest shows it if the test fails. `raise_bugs` raises the first too.
    """
    bugs: dict[str, BaseException] = {}

    def note(exception: BaseException, call: Work, step: str, bug: bool, **_: Any) -> None:
        if bug:
            heading = f"The {step} of {call.operation}.{call.stage} raised an error:"
            bugs.setdefault(f"{heading}\n{tracebacks.traceback_of(exception)}", exception)

    signals.stage_raised.connect(note)
    try:
        with skipping() as skipper:
            skipper.settle(within, only=record)
    finally:
        signals.stage_raised.disconnect(note)
        sys.stderr.writelines(bugs)
    record.refresh_from_db()
    if bugs and raise_bugs:
        raise next(iter(bugs.values()))
    return record
