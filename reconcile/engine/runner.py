"""Draining a lane: one thread talks to the database, in batches, while many others make the calls.

Each turn is one commit. It records every result that has come in, and marks the next sends, those that
the results unblocked first. It waits for no lock, so a stuck worker elsewhere holds up only its own rows.
"""

import logging
import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from django.db import reset_queries

from reconcile import conf, logs, registry
from reconcile.engine import claims, clock, database, due, isolation, prepared, results, sweep
from reconcile.engine.jobs import Job, Result
from reconcile.engine.limits import Gates
from reconcile.engine.pauses import Pauses
from reconcile.engine.threads import Threads
from reconcile.engine.unit import Unit, unit_of_work
from reconcile.models import Stage
from reconcile.states import Lane

LOCAL_THREADS = 4
OVERRUN = 0.25  # After a deadline, the time that a call gets to report its own timeout.
HUNG_BEFORE_RETIRING = 200
LONGEST_WAIT = 0.2
CONTENDED = 0.02
SLOWEST_TURN = 0.5
SLOW_ENOUGH_TO_REPLAN = 0.1
STOP_PATIENCE = 10.0  # How long a stopping worker keeps trying to write its last results.
TRIES_BEFORE_DOUBT = 3


class Runner:
    def __init__(self, lane: str) -> None:
        options = conf.options()
        self.lane = lane
        self.size = options.bulk_threads if lane == Lane.BULK else options.threads
        self.queues = {
            name: due.Queue(lane, name, handlers) for name, handlers in due.handlers_by_provider().items()
        }
        self.pauses = Pauses(())
        self.calls = 0
        self.gave_up_on: Exception | None = None  # Only with `until_idle`. A worker tries for ever.
        self._external = Threads(self._finished, keep_connections=False)
        self._local = Threads(self._finished, keep_connections=True)
        self._bell = threading.Event()
        self._inbox: deque[Result] = deque()
        self._unrecorded: list[Result] = []
        self._unobserved: list[Result] = []
        self._running: set[Job] = set()
        self._hung: set[Job] = set()
        self._busy: Counter[str] = Counter()
        # All in local ticks: when a provider has work, and when its limits are worth asking again.
        self._due_at = dict.fromkeys(self.queues, 0.0)
        self._not_before = dict.fromkeys(self.queues, 0.0)
        self._review_at = 0.0
        self._survey_at = 0.0
        self._named: deque[str] = deque()
        self._woken = False
        self._failures = 0
        self._turn_takes = 0.0
        self._claiming: dict[int, Stage] = {}  # What the turn under way has locked.

    def wake(self, providers: Sequence[str] = ()) -> None:
        self._named.extend(providers)
        if not providers:
            self._woken = True
        self._bell.set()

    @property
    def worn_out(self) -> bool:
        """Threads cannot be killed, so a process with too many stuck ones is replaced."""
        # A stuck local stage holds a transaction. That can wait for a lull, which it soon causes on SQLite.
        stuck_in_a_lull = not self._running and any(not job.definition.provider for job in self._hung)
        return stuck_in_a_lull or len(self._hung) >= HUNG_BEFORE_RETIRING

    def run(self, should_stop: Callable[[], bool], *, until_idle: bool = False) -> None:
        """On stopping, it claims no more and waits for the calls in flight, each up to its deadline."""
        give_up_at = math.inf
        stopping = False
        while True:
            self._bell.clear()
            self._collect()
            stopping = stopping or should_stop() or self.worn_out
            if stopping and not self._running:
                give_up_at = min(give_up_at, clock.ticks() + STOP_PATIENCE)
                if not self._unrecorded or clock.ticks() > give_up_at:
                    break
            try:
                wait = self._step(stopping)
                self._failures = 0
            except Exception as error:
                wait = self._recover(error)
                if until_idle and self._failures > TRIES_BEFORE_DOUBT:
                    stopping, self.gave_up_on = True, error
                clock.sleep(wait)
                continue
            if until_idle and self._is_idle():
                break
            if wait > 0:
                self._bell.wait(wait)
        self._external.close()
        self._local.close()

    def _is_idle(self) -> bool:
        soon = clock.ticks() + 1
        waiting = any(
            at <= clock.ticks() and self._not_before[name] < soon for name, at in self._due_at.items()
        )
        return not (
            self._running or self._unrecorded or waiting or self._survey_at <= clock.ticks() + CONTENDED
        )

    def _finished(self, result: Result) -> None:
        self._inbox.append(result)
        self._bell.set()

    def _collect(self) -> None:
        while self._inbox:
            result = self._inbox.popleft()
            if result.job in self._hung:
                self._hung.discard(result.job)
                result.healthy = None  # It was counted when it overran.
            self._end(result)
        overdue = clock.ticks() - OVERRUN
        for job in [job for job in self._running if job.deadline < overdue]:
            self._hung.add(job)
            self._end(Result(job, healthy=False, overran=True))
            logs.event(
                "overran",
                logging.WARNING,
                operation_id=job.call.operation_id,
                stage=job.call.stage,
                outcome="unknown",
            )

    def _end(self, result: Result) -> None:
        if result.job in self._running:
            self._running.discard(result.job)
            self._busy[result.job.definition.provider_name] -= 1
        if result.recorded:
            self._woken = True
        else:
            self._unrecorded.append(result)

    def _room(self, provider: str) -> int:
        """Each provider has threads of its own, so one that hangs cannot take another's."""
        return (self.size if provider else LOCAL_THREADS) - self._busy[provider]

    def _step(self, stopping: bool) -> float:
        """Do what is due. Returns how long there is nothing to do, unless the bell rings."""
        ticks = clock.ticks()
        if not stopping and (self._woken or self._survey_at <= ticks):
            self._survey()
        if not stopping and self._review_at <= clock.ticks():
            self._review_at = clock.ticks() + (0 if sweep.review() else LONGEST_WAIT)
            self._woken = True
        while self._named:
            if (name := self._named.popleft()) in self._due_at:
                self._due_at[name] = 0
        ticks = clock.ticks()
        if self._unrecorded or self._unobserved or (not stopping and self._next_claim() <= ticks):
            self._turn(stopping)
            reset_queries()
            if self._unrecorded or self._unobserved:
                return CONTENDED
        if stopping:
            return LONGEST_WAIT if self._running else 0
        soonest = min(self._next_claim(), self._survey_at, self._review_at)
        return 0 if self._woken else min(soonest - clock.ticks(), LONGEST_WAIT)

    def _next_claim(self) -> float:
        times = [max(at, self._not_before[name]) for name, at in self._due_at.items() if self._room(name) > 0]
        return min(times, default=math.inf)

    def _survey(self) -> None:
        self._woken = False
        found = due.survey(list(self.queues.values()), self.pauses)
        if found.pauses != self.pauses.signature:
            self.pauses = Pauses.load()
            found = due.survey(list(self.queues.values()), self.pauses)
        ticks = clock.ticks()
        self._due_at = {name: ticks + found.due_in.get(name, math.inf) for name in self.queues}
        if found.review_in is None or found.review_in > 0:
            self._review_at = ticks + (math.inf if found.review_in is None else found.review_in)
        elif self._review_at > ticks + LONGEST_WAIT:
            self._review_at = ticks
        self._survey_at = ticks + conf.options().poll_interval

    def _turn(self, stopping: bool) -> None:
        jobs: list[Job] = []
        if not stopping:
            claims.prepare()
        with prepared.statements(), unit_of_work(worker=True) as unit:
            unit.served_lane = "" if stopping else self.lane
            unit.lock({result.job.call.operation_id for result in self._unrecorded}, wait=False)
            held = set(unit.operations)  # Claiming may yet lock one that was busy just now.
            recorded = [each for each in self._unrecorded if each.job.call.operation_id in held]
            leased = [stage for stage in unit.stages.values() if stage.leased_until]
            for result in recorded:
                results.record(unit, result)
            freed = Counter(stage.provider for stage in leased if not stage.leased_until)

            names = [] if stopping else self._providers_to_claim(unit)
            observed = self._unobserved + recorded
            gates = Gates(
                {*names, *(each.job.definition.provider_name for each in observed)},
                self.lane,
                observed,
                wait=False,
                all_well=unit.all_well,
                turn=self._turn_takes,
            )
            unobserved = [each for each in observed if not gates.observe(each, unit.time)]
            if names:
                self._claiming = unit.stages
                self.pauses = claims.pauses_of(unit)
            for name in names:
                jobs += self._claim(unit, gates, name, freed[name])
            gates.save()
            self._note_schedule(unit)
        self._unrecorded = [each for each in self._unrecorded if each.job.call.operation_id not in held]
        self._unobserved = unobserved
        self._claiming = {}
        self._begin(jobs)
        if self._unrecorded:
            self._unrecorded = results.without_orphans(self._unrecorded)
        if clock.ticks() - unit.ticks > SLOW_ENOUGH_TO_REPLAN:
            prepared.replan()
        if jobs:
            self._turn_takes += (min(clock.ticks() - unit.ticks, SLOWEST_TURN) - self._turn_takes) / 4

    def _begin(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._running.add(job)
            self._busy[job.definition.provider_name] += 1
            (self._external if job.definition.provider else self._local).run(job)
        self.calls += len(jobs)

    def _providers_to_claim(self, unit: Unit) -> list[str]:
        at_hand = {
            stage.provider
            for stage in (change.stage for change in unit.changes.values())
            if stage.due_at and stage.due_at <= unit.now
        }
        for result in self._unrecorded:
            provider = result.job.definition.provider
            if provider and not provider.rate and self.lane != Lane.BULK:
                self._not_before[provider.name] = 0  # A call has ended, which may be what it waited for.
        return [
            name
            for name, at in self._due_at.items()
            if (at <= unit.ticks or name in at_hand)
            and self._not_before[name] <= unit.ticks
            and self._room(name) > 0
        ]

    def _claim(self, unit: Unit, gates: Gates, name: str, freed: int) -> list[Job]:
        if self.pauses.of_provider(name):
            self._due_at[name] = math.inf
            return []
        allowed = gates.allowance(registry.providers.get(name), self._room(name), unit.time, freed)
        touched = len(unit.changes)
        jobs = (
            claims.claim_from(unit, self.queues[name], gates, self.pauses, allowed) if allowed.count else []
        )
        if len(jobs) == allowed.count:
            self._not_before[name] = unit.ticks + allowed.again_in
        elif self._due_at[name] <= unit.ticks:
            # Drained, or the rest is in other hands. The next survey says which.
            self._due_at[name] = math.inf
            passed_over = len(unit.changes) - touched > len(jobs)  # Some needed no call, so more may be due.
            self._survey_at = min(self._survey_at, unit.ticks + (0 if passed_over else CONTENDED))
        return jobs

    def _note_schedule(self, unit: Unit) -> None:
        """What this turn leaves due, so that no query is needed to learn it."""
        for change in unit.changes.values():
            stage = change.stage
            if stage.due_at and stage.lane == self.lane and stage.provider in self._due_at:
                at = unit.ticks + (stage.due_at - unit.now).total_seconds()
                self._due_at[stage.provider] = min(self._due_at[stage.provider], at)
            if stage.review_at:
                self._review_at = min(
                    self._review_at, unit.ticks + (stage.review_at - unit.now).total_seconds()
                )

    def _recover(self, error: Exception) -> float:
        """Results are kept through an outage. Any other failure is narrowed down to its stage."""
        logs.failure("turn_failed", error, lane=self.lane)
        database.disconnect()
        self._failures += 1
        self._woken = True
        # A slow `on_change` gets its transaction ended, which looks like an outage that never passes.
        if not isinstance(error, isolation.OUTAGE) or self._failures % TRIES_BEFORE_DOUBT == 0:
            with suppress(*isolation.OUTAGE):
                self._one_at_a_time()
        return min(0.05 * 2 ** min(self._failures, 5), 1)

    def _one_at_a_time(self) -> None:
        while self._unrecorded:
            result = self._unrecorded[0]
            isolation.alone(result.job.stage_id, partial(results.report, result))
            del self._unrecorded[0]
        suspects, self._claiming = list(self._claiming.values()), {}
        for stage in suspects:
            if stage.lane == self.lane and self._room(stage.provider) > 0:
                claimed = isolation.alone(stage.id, partial(claims.claim_stage, stage.id))
                if isinstance(claimed, Job):
                    self._begin([claimed])
