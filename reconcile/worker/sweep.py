"""The sweep: whatever time alone has made due, whether or not any message said so."""

from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial

from django.db.models import Q, QuerySet

from reconcile import conf, db
from reconcile.core import registry
from reconcile.core.facts import FORMAT
from reconcile.core.states import HELD_LANES, Concern, Lane
from reconcile.db import clock
from reconcile.engine import due
from reconcile.engine.batch import locked_batch
from reconcile.engine.timeouts import apply_timeouts
from reconcile.models import Stage, Worker
from reconcile.models.cases import Case
from reconcile.worker import quarantine

CHUNK = 200


def expire_due(skipped: Collection[int] = ()) -> bool:
    """Apply the timeouts that are due, except to the stages with these ids. True if there may be more."""
    found: list[Stage] = []
    try:
        with locked_batch(worker=True) as batch:
            found = due.lock_timed_out(batch, CHUNK, skipped)
            for stage in found:
                apply_timeouts(batch, stage)
    except Exception as error:
        # A slow `on_change` gets its transaction ended, so a seeming outage may be one stage's fault.
        if not found and isinstance(error, quarantine.OUTAGE):
            raise
        db.disconnect()
        for stage in found:
            quarantine.alone(stage.id, partial(_expire_one, stage.id))
        return False
    return len(found) >= CHUNK


def _expire_one(stage_id: int, *, skip_on_change: bool) -> None:
    with locked_batch(skip_on_change=skip_on_change) as batch:
        for stage in batch.lock_stages([stage_id]):
            apply_timeouts(batch, stage)


def flag_unserved() -> bool:
    """Give a case to work that has waited long for a worker that knows it. The work is left as it is."""
    now = clock.now()
    served = Worker.objects.alive(now).handlers_by_lane()
    everywhere = set().union(*(handlers for lane, handlers in served.items() if lane != Lane.REMOTE))
    late = now - timedelta(seconds=conf.options().no_worker_after)
    too_new = Q(format__gt=FORMAT)
    unserved = (Q(leased_until__lt=late) | Q(review_at__lt=late)) & (~Q(handler__in=everywhere) | too_new)
    for lane in Lane:
        has_no_worker = ~Q(handler__in=served.get(lane, ())) | too_new
        unserved |= Q(lane=lane, due_at__lt=late, changed_at__lt=late) & has_no_worker
    found = Stage.objects.filter(unserved, concern="")
    ids = list(found.values_list("id", flat=True)[:CHUNK])
    if ids:
        with locked_batch() as batch:
            batch.lock_stages(ids)
            for stage_id in found.filter(id__in=ids).values_list("id", flat=True):
                stage = batch.stages[stage_id]
                if stage.format > FORMAT:
                    quarantine.flag_unreadable(stage, Concern.NO_WORKER, batch.now)
                else:
                    batch.flag(stage, Concern.NO_WORKER)
    return len(ids) == CHUNK


def unserved_cases(_now: datetime | None = None) -> QuerySet[Case]:
    return Case.objects.open().filter(reason=Concern.NO_WORKER)


def clear_served(now: datetime) -> bool:
    """Close the case of work that has a worker again, though a pause or a limit keeps it from being taken."""
    has_a_worker = Q(pk__in=[])
    for lane, handlers in Worker.objects.alive(now).handlers_by_lane().items():
        lanes = (lane, HELD_LANES.get(lane, lane))
        has_a_worker |= Q(lane__in=lanes, handler__in=handlers & registry.handlers.keys())
    flagged = Stage.objects.filter(id__in=unserved_cases().values("stage_id"), format__lte=FORMAT)
    ids = list(flagged.filter(has_a_worker).values_list("id", flat=True)[:CHUNK])
    if ids:
        with locked_batch() as batch:
            for stage in batch.lock_stages(ids):
                apply_timeouts(batch, stage)
    return len(ids) == CHUNK
