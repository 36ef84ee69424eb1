"""Keeping proposals in step with their stages, in the engine's transaction."""

from datetime import datetime

from reconcile import conf
from reconcile.core.states import OF_OUR_SET_UP, State
from reconcile.engine import listeners, wake
from reconcile.engine.listeners import StageChange
from reconcile.models import Stage
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import drafts, items, telling
from reconcile.proposals.items import Status

_NOT_ABOUT_THE_EFFECT = ("", *OF_OUR_SET_UP)
_PRESENT = (State.DONE, State.ACCEPTED)


def observe(changes: list[StageChange], now: datetime) -> None:
    if not (changes := [change for change in changes if change.concerns_people]):
        return
    found = Item.objects.filter(stage_id__in=[change.stage.id for change in changes], ended_at=None)
    held = {item.stage_id: item for item in found.select_related("proposal").defer("proposal__reason")}
    moved = [
        item
        for change in changes
        if (item := held.get(change.stage.id))
        and item.proposal.state != "draft"
        and _follow(item, change, now)
    ]
    items.save(moved)
    ended = [item for item in moved if item.ended_at]
    freed = _conclude([item for item in ended if item.proposal.operation_id], now)
    _nudge([item for item in ended if not item.proposal.operation_id])
    drafts.follow(changes, held, freed, now)


def _follow(item: Item, change: StageChange, now: datetime) -> bool:
    """True if the item has changed."""
    stage, before = change.stage, item.status
    token, how = change.grant_ended or ("", "")
    ours = token == items.token_of(item.proposal_id)
    if item.status == Status.GRANTED and ours and how == listeners.SENT:
        item.status = Status.SENT
    if item.status == Status.SENT:
        # Without a concern the engine is settling it by itself, as after a crash. That is no trouble.
        if stage.concern not in _NOT_ABOUT_THE_EFFECT:
            items.end(item, Status.FAILED, stage.concern, now, trouble=True)
        elif stage.state == State.DONE or (stage.state in _PRESENT and not stage.operation.is_watched):
            # A watched job that is merely back on its queue has not shown that the repair works.
            items.end(item, stage.state, "", now)
        elif stage.state == State.CANCELLED:
            items.end(item, Status.FAILED, "cancelled", now)
    elif stage.revision != item.revision:
        items.end(item, Status.DROPPED, _what_changed(item, change, now), now)
    elif item.status == Status.GRANTED and ours:
        items.end(item, Status.DROPPED, how, now, trouble=True)
    if item.ended_at:
        item.state_after = stage.state
    return item.status != before


def _what_changed(item: Item, change: StageChange, now: datetime) -> str:
    if change.stage.state in _PRESENT:
        return "found"
    why = items.what_changed(item.proposal, change.stage, now)
    return "later_work" if why == "changed" and change.later_work else why


def _conclude(ended: list[Item], now: datetime) -> list[Stage]:
    """End proposals on one operation that are over. Returns the stages that a void one has let go."""
    freed: list[Stage] = []
    if not ended:
        return freed
    # An approver judges an operation's stages together, so a change to one voids the whole.
    if pending := {item.proposal_id for item in ended if item.proposal.state == Proposal.State.PENDING}:
        rest = Item.objects.filter(proposal_id__in=pending, ended_at=None)
        freed += Stage.objects.filter(id__in=rest.values("stage_id")).select_related("operation")
        rest.update(status=Status.DROPPED, why="sibling_changed", ended_at=now)
        causes = {item.proposal_id: item.why for item in ended if item.why not in ("changed", "found")}
        for why in {causes.get(pk, "changed") for pk in pending}:
            ids = [pk for pk in pending if causes.get(pk, "changed") == why]
            Proposal.objects.filter(id__in=ids).update(state=Proposal.State.VOID, ended_at=now, ended_why=why)
        telling.ended(Proposal.objects.filter(id__in=pending))
    items.finish(Proposal.objects.filter(id__in={item.proposal_id for item in ended}), now)
    if any(item.status in (Status.FAILED, Status.DROPPED) for item in ended):
        wake.sweep()  # Later stages may be waiting for these.
    return freed


def _nudge(ended: list[Item]) -> None:
    """Have the sweep move bulk proposals on. To lock them here, after operations, would break the order."""
    if not ended:
        return
    proposal_ids = {item.proposal_id for item in ended}
    in_flight = Item.objects.filter(proposal_id__in=proposal_ids, status__in=items.IN_FLIGHT)
    if any(item.trouble for item in ended) or in_flight.count() <= conf.approvals().chunk // 2:
        wake.sweep()
