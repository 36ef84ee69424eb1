"""Running stages with corrected input. Each stage keeps the input that its effect was asked for with."""

from reconcile.core import proofs
from reconcile.core.amendments import Amendment
from reconcile.core.situation import Situation
from reconcile.core.states import REDOABLE, Source
from reconcile.engine import fence, rounds
from reconcile.engine.batch import StageBatch
from reconcile.models import OperationRecord, Stage


def add(batch: StageBatch, record: OperationRecord, amendment: Amendment) -> None:
    """No stage has it until `give`, or a redo that was granted with it."""
    fence.put_up(batch, record.id)
    if amendment:
        record.amendments = [*(record.amendments or ()), amendment]
        OperationRecord.objects.filter(id=record.id).update(amendments=record.amendments)


def give(batch: StageBatch, stage: Stage, actor: str) -> None:
    """To a stage that is still to be sent. One that was never sent has a key that is fresh already."""
    facts = batch.edit(stage)
    rounds.take_input(batch, stage, stage.operation.times_amended, Source.PERSON, actor)
    if facts.has_history:
        rounds.take_fresh_key(batch, stage)
    stage.revision += 1
    batch.advance(stage)


def is_behind(stage: Stage, time: float) -> bool:
    """It could have the corrected input, and a plain redo would send the earlier one."""
    if stage.facts.amendments >= stage.operation.times_amended or stage.state not in REDOABLE:
        return False
    if stage.is_undo:
        return False
    assert stage.definition is not None
    situation = Situation(stage.facts, stage.definition.policy, stage.reference, time)
    return proofs.assess(situation).shows_no_effect
