"""What a drill's worker process does: the engine's own runner, on a clock that skips idle waits."""

import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from datetime import datetime

from django.db import transaction
from django.db.models import Max

from reconcile.core import registry
from reconcile.core.definitions.accounts import key_of
from reconcile.core.quantities import Rate
from reconcile.core.states import HELD_LANES, WORKER_LANES, State
from reconcile.db import clock
from reconcile.models import AccountGate, Evidence, Gate, Stage
from reconcile.testing.drills import instrumentation
from reconcile.testing.drills.processes import Stuck
from reconcile.testing.samples import Sample
from reconcile.worker import lane, sweep
from reconcile.worker.runner import Runner

PATIENCE = 120.0  # Real seconds with no progress.
TIME_TO_DELIVER = 1.0  # Real seconds that a provider gets before each look at what it has only accepted.


class SharedClock:
    """Real time plus what any of the drill's processes has skipped. Sleeping is real, so rates hold."""

    skips_waits = False

    def __init__(self) -> None:
        self._skipped = multiprocessing.RawValue(ctypes.c_double, 0)

    def time(self) -> float:
        return time.time() + self._skipped.value

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def skip_to(self, moment: float) -> None:
        """Call this only while no call is in flight, since its deadline would pass."""
        self._skipped.value += max(moment - self.time(), 0)


def work(plan: dict[tuple[int, str], instrumentation.Faults], to_rest: bool = True) -> None:
    """Runs what is due. With `to_rest` it then skips ahead to later work, so it must be the only worker."""
    instrumentation.plan.update(plan)
    assert isinstance(clock.override, SharedClock)
    before, progress, since = _peak_mb(), None, time.monotonic()
    while True:
        sweep.expire_due()
        due = set(Stage.objects.filter(due_at__lte=clock.now()).values_list("lane", flat=True))
        for name in WORKER_LANES:
            if due & {name, HELD_LANES[name]}:
                Runner(name).run(lambda: False, until_idle=True)
        if not to_rest or not (upcoming := _upcoming()):
            break
        moment, accepted = min(upcoming)
        if moment <= clock.time_now():
            time.sleep(0.02)  # A rate limit holds it back, and the test provider's limit is in real time.
        elif accepted:
            time.sleep(min(moment - clock.time_now(), TIME_TO_DELIVER))
        else:  # Skip past the steps that only jitter has set apart, so that they share one round.
            reach = moment + (moment - clock.time_now()) / 2
            moment = max(at for at, waits in upcoming if at <= reach and not waits)
        clock.override.skip_to(moment + 0.001)
        if (latest := Evidence.objects.aggregate(Max("id"))) != progress:
            progress, since = latest, time.monotonic()
        elif time.monotonic() - since > PATIENCE:
            raise Stuck(f"Work is due, and nothing has happened for {PATIENCE:g} s.")
    instrumentation.note(pid=os.getpid(), grew_mb=_peak_mb() - before)


def _upcoming() -> list[tuple[float, bool]]:
    """When each stage next needs a worker, and whether it is waiting for its provider to finish."""
    holds = dict(Gate.objects.values_list("provider", "hold_until"))
    holds |= dict(AccountGate.objects.values_list("key", "hold_until"))
    found = []
    columns = ("provider", "account", "state", "due_at", "leased_until", "review_at")
    stages = Stage.objects.filter(lane__in=[*WORKER_LANES, *map(HELD_LANES.get, WORKER_LANES)])
    for provider, account, state, due, lease, review in stages.values_list(*columns):
        accepted = state == State.ACCEPTED
        moment: datetime | None = due or lease or (review if accepted else None)
        if moment:
            hold = holds.get(key_of(provider, account)) or holds.get(provider, 0)
            found.append((max(moment.timestamp(), hold if due else 0), accepted))
    return found


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _start(name: str, version: int, sample: Sample) -> None:
    record = registry.operations[name, version].start(sample.key, sample.input, sample.tenant)  # type: ignore[attr-defined]
    instrumentation.note(pid=os.getpid(), record=record.id, created=record.created)


def deliver(name: str, version: int, sample: Sample, at: float) -> None:
    """Start the work and run it at the same moment as another process."""
    time.sleep(max(at - time.time(), 0))
    _start(name, version, sample)
    work({}, to_rest=False)


def die_before_the_enqueue(name: str, version: int, sample: Sample) -> None:
    with transaction.atomic():
        transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))  # Ahead of waking any worker.
        _start(name, version, sample)


def serve(rates: dict[str, Rate]) -> None:
    """Serves both lanes at once in real time, until killed."""
    for name, rate in rates.items():
        registry.providers[name].rate = rate
    for name in WORKER_LANES:
        threading.Thread(target=lane.serve, args=(name, lambda: False), kwargs={"sweeps": False}).start()
    threading.Event().wait()
