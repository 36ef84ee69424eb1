"""What time does to proposals and to offers of a redo. The sweep runs these."""

from datetime import datetime

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from reconcile import logs
from reconcile.cases import locks
from reconcile.cases.reasons import OFFER_A_REDO, NextAction
from reconcile.models.cases import Case
from reconcile.models.proposals import Item, Proposal, lapsed
from reconcile.proposals import drafts, execution, items

State = Proposal.State
CHUNK = 500


def emptied() -> QuerySet[Proposal]:
    """Those that wait for approval with no stage left. The next sweep makes them void."""
    return items.spent(Proposal.objects.filter(state=State.PENDING))


def movable(now: datetime) -> QuerySet[Proposal]:
    due = Q(state=State.RUNNING) | lapsed(now) | Q(id__in=emptied().values("id"))
    return Proposal.objects.filter(due, state__in=[State.PENDING, State.RUNNING])


def move_on(now: datetime) -> bool:
    more = False
    for proposal in movable(now).order_by("id").only("id", "operation_id"):
        try:
            more |= _move(proposal, now)
        except Exception as error:  # One bad proposal must not hold up the others.
            logs.failure("proposal_failed", error, proposal_id=proposal.id)
    return more


def late(now: datetime) -> Q:
    """Proposals that have passed their time with something still to approve or to send."""
    unsent = Item.objects.filter(proposal=OuterRef("pk"), status__in=items.UNSENT)
    return lapsed(now) | Q(Exists(unsent), state=State.RUNNING, expires_at__lte=now)


def is_late(proposal: Proposal, now: datetime) -> bool:
    is_past = proposal.expires_at and proposal.expires_at <= now
    return bool(is_past) and Proposal.objects.filter(late(now), id=proposal.id).exists()


@transaction.atomic
def _move(proposal: Proposal, now: datetime) -> bool:
    proposal = locks.proposal(proposal)
    if not proposal.is_open:
        return False
    if is_late(proposal, now):
        execution.end(proposal, State.EXPIRED, "lapsed", now)
        return False
    if proposal.state == State.RUNNING:
        return execution.advance(proposal, now)
    items.finish(Proposal.objects.filter(id=proposal.id), now)
    return False


def expired_offers(now: datetime) -> QuerySet[Case]:
    """Cases that offer a redo of work that has since expired. Expiry changes no stage, so none is told."""
    found = Case.objects.open().filter(next_action__in=OFFER_A_REDO, operation__expires_at__lte=now)
    return found.exclude(provider="").filter(operation__abandoned_at=None)  # An undo never expires.


@transaction.atomic
def withdraw_offers(now: datetime) -> bool:
    cases = locks.free_cases(expired_offers(now)[:CHUNK])
    expired_offers(now).filter(id__in=[case.id for case in cases]).update(next_action=NextAction.NO_REDO)
    drafts.discard([case.stage_id for case in cases if case.stage_id], "expired", now)
    return len(cases) == CHUNK
