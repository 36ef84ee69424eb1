"""What purging and erasure do here. The audit trail holds no content, and is never touched."""

from collections.abc import Iterable

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from reconcile.cases import locks
from reconcile.models import Pause
from reconcile.models.cases import Case, Note
from reconcile.models.proposals import Item, Proposal


def held() -> Q:
    """A condition on `OperationRecord`: it has an open case, or is in an open proposal."""
    theirs = Q(operation=OuterRef("pk"))
    return Q(Exists(Case.objects.open().filter(theirs))) | Q(
        Exists(Item.objects.filter(theirs, ended_at=None))
    )


@transaction.atomic
def erase(operation_ids: Iterable[int]) -> None:
    """Blank what people wrote about these operations, in bulk proposals too. Lock those first."""
    ids = locks.ids_of(operation_ids)
    Note.objects.filter(operation_id__in=ids).update(text="")
    Case.objects.filter(operation_id__in=ids).update(summary="", details={})
    Pause.objects.filter(scope=Pause.Scope.RECORD, target__in=map(str, ids)).update(reason="")
    involved = Item.objects.filter(operation_id__in=ids).values("proposal_id")
    Proposal.objects.filter(id__in=involved).exclude(reason="", ended_note="").update(
        reason="", ended_note=""
    )


@transaction.atomic
def release(operation_ids: Iterable[int]) -> None:
    """Before their stages are deleted. Cases and receipts stay, with the names that they copied."""
    ids = locks.ids_of(operation_ids)
    erase(ids)
    for model in (Case, Item):
        model.objects.filter(operation_id__in=ids).update(stage=None)
