"""A worker's one transaction: record every result that has come in, and mark the next sends.

It waits for no lock, so a stuck worker elsewhere holds up only its own rows.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import partial

from django.db import reset_queries

from reconcile import logs
from reconcile.core.states import Lane
from reconcile.db import clock
from reconcile.engine import claims, results
from reconcile.engine.batch import StageBatch, locked_batch
from reconcile.engine.capacity.limits import ProviderLimits
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.capacity.threads import Threads
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.models import Stage
from reconcile.worker import quarantine
from reconcile.worker.schedule import SHORT_WAIT, Room, Schedule

SLOWEST_COMMIT = 0.5
MOST_RESULTS = 500  # In one commit. Thousands of async calls can end together.
SUSPECTS_FIRST = 0.5  # How long a provider's scarce permits are left for suspects that were just passed on.


class Committer:
    def __init__(self, schedule: Schedule, room: Room, threads: Callable[[str], Threads]) -> None:
        self._threads_of = threads
        self.unrecorded: list[StepResult] = []
        self._schedule, self._lane, self._room = schedule, schedule.lane, room
        self._uncounted: list[StepResult] = []  # Recorded, but not yet counted by their provider's breaker.
        self._parked: deque[tuple[float, StepResult]] = deque()  # Each with the time of its next try.
        self._locked: dict[int, Stage] = {}  # By the commit under way, in case it fails.
        self._commit_takes = 0.0
        self._most_claims = math.inf  # In one commit, for one provider.

    @property
    def has_results(self) -> bool:
        return bool(self.unrecorded or self._uncounted)

    def take(self, ended: list[StepResult]) -> None:
        for result in ended:
            if result.recorded:
                self._schedule.wake()  # Only a poll can show what it has made due.
            else:
                self.unrecorded.append(result)
        while self._parked and self._parked[0][0] <= clock.ticks():
            self.unrecorded.append(self._parked.popleft()[1])

    def commit_batch(self, *, claiming: bool) -> list[ClaimedStep]:
        """Returns the claimed steps. Nothing after the commit may raise, or they would be lost."""
        if claiming:
            claims.prepare()
        taken = self.unrecorded[:MOST_RESULTS]
        self.unrecorded = self.unrecorded[MOST_RESULTS:] + taken  # Those that are locked hold up no others.
        with locked_batch(worker=True) as batch:
            batch.served_lane = self._lane if claiming else ""
            batch.lock({result.operation_id for result in taken}, wait=False)
            recorded = [result for result in taken if result.operation_id in batch.operations]
            orphans = results.orphans(set(taken).difference(recorded))
            leased = [stage for stage in batch.stages.values() if stage.leased_until]
            for result in recorded:
                results.record(batch, result)
            freed = Counter(stage.provider for stage in leased if not stage.leased_until)

            providers = self._providers_to_claim(batch) if claiming else []
            to_count = self._uncounted + recorded
            healthy, lag = batch.providers_healthy, self._commit_takes
            limits = ProviderLimits(providers, self._lane, to_count, wait=False, healthy=healthy, lag=lag)
            uncounted = [result for result in to_count if not limits.observe(result, batch.time)]
            if providers:
                self._locked = batch.stages
                self._schedule.pauses = Pauses(()) if batch.nothing_paused else Pauses.load()
            claimed = [step for name in providers for step in self._claim(batch, limits, name, freed[name])]
            limits.save()
            self._schedule.learn_from_batch(batch)
        self._forget(recorded + orphans)
        self._uncounted, self._locked = uncounted, {}
        self._adjust_pace(clock.ticks() - batch.ticks, claimed)
        reset_queries()
        return claimed

    def _forget(self, done_with: list[StepResult]) -> None:
        gone = set(done_with)
        self.unrecorded = [result for result in self.unrecorded if result not in gone]

    def _providers_to_claim(self, batch: StageBatch) -> list[str]:
        schedule = self._schedule
        made_due = {stage.provider for stage in batch.changed_stages() if stage.is_due(batch.now)}
        for result in [*self.unrecorded, *self._uncounted]:
            provider = result.claimed.definition.provider
            if provider and provider.accounts:
                made_due.add(provider.name)  # Its account may have held work.
            if provider and not provider.rate and self._lane != Lane.BULK:
                schedule.not_before[provider.name] = 0  # A call has ended, which may be what it waited for.
        return [
            name
            for name, due_at in schedule.due_at.items()
            if (due_at <= batch.ticks or name in made_due)
            and schedule.not_before[name] <= batch.ticks
            and self._room(name) > 0
        ]

    def _claim(self, batch: StageBatch, limits: ProviderLimits, name: str, freed: int) -> list[ClaimedStep]:
        schedule, queue = self._schedule, self._schedule.queues[name]
        if schedule.pauses.of_provider(name):
            schedule.due_at[name] = math.inf
            return []
        room = int(min(self._room(name), self._most_claims))
        allowed = limits.capacity(name, room, batch.time, freed)
        if allowed.count < room and batch.ticks < queue.passed_on_at + SUSPECTS_FIRST:
            schedule.not_before[name] = queue.passed_on_at + SUSPECTS_FIRST
            return []
        touched = len(batch.changes)
        claimed = []
        if allowed.count and queue.has_accounts:
            threads = self._threads_of(name)
            claimed = claims.claim_by_account(batch, queue, limits, schedule.pauses, allowed, threads)
        elif allowed.count:
            claimed = claims.claim_from(batch, queue, limits, schedule.pauses, allowed)
        if queue.held_at >= batch.ticks:  # The poll says when some is released, and what lay behind it.
            schedule.poll_at = batch.ticks
        if len(claimed) == allowed.count:
            schedule.not_before[name] = batch.ticks + allowed.again_in
        elif schedule.due_at[name] <= batch.ticks:
            # The queue is drained, or the rest is in other hands. The next poll says which.
            schedule.due_at[name] = math.inf
            # Some stages needed no call, or none from this process, so more may be due.
            passed_over = len(batch.changes) - touched > len(claimed) or queue.passed_on_at >= batch.ticks
            schedule.poll_at = min(schedule.poll_at, batch.ticks + (0 if passed_over else SHORT_WAIT))
        return claimed

    def _adjust_pace(self, took: float, claimed: list[ClaimedStep]) -> None:
        if claimed:
            self._commit_takes += (min(took, SLOWEST_COMMIT) - self._commit_takes) / 4
            # `on_change` delays the commit, so claim few enough that it uses at most a quarter of a deadline.
            spare = min(step.deadline - step.slot for step in claimed) / 4
            is_slow = took > SLOWEST_COMMIT
            self._most_claims = max(len(claimed) * spare / took, 1) if is_slow else self._most_claims * 2

    def one_at_a_time(self) -> Iterator[list[ClaimedStep]]:
        """After a batch has failed, give each of its stages a transaction. Yields what each one claims."""
        for result in list(self.unrecorded):
            if not quarantine.alone(result.claimed.stage_id, partial(_report, result)):
                self._parked.append((clock.ticks() + quarantine.PARKED_FOR.total_seconds(), result))
            self._forget([result])
            yield []
        locked, self._locked = list(self._locked.values()), {}
        for stage in locked:
            queue = self._schedule.queues.get(stage.provider)
            if queue and stage.lane == self._lane and self._room(stage.provider) > 0 and queue.admit([stage]):
                claimed = quarantine.alone(stage.id, partial(claims.claim_stage, stage.id))
                yield [claimed] if isinstance(claimed, ClaimedStep) else []

    def give_up(self) -> None:
        """The markers of the results that are left still stand, so their stages will be looked up."""
        for result in [*self.unrecorded, *(result for _, result in self._parked)]:
            logs.failure("result_not_recorded", TimeoutError(), operation_id=result.operation_id)


def _report(result: StepResult, *, skip_on_change: bool) -> bool:
    results.report(result, skip_on_change=skip_on_change)
    return True
