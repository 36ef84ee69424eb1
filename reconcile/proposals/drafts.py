"""Drafts. An operation has at most one, in which the engine keeps its missing stages."""

from datetime import datetime

from reconcile.cases import lifecycle
from reconcile.core.states import Concern, Risk, State
from reconcile.engine import amend, redo
from reconcile.engine.listeners import StageChange
from reconcile.models import Stage
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import actions, items

_DRAFT = Proposal.State.DRAFT


def _could_be_drafted(stage: Stage, now: datetime) -> bool:
    if stage.state != State.MISSING or stage.concern not in (Concern.MISSING, Concern.MISMATCH):
        return False
    if not stage.definition or stage.facts.grant or lifecycle.is_past_redoing(stage, now):
        return False
    return not stage.is_urgent and not amend.is_behind(stage, now.timestamp())


def _safe_items(stages: list[Stage], now: datetime) -> list[Item]:
    """The engine suggests only what is safe."""
    stages = [stage for stage in stages if _could_be_drafted(stage, now)]
    assessor = redo.Assessor(stages, now.timestamp())
    assessed = [(stage, assessor.risk(stage)) for stage in stages]
    return [
        items.item_for(stage, proof.risk, proof.why, proof.grounds)
        for stage, proof in assessed
        if proof.risk == Risk.SAFE
    ]


def follow(
    changes: list[StageChange], held: dict[int | None, Item], freed: list[Stage], now: datetime
) -> None:
    """`held` is the item of each changed stage that is in an open proposal. `freed` have just left one."""
    stale, candidates = [], list(freed)
    for change in changes:
        stage, item = change.stage, held.get(change.stage.id)
        if (stage.revision, stage.concern) == (change.revision_before, change.concern_before):
            continue
        if item and item.proposal.state == _DRAFT:
            stale.append(item)
        elif item and not item.ended_at:
            continue
        candidates.append(stage)
    _rewrite(stale, _safe_items(candidates, now), "draft_outdated", now)


def discard(stage_ids: list[int], why: str, now: datetime) -> None:
    """Take the stages out of their drafts."""
    found = Item.objects.filter(stage_id__in=stage_ids, ended_at=None, proposal__state=_DRAFT)
    _rewrite(list(found), [], why, now)


def _rewrite(stale: list[Item], new: list[Item], why: str, now: datetime) -> None:
    """Replace items in their operations' drafts. A draft that is left empty is void, for the reason `why`."""
    if not stale and not new:
        return
    Item.objects.filter(id__in=[item.id for item in stale]).delete()
    touched = {item.operation_id for item in [*stale, *new]}
    old = list(Proposal.objects.filter(operation_id__in=touched, state=_DRAFT))
    items_of: dict[int | None, list[Item]] = {}
    for item in [*Item.objects.filter(proposal__in=old).select_related("operation"), *new]:
        items_of.setdefault(item.operation_id, []).append(item)
    if emptied := [draft.id for draft in old if draft.operation_id not in items_of]:
        Proposal.objects.filter(id__in=emptied).update(state=Proposal.State.VOID, ended_at=now, ended_why=why)
    drafts = {draft.operation_id: draft for draft in old if draft.operation_id in items_of}
    kept = [items.sum_up(draft, items_of[operation_id]) for operation_id, draft in drafts.items()]
    came_or_went = {(item.operation_id, item.stage_id) for item in stale} ^ {
        (item.operation_id, item.stage_id) for item in new
    }
    for operation_id in drafts.keys() & {operation_id for operation_id, _ in came_or_went}:
        # Whoever drafted it gave their reason for other stages.
        drafts[operation_id].proposer_name = drafts[operation_id].reason = ""
    Proposal.objects.bulk_update(kept, ["count", "totals", "risk", "proposer_name", "reason"])
    begun = Proposal.objects.bulk_create(
        items.sum_up(Proposal(action=actions.REDO, state=_DRAFT, created_at=now), held)
        for operation_id, held in items_of.items()
        if operation_id not in drafts
    )
    drafts |= {draft.operation_id: draft for draft in begun}
    for item in new:
        item.proposal = drafts[item.operation_id]
    Item.objects.bulk_create(new)
