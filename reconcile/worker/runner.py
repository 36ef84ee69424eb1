"""Draining a lane: one thread talks to the database, in batches, while many others make the calls."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from reconcile import conf, db, logs
from reconcile.core import registry
from reconcile.core.definitions.stages import is_async
from reconcile.core.states import Lane
from reconcile.db import clock, transactions
from reconcile.engine import after_commit, claims, wake
from reconcile.engine.capacity.threads import Threads
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.engine.suspects import Suspects
from reconcile.worker import quarantine, sweep
from reconcile.worker.async_pool import AsyncPool
from reconcile.worker.committer import Committer
from reconcile.worker.in_flight import LATE_ANSWER, InFlight
from reconcile.worker.pool import Pool
from reconcile.worker.schedule import LONGEST_WAIT, SHORT_WAIT, Schedule

LOCAL_THREADS = 4
# How long a process keeps trying to write its last results: when told to stop, and when it is replaced.
STOP_PATIENCE = 30.0
RETIRE_PATIENCE = 600.0
TRIES_BEFORE_DOUBT = 3
CHECK_A_HOLD_EVERY = 1.0


class Runner:
    def __init__(self, lane: str, suspects: Suspects | None = None, *, waits: float = 0) -> None:
        """`suspects` takes the stages that may have crashed a worker. Without it, they run here.

        It is not idle while a step will be due within `waits` seconds.
        """
        self.lane, self._waits = lane, waits
        self.calls = 0
        self.turns = 0  # It rises for as long as the loop is not stuck.
        self.needs_restart = False  # The process should be replaced, so it claims no more.
        self.gave_up_on: Exception | None = None  # Only with `until_idle`. A worker tries for ever.
        self._wake_event = threading.Event()
        self.callbacks = after_commit.CallbackThread(self._wake_event.set)
        self._pool = Pool(self._finished, self.callbacks.add, keep_connections=False)
        self._atomic_pool = Pool(self._finished, self.callbacks.add, keep_connections=True)
        self._in_flight = InFlight()
        self._schedule = Schedule(lane, suspects)
        self._committer = Committer(self._schedule, self._room, self._threads_of)
        self._threads = conf.options().bulk_threads if lane == Lane.BULK else conf.options().threads
        self._async_pool = AsyncPool(
            self._finished, self.callbacks.add, self._pool.on_database, self._wake_event.set, self._threads
        )
        self._async_calls = conf.options().async_calls
        self._has_async_steps = {
            stage.provider_name
            for stage in registry.handlers.values()
            if stage.provider and (is_async(stage.send) or is_async(stage.lookup_function))
        }
        self._failures = 0
        self._check_at = 0.0
        self._thread = 0
        self._drained_at = math.inf

    def run(self, should_stop: Callable[[], bool], *, until_idle: bool = False) -> None:
        """On stopping, it claims no more and waits for the calls in flight, each up to its deadline.

        If its thread gets stuck, another can call this to take over the results.
        """
        self._thread, asked = threading.get_ident(), False
        with transactions.limited(), after_commit.handed_to(self.callbacks.add):
            while self._thread == threading.get_ident():
                self._collect()
                asked = asked or should_stop() or (until_idle and bool(self.needs_restart or self.gave_up_on))
                stopping = asked or self.needs_restart
                if stopping and self._may_end(asked):
                    return self._close()
                try:
                    self._start(self._commit(stopping))
                except Exception as error:
                    clock.sleep(self._recover(error, may_give_up=until_idle))
                    continue
                self._failures = 0
                if until_idle and self._is_idle():
                    return self._close()
                if (seconds := self._time_to_wait(stopping)) > 0:
                    self._wake_event.wait(seconds)

    def hear(self, message: str) -> None:
        """One from `engine/wake.py`."""
        addressee, *providers = message.split(",")
        if addressee in (self.lane, wake.EVERYONE):
            self.wake(providers)

    def wake(self, providers: Sequence[str] = ()) -> None:
        self._schedule.wake(providers)
        self._wake_event.set()

    @property
    def calls_end_at(self) -> float:
        return max(self._in_flight.running.copy().values(), default=0)  # Another thread asks.

    def _finished(self, result: StepResult) -> None:
        self._in_flight.inbox.append(result)
        self._wake_event.set()

    def _collect(self) -> None:
        self.turns += 1
        self._wake_event.clear()
        self._committer.take(self._in_flight.collect())
        self._async_pool.watch()
        self.callbacks.leave_behind_after(LATE_ANSWER)
        self.needs_restart = self.needs_restart or self._has_hung_threads()

    def _has_hung_threads(self) -> bool:
        return self._in_flight.needs_a_new_process() or self.callbacks.left_one_behind

    def _commit(self, stopping: bool) -> list[ClaimedStep]:
        """Record the results that have come in and, unless stopping, claim what is due."""
        if not stopping:
            self._check_the_database()
            self._schedule.poll_if_due()
            self._expire_leases()
        is_due = not stopping and self._schedule.next_claim(self._room) <= clock.ticks()
        if is_due or self._committer.has_results:
            return self._committer.commit_batch(claiming=not stopping)
        return []

    @property
    def is_held(self) -> bool:
        return self._schedule.pauses.hold_all_calls

    def _check_the_database(self) -> None:
        """A failover's hold waits to hear from each worker, even from one that has nothing to claim."""
        if self._failures or (self.is_held and self._check_at <= clock.ticks()):
            self._check_at = clock.ticks() + CHECK_A_HOLD_EVERY
            claims.prepare()

    def _expire_leases(self) -> None:
        if self._schedule.timeout_at <= clock.ticks():
            # A lease may have run out while its result waited here for the database.
            in_hand = [*self._in_flight.running, *(result.claimed for result in self._committer.unrecorded)]
            more = sweep.expire_due(skipped={claimed.stage_id for claimed in in_hand})
            self._schedule.timeout_at = clock.ticks() + (0 if more else LONGEST_WAIT)
            self._schedule.wake()

    def _start(self, steps: list[ClaimedStep]) -> None:
        for claimed in steps:
            self._in_flight.begin(claimed)
            if claimed.runs_on_loop:
                self._async_pool.run(claimed)
            else:
                (self._atomic_pool if claimed.definition.atomic else self._pool).run(claimed)
        self.calls += len(steps)

    def _time_to_wait(self, stopping: bool) -> float:
        if self._committer.has_results:  # Another transaction had their rows locked.
            return SHORT_WAIT
        if stopping:
            return LONGEST_WAIT if self._in_flight.running else SHORT_WAIT
        return self._schedule.idle_for(self._room)

    def _room(self, provider: str) -> int:
        """Each provider has threads of its own, so one that hangs cannot take another's.

        An async step takes a thread's place until its function begins, so claims keep pace with the loop.
        """
        if self.callbacks.is_behind:
            return 0
        taken = self._in_flight.in_threads[provider] + len(self._async_pool.starting[provider])
        room = (self._threads if provider else LOCAL_THREADS) - taken
        if provider not in self._has_async_steps:
            return room
        if on_loop := self._in_flight.on_loop[provider]:
            room = min(room, self._async_pool.room)
        return min(room, self._async_calls - on_loop)

    def _threads_of(self, provider: str) -> Threads:
        running = [step for step in self._in_flight.running if step.definition.provider_name == provider]
        on_loop = {step for step in running if step.runs_on_loop}
        in_threads = {*running} - on_loop | self._async_pool.starting[provider].copy()
        return Threads(self._threads, in_threads, Threads(self._async_calls, on_loop) if on_loop else None)

    def _recover(self, error: Exception, may_give_up: bool = False) -> float:
        """Results are kept through an outage. Any other failure is narrowed down to its stage.

        Returns how long to wait before the next try.
        """
        logs.failure("turn_failed", error, lane=self.lane)
        db.disconnect()
        self._failures += 1
        self._schedule.wake()
        # A slow `on_change` gets its transaction ended, which looks like an outage that never passes.
        doubted = not isinstance(error, quarantine.OUTAGE) or self._failures % TRIES_BEFORE_DOUBT == 0
        if doubted and self._thread in (0, threading.get_ident()):
            with suppress(*quarantine.OUTAGE):
                for claimed in self._committer.one_at_a_time():
                    self.turns += 1
                    self._start(claimed)
        if may_give_up and self._failures > TRIES_BEFORE_DOUBT:
            self.gave_up_on = error
        return min(0.05 * 2 ** min(self._failures, 5), 1)

    def _is_busy(self) -> bool:
        return bool(self._in_flight.running or self._committer.unrecorded) or not self.callbacks.is_idle

    def _is_idle(self) -> bool:
        return not (self._is_busy() or self._schedule.has_work(self._waits))

    def _may_end(self, asked: bool) -> bool:
        if self._in_flight.running:
            return False
        self._drained_at = min(self._drained_at, clock.ticks())
        patience = STOP_PATIENCE if asked else RETIRE_PATIENCE
        if self._committer.unrecorded and clock.ticks() - self._drained_at < patience:
            return False
        return self.callbacks.is_idle and (asked or not self._in_flight.may_still_answer())

    def _close(self) -> None:
        self._committer.give_up()
        self._pool.close()
        self._atomic_pool.close()
        self._async_pool.close()
        self.callbacks.close(LATE_ANSWER)
