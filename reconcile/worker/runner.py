"""Draining a lane: one thread talks to the database, in batches, while many others make the calls.

Each turn is one commit. It records every result that has come in, and marks the next sends, those that
the results unblocked first. It waits for no lock, so a stuck worker elsewhere holds up only its own rows.
"""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from django.db import reset_queries

from reconcile import conf, logs
from reconcile.core import registry
from reconcile.core.states import Lane
from reconcile.db import clock, prepared, sqlite, transactions
from reconcile.engine import after_commit, claims, due, results
from reconcile.engine.batch import StageBatch, locked_batch
from reconcile.engine.capacity.limits import ProviderLimits
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.engine.suspects import Suspects
from reconcile.models import Stage
from reconcile.worker import quarantine, sweep
from reconcile.worker.in_flight import LATE_ANSWER, InFlight
from reconcile.worker.in_flight import OVERRUN as OVERRUN
from reconcile.worker.pool import Threads
from reconcile.worker.schedule import LONGEST_WAIT, Schedule

LOCAL_THREADS = 4
CONTENDED = 0.02
SLOWEST_TURN = 0.5
SLOW_ENOUGH_TO_REPLAN = 0.1
# How long a process keeps trying to write its last results: when told to stop, and when it is replaced.
STOP_PATIENCE = 30.0
RETIRE_PATIENCE = 600.0
TRIES_BEFORE_DOUBT = 3
SUSPECTS_FIRST = 0.5  # How long a provider's scarce permits are left for suspects that were just passed on.


class Runner:
    def __init__(self, lane: str, suspects: Suspects | None = None) -> None:
        """Without `suspects` to pass them to, it runs them like any other stage."""
        options = conf.options()
        self.lane, self.suspects = lane, suspects
        self.size = options.bulk_threads if lane == Lane.BULK else options.threads
        self.queues = {
            name: due.Queue(lane, name, handlers, suspects)
            for name, handlers in due.handlers_by_provider().items()
        }
        self.pauses = Pauses(())
        self.calls = 0
        self.rounds = 0  # It rises for as long as the loop is not stuck.
        self.retiring = False  # The process should be replaced, so it claims no more.
        self.gave_up_on: Exception | None = None  # Only with `until_idle`. A worker tries for ever.
        self._bell = threading.Event()
        self.callbacks = after_commit.CallbackThread(self._bell.set)
        self._external = Threads(self._finished, self.callbacks.add, keep_connections=False)
        self._local = Threads(self._finished, self.callbacks.add, keep_connections=True)
        self._jobs = InFlight()
        self._schedule = Schedule(lane, self.queues)
        self._unrecorded: list[StepResult] = []
        self._unobserved: list[StepResult] = []
        self._parked: deque[tuple[float, StepResult]] = deque()  # Each with the time of its next try.
        self._survey_at = 0.0
        self._named: deque[str] = deque()
        self._woken = False
        self._failures = 0
        self._turn_takes = 0.0
        self._batch = math.inf  # The most that one turn claims for a provider.
        self._claiming: dict[int, Stage] = {}  # What the turn under way has locked.
        self._thread = 0
        self._drained_at = math.inf

    @property
    def calls_end_at(self) -> float:
        return max(self._jobs.running.copy().values(), default=0)  # Another thread asks.

    def wake(self, providers: Sequence[str] = ()) -> None:
        self._named.extend(providers)
        if not providers:
            self._woken = True
        self._bell.set()

    def run(self, should_stop: Callable[[], bool], *, until_idle: bool = False) -> None:
        """On stopping, it claims no more and waits for the calls in flight, each up to its deadline.

        If its thread gets stuck, another can call this to take over the results.
        """
        self._thread = threading.get_ident()
        asked = False
        with transactions.limited(), after_commit.handed_to(self.callbacks.add):
            while self._thread == threading.get_ident():
                self.rounds += 1
                self._bell.clear()
                self._collect()
                self.retiring = self.retiring or self._is_worn_out()
                asked = asked or should_stop() or (until_idle and (self.retiring or bool(self.gave_up_on)))
                if (asked or self.retiring) and self._may_end(asked):
                    return self._close()
                try:
                    wait = self._step(asked or self.retiring)
                    self._failures = 0
                except Exception as error:
                    wait = self._recover(error)
                    if until_idle and self._failures > TRIES_BEFORE_DOUBT:
                        self.gave_up_on = error
                    clock.sleep(wait)
                    continue
                if until_idle and self._is_idle():
                    return self._close()
                if wait > 0:
                    self._bell.wait(wait)

    def _is_worn_out(self) -> bool:
        self.callbacks.leave_behind_after(LATE_ANSWER)
        return self._jobs.needs_a_new_process() or self.callbacks.left_one_behind

    def _may_end(self, asked: bool) -> bool:
        if self._jobs.running:
            return False
        self._drained_at = min(self._drained_at, clock.ticks())
        patience = STOP_PATIENCE if asked else RETIRE_PATIENCE
        if self._unrecorded and clock.ticks() - self._drained_at < patience:
            return False
        return self.callbacks.is_idle and (asked or not self._jobs.may_still_answer())

    def _close(self) -> None:
        for result in [*self._unrecorded, *(result for _, result in self._parked)]:
            # Its marker stands, so the lease runs out and the stage is looked up.
            logs.failure("result_not_recorded", TimeoutError(), operation_id=result.job.call.operation_id)
        self._external.close()
        self._local.close()
        self.callbacks.close(LATE_ANSWER)

    def _is_busy(self) -> bool:
        return bool(self._jobs.running or self._unrecorded) or not self.callbacks.is_idle

    def _is_idle(self) -> bool:
        ticks = clock.ticks()
        return not (self._is_busy() or self._schedule.has_work(ticks) or self._survey_at <= ticks + CONTENDED)

    def _finished(self, result: StepResult) -> None:
        self._jobs.inbox.append(result)
        self._bell.set()

    def _collect(self) -> None:
        for result in self._jobs.collect():
            if result.recorded:
                self._woken = True
            else:
                self._unrecorded.append(result)
        while self._parked and self._parked[0][0] <= clock.ticks():
            self._unrecorded.append(self._parked.popleft()[1])

    def _room(self, provider: str) -> int:
        """Each provider has threads of its own, so one that hangs cannot take another's."""
        if self.callbacks.is_behind:
            return 0
        return (self.size if provider else LOCAL_THREADS) - self._jobs.by_provider[provider]

    def _step(self, stopping: bool) -> float:
        """Do what is due. Returns how long there is nothing to do, unless the bell rings."""
        if not stopping:
            self._look_for_work()
        due_now = not stopping and self._next_claim() <= clock.ticks()
        if self._unrecorded or self._unobserved or due_now:
            self._turn(stopping)
            reset_queries()
            return CONTENDED if self._unrecorded or self._unobserved else 0
        if stopping:
            return LONGEST_WAIT
        soonest = min(self._next_claim(), self._survey_at, self._schedule.review_at)
        return 0 if self._woken else min(soonest - clock.ticks(), LONGEST_WAIT)

    def _look_for_work(self) -> None:
        schedule = self._schedule
        if self.suspects and self.suspects.forget_taken():
            self._woken = True
        if self._woken or self._survey_at <= clock.ticks():
            self._survey()
        if schedule.review_at <= clock.ticks():
            # A lease may have run out while its result waited here for the database.
            in_hand = [*self._jobs.running, *(result.job for result in self._unrecorded)]
            more = sweep.expire_due(spare={job.stage_id for job in in_hand})
            schedule.review_at = clock.ticks() + (0 if more else LONGEST_WAIT)
            self._woken = True
        while self._named:
            if (name := self._named.popleft()) in schedule.due_at:
                schedule.due_at[name] = 0

    def _next_claim(self) -> float:
        times = [self._schedule.claim_at(name) for name in self.queues if self._room(name) > 0]
        return min(times, default=math.inf)

    def _survey(self) -> None:
        self._woken = False
        found = due.survey(list(self.queues.values()), self.pauses)
        if found.pauses != self.pauses.signature:
            self.pauses = Pauses.load()
            found = due.survey(list(self.queues.values()), self.pauses)
        self._schedule.learn_from_survey(found, clock.ticks())
        self._survey_at = clock.ticks() + conf.options().poll_interval

    def _turn(self, stopping: bool) -> None:
        jobs: list[ClaimedStep] = []
        if not stopping:
            claims.prepare()
        with prepared.statements(), locked_batch(worker=True) as batch:
            batch.served_lane = "" if stopping else self.lane
            batch.lock({result.job.call.operation_id for result in self._unrecorded}, wait=False)
            # Claiming may yet lock one that was busy just now.
            recorded = [each for each in self._unrecorded if each.job.call.operation_id in batch.operations]
            leased = [stage for stage in batch.stages.values() if stage.leased_until]
            for result in recorded:
                results.record(batch, result)
            freed = Counter(stage.provider for stage in leased if not stage.leased_until)

            names = [] if stopping else self._providers_to_claim(batch)
            observed = self._unobserved + recorded
            gates = ProviderLimits(
                {*names, *(each.job.definition.provider_name for each in observed)},
                self.lane,
                observed,
                wait=False,
                all_well=batch.all_well,
                turn=self._turn_takes,
            )
            unobserved = [each for each in observed if not gates.observe(each, batch.time)]
            if names:
                self._claiming = batch.stages
                self.pauses = claims.pauses_of(batch)
            for name in names:
                jobs += self._claim(batch, gates, name, freed[name])
            gates.save()
            self._schedule.learn_from_turn(batch)
        self._forget(recorded)
        self._unobserved = unobserved
        self._claiming = {}
        self._begin(jobs)
        if waiting := list(self._unrecorded):
            self._forget(list(set(waiting) - set(results.without_orphans(waiting))))
        self._tune(clock.ticks() - batch.ticks, jobs)

    def _forget(self, recorded: list[StepResult]) -> None:
        gone = set(recorded)
        self._unrecorded = [each for each in self._unrecorded if each not in gone]

    def _tune(self, took: float, jobs: list[ClaimedStep]) -> None:
        if took > SLOW_ENOUGH_TO_REPLAN:
            prepared.replan()
        if jobs:
            self._turn_takes += (min(took, SLOWEST_TURN) - self._turn_takes) / 4
            # Slow `on_change` functions run before the commit, on the calls' time. They may have a quarter.
            spare = min(job.deadline - job.slot for job in jobs) / 4
            self._batch = max(len(jobs) * spare / took, 1) if took > SLOWEST_TURN else self._batch * 2

    def _begin(self, jobs: list[ClaimedStep]) -> None:
        for job in jobs:
            self._jobs.begin(job)
            (self._external if job.definition.provider else self._local).run(job)
        self.calls += len(jobs)

    def _providers_to_claim(self, batch: StageBatch) -> list[str]:
        schedule = self._schedule
        at_hand = {
            stage.provider
            for stage in (change.stage for change in batch.changes.values())
            if stage.due_at and stage.due_at <= batch.now
        }
        for result in self._unrecorded:
            provider = result.job.definition.provider
            if provider and not provider.rate and self.lane != Lane.BULK:
                schedule.not_before[provider.name] = 0  # A call has ended, which may be what it waited for.
        return [
            name
            for name, at in schedule.due_at.items()
            if (at <= batch.ticks or name in at_hand)
            and schedule.not_before[name] <= batch.ticks
            and self._room(name) > 0
        ]

    def _claim(self, batch: StageBatch, gates: ProviderLimits, name: str, freed: int) -> list[ClaimedStep]:
        schedule, queue = self._schedule, self.queues[name]
        if self.pauses.of_provider(name):
            schedule.due_at[name] = math.inf
            return []
        room = int(min(self._room(name), self._batch))
        allowed = gates.allowance(registry.providers.get(name), room, batch.time, freed)
        if allowed.count < room and batch.ticks < queue.passed_on_at + SUSPECTS_FIRST:
            schedule.not_before[name] = queue.passed_on_at + SUSPECTS_FIRST
            return []
        touched = len(batch.changes)
        jobs = claims.claim_from(batch, queue, gates, self.pauses, allowed) if allowed.count else []
        if len(jobs) == allowed.count:
            schedule.not_before[name] = batch.ticks + allowed.again_in
        elif schedule.due_at[name] <= batch.ticks:
            # Drained, or the rest is in other hands. The next survey says which.
            schedule.due_at[name] = math.inf
            # Some needed no call, or none from this process, so more may be due.
            passed_over = len(batch.changes) - touched > len(jobs) or queue.passed_on_at >= batch.ticks
            self._survey_at = min(self._survey_at, batch.ticks + (0 if passed_over else CONTENDED))
        return jobs

    def _recover(self, error: Exception) -> float:
        """Results are kept through an outage. Any other failure is narrowed down to its stage."""
        logs.failure("turn_failed", error, lane=self.lane)
        sqlite.disconnect()
        self._failures += 1
        self._woken = True
        # A slow `on_change` gets its transaction ended, which looks like an outage that never passes.
        doubted = not isinstance(error, quarantine.OUTAGE) or self._failures % TRIES_BEFORE_DOUBT == 0
        if doubted and self._thread in (0, threading.get_ident()):
            with suppress(*quarantine.OUTAGE):
                self._one_at_a_time()
        return min(0.05 * 2 ** min(self._failures, 5), 1)

    def _one_at_a_time(self) -> None:
        for result in list(self._unrecorded):
            self.rounds += 1
            if not quarantine.alone(result.job.stage_id, partial(_reported, result)):
                self._parked.append((clock.ticks() + quarantine.PARKED_FOR.total_seconds(), result))
            self._forget([result])
        locked, self._claiming = list(self._claiming.values()), {}
        for stage in locked:
            self.rounds += 1
            queue = self.queues.get(stage.provider)
            if queue and stage.lane == self.lane and self._room(stage.provider) > 0 and queue.admit([stage]):
                claimed = quarantine.alone(stage.id, partial(claims.claim_stage, stage.id))
                if isinstance(claimed, ClaimedStep):
                    self._begin([claimed])


def _reported(result: StepResult) -> bool:
    results.report(result)
    return True
