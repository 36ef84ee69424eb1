"""Due work that does not move, although a live worker knows it, and nothing says that it should wait."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Q

from reconcile import conf
from reconcile.core import registry
from reconcile.core.reasons import _
from reconcile.core.states import WORKER_LANES, Concern
from reconcile.db import clock, queries
from reconcile.engine import due
from reconcile.engine.batch import locked_batch
from reconcile.engine.capacity import limits
from reconcile.engine.capacity.pauses import Pauses
from reconcile.models import Gate, Stage, Worker
from reconcile.worker import heartbeat

CHUNK = 200
IN_USE_FOR = 5.0  # A rate limit whose last permit is this recent is being used up by other work.

CLOCK_JUMPED = _(
    "The provider's next permit is further ahead than its limits explain. A clock may have jumped."
)
LIMITS_LOCKED = _("Another database transaction holds the provider's limits, so no call can begin.")
NOT_TAKEN = _(
    "Workers that know this stage are running, and none has taken it. Look for turn_failed in their logs."
)


@dataclass
class StallCheck:
    """A sweep task. A queue has stalled when the same stage stays first in it, with no call under way."""

    _first: dict[tuple[str, str], tuple[tuple[object, ...], datetime]] = field(default_factory=dict)

    def __call__(self) -> bool:
        now = clock.now()
        late = now - timedelta(seconds=conf.options().no_worker_after)
        before, self._first, more = self._first, {}, False
        if not (queues := _served_queues(now)):
            return False
        pauses = Pauses.load()
        for queue in queues:
            first = [] if pauses.of_provider(queue.provider) else queue.peek(pauses, now, 1)
            if not first or not (cause := _cause(queue, now)):
                continue
            key = (queue.lane, queue.provider)
            seen, since = before.get(key, ((), now))
            self._first[key] = (first[0], since if seen == first[0] else now)
            if self._first[key][1] <= late:
                more |= _flag(queue, pauses, late, cause)
        return more


def _served_queues(now: datetime) -> list[due.Queue]:
    """The queues that a running worker serves. Work that waits for the next run of cron has not stalled."""
    waiting = Stage.objects.filter(lane__in=WORKER_LANES, due_at__lte=now)
    # The order keeps PostgreSQL on the index. Held work is due too, so it would expect a scan to end soon.
    if not waiting.order_by("lane", "provider", "due_at").values_list("id").first():
        return []
    recently = now - timedelta(seconds=heartbeat.BEAT_EVERY * 3)
    running = Worker.objects.alive(now).filter(seen_at__gt=recently, lane__in=WORKER_LANES)
    runs = {(lane, name) for lane, handlers in running.values_list("lane", "handlers") for name in handlers}
    return [
        due.Queue(lane, provider, served)
        for lane in WORKER_LANES
        for provider, handlers in due.handlers_by_provider().items()
        if (served := [handler for handler in handlers if (lane, handler) in runs])
    ]


def _cause(queue: due.Queue, now: datetime) -> str:
    """Why the queue stands still, or "" if it only waits its turn."""
    provider = registry.providers.get(queue.provider)
    gate = Gate.objects.filter(provider=queue.provider).first() if provider else None
    if gate and gate.opened_at:
        return ""  # The provider is held, and has an incident of its own.
    shares_a_limit = provider and (provider.concurrency or (gate and gate.ramp))
    lanes = Q() if shares_a_limit else Q(lane=queue.lane)
    if Stage.objects.filter(lanes, provider=queue.provider, leased_until__gt=now).exists():
        return ""
    if provider is None or gate is None:
        return NOT_TAKEN
    ahead = max(gate.next_slot, gate.next_bulk_slot, gate.hold_until) - now.timestamp()
    longest_wait = max(limits.bulk_spacing(provider), provider.max_retry_after) + conf.options().max_run_time
    if ahead > longest_wait:
        return CLOCK_JUMPED
    if ahead > -IN_USE_FOR:
        return ""
    is_free = queries.instances(Gate, queries.GATES, providers=[gate.provider], lock="skip")
    return NOT_TAKEN if is_free else LIMITS_LOCKED


def _flag(queue: due.Queue, pauses: Pauses, late: datetime, cause: str) -> bool:
    with locked_batch() as batch:
        stages = queue.lock_unflagged(batch, pauses, late, CHUNK)
        for stage in stages:
            if stage.is_due(late) and not stage.concern:  # It may have changed before it was locked.
                batch.flag(stage, Concern.STALLED, cause)
    return len(stages) == CHUNK
