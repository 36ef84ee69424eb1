"""What purging and erasure do to cases, notes and proposals. The audit trail holds no content to erase."""

from collections.abc import Iterable

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from reconcile.cases import locks
from reconcile.core.states import Source
from reconcile.models import Evidence, Pause
from reconcile.models.cases import Case, Note
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import actions, withdrawn_rulings


def held() -> Q:
    """A condition on `OperationRecord`: it has an open case, or is in an open proposal."""
    theirs = Q(operation=OuterRef("pk"))
    in_a_case, in_a_proposal = Case.objects.open().filter(theirs), Item.objects.filter(theirs, ended_at=None)
    as_a_whole = Proposal.objects.filter(theirs, state__in=Proposal.OPEN_STATES)
    return Q(Exists(in_a_case)) | Q(Exists(in_a_proposal)) | Q(Exists(as_a_whole))


@transaction.atomic
def erase(operation_ids: Iterable[int]) -> None:
    """Blank what people wrote about these operations, in bulk proposals too. The caller has locked both."""
    ids = locks.ids_of(operation_ids)
    Note.objects.filter(operation_id__in=ids).update(text="")
    Case.objects.filter(operation_id__in=ids).update(summary="", summary_code=None, details={})
    Pause.objects.filter(scope=Pause.Scope.RECORD, target__in=map(str, ids)).update(reason="")
    involved = Item.objects.filter(operation_id__in=ids).values("proposal_id")
    blank = {"reason": "", "ended_note": ""}
    Proposal.objects.filter(id__in=involved).exclude(**blank).update(**blank)
    Proposal.objects.filter(operation_id__in=ids).exclude(**blank).update(**blank)
    Proposal.objects.filter(operation_id__in=ids, action=actions.AMEND).update(params={})
    by_people = Evidence.objects.filter(stage__operation_id__in=ids, source=Source.PERSON)
    if rulings := list(map(str, by_people.values_list("id", flat=True))):
        Proposal.objects.filter(action=withdrawn_rulings.ACTION, key__in=rulings).update(**blank)


@transaction.atomic
def release(operation_ids: Iterable[int]) -> None:
    """Unlink stages that are about to be deleted. Cases and receipts stay, with the names they copied."""
    ids = locks.ids_of(operation_ids)
    erase(ids)
    for model in (Case, Item):
        model.objects.filter(operation_id__in=ids).update(stage=None)
