"""Serving a lane for a short turn, in a worker that belongs to the host's queue."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta

from django.db.models import QuerySet

from reconcile import db
from reconcile.core import registry
from reconcile.core.states import Lane
from reconcile.db import clock, transactions
from reconcile.engine import wake
from reconcile.engine.capacity import held
from reconcile.engine.suspects import Suspects
from reconcile.models import Stage, Worker
from reconcile.worker import heartbeat, sweep, tasks
from reconcile.worker.lane import CRON_ALIVE_FOR, run_until_idle
from reconcile.worker.lone_runner import LoneRunner
from reconcile.worker.runner import Runner

TURN = 10.0  # A turn claims for so long, and waits for steps that come due within as long.
HELD_FOR = timedelta(seconds=10)  # How long the turn of a killed worker keeps others out.


def keep_house(queue: str, *, periodic: bool) -> None:
    """The sweep. A queue may fork for each job, so only the periodic one runs the infrequent tasks."""
    with transactions.limited():
        heartbeat.beat(Lane.INTERACTIVE, swept=True, alive_for=CRON_ALIVE_FOR, name=queue)
        while sweep.expire_due():
            pass
        tasks.finish([task for task in tasks.installed if periodic or not getattr(task, "every", 0)])


def take_turn(queue: str, lane: str) -> bool:
    """Take the lane's steps, unless another worker has the turn. True if a further turn is called for."""
    with transactions.limited():
        heartbeat.beat(lane, alive_for=CRON_ALIVE_FOR, name=queue)
        if not _has_work(lane):
            return False
        with _held(f"{queue} turn/{lane}", lane) as is_ours, closing(Suspects()) as suspects:
            if not is_ours:
                return False
            end = clock.ticks() + TURN
            runner = Runner(lane, suspects, waits=TURN)
            with _woken(runner):  # A message about new work may be waiting for this very worker.
                steps = run_until_idle(runner, end)
            steps += run_until_idle(LoneRunner(lane, suspects), clock.ticks() + TURN)
        # Asked after the turn is given up, since a message that came during it did nothing. Work that is
        # paused, or of another release, is due too, so a turn that found nothing to do is the last.
        return (steps > 0 or clock.ticks() > end) and _has_work(lane)


def _has_work(lane: str) -> bool:
    soon = clock.now() + timedelta(seconds=TURN)
    with_accounts = [name for name, provider in registry.providers.items() if provider.accounts]
    return Stage.objects.filter(lane=lane, due_at__lte=soon).exists() or any(
        held.keys_to_release(name, lane, soon.timestamp(), 1) for name in with_accounts
    )


@contextmanager
def _woken(runner: Runner) -> Iterator[None]:
    stopped = threading.Event()
    threading.Thread(
        target=wake.listen, args=(runner.hear, stopped), name="reconcile-listen", daemon=True
    ).start()
    try:
        yield
    finally:
        stopped.set()


@contextmanager
def _held(name: str, lane: str) -> Iterator[bool]:
    """One worker at a time, so that the rest stay free for the host's jobs. Safety does not rest on it."""
    now = clock.now()
    times = {"started_at": now, "seen_at": now}
    Worker.objects.bulk_create(
        [Worker(name=name, lane=lane, alive_until=now, **times)], ignore_conflicts=True
    )
    if not Worker.objects.filter(name=name).gone(now).update(alive_until=now + HELD_FOR, **times):
        yield False
        return
    ours, ended = Worker.objects.filter(name=name, started_at=now), threading.Event()
    renewing = threading.Thread(target=_renew, args=(ours, ended), name="reconcile-turn", daemon=True)
    renewing.start()
    try:
        yield True
    finally:
        ended.set()
        renewing.join()
        ours.delete()


def _renew(ours: QuerySet[Worker], ended: threading.Event) -> None:
    while not ended.wait(HELD_FOR.total_seconds() / 3):
        with suppress(Exception), transactions.limited():
            now = clock.now()
            ours.update(seen_at=now, alive_until=now + HELD_FOR)
        db.disconnect()
