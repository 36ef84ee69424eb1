"""Heartbeats: which workers are alive, what they know, and when the sweep last ran."""

from collections.abc import Iterable
from datetime import timedelta

from django.db import transaction

from reconcile.db import clock
from reconcile.engine import listeners
from reconcile.engine.due import handlers_by_provider
from reconcile.engine.unended_sends import worker_name
from reconcile.models import Worker

BEAT_EVERY = 15.0
FORGET_AFTER = timedelta(days=1)


@transaction.atomic
def beat(
    lane: str,
    *,
    swept: bool = False,
    alive_for: float = BEAT_EVERY * 3,
    name: str = "",
    handlers: Iterable[str] | None = None,
) -> None:
    """`name` and `handlers` are for a service that polls the API. They default to this process's."""
    now, is_its_own, name = clock.now(), not name, _row_name(lane, name)
    for listener in listeners.before_beats if is_its_own else ():
        listener(name, now)
    if handlers is None:
        handlers = [handler for own in handlers_by_provider().values() for handler in own]
    seen = {"seen_at": now, "alive_until": now + timedelta(seconds=alive_for), "handlers": sorted(handlers)}
    if swept:
        seen["swept_at"] = now
    if not Worker.objects.filter(name=name).update(**seen):
        Worker.objects.filter(alive_until__lt=now - FORGET_AFTER).delete()
        worker = Worker(name=name, lane=lane, started_at=now, **seen)
        Worker.objects.bulk_create([worker], ignore_conflicts=True)


def leave(lane: str) -> None:
    Worker.objects.filter(name=_row_name(lane)).update(alive_until=clock.now())


def _row_name(lane: str, name: str = "") -> str:
    return f"{name or worker_name()}/{lane}"[-100:]
