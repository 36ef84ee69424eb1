"""Lock order: bulk proposals, then operations, then their cases, then incidents by cause.

A case, an item and a proposal on one operation are changed only by whoever holds that operation's row.
A host's transaction may hold an incident for long, so neither the engine nor the sweep waits for one.
"""

from collections.abc import Iterable
from typing import Any

from django.db import connection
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


def free_cases(rows: QuerySet[Case]) -> list[Case]:
    """Like `cases`, but it leaves out those that another transaction holds."""
    found = Case.objects.filter(id__in=list(rows.values_list("pk", flat=True))).open()
    held = free(OperationRecord.objects.filter(id__in=found.values("operation_id")))
    ours = found.filter(Q(operation=None) | Q(operation_id__in=held))
    return list(ours.select_for_update(no_key=True, skip_locked=True).order_by("pk"))


def free(rows: QuerySet[Any]) -> list[Any]:
    """Lock the rows that no other transaction holds, and return their keys."""
    return list(rows.select_for_update(no_key=True, skip_locked=True).values_list("pk", flat=True))


def may_create(name: str) -> bool:
    """Take the right to insert the row so named, until the commit. False if another transaction has it.

    An insert would wait for another transaction's uncommitted row, which no query can see or skip.
    """
    if connection.vendor != "postgresql":
        return True
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))", [f"reconcile/{name}"])
        return cursor.fetchone()[0]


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
