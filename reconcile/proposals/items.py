"""A proposal's items: making, summing up, granting and ending them. The operations must be locked."""

import hashlib
import json
from collections.abc import Iterable
from datetime import datetime

from django.db.models import Count, Exists, F, OuterRef, QuerySet, Subquery, Value
from django.db.models.functions import Coalesce
from django.db.models.lookups import In

from reconcile.core.proofs import Ground
from reconcile.core.states import Risk, State
from reconcile.db.updates import save_alike
from reconcile.engine import redo
from reconcile.engine.batch import StageBatch
from reconcile.models import Stage
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import actions, telling

Status = Item.Status
UNSENT = (Status.WAITING, Status.GRANTED)
IN_FLIGHT = (Status.GRANTED, Status.SENT)
_TOKEN = "proposal-"
_FOLLOW_ANOTHER = ("sibling_changed", "blocked")
_IN_THE_DIGEST = ("operation_id", "stage_name", "revision", "risk", "amount", "currency")


def token_of(proposal_id: int) -> str:
    return f"{_TOKEN}{proposal_id}"


def proposal_of(token: str) -> int | None:
    return int(token.removeprefix(_TOKEN)) if token.startswith(_TOKEN) else None


def item_for(stage: Stage, risk: str, risk_why: str, grounds: Iterable[Ground] = ()) -> Item:
    return Item(
        stage=stage,
        operation=stage.operation,
        stage_name=stage.name,
        tenant=stage.tenant,
        provider=stage.provider,
        amount=stage.amount,
        currency=stage.currency,
        revision=stage.revision,
        state_before=stage.state,
        risk=str(risk),
        risk_why=risk_why,
        grounds=list(grounds),
        status=Status.WAITING,
    )


def totals(items: Iterable[Item]) -> dict[str, int]:
    """Money moved in each currency. Signs are ignored, so that opposite amounts cannot hide each other."""
    sums: dict[str, int] = {}
    for item in items:
        if item.amount is not None:
            sums[item.currency] = sums.get(item.currency, 0) + abs(item.amount)
    return dict(sorted(sums.items()))


def sum_up(proposal: Proposal, items: list[Item]) -> Proposal:
    """Set the columns that follow from its items, whose operations must be loaded."""
    tenants, operations = {item.tenant for item in items}, {item.operation_id for item in items}
    proposal.tenant = tenants.pop() if len(tenants) == 1 else None
    proposal.operation_id = operations.pop() if len(operations) == 1 else None
    proposal.operation_names = sorted({item.operation.name for item in items})
    proposal.count, proposal.totals = len(items), totals(items)
    proposal.risk = Risk.SAFE if all(item.risk == Risk.SAFE for item in items) else Risk.MAY_DUPLICATE
    return proposal


def digest(proposal: Proposal, items: Iterable[Item] | None = None) -> str:
    """A hash of the action, stages and evidence. Dropped items count, so taking one out keeps approvals."""
    if items is None:
        bound = list(proposal.items.values_list(*_IN_THE_DIGEST))
    else:
        bound = [tuple(getattr(item, name) for name in _IN_THE_DIGEST) for item in items]
    action = [proposal.action, proposal.params, proposal.key, proposal.tenant, proposal.operation_names]
    shown = [proposal.count, proposal.totals, proposal.risk]
    return hashlib.sha256(json.dumps([action, shown, sorted(bound)], sort_keys=True).encode()).hexdigest()


def grant(
    batch: StageBatch,
    proposal: Proposal,
    item: Item,
    assessor: redo.Assessor | None = None,
    amendments: int = 0,
) -> str:
    """Let the engine redo its stage. Returns the obstacle, or ""."""
    assert item.stage_id and proposal.expires_at
    stage, item.status = batch.stages[item.stage_id], Status.GRANTED
    obstacle = redo.grant_redo(
        batch,
        stage,
        assessor,
        revision=item.revision,
        risk=item.risk,
        expires_at=proposal.expires_at,
        token=token_of(proposal.id),
        actor=proposal.proposer_name,
        amendments=amendments,
    )
    return what_changed(proposal, stage, batch.now) if obstacle == "stale" else obstacle


def what_changed(proposal: Proposal, stage: Stage, now: datetime) -> str:
    """Why a stage that has moved on leaves the proposal."""
    if proposal.action != actions.RECORD:  # Only a ruling can be proposed on work that was called off.
        if stage.operation.abandoned_at and not stage.is_undo:
            return "abandoned"
        if stage.state == State.CANCELLED and stage.expires_at and stage.expires_at <= now:
            return "expired"
        if stage.facts.cancelled:
            return "cancelled"
    return why_it_differs(stage)


def why_it_differs(stage: Stage) -> str:
    """Calling work off changes a stage too, and is no evidence of its effect."""
    return "stage_changed" if stage.facts.cancelled or stage.operation.abandoned_at else "changed"


def end(item: Item, status: str, why: str, now: datetime, trouble: bool = False) -> None:
    item.status, item.why, item.ended_at, item.trouble = status, why[:500], now, trouble


def save(items: Iterable[Item]) -> None:
    save_alike(items, ("status", "why", "state_after", "trouble", "granted_at", "ended_at"))


def spent(proposals: QuerySet[Proposal]) -> QuerySet[Proposal]:
    """The proposals that are open although all their stages have their receipts."""
    theirs = Item.objects.filter(proposal=OuterRef("pk"))
    left = theirs.filter(status__in=[*UNSENT, Status.SENT])
    return proposals.filter(~Exists(left), state__in=Proposal.OPEN_STATES, action__in=actions.ON_STAGES)


def finish(proposals: QuerySet[Proposal], now: datetime) -> None:
    """End those that are spent: as done if anything was carried out, else as expired or void."""
    ids = list(spent(proposals).values_list("id", flat=True))
    if not ids:
        return
    found, theirs = Proposal.objects.filter(id__in=ids), Item.objects.filter(proposal=OuterRef("pk"))
    carried_out = found.filter(Exists(theirs.exclude(status=Status.DROPPED)))
    carried_out.update(state=Proposal.State.DONE, ended_at=now)
    lapsed = found.filter(ended_at=None, expires_at__lte=now)
    lapsed.update(state=Proposal.State.EXPIRED, ended_at=F("expires_at"), ended_why="lapsed")
    own = Item.objects.filter(proposal__in=ids).exclude(why__in=[*_FOLLOW_ANOTHER, "removed"])
    mixed = own.values("proposal").annotate(kinds=Count("why", distinct=True)).filter(kinds__gt=1)
    several = found.filter(ended_at=None, id__in=mixed.values("proposal"))
    several.update(state=Proposal.State.VOID, ended_at=now, ended_why="all_left_out")
    # The last stage to leave ended it, unless that only followed another.
    causes = theirs.order_by(In(F("why"), _FOLLOW_ANOTHER), "-ended_at", "id")
    why = Coalesce(Subquery(causes.values("why")[:1]), Value("changed"))
    found.filter(ended_at=None).update(state=Proposal.State.VOID, ended_at=now, ended_why=why)
    telling.ended(found)
