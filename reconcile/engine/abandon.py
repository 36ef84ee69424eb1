"""Abandoning work: stop the rest, and undo what was done. `undos.py` has the order."""

from reconcile.core.states import Source, State
from reconcile.engine import evidence, fence, redo
from reconcile.engine.batch import EvidenceKind, StageBatch, locked_batch
from reconcile.engine.capacity.pauses import Pauses
from reconcile.errors import Refused
from reconcile.models import OperationRecord, Stage


def abandon(operation_id: int, *, actor: str = "", reason: str = "") -> None:
    """It joins the caller's transaction. Repeating it changes nothing."""
    with locked_batch() as batch:
        batch.lock([operation_id])
        record = batch.operations[operation_id]
        if record.abandoned_at:
            return
        if record.erased_at or record.definition is None:
            why = "its input was erased" if record.erased_at else "this release does not declare its version"
            raise Refused(f"Operation {record.id} cannot be abandoned, because {why}.")
        _abandon(batch, record, Pauses.load(), actor, reason)


def _abandon(batch: StageBatch, record: OperationRecord, pauses: Pauses, actor: str, reason: str) -> None:
    record.abandoned_at = batch.now
    OperationRecord.objects.filter(id=record.id).update(abandoned_at=batch.now)
    fence.put_up(batch, record.id)
    stages, source = list(batch.stages_of[record.id].values()), Source.PERSON if actor else Source.ENGINE
    with batch.undoing_afterwards(record.id):
        for stage in stages:  # Those that are done too, so that none is redone if it is ever reversed.
            batch.edit(stage).cancelled = True
        for stage in stages:
            if (backup_at := pauses.unchecked_backup(stage)) is not None:
                redo.doubt_restored(batch, stage, backup_at)
            stage.facts.look_now |= _needs_a_last_lookup(stage)
            said = "" if stage.position else reason
            batch.add_evidence(stage, EvidenceKind.ABANDONED, source, said, actor=actor[:200])


def _needs_a_last_lookup(stage: Stage) -> bool:
    """As before a redo: what the provider said of it may be long out of date."""
    matters = stage.provider and stage.definition and stage.definition.must_be_undone
    return bool(matters) and stage.state != State.DONE and not redo.lookup_obstacle(stage)


def check_before_undo(batch: StageBatch, undo: Stage) -> None:
    """In the transaction that would send it: a webhook that is stored may say that the parcel has left."""
    stages = list(batch.stages_of[undo.operation_id].values())
    evidence.take_locked(batch, evidence.unread(stages))
