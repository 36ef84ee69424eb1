"""Heartbeats: which workers are alive, what they know, and when the sweep last ran."""

from datetime import timedelta

from reconcile.engine import clock
from reconcile.engine.claims import worker_name
from reconcile.engine.due import handlers_by_provider
from reconcile.models import Worker

BEAT_EVERY = 15.0
FORGET_AFTER = timedelta(days=1)


def beat(lane: str, *, swept: bool = False, alive_for: float = BEAT_EVERY * 3) -> None:
    now, name = clock.now(), f"{worker_name()}/{lane}"[-100:]
    seen = {"seen_at": now, "alive_until": now + timedelta(seconds=alive_for)} | (
        {"swept_at": now} if swept else {}
    )
    handlers = sorted(handler for each in handlers_by_provider().values() for handler in each)
    if not Worker.objects.filter(name=name).update(**seen, handlers=handlers):
        Worker.objects.filter(alive_until__lt=now - FORGET_AFTER).delete()
        Worker.objects.create(name=name, lane=lane, handlers=handlers, started_at=now, **seen)


def leave(lane: str) -> None:
    Worker.objects.filter(name=f"{worker_name()}/{lane}"[-100:]).update(alive_until=clock.now())
