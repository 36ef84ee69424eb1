"""Cancelling work that is no longer wanted. What is in doubt stays in doubt, and is still looked up."""

from collections.abc import Collection, Iterable
from itertools import chain

from django.db import transaction
from django.db.models import Q

from reconcile.core.states import Source, State, Status
from reconcile.db import queries
from reconcile.engine import family
from reconcile.engine.batch import EvidenceKind, StageBatch, locked_batch
from reconcile.engine.capacity import pauses
from reconcile.models import OperationRecord, Stage

CHUNK = 200
_NO_EFFECT = (State.WAITING, State.READY, State.FAILED, State.CANCELLED)


@transaction.atomic
def cancel(
    operation_ids: Iterable[int],
    *,
    actor: str = "",
    reason: str = "",
    stages: Collection[str] = (),
    spare_undos: bool = False,
) -> int:
    """Cancel the named stages, or all that can be, of each operation. Returns how many were told to stop.

    `spare_undos` is for work that was not chosen one by one, because a cancelled undo can never be sent.
    """
    with locked_batch() as batch:
        batch.lock(operation_ids)
        chosen = [id for id, record in batch.operations.items() if not (spare_undos and record.abandoned_at)]
        told = [_cancel(batch, batch.stages_of[id].values(), stages, actor, reason) for id in chosen]
        # A child that was reversed stays failed, so no change of status would tell its parent.
        records = (batch.operations[id] for id in chosen)
        batch.children_moved += [each for each in records if each.parent_id and each.status == Status.FAILED]
    for stage in chain(*told):  # After the parent is written, because each chunk of children tells it.
        if stage.facts.children:
            for ids in queries.id_chunks(family.children_of(stage), CHUNK):
                cancel(ids, actor=actor, spare_undos=True)
    return sum(map(len, told))


def cancellable(stages: Collection[Stage], named: Collection[str] = ()) -> list[Stage]:
    """Those of one operation's stages that cancelling would tell to stop. Makes no query."""
    # Local stages keep our own books. They must still follow an effect that was, or may have been, made.
    outward = [stage for stage in stages if stage.provider or (stage.definition and stage.definition.child)]
    untouched = all(stage.state in _NO_EFFECT for stage in outward)
    meant = [stage for stage in stages if (stage.name in named if named else stage in outward or untouched)]
    return [stage for stage in meant if stage.state != State.DONE and not stage.facts.cancelled]


def _cancel(
    batch: StageBatch, stages: Collection[Stage], named: Collection[str], actor: str, reason: str
) -> list[Stage]:
    chosen = cancellable(stages, named)
    source = Source.PERSON if actor else Source.ENGINE
    for stage in chosen:
        batch.edit(stage).cancelled = True
        batch.add_evidence(stage, EvidenceKind.CANCELLED, source, reason, actor=actor[:200])
    return chosen


def cancel_batch(operation: str, batch: str, *, actor: str = "", reason: str = "") -> None:
    """The batch is paused first, so that sending stops at once and stays stopped if this is cut short."""
    if not batch:
        return
    scope = pauses.scope_of(operation, batch)
    pauses.pause(*scope, actor=actor, reason=reason)
    may_be_sent = Q(settled_at=None) | Q(status=Status.FAILED, erased_at=None)  # That can still be redone.
    remaining = OperationRecord.objects.filter(may_be_sent, name=operation, batch=batch).exclude(batch="")
    for ids in queries.id_chunks(remaining, CHUNK):
        cancel(ids, actor=actor, reason=reason, spare_undos=True)
    with transaction.atomic():
        pauses.resume(*scope)
