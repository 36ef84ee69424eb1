"""The engine's own proposals: one draft for each operation, holding its missing stages."""

from datetime import datetime

from reconcile.cases import lifecycle
from reconcile.core.states import Concern, Risk, State
from reconcile.db import bulk
from reconcile.engine import redo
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
    return not stage.is_urgent


def _safe_items(stages: list[Stage], now: datetime) -> list[Item]:
    """The engine suggests only what is safe."""
    stages = [stage for stage in stages if _could_be_drafted(stage, now)]
    assessor = redo.Assessor(stages, now.timestamp())
    assessed = [(stage, assessor.risk(stage)) for stage in stages]
    return [
        items.item_for(stage, it.risk, it.why, it.grounds) for stage, it in assessed if it.risk == Risk.SAFE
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
    _rewrite(stale, _safe_items(candidates, now), "changed", now)


def discard(stage_ids: list[int], why: str, now: datetime) -> None:
    """Take the stages out of their drafts."""
    found = Item.objects.filter(stage_id__in=stage_ids, ended_at=None, proposal__state=_DRAFT)
    _rewrite(list(found), [], why, now)


def _rewrite(stale: list[Item], new: list[Item], why: str, now: datetime) -> None:
    if not stale and not new:
        return
    Item.objects.filter(id__in=[item.id for item in stale]).delete()
    touched = {item.operation_id for item in [*stale, *new]}
    drafts = {
        each.operation_id: each for each in Proposal.objects.filter(operation_id__in=touched, state=_DRAFT)
    }
    holding: dict[int, list[Item]] = {}
    kept = Item.objects.filter(proposal__in=[each.id for each in drafts.values()]).select_related("operation")
    for item in [*kept, *new]:
        holding.setdefault(item.operation_id, []).append(item)
    if emptied := [draft.id for operation_id, draft in drafts.items() if operation_id not in holding]:
        Proposal.objects.filter(id__in=emptied).update(state=Proposal.State.VOID, ended_at=now, ended_why=why)
    summed = [
        items.sum_up(
            drafts.get(operation_id) or Proposal(action=actions.REDO, state=_DRAFT, created_at=now), some
        )
        for operation_id, some in holding.items()
    ]
    bulk.update(Proposal, [each for each in summed if each.id], ("count", "totals", "risk"))
    if unsaved := [each for each in summed if not each.id]:
        columns = [each.attname for each in Proposal._meta.fields if not each.primary_key]
        bulk.insert(Proposal, [{column: getattr(each, column) for column in columns} for each in unsaved])
    ids = dict(
        Proposal.objects.filter(operation_id__in=holding, state=_DRAFT).values_list("operation_id", "id")
    )
    for item in new:
        item.proposal_id = ids[item.operation_id]
    items.insert(new)
