"""Abandoning work: stop the rest, and undo what was done. `undos.py` has the order."""

from django.db import transaction

from reconcile.core.states import Source, State
from reconcile.db import queries
from reconcile.engine import family, fence, redo, undos
from reconcile.engine.batch import EvidenceKind, StageBatch, locked_batch
from reconcile.engine.capacity.pauses import Pauses
from reconcile.errors import Refused
from reconcile.models import OperationRecord, Stage


@transaction.atomic
def abandon(operation_id: int, *, actor: str = "", reason: str = "") -> None:
    """It reaches the children, in the caller's transaction. Repeating it changes nothing."""
    _abandon_all([operation_id], False, Pauses.load(), actor, reason)


def _abandon_all(ids: list[int], waits: bool, pauses: Pauses, actor: str, reason: str) -> None:
    with locked_batch() as batch:
        batch.lock(ids)
        records = [record for record in batch.operations.values() if not record.abandoned_at]
        for record in records:
            if record.erased_at or record.definition is None:
                why = "its input was erased" if record.erased_at else "this release does not declare it"
                raise Refused(f"Operation {record.id} cannot be abandoned, because {why}.")
            record.abandoned_at, record.undo_waits = batch.now, waits
            _abandon(batch, record, pauses, actor, reason)
        found = OperationRecord.objects.filter(id__in=[record.id for record in records])
        found.update(abandoned_at=batch.now, undo_waits=waits)
        parents = [stage for record in records for stage in batch.stages_of[record.id].values()]
        parents = [stage for stage in parents if stage.facts.children]
        for stage in parents:
            batch.edit(stage).holds_children = undos.must_wait(stage, batch.stages_of[stage.operation_id])
    for stage in parents:  # After the parent is written, because each chunk of children tells it.
        for chunk in queries.id_chunks(family.children_of(stage), family.CHUNK):
            _abandon_all(chunk, stage.facts.holds_children, pauses, actor, "")


def release_children(parent_id: int, stage_name: str) -> None:
    """The undo of a stage whose children had to wait for later stages."""
    waiting = OperationRecord.objects.filter(parent_id=parent_id, parent_stage=stage_name, undo_waits=True)
    for chunk in queries.id_chunks(waiting, family.CHUNK):
        with locked_batch() as batch:
            batch.lock(chunk)
            OperationRecord.objects.filter(id__in=chunk).update(undo_waits=False)
            for record in batch.operations.values():
                with batch.undoing_afterwards(record.id):
                    record.undo_waits = False


def _abandon(batch: StageBatch, record: OperationRecord, pauses: Pauses, actor: str, reason: str) -> None:
    fence.put_up(batch, record.id)
    stages, source = list(batch.stages_of[record.id].values()), Source.PERSON if actor else Source.ENGINE
    with batch.undoing_afterwards(record.id):
        for stage in stages:  # Those that are done too, so that none is redone if it is ever reversed.
            batch.edit(stage).cancelled = True
        for stage in stages:
            if (backup_at := pauses.unchecked_backup(stage)) is not None:
                redo.doubt_restored(batch, stage, backup_at)
            if _needs_a_last_lookup(stage):
                stage.facts.last_lookup = "asked"
                stage.facts.look_now |= not stage.facts.looking_until
            said = "" if stage.position else reason
            batch.add_evidence(stage, EvidenceKind.ABANDONED, source, said, actor=actor[:200])


def _needs_a_last_lookup(stage: Stage) -> bool:
    """As before a redo: what the provider said of it may be long out of date."""
    matters = stage.provider and stage.definition and stage.definition.must_be_undone
    return bool(matters) and stage.state != State.DONE and redo.lookup_obstacle(stage) in ("", "under_way")
