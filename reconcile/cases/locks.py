"""The lock order. A transaction that may wait for rows takes them in this order, or it can deadlock:

1. Bulk proposals, which are those that are not about exactly one operation.
2. Operations, by id. Holding one gives the right to change its stages, cases, items and own proposals.
3. Cases, by id.
4. Incidents, by cause.

Only a person's action waits for an incident, because a host's transaction may hold one for long. The engine
and the sweep skip a held incident and come back to it later, so they may take incidents in any order.
"""

from collections.abc import Iterable
from typing import Any

from django.db.models import Model, Q, QuerySet

from reconcile.models import OperationRecord
from reconcile.models.cases import Case, Incident
from reconcile.models.proposals import Item, Proposal

Selection = QuerySet[Any, Any] | Iterable[Any] | Model | int


def ids_of(selection: Selection, limit: int | None = None) -> list[int]:
    if isinstance(selection, QuerySet):
        found = selection.values_list("pk", flat=True)
        selection = found[:limit] if limit else found
    elif isinstance(selection, Model | int):
        selection = [selection]
    return list(dict.fromkeys(row.pk if isinstance(row, Model) else int(row) for row in selection))


def bulk_proposals(operation_ids: list[int]) -> None:
    """Lock the bulk proposals that these operations are in, or ever were."""
    involved = Item.objects.filter(operation_id__in=operation_ids).values("proposal_id")
    found = Proposal.objects.filter(id__in=involved, operation=None).select_for_update(no_key=True)
    list(found.order_by("pk").values_list("pk"))


def proposal(stale: Proposal) -> Proposal:
    """Lock the proposal, after its operation if it has one, and read it again."""
    if stale.operation_id:
        operations([stale.operation_id])
    return Proposal.objects.select_for_update(no_key=True).get(pk=stale.pk)


def operations(ids: Any) -> None:
    """`ids` is a list or a subquery."""
    found = OperationRecord.objects.filter(id__in=ids).select_for_update(no_key=True)
    list(found.order_by("pk").values_list("pk"))


def cases(rows: QuerySet[Case], whole: bool = True) -> list[Case]:
    """Lock the cases, after their operations, and return those that are still open.

    With `whole`, a stage's case brings those of its operation's other stages.
    """
    ids = ids_of(rows)
    found = Case.objects.filter(id__in=ids).open()
    operations(found.values("operation_id"))
    if whole:
        operation_ids = set(found.exclude(stage=None).values_list("operation_id", flat=True))
        ids += ids_of(Case.objects.open().exclude(stage=None).filter(operation_id__in=operation_ids))
    return list(Case.objects.filter(id__in=set(ids)).open().select_for_update(no_key=True).order_by("pk"))


def incidents(rows: QuerySet[Incident]) -> list[Incident]:
    """Python sorts the causes, so that the order does not depend on the database's collation."""
    locking = rows.select_for_update(no_key=True)
    return [row for _, pk in sorted(rows.values_list("cause", "pk")) for row in locking.filter(pk=pk)]


def free_cases(rows: QuerySet[Case]) -> list[Case]:
    """Like `cases`, but it never waits: it leaves out those that another transaction holds."""
    found = Case.objects.filter(id__in=ids_of(rows)).open()
    held = free(OperationRecord.objects.filter(id__in=found.values("operation_id")))
    ours = found.filter(Q(operation=None) | Q(operation_id__in=held))
    return list(ours.select_for_update(no_key=True, skip_locked=True).order_by("pk"))


def free(rows: QuerySet[Any]) -> list[Any]:
    """Lock the rows that no other transaction holds, and return their keys."""
    return list(rows.select_for_update(no_key=True, skip_locked=True).values_list("pk", flat=True))
