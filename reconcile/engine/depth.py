"""The cap on how much work may wait in a lane. Each process counts now and then, and adds what it starts."""

from reconcile import conf
from reconcile.engine import clock
from reconcile.errors import LimitExceeded
from reconcile.models import Stage

RECOUNT_AFTER = 10.0
RECOUNT_WHEN_FULL = 1.0

_counted: dict[tuple[str, int], tuple[float, int]] = {}


def make_room(lane: str, more: int) -> None:
    limit = conf.options().max_queue_depth
    at, depth = _counted.get((lane, limit), (-RECOUNT_AFTER, 0))
    age = clock.ticks() - at
    if not 0 <= age < (RECOUNT_WHEN_FULL if depth + more > limit else RECOUNT_AFTER):
        at, depth = clock.ticks(), Stage.objects.filter(lane=lane, due_at__isnull=False)[:limit].count()
    full = depth + more > limit
    _counted[lane, limit] = at, depth if full else depth + more
    if full:
        raise LimitExceeded(
            f"The {lane} lane may hold {limit:,} waiting stages (MAX_QUEUE_DEPTH), and has no room for "
            f"{more:,} more. Try again when the workers have caught up.",
            "MAX_QUEUE_DEPTH",
        )
