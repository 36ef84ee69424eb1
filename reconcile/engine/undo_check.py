"""The last check of an undo, in the transaction that would send it. What is stored may say it must not go."""

from collections.abc import Iterable, Iterator

from reconcile.core.reasons import _
from reconcile.core.states import Children, Concern, State
from reconcile.db import queries
from reconcile.engine import evidence, family, listeners, undos
from reconcile.engine.batch import StageBatch
from reconcile.models import OperationRecord, Stage

CHECK_AGAIN_AFTER = 60.0
LISTED = _("A statement lists another stage of this work, which may have happened. Apply or delete it.")
PARENT_IS_NOT_CLEAR = _("Another stage of a parent may have happened. Settle that first.")


def check(batch: StageBatch, undo: Stage) -> None:
    stages = list(batch.stages_of[undo.operation_id].values())
    evidence.take_locked(batch, evidence.unread(stages))
    for stage in stages:
        if stage.facts.children == Children.UNDONE:
            batch.edit(stage).children = Children.UNREAD  # Counting them again clears this, if it is not so.
            batch.advance(stage)
    if undo.is_due(batch.now) and (why := _obstacle(undo.operation, stages)):
        batch.drop_grant(undo, why)
        undo.facts.retry_at = batch.time + CHECK_AGAIN_AFTER
        batch.advance(undo)
        if not undo.concern:
            batch.flag(undo, Concern.STALLED, why)


def _obstacle(record: OperationRecord, stages: list[Stage]) -> str:
    """What this transaction cannot take in: it is for a person to apply, or about another operation."""
    if _is_listed(stages) or any(map(_is_listed, _of_descendants(stages))):
        return LISTED
    while (parent := record.parent) and parent.abandoned_at:
        siblings = {stage.name: stage for stage in parent.stages.order_by("position")}
        others = list(siblings.values())
        if _is_listed(others):
            return LISTED
        if any(undos.in_the_way(siblings[record.parent_stage], siblings)) or evidence.unread(_clear(others)):
            return PARENT_IS_NOT_CLEAR
        record = parent
    return ""


def _clear(stages: Iterable[Stage]) -> list[Stage]:
    """Those that are taken to have had no effect, where an effect would matter."""
    ended = [stage for stage in stages if stage.provider and stage.state in (State.FAILED, State.CANCELLED)]
    return [stage for stage in ended if not stage.is_undo and not undos.may_stay(stage)]


def _is_listed(stages: list[Stage]) -> bool:
    clear = _clear(stages)
    return bool(clear) and any(source(clear) for source in listeners.unapplied)


def _of_descendants(stages: list[Stage]) -> Iterator[list[Stage]]:
    for stage in (stage for stage in stages if stage.facts.children == Children.UNDONE):
        for records in family.generations(family.children_of(stage)):
            for ids in queries.id_chunks(records, family.CHUNK):
                yield list(Stage.objects.filter(operation_id__in=ids).select_related("operation"))
