"""Opening and closing cases, in the transaction that changes their stages."""

from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import connection, transaction

from reconcile import conf
from reconcile.access.permissions import User
from reconcile.cases import grouping, locks, routing
from reconcile.core.states import OF_OUR_SET_UP, Concern, State
from reconcile.db import bulk
from reconcile.engine import wake
from reconcile.engine.listeners import StageChange
from reconcile.models import Stage
from reconcile.models.cases import Case

_FOLLOWED = (
    *("reason", "next_action", "state", "incident_id", "deadline", "acknowledged_at", "snoozed_until"),
    *("escalated_at", "closed_at", "resolution"),
)
# The next actions whose sentences offer a redo, and the one that takes their place once it is too late.
OFFER_A_REDO = ("redo", Concern.MISMATCH, Concern.EXHAUSTED, Concern.REJECTED, Concern.REVERSED)
NO_REDO = "no_redo"
CHUNK = 500

_put_off = ContextVar[tuple[Container[int], dict[int, StageChange]] | None]("put_off", default=None)


def is_past_redoing(stage: Stage, now: datetime) -> bool:
    record = stage.operation
    expired = stage.provider and record.expires_at and record.expires_at <= now
    return bool(expired or stage.facts.cancelled or record.erased_at)


def next_action(stage: Stage, now: datetime) -> str:
    if stage.facts.grant or not stage.concern:
        return "wait"
    if stage.concern in (Concern.UNKNOWN, Concern.OVERDUE):
        can_look = stage.definition is not None and stage.definition.policy.has_lookup
        return "look_up" if can_look else "ask_provider"
    action = "redo" if stage.concern == Concern.MISSING else stage.concern
    return NO_REDO if action in OFFER_A_REDO and is_past_redoing(stage, now) else action


@contextmanager
def put_off(operation_ids: Container[int]) -> Iterator[dict[int, StageChange]]:
    """Collects these operations' changes by stage, for one `follow` later in the same transaction.

    Each `follow` locks incidents in order from the top, so a second one could deadlock.
    """
    changes: dict[int, StageChange] = {}
    token = _put_off.set((operation_ids, changes))
    try:
        yield changes
    finally:
        _put_off.reset(token)


def observe(changes: list[StageChange], now: datetime) -> None:
    # Later work on its subject voids a stage's approvals, and is no reason to reopen its case.
    changes = [change for change in changes if change.concerns_people and not change.later_work]
    operation_ids, later = _put_off.get() or ((), {})
    for change in changes:
        if change.stage.operation_id in operation_ids:
            later[change.stage.id] = replace(later.get(change.stage.id, change), stage=change.stage)
    if rest := [change for change in changes if change.stage.id not in later]:
        follow(rest, now)


def follow(changes: Collection[StageChange], now: datetime, findings: Iterable[bulk.Row] = ()) -> None:
    found = {
        case.stage_id: case
        for case in Case.objects.open().filter(stage_id__in=[change.stage.id for change in changes])
    }
    new, changed, regrouped = [], [], []
    left = {case.incident_id for case in found.values()}
    for change in changes:
        stage, case = change.stage, found.get(change.stage.id)
        if case is None:
            if _is_news(change):
                new.append(about(stage, now))
            continue
        before = [getattr(case, name) for name in _FOLLOWED]
        if _update(case, stage, now):
            regrouped.append(case)
        if before != [getattr(case, name) for name in _FOLLOWED]:
            changed.append(case)
    insert([*new, *findings], now, regrouped)
    bulk.update(Case, changed, _FOLLOWED)
    if regrouped or any(case.closed_at for case in changed):
        grouping.resolve_emptied(now, left)


def _is_news(change: StageChange) -> bool:
    """A case that a person has closed stays closed until something new is learnt."""
    stage = change.stage
    moved = (stage.state, stage.concern) != (change.state_before, change.concern_before)
    learnt = stage.revision != change.revision_before and not stage.facts.cancelled
    return bool(stage.concern) and (moved or learnt)


def _update(case: Case, stage: Stage, now: datetime) -> bool:
    """True if the case now has another cause."""
    case.state, case.next_action = stage.state, next_action(stage, now)
    if not stage.concern:
        if stage.state in (State.DONE, State.CANCELLED):
            case.closed_at, case.resolution = now, stage.state
        elif case.reason in OF_OUR_SET_UP:
            case.closed_at, case.resolution = now, Case.Resolution.CLEARED
        return False
    causes = {
        grouping.cause_of(each, case.provider, case.operation_name) for each in (case.reason, stage.concern)
    }
    case.reason = stage.concern
    if len(causes) > 1:
        case.acknowledged_at = case.snoozed_until = case.escalated_at = None
        case.deadline = now + conf.cases().time_for(case.reason)
    return len(causes) > 1


def about(stage: Stage, now: datetime) -> bulk.Row:
    return {
        "stage_id": stage.id,
        "operation_id": stage.operation_id,
        "key": "",
        "reason": stage.concern,
        "next_action": next_action(stage, now),
        "summary": "",
        "details": {},
        "tenant": stage.tenant,
        "operation_name": stage.operation.name,
        "stage_name": stage.name,
        "state": stage.state,
        "provider": stage.provider,
        "amount": stage.amount,
        "currency": stage.currency,
        "team": stage.operation.team,
    }


def insert(cases: list[bulk.Row], now: datetime, regrouped: Iterable[Case] = ()) -> None:
    """Give new cases a team, an owner, a deadline and an incident, and write them.

    Open cases that now have another cause find their incidents in the same pass, to keep the lock order.
    """
    router, stated = routing.Router(), conf.cases()
    for case in cases:
        team = routing.team_name(case["team"])
        owner, how = router.route(team, case["tenant"])
        case.update(team=team, owner_id=owner and owner.pk, routing=how, incident_id=None)
        case.update(
            opened_at=now, deadline=now + stated.time_for(case["reason"]), closed_by="", resolution=""
        )
    moving = []
    for each in regrouped:
        each.incident_id = None
        moving.append({**vars(each), "saved": each})
    inherited: dict[User, list[Case]] = {}
    for case, incident in grouping.join([*cases, *moving], now):
        case["incident_id"] = incident.id
        claimed = incident.claimed and routing.may_own(incident.owner, case["tenant"])
        if saved := case.get("saved"):
            saved.incident_id = incident.id
            if claimed and saved.routing != Case.Routing.PERSON:
                inherited.setdefault(incident.owner, []).append(saved)
        elif claimed:
            case.update(owner_id=incident.owner_id, routing=Case.Routing.PERSON)
    for owner, some in inherited.items():
        routing.give(some, owner, Case.Routing.PERSON)
    if not all(case["incident_id"] for case in cases):
        wake.sweep()
    bulk.insert(Case, [{**case, "owner_id": _stored(case["owner_id"])} for case in cases])


@transaction.atomic
def group_the_rest(now: datetime) -> bool:
    """Put in their incidents the cases that could not join when they opened. True if there may be more."""
    more = False
    # Kind by kind, so that many cases whose incident is still held keep no others from theirs.
    for kind in grouping.ungrouped().values("reason", "provider", "operation_name").distinct():
        found = locks.free_cases(grouping.ungrouped().filter(**kind).order_by("id")[:CHUNK])
        cases = [case for case in found if case.incident_id is None]
        insert([], now, cases)
        joined = [case for case in cases if case.incident_id]
        bulk.update(Case, joined, ["incident_id"])
        more = more or len(joined) == CHUNK
    return more


def _stored(user_pk: Any) -> Any:
    value = Case._meta.get_field("owner").get_db_prep_save(user_pk, connection)
    return str(value) if isinstance(value, UUID) else value
