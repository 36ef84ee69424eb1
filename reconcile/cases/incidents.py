"""Acting on an incident as one. Someone limited to tenants acts on their own cases in it, and no more."""

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User, name_of
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import locks, outbox, routing, siblings, triage
from reconcile.db import clock
from reconcile.models.cases import Case, Incident


def cases_of(user: User, incident: Incident) -> QuerySet[Case]:
    """The incident's open cases that the user may see."""
    return permissions.scope(user, Case.objects.open().filter(incident=incident))


def _why_not(user: User, incident: Incident) -> Refusal:
    if why := permissions.why_not(user, "triage"):
        return why
    if incident.resolved_at:
        return Refusal("resolved", _("The incident is resolved."))
    why = permissions.why_not_in(user, "triage", None)
    return ALLOWED if why and cases_of(user, incident).exists() else why


def why_not_assign(user: User, incident: Incident, owner: User = None) -> Refusal:
    if why := _why_not(user, incident):
        return why
    if not owner:
        return permissions.why_not(user, "assign")
    tenants: list[str | None] = [None]
    if not permissions.sees(owner, None):
        tenants = [*cases_of(user, incident).values_list("tenant", flat=True).distinct()] or tenants
    refusals = [triage.why_not_give(user, owner, tenant) for tenant in tenants]
    if any(refusals) and not all(refusals):
        sentence = _("%(name)s has no access to some of this incident's cases.")
        return Refusal("no_access", sentence % {"name": name_of(owner)})
    return refusals[0]


def sees_whole(user: User, incident: Incident) -> bool:
    if (tenants := permissions.tenants_of(user)) is None:
        return True
    return not (incident.breaker_open or incident.cases.open().exclude(tenant__in=tenants).exists())


def _whole(user: User, incident: Incident) -> QuerySet[Incident]:
    """The incident's own row, unless some of it is hidden from the user."""
    found = Incident.objects.filter(id=incident.id)
    return found if sees_whole(user, incident) else found.none()


@transaction.atomic
def assign(user: User, incident: Incident, owner: User) -> int:
    """The owner gets its open cases, and those that join it later. Returns how many moved now."""
    permissions.require(why_not_assign(user, incident, owner or user))
    owner = owner or user
    seen = clock.now() if owner.pk == user.pk else None
    cases = locks.cases(cases_of(user, incident))
    moved = routing.give(cases, owner, Case.Routing.PERSON)
    if seen:
        unseen = Case.objects.filter(id__in=[case.id for case in cases], acknowledged_at=None)
        unseen.update(acknowledged_at=seen)
    whole = list(_whole(user, incident))
    _whole(user, incident).update(owner=owner, claimed=True, acknowledged_at=seen)
    outbox.given(owner, cases, whole, by=user)
    if whole:
        audit_trail.record(user, "assign", incident_id=incident.id, target=name_of(owner), count=moved)
    triage.audit(user, "assign", cases, target=name_of(owner))  # For each operation's timeline.
    return moved


def why_not_acknowledge(user: User, incident: Incident) -> Refusal:
    if why := _why_not(user, incident):
        return why
    is_whole = sees_whole(user, incident)
    covered = incident.acknowledged_at or not is_whole
    if covered and not cases_of(user, incident).filter(acknowledged_at=None).exists():
        part = _("The cases of your tenants are acknowledged already.")
        return Refusal("acknowledged", _("It has been acknowledged already.") if is_whole else part)
    return ALLOWED


@transaction.atomic
def acknowledge(user: User, incident: Incident) -> int:
    permissions.require(why_not_acknowledge(user, incident))
    now, cases = clock.now(), locks.cases(cases_of(user, incident).filter(acknowledged_at=None))
    Case.objects.filter(id__in=[case.id for case in cases]).update(acknowledged_at=now)
    _whole(user, incident).filter(acknowledged_at=None).update(acknowledged_at=now)
    if not sees_whole(user, incident):
        return triage.audit(user, "acknowledge", cases)
    count = len(siblings.grouped(cases))
    audit_trail.record(user, "acknowledge", incident_id=incident.id, count=count)
    return count
