"""Lock order: a bulk proposal, then operations, then everything else.

A case, an item and a proposal on one operation are changed only by whoever holds that operation's row.
"""

from collections.abc import Iterable
from typing import Any

from django.db.models import Model, QuerySet

from reconcile.models import OperationRecord
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal

Selection = QuerySet[Any, Any] | Iterable[Any] | Model | int


def ids_of(selection: Selection, limit: int | None = None) -> list[int]:
    if isinstance(selection, QuerySet):
        found = selection.values_list("pk", flat=True)
        selection = found[:limit] if limit else found
    elif isinstance(selection, Model | int):
        selection = [selection]
    return list(dict.fromkeys(each.pk if isinstance(each, Model) else int(each) for each in selection))


def hold(rows: QuerySet[Any, Any]) -> list[int]:
    return list(rows.select_for_update(no_key=True).order_by("pk").values_list("pk", flat=True))


def operations(ids: Any) -> None:
    """`ids` is a list or a subquery."""
    hold(OperationRecord.objects.filter(id__in=ids))


def cases(rows: QuerySet[Case]) -> list[Case]:
    """Those that are still open once they are locked."""
    ids = list(rows.values_list("pk", flat=True))
    found = Case.objects.filter(id__in=ids).open()
    operations(found.values("operation_id"))
    return list(found.select_for_update(no_key=True).order_by("pk"))


def proposal(stale: Proposal) -> Proposal:
    if stale.operation_id:
        operations([stale.operation_id])
    return Proposal.objects.select_for_update(no_key=True).get(pk=stale.pk)
