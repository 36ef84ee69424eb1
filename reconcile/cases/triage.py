"""What people do with cases. Each action takes one case or many."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import (
    grouping,
    held_accounts,
    locks,
    mentions,
    notes,
    outbox,
    routing,
    siblings,
    wording,
)
from reconcile.cases.reasons import CALLS_HELD, NextAction
from reconcile.core.states import OF_OUR_SET_UP, State
from reconcile.db import clock
from reconcile.engine import redo
from reconcile.errors import Refused
from reconcile.models.cases import Case, Note, Team
from reconcile.models.proposals import Item, Proposal, lapsed

MAX_AT_ONCE = 20_000


def _why_not(user: User, case: Case) -> Refusal:
    closed = Refusal("closed", _("The case is closed.")) if case.closed_at else ALLOWED
    return permissions.why_not_in(user, "triage", case.tenant) or closed


def _take(
    user: User, selection: locks.Selection, why_not: Callable[[Case], Refusal], whole: bool = True
) -> list[Case]:
    """Lock the cases that the action applies to. If it applies to none, say why."""
    permissions.require(permissions.why_not(user, "triage"))
    ids: Any = selection.values("pk") if isinstance(selection, QuerySet) else locks.ids_of(selection)
    found = Case.objects.filter(id__in=ids)
    if found.tally() > MAX_AT_ONCE:  # An operation is one case, however many of its stages have one.
        raise Refused(_("At most %(limit)s cases can be selected at once.") % {"limit": f"{MAX_AT_ONCE:,}"})
    found = Case.objects.filter(id__in=locks.ids_of(found))
    for tenant in found.values_list("tenant", flat=True).distinct():
        permissions.require(permissions.why_not_in(user, "triage", tenant))
    cases = locks.cases(found, whole)
    if able := [case for case in cases if not why_not(case)]:
        return able
    first = cases[0] if cases else found.first()
    permissions.require(why_not(first) if first else ALLOWED)
    raise Refused(wording.why("nothing"))


def _rows(cases: list[Case]) -> QuerySet[Case]:
    return Case.objects.filter(id__in=[case.id for case in cases])


def audit(user: User, action: str, cases: list[Case], **details: Any) -> int:
    """One entry for each operation or finding. Returns how many."""
    firsts = [group[0] for group in siblings.grouped(cases).values()]
    audit_trail.record_many(user, action, [{**notes.links_to(case), **details} for case in firsts])
    return len(firsts)


def why_not_give(user: User, owner: User, tenant: str | None) -> Refusal:
    if owner.pk != user.pk and (why := permissions.why_not(user, "assign")):
        return why
    if why := routing.why_not_own(owner):
        return why
    return ALLOWED if permissions.sees(owner, tenant) else routing.no_access(owner)


def why_not_assign(user: User, case: Case, owner: User = None) -> Refusal:
    """Without an `owner`, whether the user may choose any."""
    if why := _why_not(user, case):
        return why
    return why_not_give(user, owner, case.tenant) if owner else permissions.why_not(user, "assign")


@transaction.atomic
def assign(user: User, cases: locks.Selection, owner: User, team: str = "") -> int:
    """Taking a case yourself acknowledges it. With a `team` and no `owner`, it goes to whoever is on call."""
    if team:
        permissions.require(permissions.why_not(user, "assign"))
        if not Team.objects.filter(name=team).exists():
            raise Refused(_("There is no team called %(name)s.") % {"name": team})
    taken = _take(user, cases, lambda case: why_not_assign(user, case, owner))
    if team:
        _rows(taken).update(team=team)
    if not owner:
        routing.reroute(_rows(taken))
    else:
        routing.give(taken, owner, Case.Routing.PERSON)
        outbox.given(owner, taken, by=user)
        if owner.pk == user.pk:
            _rows(taken).filter(acknowledged_at=None).update(acknowledged_at=clock.now())
    return audit(user, "assign", taken, target=permissions.name_of(owner), team=team)


def why_not_acknowledge(user: User, case: Case) -> Refusal:
    repeat = Refusal("acknowledged", _("It has been acknowledged already."))
    return _why_not(user, case) or (repeat if case.acknowledged_at else ALLOWED)


@transaction.atomic
def acknowledge(user: User, cases: locks.Selection) -> int:
    taken = _take(user, cases, lambda case: why_not_acknowledge(user, case))
    _rows(taken).update(acknowledged_at=clock.now())
    return audit(user, "acknowledge", taken)


def why_not_snooze(user: User, case: Case) -> Refusal:
    return _why_not(user, case)


def why_not_wake(user: User, case: Case, now: datetime) -> Refusal:
    is_asleep = case.snoozed_until and case.snoozed_until > now
    return _why_not(user, case) or (ALLOWED if is_asleep else Refusal("awake", _("It is not snoozed.")))


@transaction.atomic
def snooze(user: User, cases: locks.Selection, until: datetime | None) -> int:
    """A snoozed case does not escalate until it wakes. None wakes it now."""
    now = clock.now()
    if until is None:
        asleep = _take(user, cases, lambda case: why_not_wake(user, case, now))
        _rows(asleep).update(snoozed_until=None)
        return audit(user, "wake", asleep)
    taken = _take(user, cases, lambda case: why_not_snooze(user, case))
    longest = conf.cases().max_snooze
    if not 0 < until.timestamp() - now.timestamp() <= longest:
        raise Refused(_("Snooze until a time within the next %(days)g days.") % {"days": longest / 86_400})
    _rows(taken).filter(acknowledged_at=None).update(acknowledged_at=now)
    _rows(taken).update(snoozed_until=until, escalated_at=None)
    return audit(user, "snooze", taken, until=until.isoformat())


def why_not_close(user: User, case: Case) -> Refusal:
    if why := _why_not(user, case):
        return why
    if case.next_action == NextAction.WAIT:
        sentence = _("It is back with the engine. The case closes by itself when the stage is done.")
        return Refusal("settling", sentence)
    if case.reason in (*OF_OUR_SET_UP, CALLS_HELD) or held_accounts.has_held_work(case):
        sentence = _("Its cause is still there. The case closes by itself once that is put right.")
        return Refusal("held_up", sentence)
    return ALLOWED


def in_a_proposal(stage_ids: list[int]) -> dict[int, str]:
    """Each of the stages that a person's proposal has, with the code of its refusal. Drafts do not count."""
    held = Item.objects.filter(stage_id__in=stage_ids, ended_at=None).exclude(proposal__state="draft")
    late = held.filter(lapsed(clock.now(), via="proposal__"))
    found = {
        stage_id: "in_proposal" if state in Proposal.OPEN_STATES else "redo_not_ended"
        for stage_id, state in held.values_list("stage_id", "proposal__state")
    }
    return found and found | dict.fromkeys(late.values_list("stage_id", flat=True), "in_expired_proposal")


@transaction.atomic
def close(user: User, cases: locks.Selection, note: str) -> list[Case]:
    """Returns the cases closed, whose drafts `proposals.closing` then discards. No stage's state changes."""
    taken, now = _take(user, cases, lambda case: why_not_close(user, case), whole=False), clock.now()
    text, name = notes.checked(note, _("Say why the case can be closed.")), permissions.name_of(user)
    proposed = in_a_proposal([case.stage_id for case in taken if case.stage_id])
    if not (taken := [case for case in taken if case.stage_id not in proposed]):
        if "in_proposal" not in proposed.values():
            raise Refused(wording.why(min(proposed.values())))
        raise Refused(_("A proposal for it is open. Let that finish, or revoke it first."))
    for resolution, unknown in ((Case.Resolution.ACCEPTED_UNKNOWN, True), (Case.Resolution.REVIEWED, False)):
        alike = [case for case in taken if bool(case.stage_id and case.state == State.UNKNOWN) == unknown]
        _rows(alike).update(closed_at=now, closed_by=name, resolution=resolution)
        audit(user, "close", alike, resolution=str(resolution))
    firsts = [group[0] for group in siblings.grouped(taken).values()]
    written = [Note(author=name, at=now, text=text, **notes.links_to(case)) for case in firsts]
    mentions.tell(user, Note.objects.bulk_create(written))
    redo.stop_polling(case.stage_id for case in taken if case.stage_id)
    grouping.resolve_emptied(now, [case.incident_id for case in taken])
    held_accounts.forget_trouble(taken)
    return taken
