"""Work on one subject, such as the refunds of a payment. New work may be a user's second try at the old."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from django.db.models import Q, QuerySet

from reconcile.core.facts import DOUBTFUL
from reconcile.core.states import REDOABLE, Source, State, Status, Step
from reconcile.engine.batch import EvidenceKind, StageBatch, locked_batch
from reconcile.errors import SubjectInDoubt
from reconcile.models import OperationRecord, Stage

Subject = tuple[str, str]  # The tenant, and the subject.
MOST_NAMED = 10


def admit(new: dict[int, Subject]) -> None:
    """Refuse new operations, given by id, while earlier work is in doubt. Otherwise void its approvals."""
    if not new:
        return
    unfinished = _stages_on(new.values()).exclude(operation_id__in=new).exclude(operation__status=Status.DONE)
    suspect = Q(troubled=True) | Q(state__in=[State.UNKNOWN, State.SENDING, State.ACCEPTED])
    found = [stage for stage in unfinished.filter(suspect) if _subject_of(stage.operation) in new.values()]
    if not found:
        return
    earlier = {stage.operation_id for stage in found}
    with locked_batch() as batch:
        # A redo of failed work is then either under way by now, or must wait and see the new work.
        batch.lock({stage.operation_id for stage in found if stage.state == State.FAILED})
        for stages in _by_operation(
            Stage.objects.filter(operation_id__in=earlier).select_related("operation")
        ):
            _refuse_if_in_doubt(stages)
        for siblings in batch.stages_of.values():
            for stage in siblings.values():
                if stage.state in REDOABLE and not _has_moved_its_money(siblings.values()):
                    batch.edit(stage)
                    stage.revision += 1
                    batch.add_evidence(stage, EvidenceKind.LATER_WORK, Source.ENGINE)
                    change = batch.changes[stage.id]
                    change.later_work = (stage.state, stage.concern) == (
                        change.state_before,
                        change.concern_before,
                    )


def _refuse_if_in_doubt(stages: list[Stage]) -> None:
    # Only a stage that moves money puts its subject in doubt, where the operation has one.
    deciding = [stage for stage in stages if stage.amount is not None] or stages
    if any(_is_in_doubt(stage) for stage in deciding):
        record = stages[0].operation
        raise SubjectInDoubt(
            f"The outcome of {record.name} {record.key!r} (operation {record.id}) on {record.subject!r} "
            "is unknown. Settle it before starting more work on the same subject.",
            record.id,
        )


def _is_in_doubt(stage: Stage) -> bool:
    """From the first doubt until the user can be told the end, so also while it is being redone."""
    if stage.state in (State.UNKNOWN, State.MISSING):
        return True
    under_way = stage.state in (State.READY, State.SENDING, State.ACCEPTED)
    return under_way and (
        stage.facts.round > 0 or any(send.verdict in DOUBTFUL for send in stage.facts.sends)
    )


def later_work(records: Iterable[OperationRecord]) -> dict[int, tuple[int, ...]]:
    """For each operation by id, the others on its subject that may have taken its place."""
    asked = {record.id: record for record in records if record.subject}
    if not asked:
        return {}
    found = {}
    for work in _work_by_subject(asked.values()):
        for asked_id in work.keys() & asked.keys():
            own = work[asked_id]
            if not _has_moved_its_money(own):
                erased = sorted({other for stage in own for other in stage.facts.later_work} - work.keys())
                later = [other for other in work if _came_after(work[other], own)]
                found[asked_id] = tuple(later + erased)[:MOST_NAMED]
    return found


def was_replaced(stage: Stage, siblings: Iterable[Stage]) -> bool:
    """Whether another of its stages once failed, and later work may have taken the operation's place."""
    is_unapproved = (
        stage.provider and stage.step == Step.SEND and not (stage.facts.grant or stage.facts.risked)
    )
    if not is_unapproved or stage.is_undo:
        return False
    if not any(other.facts.rounds_failed for other in siblings if other is not stage):
        return False
    return bool(later_work([stage.operation]).get(stage.operation_id))


def followed_by(operation_ids: Collection[int]) -> dict[int, set[int]]:
    """The operations that have some of these as later work, each with those that it has."""
    found = {}
    for work in _work_by_subject(OperationRecord.objects.filter(id__in=operation_ids).exclude(subject="")):
        asked = work.keys() & operation_ids
        for earlier, own in work.items():
            if later := {other for other in asked if _came_after(work[other], own)}:
                found[earlier] = later
    return found


def remember_later_work(batch: StageBatch, operation_id: int, later: set[int]) -> None:
    """Erasure takes an operation's subject away, so earlier work must keep its own note of it."""
    for stage in batch.stages_of.get(operation_id, {}).values():
        batch.edit(stage).later_work = sorted({*stage.facts.later_work, *later})[:MOST_NAMED]


def _work_by_subject(records: Iterable[OperationRecord]) -> Collection[dict[int, list[Stage]]]:
    """For each of their subjects, the stages of every operation on it, by the operation's id."""
    found: dict[Subject, dict[int, list[Stage]]] = defaultdict(dict)
    for stages in _by_operation(_stages_on(map(_subject_of, records))):
        found[_subject_of(stages[0].operation)][stages[0].operation_id] = stages
    return found.values()


def _came_after(stages: list[Stage], earlier: list[Stage]) -> bool:
    """Whether the work was started later, or was in trouble and has been redone or has turned up since."""
    other, record = stages[0].operation, earlier[0].operation
    # Adopted work began before its record was made. Its time is 0 if nobody said when.
    adopted_at = [stage.facts.adopted.at for stage in earlier if stage.facts.adopted]
    began = min(adopted_at, default=record.created_at.timestamp())
    if other.id == record.id:
        return False
    if other.status == Status.UNDONE:
        return False
    if other.status == Status.CANCELLED and not any(stage.has_had_effect for stage in stages):
        return False
    if other.id > record.id or (record.adopted and other.created_at.timestamp() >= began):
        return True
    may_stand = (State.READY, State.SENDING, State.ACCEPTED, State.UNKNOWN, State.DONE)
    return any(
        stage.troubled
        and (stage.state in may_stand or stage.facts.mismatched)
        and stage.changed_at.timestamp() >= began
        for stage in stages
    )


def _has_moved_its_money(stages: Iterable[Stage]) -> bool:
    """Then a redo of another of its stages, such as a notice, repeats nothing that later work did."""
    states = {stage.state for stage in stages if stage.amount is not None}
    return states == {State.DONE}


def _subject_of(record: OperationRecord) -> Subject:
    return record.tenant, record.subject


def _stages_on(subjects: Iterable[Subject]) -> QuerySet[Stage]:
    found = Stage.objects.filter(operation__subject__in={subject for _, subject in subjects})
    return found.exclude(operation__subject="").select_related("operation").order_by("operation_id")


def _by_operation(stages: Iterable[Stage]) -> Collection[list[Stage]]:
    found = defaultdict(list)
    for stage in stages:
        found[stage.operation_id].append(stage)
    return found.values()
