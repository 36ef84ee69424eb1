"""A lane's whole service in one process: the runner, the listener that wakes it, and the sweep."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial

from django.db import reset_queries

from reconcile import conf, db, logs
from reconcile.core.redaction import describe_error
from reconcile.core.states import WORKER_LANES
from reconcile.db import clock, transactions
from reconcile.engine import after_commit, wake
from reconcile.engine.suspects import Suspects
from reconcile.errors import ReconcileError
from reconcile.worker import heartbeat, tasks
from reconcile.worker.lone_runner import LoneRunner
from reconcile.worker.pulse import Pulse, Silence
from reconcile.worker.runner import Runner

SWEEP_AGAIN = 0.25
COMMIT_STUCK_AFTER = 35.0  # Longer than SQLite waits for its lock.
SWEEP_STUCK_AFTER = 300.0
CRON_ALIVE_FOR = 600.0


def serve(
    lane: str,
    should_stop: Callable[[], bool],
    *,
    sweeps: bool = True,
    suspects: Suspects | None = None,
    pulse: Pulse | None = None,
) -> None:
    """Returns when told to stop, or when the process has hung threads and should be replaced."""
    runner = Runner(lane, suspects)
    sweeper = _HeartbeatAndSweep(runner, sweeps)

    def heard(message: str) -> None:
        if message == wake.SWEEP and sweeps:
            sweeper.sweep_now.set()
        runner.hear(message)

    threads = [_start("listen", partial(wake.listen, heard, sweeper.stopped)), _start("sweep", sweeper.run)]
    logs.event("worker_started", lane=lane)
    try:
        _watch(runner, should_stop, pulse, sweeper)
    finally:
        sweeper.stopped.set()
        sweeper.sweep_now.set()
        for thread in threads:
            thread.join(timeout=5)
        runner.callbacks.close(patience=5)  # The sweep's last ones.
        logs.event("worker_stopped", lane=lane, calls=runner.calls)


def serve_suspects(lane: str, should_stop: Callable[[], bool], suspects: Suspects, pulse: Pulse) -> None:
    """Returns when no suspect is left. A lone call may keep the interpreter for its whole deadline."""
    runner = LoneRunner(lane, suspects, pulse.allow)
    _watch(runner, lambda: should_stop() or runner.has_run_dry, pulse)


def _start(name: str, work: Callable[[], None]) -> threading.Thread:
    def work_and_disconnect() -> None:
        try:
            work()
        except BaseException as error:
            logs.failure("worker_failed", error, thread=name)
        finally:
            db.disconnect()

    thread = threading.Thread(target=work_and_disconnect, name=f"reconcile-{name}", daemon=True)
    thread.start()
    return thread


def _watch(
    runner: Runner,
    should_stop: Callable[[], bool],
    pulse: Pulse | None,
    sweeper: "_HeartbeatAndSweep | None" = None,
) -> None:
    """This thread runs none of the host's code, so it is free to see that the others make progress."""
    commits = _start("commits", partial(runner.run, should_stop))
    commits_silent, sweep_silent, was_held = Silence(), Silence(), False
    while commits.is_alive():
        is_held = runner.is_held
        if sweeper and is_held and not was_held:  # A failover also cuts the listener that would say so.
            sweeper.sweep_now.set()
        was_held = is_held
        if commits_silent.measure(runner.turns) > COMMIT_STUCK_AFTER:
            # Killing the process would lose the results that have come in, so a new thread records them.
            logs.event("turn_stuck", logging.ERROR, lane=runner.lane)
            runner.needs_restart = True
            commits, commits_silent = _start("commits", partial(runner.run, should_stop)), Silence()
        if sweeper and not runner.needs_restart and sweep_silent.measure(sweeper.turns) > SWEEP_STUCK_AFTER:
            logs.event("sweep_stuck", logging.ERROR, lane=runner.lane)
            runner.needs_restart = True
        if pulse:
            pulse.beat(runner.calls_end_at)
            if runner.needs_restart:
                pulse.retire()
        commits.join(0.5)


class _HeartbeatAndSweep:
    def __init__(self, runner: Runner, sweeps: bool) -> None:
        self._runner, self._sweeps = runner, sweeps
        self.sweep_now, self.stopped = threading.Event(), threading.Event()
        self.turns = 0

    def run(self) -> None:
        with transactions.limited(), after_commit.handed_to(self._runner.callbacks.add):
            self._until_stopped()
            with suppress(Exception):
                heartbeat.leave(self._runner.lane)

    def _until_stopped(self) -> None:
        beat_at = sweep_at = 0.0
        unfinished: list = []
        swept, sweeps = False, self._sweeps
        while not self.stopped.is_set():
            self.turns += 1
            asked = self.sweep_now.is_set()
            self.sweep_now.clear()
            if beat_at <= clock.ticks():
                try:
                    heartbeat.beat(self._runner.lane, swept=swept)
                    beat_at = clock.ticks() + (heartbeat.BEAT_EVERY if swept or not sweeps else 0)
                    swept = False
                except Exception as error:
                    logs.failure("heartbeat_failed", error)
                    db.disconnect()
                    beat_at = clock.ticks() + 1
            if sweeps and (asked or sweep_at <= clock.ticks()):
                unfinished, swept = tasks.run(), True
                sweep_at = clock.ticks() + conf.options().sweep_interval
            elif unfinished:
                unfinished = tasks.run(unfinished)
            elif not swept:
                beat_at = max(beat_at, min(sweep_at, clock.ticks() + heartbeat.BEAT_EVERY))
            reset_queries()
            self.stopped.wait(0.05)  # A storm of requests becomes one sweep.
            soonest = min(beat_at, sweep_at) if sweeps else beat_at
            if not self.stopped.is_set():
                self.sweep_now.wait(SWEEP_AGAIN if unfinished else max(soonest - clock.ticks(), 0))


def one_round(seconds: float) -> int:
    """Everything that is due, for up to `seconds`. Returns how many steps were taken."""
    end, steps = clock.ticks() + seconds, 0
    with transactions.limited(), ExitStack() as stack:
        for lane in WORKER_LANES:
            heartbeat.beat(lane, alive_for=CRON_ALIVE_FOR)
        suspects = {lane: stack.enter_context(closing(Suspects())) for lane in WORKER_LANES}
        while clock.ticks() < end:
            before = steps
            tasks.finish(tasks.installed)
            # There is only this process, so suspects come last, when nothing else is in flight.
            for kind in (Runner, LoneRunner):
                for lane in WORKER_LANES:
                    steps += run_until_idle(kind(lane, suspects[lane]), end)
            if steps == before:
                break
        heartbeat.beat(WORKER_LANES[0], swept=True, alive_for=CRON_ALIVE_FOR)
    return steps


def run_until_idle(runner: Runner, end: float) -> int:
    runner.run(lambda: clock.ticks() > end, until_idle=True)
    if error := runner.gave_up_on:
        raise ReconcileError(
            f"The {runner.lane} lane kept failing, so its work still waits: {describe_error(error)}"
        )
    return runner.calls
