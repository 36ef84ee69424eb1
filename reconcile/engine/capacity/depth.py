"""The cap on how much work may wait in a lane. Each process counts now and then, and adds what it starts."""

from dataclasses import dataclass

from reconcile import conf
from reconcile.db import clock
from reconcile.errors import LimitExceeded
from reconcile.models import Stage

RECOUNT_AFTER = 10.0
RECOUNT_WHEN_FULL = 1.0


@dataclass
class _Count:
    at: float = -RECOUNT_AFTER
    found: int = 0
    added: int = 0  # What this process has started since then, which may have been rolled back.
    sure: bool = False  # Nothing was added just before, so `found` held none of our own uncommitted work.


_counted: dict[tuple[str, int], _Count] = {}


def make_room(lane: str, more: int) -> None:
    """Only work that is due counts, so work for next month cannot crowd out today's."""
    if not more:
        return
    limit = conf.options().max_queue_depth
    count = _counted.get((lane, limit), _Count())
    if count.found + count.added + more <= limit:
        good_for = RECOUNT_AFTER
    else:
        good_for = RECOUNT_WHEN_FULL if count.sure and not count.added else 0
    if not 0 <= clock.ticks() - count.at < good_for:
        found = Stage.objects.filter(lane=lane, due_at__lte=clock.now())[:limit].count()
        count = _counted[lane, limit] = _Count(clock.ticks(), found, sure=not count.added)
    if count.found + count.added + more > limit:
        raise LimitExceeded(
            f"The {lane} lane may hold {limit:,} waiting stages (MAX_QUEUE_DEPTH), and has no room for "
            f"{more:,} more. Try again when the workers have caught up.",
            "MAX_QUEUE_DEPTH",
        )
    count.added += more
