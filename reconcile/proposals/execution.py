"""Carrying a proposal out, and ending it. All of its progress is in its rows, so a crash loses nothing.

Each function takes a proposal that `locks.proposal` has locked.
"""

from datetime import datetime, timedelta
from functools import partial

from django.db import transaction
from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from reconcile import conf
from reconcile.cases import locks, wording
from reconcile.core.states import Concern, Source
from reconcile.engine import evidence, redo, wake
from reconcile.engine.batch import StageBatch, locked_batch
from reconcile.errors import Refused
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import actions, amending, items, preview, rights, rulings, telling
from reconcile.proposals.items import Status

State = Proposal.State
_CAME_TO_NOTHING = (Status.FAILED, Status.DROPPED)


def start(proposal: Proposal, now: datetime) -> None:
    proposal.state, proposal.approved_at = State.RUNNING, now
    proposal.expires_at = now + timedelta(seconds=conf.approvals().expires_after)
    proposal.save()
    if proposal.action in actions.ON_STAGES:
        if advance(proposal, now):
            wake.sweep()
        return
    try:
        with transaction.atomic():
            actions.registered[proposal.action].run(proposal)
    except Refused as refusal:
        end(proposal, State.VOID, str(refusal), now)
    else:
        end(proposal, State.DONE, "", now)


def end(proposal: Proposal, state: str, why: str, now: datetime, by: str = "", note: str = "") -> None:
    """Nothing more is sent. A stage that has been sent is still followed to its receipt."""
    proposal.state, proposal.ended_at, proposal.ended_why = state, now, why[:500]
    proposal.ended_by, proposal.ended_note = by, note
    if state == Proposal.State.EXPIRED and proposal.expires_at:  # The sweep may come much later.
        proposal.ended_at = min(now, proposal.expires_at)
    proposal.save()
    drop(proposal, why, now, by)
    telling.ended([proposal])


def drop(proposal: Proposal, why: str, now: datetime, by: str = "", only: list[int] | None = None) -> int:
    """Take out its stages, or `only` some, and recall their grants. Returns how many were still unsent."""
    unsent = proposal.items.filter(status__in=items.UNSENT)
    # Lock them all now: `advance` may need any of them next, which would then break the lock order.
    locks.operations(unsent.values("operation_id"))
    if only is not None:
        unsent = unsent.filter(stage_id__in=only)
    granted = list(unsent.filter(status=Status.GRANTED).values_list("stage_id", flat=True))
    count = unsent.update(status=Status.DROPPED, why=why[:500], ended_at=now)
    if granted:
        with locked_batch() as batch:
            for stage in batch.lock_stages(filter(None, granted)):
                redo.recall_redo(batch, stage, actor=by, reason=wording.in_english(why))
    return count


def stranded() -> QuerySet[Item]:
    """Granted stages of an operation in which another stage of the proposal came to nothing."""
    fallen = Item.objects.filter(
        proposal=OuterRef("proposal"), operation=OuterRef("operation"), status__in=_CAME_TO_NOTHING
    )
    return Item.objects.filter(Exists(fallen), status=Status.GRANTED).exclude(stage__after="")


def advance(proposal: Proposal, now: datetime) -> bool:
    """Stop it, finish it, or hand the engine its next stages. True if it should be asked again soon."""
    _drop_blocked(proposal, stranded().filter(proposal=proposal), set(), now)
    tally = proposal.items.aggregate(
        waiting=Count("id", filter=Q(status=Status.WAITING)),
        unsent=Count("id", filter=Q(status__in=items.UNSENT)),
        in_flight=Count("id", filter=Q(status__in=items.IN_FLIGHT)),
        begun=Count("id", filter=Q(granted_at__isnull=False)),
        good=Count("id", filter=Q(status__in=[Status.DONE, Status.ACCEPTED, Status.RECORDED])),
        troubles=Count("id", filter=Q(trouble=True)),
        duplicates=Count("id", filter=Q(trouble=True, why=Concern.DUPLICATE)),
    )
    options = conf.approvals()
    in_first_batch = tally["good"] < options.first_batch and proposal.action == actions.REDO
    too_many = tally["duplicates"] or tally["troubles"] >= (1 if in_first_batch else options.stop_after)
    if tally["unsent"] and too_many and not proposal.operation_id:
        lost = rights.obstacle(proposal)
        end(proposal, State.STOPPED, lost or ("first_batch_failed" if in_first_batch else "trouble"), now)
        return False
    room, paced = _room(proposal, tally, in_first_batch, now)
    if tally["waiting"] and room > 0:
        if why := rights.obstacle(proposal) or edited(proposal):
            end(proposal, State.STOPPED if tally["begun"] else State.VOID, why, now)
            return False
        _carry_out(proposal, room, now)
    items.finish(Proposal.objects.filter(id=proposal.id), now)
    return bool(tally["waiting"]) and (room > 0 or paced)


def edited(proposal: Proposal) -> str:
    return "edited" if items.digest(proposal) != proposal.digest else ""


def _room(proposal: Proposal, tally: dict[str, int], in_first_batch: bool, now: datetime) -> tuple[int, bool]:
    """How many more stages may begin, and whether only the pace holds them back."""
    options, in_flight = conf.approvals(), tally["in_flight"]
    if in_first_batch:
        return (0 if in_flight else options.first_batch - tally["good"]), False
    if in_flight > options.chunk // 2:
        return 0, False
    assert proposal.approved_at
    earned = (now - proposal.approved_at).total_seconds() * options.per_second
    allowed = int(options.first_batch + options.chunk + earned) - tally["begun"]
    room = options.chunk - in_flight
    return (room, False) if allowed >= min(room, tally["waiting"]) else (0, True)


def drop_behind(proposal: Proposal, stage_ids: list[int], now: datetime) -> int:
    """Take out the redos that wait for these stages, which have been taken out. Returns how many."""
    operation_ids = proposal.items.filter(stage_id__in=stage_ids).values("operation_id")
    left = proposal.items.filter(operation_id__in=operation_ids, ended_at=None)
    coming = set(filter(None, left.values_list("stage_id", flat=True)))
    return _drop_blocked(proposal, left.filter(status__in=items.UNSENT), coming, now)


def _drop_blocked(proposal: Proposal, among: QuerySet[Item], coming: set[int], now: datetime) -> int:
    stages = [item.stage for item in among.select_related("stage") if item.stage]
    siblings = preview.siblings_of(stages)
    blocked = [
        stage.id for stage in stages if preview.is_blocked(stage, siblings[stage.operation_id], coming)
    ]
    return drop(proposal, "blocked", now, only=blocked) if blocked else 0


def _carry_out(proposal: Proposal, room: int, now: datetime) -> None:
    # Whole operations at a time, so that no stage waits for an earlier one in a later chunk.
    waiting = proposal.items.filter(status=Status.WAITING)
    operation_ids = set(waiting.order_by("operation_id").values_list("operation_id", flat=True)[:room])
    with locked_batch() as batch:
        batch.lock(operation_ids)
        chunk = list(waiting.filter(operation_id__in=operation_ids))
        stages = [batch.stages[item.stage_id] for item in chunk if item.stage_id]
        evidence.take_locked(batch, evidence.unread(stages))
        if proposal.action == actions.AMEND and chunk:
            amending.carry_out(batch, proposal, chunk)
            items.save(chunk)
            return
        assessor = redo.Assessor(stages, batch.time)
        stale = {
            item.id: "changed" if item.stage_id else "gone"
            for item in chunk
            if not item.stage_id or batch.stages[item.stage_id].revision != item.revision
        }
        step = partial(_grant, assessor) if proposal.action == actions.REDO else _record
        positions = {stage.id: stage.position for stage in stages}
        for item in sorted(chunk, key=lambda item: positions.get(item.stage_id or 0, 0)):
            if code := stale.get(item.id) or step(batch, proposal, item):
                items.end(item, Status.DROPPED, code, now)
            else:
                item.granted_at = now
            if item.ended_at and item.stage_id:
                item.state_after = batch.stages[item.stage_id].state
        items.save(chunk)  # Before the batch is flushed, so that `receipts` finds them as they now are.


def _grant(assessor: redo.Assessor, batch: StageBatch, proposal: Proposal, item: Item) -> str:
    assert item.stage_id
    stage = batch.stages[item.stage_id]
    if preview.is_blocked(stage, batch.stages_of[item.operation_id], set()):
        return "blocked"
    return items.grant(batch, proposal, item, assessor)


def _record(batch: StageBatch, proposal: Proposal, item: Item) -> str:
    assert item.stage_id
    stage, params = batch.stages[item.stage_id], proposal.params
    if code := rulings.obstacle(stage, batch.stages_of[item.operation_id], params, batch.time):
        return code
    evidence.apply(
        batch,
        stage,
        rulings.outcome_of(params, proposal.reason),
        Source.PERSON,
        reason=proposal.reason,
        actor=proposal.proposer_name,
        token=items.token_of(proposal.id),
    )
    items.end(item, Status.RECORDED, "", batch.now)
    return ""
