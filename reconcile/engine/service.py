"""A lane's whole service in one process: the runner, the listener that wakes it, and the sweep."""

import threading
from collections.abc import Callable
from contextlib import suppress

from django.db import reset_queries

from reconcile import conf, logs
from reconcile.engine import clock, database, presence, sweep, wake
from reconcile.engine.runner import Runner
from reconcile.errors import ReconcileError
from reconcile.redaction import describe_error
from reconcile.states import WORKER_LANES

SWEEP_AGAIN = 0.25
CRON_ALIVE_FOR = 600.0
CRON_SWEEPS = 20  # A task may stay unfinished because it waits for a step, so it is not run without end.


def serve(lane: str, should_stop: Callable[[], bool], *, sweeps: bool = True) -> None:
    """Returns when told to stop, or when the process is worn out and should be replaced."""
    runner, stopped, sweep_now = Runner(lane), threading.Event(), threading.Event()

    def heard(message: str) -> None:
        addressee, *providers = message.split(",")
        if addressee == wake.SWEEP and sweeps:
            sweep_now.set()
        elif addressee in (lane, wake.EVERYONE):
            runner.wake(providers)

    threads = [
        threading.Thread(target=wake.listen, args=(heard, stopped), name="reconcile-listen", daemon=True),
        threading.Thread(
            target=_keep_house, args=(lane, sweeps, sweep_now, stopped), name="reconcile-sweep", daemon=True
        ),
    ]
    for thread in threads:
        thread.start()
    logs.event("worker_started", lane=lane)
    try:
        runner.run(should_stop)
    finally:
        stopped.set()
        sweep_now.set()
        for thread in threads:
            thread.join(timeout=5)
        with suppress(Exception):
            presence.leave(lane)
        database.disconnect()
        logs.event("worker_stopped", lane=lane, calls=runner.calls)


def _keep_house(lane: str, sweeps: bool, sweep_now: threading.Event, stopped: threading.Event) -> None:
    beat_at = sweep_at = 0.0
    unfinished: list = []
    swept = False
    while not stopped.is_set():
        asked = sweep_now.is_set()
        sweep_now.clear()
        if beat_at <= clock.ticks():
            try:
                presence.beat(lane, swept=swept)
                beat_at = clock.ticks() + (presence.BEAT_EVERY if swept or not sweeps else 0)
                swept = False
            except Exception as error:
                logs.failure("heartbeat_failed", error)
                database.disconnect()
                beat_at = clock.ticks() + 1
        if sweeps and (asked or sweep_at <= clock.ticks()):
            unfinished, swept = sweep.run_tasks(), True
            sweep_at = clock.ticks() + conf.options().sweep_interval
        elif unfinished:
            unfinished = sweep.run_tasks(unfinished)
        elif not swept:
            beat_at = max(beat_at, min(sweep_at, clock.ticks() + presence.BEAT_EVERY))
        reset_queries()
        stopped.wait(0.05)  # A storm of requests becomes one sweep.
        soonest = min(beat_at, sweep_at) if sweeps else beat_at
        sweep_now.wait(SWEEP_AGAIN if unfinished else max(soonest - clock.ticks(), 0))
    database.disconnect()


def one_round(seconds: float) -> int:
    """Everything that is due, for up to `seconds`. Returns how many steps were taken."""
    end, steps = clock.ticks() + seconds, 0
    for lane in WORKER_LANES:
        presence.beat(lane, alive_for=CRON_ALIVE_FOR)
    while clock.ticks() < end:
        before, unfinished = steps, sweep.run_tasks()
        for _ in range(CRON_SWEEPS):
            unfinished = sweep.run_tasks(unfinished)
        for lane in WORKER_LANES:
            runner = Runner(lane)
            runner.run(lambda: clock.ticks() > end, until_idle=True)
            steps += runner.calls
            if error := runner.gave_up_on:
                raise ReconcileError(
                    f"The {lane} lane kept failing, so its work still waits: {describe_error(error)}"
                )
        if steps == before:
            break
    presence.beat(WORKER_LANES[0], swept=True, alive_for=CRON_ALIVE_FOR)
    return steps
