"""How a stage's children stand. They are read without locks, mostly at the same cost for any number."""

from collections.abc import Iterator

from django.db.models import Q, QuerySet

from reconcile.core.states import Children, State, Status
from reconcile.db import queries
from reconcile.engine import listeners
from reconcile.models import OperationRecord, Stage

Records = QuerySet[OperationRecord]
CHUNK = 200
_UNSETTLED = (Status.PENDING, Status.UNKNOWN, Status.INCOMPLETE)


def children_of(stage: Stage) -> Records:
    return OperationRecord.objects.filter(parent_id=stage.operation_id, parent_stage=stage.name)


def generations(records: Records) -> Iterator[Records]:
    """These records, then their children, and so on down."""
    while records.exists():
        yield records
        records = OperationRecord.objects.filter(parent__in=records)


def tally(stage: Stage) -> Children:
    children, is_abandoned = children_of(stage), stage.operation.abandoned_at is not None
    # Asked first: news that is applied between the two questions then shows in a child's status.
    if stage.facts.children == Children.UNREAD and _has_news(children):
        return Children.UNREAD
    # A child that failed has a case, and may be redone. The parent waits for that, and has no case itself.
    if _any(children, *_UNSETTLED, *[Status.FAILED] * is_abandoned):
        return Children.OPEN
    if not stage.facts.cancelled and _has_a_wanted_failure(children):
        return Children.OPEN
    is_stopped = _any(children, Status.FAILED, Status.CANCELLED)
    if not is_stopped and is_abandoned and not _any(children, Status.DONE):
        return Children.UNDONE
    if not is_stopped and not _any(children, Status.UNDONE):
        return Children.DONE
    return Children.PARTIAL if _has_had_effect(children) else Children.STOPPED


def _any(children: Records, *statuses: Status) -> bool:
    """The order makes the database use the index, where it would otherwise read past every other child."""
    return bool(children.filter(status__in=statuses).order_by("status").values_list("status")[:1])


def _has_a_wanted_failure(children: Records) -> bool:
    """A stage that was reversed stays failed when it is cancelled, but can no longer be redone."""
    if not _any(children, Status.FAILED):
        return False
    failed = Stage.objects.filter(operation__in=children.filter(status=Status.FAILED), state=State.FAILED)
    return any(not stage.facts.cancelled for stage in _each(failed))


def _each(stages: QuerySet[Stage]) -> Iterator[Stage]:
    for ids in queries.id_chunks(stages, CHUNK):
        yield from Stage.objects.filter(id__in=ids)


def _has_had_effect(children: Records) -> bool:
    left = children.exclude(status=Status.UNDONE)
    if left.filter(Q(status=Status.DONE) | Q(was_partial=True)).exists():
        return True
    stages = Stage.objects.filter(operation__in=left).filter(Q(state=State.DONE) | Q(revision__gt=1))
    return any(stage.has_had_effect for stage in _each(stages))


def _has_news(children: Records) -> bool:
    """Whether a webhook about one of them is still unread, or a parent among them is yet to be told."""
    family = list(generations(children))
    for records in family:
        for ids in queries.id_chunks(records, CHUNK):
            stages = list(Stage.objects.filter(operation_id__in=ids).exclude(provider=""))
            if stages and any(source(stages) for source in listeners.unread):
                return True
    return any(records.filter(parent_is_behind=True).exists() for records in reversed(family[1:]))
