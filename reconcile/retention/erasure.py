"""Taking content out of finished operations. Who did what and when stays, and so does the identity."""

from collections.abc import Iterable
from datetime import datetime

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from reconcile import signals
from reconcile.cases import locks
from reconcile.core import registry
from reconcile.core.states import Status
from reconcile.engine import subjects
from reconcile.engine.batch import StageBatch, locked_batch
from reconcile.engine.listeners import StageChange
from reconcile.models import Alias, Attempt, Evidence, OperationRecord, Stage
from reconcile.models.webhooks import WebhookEvent
from reconcile.retention import cases
from reconcile.search import index
from reconcile.trends import counting

BATCH = 200


def finished() -> QuerySet[OperationRecord]:
    """Settled, with nothing scheduled, and in no open case or proposal."""
    stages = Stage.objects.filter(operation=OuterRef("pk"))
    scheduled = stages.exclude(due_at=None, leased_until=None, review_at=None)
    # An open parent may yet be abandoned, and its children are undone with their input.
    still_open = OperationRecord.objects.filter(Q(settled_at=None) | cases.held())
    generations = max([1, *(operation.generations for operation in registry.definitions())])
    above = [still_open.filter(id=OuterRef("parent__" * n + "parent_id")) for n in range(generations)]
    settled = OperationRecord.objects.filter(settled_at__isnull=False)
    return settled.filter(~Exists(scheduled), ~cases.held(), *(~Exists(found) for found in above))


def erase(
    candidates: QuerySet[OperationRecord], ids: Iterable[int], *, keys: bool = False, wait: bool = True
) -> int:
    """Erase those of `ids` that are still among `candidates` once locked. With `keys`, their keys go too.

    Without `wait`, those that another transaction holds are left.
    """
    with locked_batch() as batch:
        if not (chosen := _lock(batch, candidates, ids, wait)):
            return 0
        _erase(batch, chosen)
        if keys:
            OperationRecord.objects.filter(id__in=chosen).update(key="")
        index.forget_erased(chosen)
    return len(chosen)


def purge(candidates: QuerySet[OperationRecord], ids: Iterable[int], *, wait: bool = True) -> int:
    """Likewise, and delete their stages and history. Each row stays as a tombstone, to refuse its key."""
    ids = list(ids)
    counting.finish(ids)  # Their calls stay in the charts.
    with locked_batch() as batch:
        if not (chosen := _lock(batch, candidates, ids, wait)):
            return 0
        _erase(batch, chosen)
        OperationRecord.objects.filter(id__in=chosen).update(purged_at=batch.now, trace="")
        partial = [id for id in chosen if any(stage.has_had_effect for stage in batch.stages_of[id].values())]
        OperationRecord.objects.filter(id__in=partial).exclude(status=Status.DONE).update(was_partial=True)
        cases.release(chosen)
        for model in (Evidence, Attempt, Alias):
            model.objects.filter(stage_id__in=_stage_ids(batch, chosen)).delete()
        Stage.objects.filter(operation_id__in=chosen).delete()
        index.forget_erased(chosen)
    return len(chosen)


def blank_late_events(changes: list[StageChange], now: datetime) -> None:
    """After the commit, because a webhook's event is tied to its stage only once it has been applied."""
    if stages := [change.stage.id for change in changes if change.stage.operation.erased_at]:
        events = WebhookEvent.objects.filter(stage_id__in=stages)
        transaction.on_commit(lambda: events.update(outcome={}), robust=True)


def _lock(
    batch: StageBatch, candidates: QuerySet[OperationRecord], ids: Iterable[int], wait: bool
) -> list[int]:
    """Returns those that are still candidates, and tells earlier work on their subjects about them."""
    wanted = list(ids)
    earlier_work = subjects.followed_by(wanted)
    locks.bulk_proposals(wanted)
    batch.lock([*wanted, *earlier_work], wait=wait)
    cannot_tell = (later for earlier, later in earlier_work.items() if earlier not in batch.operations)
    locked = batch.operations.keys() & set(wanted).difference(*cannot_tell)
    chosen = list(candidates.filter(id__in=locked).values_list("id", flat=True))
    for earlier in earlier_work.keys() - chosen:
        if later := earlier_work[earlier].intersection(chosen):
            subjects.remember_later_work(batch, earlier, later)
    return chosen


def _stage_ids(batch: StageBatch, ids: list[int]) -> list[int]:
    return [stage.id for id in ids for stage in batch.stages_of[id].values()]


def _erase(batch: StageBatch, ids: list[int]) -> None:
    if whole := [batch.operations[id] for id in ids if not batch.operations[id].erased_at]:
        signals.operations_erased.send(sender=None, records=whole)
        records = OperationRecord.objects.filter(id__in=[record.id for record in whole])
        records.update(erased_at=batch.now, input={}, amendments=None, subject="")
    stages = _stage_ids(batch, ids)
    with_content = Stage.objects.filter(id__in=stages).exclude(result={}, last_error="")
    with_content.update(result={}, last_error="", last_error_code=None)
    evidence = Evidence.objects.filter(stage_id__in=stages).exclude(reason="", details={})
    evidence.update(reason="", reason_code=None, details={})
    WebhookEvent.objects.filter(stage_id__in=stages).update(outcome={})
    cases.erase(ids)
