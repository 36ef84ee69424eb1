"""Opening and closing cases, in the transaction that changes their stages."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from operator import attrgetter

from django.db import transaction

from reconcile import conf
from reconcile.access.permissions import User
from reconcile.cases import grouping, locks, outbox, routing, siblings
from reconcile.cases.reasons import OFFER_A_REDO, NextAction, reason_for, time_for
from reconcile.core.effects import RULED
from reconcile.core.states import OF_OUR_SET_UP, Concern, State
from reconcile.db.updates import save_alike
from reconcile.engine import wake
from reconcile.engine.listeners import StageChange
from reconcile.models import Stage
from reconcile.models.cases import Case

CHUNK = 500
_FOLLOW_THE_STAGE = ("reason", "next_action", "state", "closed_at", "resolution")
_SET_BY_A_NEW_CAUSE = ("incident_id", "deadline", "acknowledged_at", "snoozed_until", "escalated_at")


def observe(changes: list[StageChange], now: datetime) -> None:
    """Open, update or close the case of each stage that has changed."""
    # Later work on its subject voids a stage's approvals, and is no reason to reopen its case.
    if not (changes := [change for change in changes if change.concerns_people and not change.later_work]):
        return
    found = Case.objects.open().filter(stage_id__in=[change.stage.id for change in changes])
    case_of, followed = {case.stage_id: case for case in found}, attrgetter(*_FOLLOW_THE_STAGE)
    incidents_before = {case.incident_id for case in case_of.values()}
    new, changed, regrouped, amended = [], [], [], []
    for change in changes:
        if case := case_of.get(change.stage.id):
            before, cause_before = followed(case), grouping.cause_of(case)
            _follow(case, change.stage, now)
            if followed(case) != before:
                changed.append(case)
            if (case.amount, case.currency) != (change.stage.amount, change.stage.currency):
                case.amount, case.currency = change.stage.amount, change.stage.currency
                amended.append(case)
            if grouping.cause_of(case) != cause_before:
                case.incident_id = case.acknowledged_at = case.snoozed_until = case.escalated_at = None
                case.deadline = now + time_for(case.reason)
                regrouped.append(case)
        elif _is_news(change):
            new.append(case_about(change.stage, now))
    save_alike(changed, _FOLLOW_THE_STAGE)
    save_alike(amended, ("amount", "currency"))
    open_cases(new, now, regrouped)
    if regrouped or any(case.closed_at for case in changed):
        grouping.resolve_emptied(now, incidents_before)


def _is_news(change: StageChange) -> bool:
    """A case that a person has closed stays closed until something new is learnt."""
    stage = change.stage
    moved = (stage.state, stage.concern) != (change.state_before, change.concern_before)
    learnt = stage.revision != change.revision_before and not stage.facts.cancelled
    return bool(stage.concern) and (moved or learnt)


def _follow(case: Case, stage: Stage, now: datetime) -> None:
    case.state, case.next_action = stage.state, next_action(stage, now)
    if stage.concern:
        case.reason = stage.concern
    elif stage.state in (State.DONE, State.CANCELLED):
        case.closed_at, case.resolution = now, stage.state
    elif case.reason in OF_OUR_SET_UP:
        case.closed_at, case.resolution = now, Case.Resolution.CLEARED


def next_action(stage: Stage, now: datetime) -> NextAction:
    facts = stage.facts
    if not stage.concern or (facts.grant and stage.concern not in OF_OUR_SET_UP):
        return NextAction.WAIT
    action = reason_for(stage.concern).next_action
    if action in OFFER_A_REDO and is_past_redoing(stage, now):
        is_abandoned = stage.operation.abandoned_at and not stage.is_undo
        return NextAction.ABANDONED if is_abandoned else NextAction.NO_REDO
    match action:
        case NextAction.LOOK_UP if not (stage.definition and stage.definition.policy.has_lookup):
            return NextAction.ASK_PROVIDER
        case NextAction.FIX_JOB if facts.no_message:
            return NextAction.INVESTIGATE
        case NextAction.READ_REFUSAL | NextAction.FIX_JOB if _was_ruled_failed(stage):
            return NextAction.READ_RULING
        case NextAction.READ_REFUSAL if stage.provider and stage.was_stopped_here:
            return NextAction.READ_OWN_REFUSAL
        case NextAction.FIX_ERROR if _may_follow_an_effect(stage):
            return NextAction.FIX_AND_REDO
        case NextAction.RESTORE_ACCOUNT if stage.state == State.DONE or facts.cancelled:
            return NextAction.KEEP_ACCOUNT
        case NextAction.UNDO_BY_HAND if stage.state != State.DONE:
            return NextAction.CHECK_REMAINS
    return action


def _was_ruled_failed(stage: Stage) -> bool:
    return any(flags & RULED for flags in stage.facts.effects_under(stage.reference).values())


def _may_follow_an_effect(stage: Stage) -> bool:
    """Such a local stage cannot be cancelled. Its siblings' states are not asked, as no case follows them."""
    if stage.provider or not stage.definition or stage.definition.child:
        return False
    others = stage.definition.operation.stages.values()
    return any((other.provider or other.child) and stage.name not in other.ancestors for other in others)


def is_past_redoing(stage: Stage, now: datetime) -> bool:
    expired = stage.expires_at and stage.expires_at <= now
    return bool(expired or stage.facts.cancelled or stage.operation.erased_at)


def case_about(stage: Stage, now: datetime) -> Case:
    return Case(
        stage_id=stage.id,
        operation_id=stage.operation_id,
        reason=stage.concern,
        next_action=next_action(stage, now),
        tenant=stage.tenant,
        operation_name=stage.operation.name,
        stage_name=stage.name,
        state=stage.state,
        provider=stage.provider,
        account=stage.tenant_account or "",
        amount=stage.amount,
        currency=stage.currency,
        team=stage.operation.team,
    )


def open_cases(new: list[Case], now: datetime, regrouped: Sequence[Case] = ()) -> None:
    """Save each with a team, an owner, a deadline and an incident. `regrouped` have a new cause."""
    router = routing.Router()
    for case in new:
        case.team = routing.team_name(case.team)
        owner, case.routing = router.route(case.team, case.tenant)
        case.owner_id = owner and owner.pk
        case.opened_at, case.deadline = now, now + time_for(case.reason)
    _join_incidents([*new, *regrouped], now)
    Case.objects.bulk_create(new)
    save_alike(regrouped, _SET_BY_A_NEW_CAUSE)
    siblings.unite(siblings.of([*new, *regrouped]))
    outbox.opened([*new, *regrouped])


def _join_incidents(cases: list[Case], now: datetime) -> None:
    """Set each case's incident, for the caller to save. One operation's trouble raises one alert."""
    recently = now - timedelta(seconds=conf.cases().group_within)
    told = siblings.of(cases).exclude(incident=None).exclude(id__in=[case.id for case in cases if case.id])
    first_of = {case.operation_id: case for case in told.filter(opened_at__gte=recently).reverse()}
    leading, following = [], []
    for case in cases:
        # A second effect is harm done, so it is told of whatever else is wrong.
        if case.stage_id and case.reason != Concern.DUPLICATE:
            first = first_of.setdefault(case.operation_id, case)
            if reason_for(first.reason).calm and not reason_for(case.reason).calm:
                first_of[case.operation_id] = case  # It must not hide behind a quieter alert.
            elif first is not case:
                following.append((case, first))
                continue
        leading.append(case)
    _join_by_cause(leading, now)
    for case, first in following:
        case.incident_id = first.incident_id
        if first.opened_at == case.opened_at:
            case.acknowledged_at = first.acknowledged_at
    if any(case.id is None and case.incident_id is None for case in cases):
        wake.sweep()  # It runs `group_the_rest`.


def _join_by_cause(cases: list[Case], now: datetime) -> None:
    """A person who took the incident gets the case. If its owner acknowledged it, that covers the case."""
    inherited: dict[User, list[Case]] = {}
    for case, incident in grouping.join(cases, now):
        case.incident_id = incident.id
        if incident.claimed and routing.may_own(incident.owner, case.tenant):
            if case.id and case.routing != Case.Routing.PERSON:
                inherited.setdefault(incident.owner, []).append(case)
            if case.id is None or case.routing != Case.Routing.PERSON:
                case.owner_id, case.routing = incident.owner_id, Case.Routing.PERSON
                case.acknowledged_at = None
        if incident.acknowledged_at and case.owner_id == incident.owner_id:
            case.acknowledged_at = case.acknowledged_at or now
    for owner, theirs in inherited.items():
        routing.give(theirs, owner, Case.Routing.PERSON)


@transaction.atomic
def group_the_rest(now: datetime) -> bool:
    """Put in their incidents the cases that could not join when they opened. True if there may be more."""
    more = False
    # Kind by kind, so that many cases whose incident is still held keep no others from theirs.
    for kind in grouping.ungrouped().values("reason", "provider", "operation_name").distinct():
        found = locks.free_cases(grouping.ungrouped().filter(**kind).order_by("id")[:CHUNK])
        cases = [case for case in found if case.incident_id is None]
        _join_incidents(cases, now)
        joined = [case for case in cases if case.incident_id]
        save_alike(joined, ["incident_id", "acknowledged_at"])
        siblings.unite(siblings.of(joined))
        outbox.opened(joined)
        more = more or len(joined) == CHUNK
    return more
