"""Lock order: bulk proposals, then operations, then their cases, then incidents by cause.

A case, an item and a proposal on one operation are changed only by whoever holds that operation's row.
"""

from collections.abc import Iterable
from typing import Any

from django.db.models import Model, QuerySet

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
    return list(dict.fromkeys(each.pk if isinstance(each, Model) else int(each) for each in selection))


def operations(ids: Any) -> None:
    """`ids` is a list or a subquery."""
    found = OperationRecord.objects.filter(id__in=ids).select_for_update(no_key=True)
    list(found.order_by("pk").values_list("pk"))


def cases(rows: QuerySet[Case]) -> list[Case]:
    """Those that are still open once they are locked."""
    ids = list(rows.values_list("pk", flat=True))
    found = Case.objects.filter(id__in=ids).open()
    operations(found.values("operation_id"))
    return list(found.select_for_update(no_key=True).order_by("pk"))


def incidents(rows: QuerySet[Incident]) -> list[Incident]:
    """In the order in which new cases join them, which is Python's and not the database's collation."""
    locking = rows.select_for_update(no_key=True)
    return [each for _, pk in sorted(rows.values_list("cause", "pk")) for each in locking.filter(pk=pk)]


def bulk_proposals(operation_ids: list[int]) -> None:
    """Those that these operations are in, or ever were."""
    involved = Item.objects.filter(operation_id__in=operation_ids).values("proposal_id")
    found = Proposal.objects.filter(id__in=involved, operation=None).select_for_update(no_key=True)
    list(found.order_by("pk").values_list("pk"))


def proposal(stale: Proposal) -> Proposal:
    if stale.operation_id:
        operations([stale.operation_id])
    return Proposal.objects.select_for_update(no_key=True).get(pk=stale.pk)
