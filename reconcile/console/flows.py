"""What an operation's page shows of amending, abandoning and children. What is not declared costs nothing."""

from dataclasses import dataclass
from functools import cached_property

from django.db.models import Count

from reconcile.access.permissions import User
from reconcile.access.refusals import Refusal
from reconcile.core.states import Status
from reconcile.engine import family
from reconcile.models import OperationRecord
from reconcile.proposals import abandoning, amending

SHOWN = 10
_WORST_FIRST = (Status.UNKNOWN, Status.INCOMPLETE, Status.FAILED, Status.PENDING, Status.CANCELLED)


@dataclass
class Group:
    """The children of one stage."""

    stage: str
    counts: list[tuple[str, int]]
    total: int
    first: list[OperationRecord]


def _group(record: OperationRecord, stage: str) -> Group:
    children = record.children.filter(parent_stage=stage)
    found = dict(children.values_list("status").annotate(Count("id")))
    counts = [
        (str(status), found[status]) for status in dict.fromkeys([*_WORST_FIRST, *Status]) if status in found
    ]
    first: list[OperationRecord] = []
    for status, _count in counts:
        first += (
            children.filter(status=status).only("name", "key", "status").order_by("id")[: SHOWN - len(first)]
        )
    return Group(stage, counts, sum(found.values()), first)


@dataclass
class Flow:
    user: User
    record: OperationRecord

    @property
    def is_amendable(self) -> bool:
        return bool(self.record.definition and self.record.definition.amendable)

    @cached_property
    def why_not_amend(self) -> Refusal:
        return amending.why_not_amend(self.user, self.record)

    @property
    def can_undo(self) -> bool:
        return bool(self.record.definition and self.record.definition.can_undo)

    @cached_property
    def why_not_abandon(self) -> Refusal:
        return abandoning.why_not_abandon(self.user, self.record)

    @cached_property
    def children(self) -> list[Group]:
        if definition := self.record.definition:
            names = [stage.name for stage in definition.stages.values() if stage.child]
        else:
            names = sorted(self.record.children.values_list("parent_stage", flat=True).distinct())
        groups = [_group(self.record, name) for name in names]
        return [group for group in groups if group.total]

    @cached_property
    def is_undoing_children(self) -> bool:
        """Cancelling a parent spares the undos of descendants that were abandoned."""
        generations = family.generations(self.record.children.all()) if self.children else ()
        return any(each.filter(settled_at=None).exclude(abandoned_at=None).exists() for each in generations)

    @cached_property
    def differences(self) -> list[amending.Difference]:
        return amending.differences(self.record) if self.record.amendments else []
