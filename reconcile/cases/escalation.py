"""What time and departures do to cases: escalation past the deadline, and finding a new owner."""

from datetime import datetime
from typing import Any

from django.contrib.auth import get_user_model
from django.db import connection, transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet

from reconcile import conf
from reconcile.access import permissions
from reconcile.access.permissions import User
from reconcile.cases import duty, locks, outbox, routing
from reconcile.cases.reasons import time_for
from reconcile.db import clock
from reconcile.models.cases import Case, Incident
from reconcile.models.controls import SKEW
from reconcile.models.messages import Kind

CHUNK = 2000


def late_cases(now: datetime) -> QuerySet[Case]:
    """Work that was copied from another environment is that environment's to chase."""
    return Case.objects.overdue(now).filter(escalated_at=None).exclude(stage__handler="copied")


def late_outages(now: datetime) -> QuerySet[Incident]:
    return Incident.objects.filter(resolved_at=None, breaker_open=True, escalated_at=None, deadline__lte=now)


@transaction.atomic
def escalate(now: datetime) -> bool:
    """A case that nobody has acknowledged also changes hands. True if there may be more."""
    # A case whose incident is held waits for a later sweep, so that none escalates without its alert.
    due = Q(id__in=late_cases(now).values("incident_id")) | Q(id__in=late_outages(now).values("id"))
    held = locks.free(Incident.objects.filter(due))
    waiting = late_cases(now).filter(Q(incident=None) | Q(incident__in=held)).order_by("deadline")
    found = locks.free_cases(waiting[:CHUNK])
    late = [case for case in found if not case.escalated_at and (case.snoozed_until or now) <= now]
    rows = Case.objects.filter(id__in=[case.id for case in late])
    rows.update(escalated_at=now)

    # Cases that opened together pass their deadlines over many sweeps, and that is one escalation.
    quiet = Q(escalated_at=None) | Q(escalated_at__lte=now - conf.cases().time_for(""))
    ids = {case.incident_id for case in late if case.incident_id} | set(locks.ids_of(late_outages(now)))
    incidents = Incident.objects.filter(quiet, id__in=ids.intersection(held), resolved_at=None)
    incidents.update(escalated_at=now, level=F("level") + 1, alert_due=True)

    outbox.of_their_incidents(Kind.ESCALATED, rows)
    _pass_upwards([case for case in late if not case.acknowledged_at])
    outbox.of_their_incidents(Kind.ESCALATED, rows)  # This time, their new owners.
    # An incident may have sent its alert already, before any case of their team was late.
    router = routing.Router()
    for incident in Incident.objects.filter(id__in=rows.values("incident_id")):
        outbox.of_incident(Kind.ESCALATED, incident, contacts_of(rows.filter(incident=incident), router))
    outbox.of_failed_alerts(Kind.ESCALATED, rows.filter(incident=None))
    return len(found) == CHUNK


def contacts_of(late: QuerySet[Case], router: routing.Router) -> set[User]:
    """Whom the teams of these cases escalate to, among those who could take one."""
    kinds = late.exclude(stage__handler="copied").values_list("team", "tenant")
    contacts = {(router.team(team).escalate_to, tenant) for team, tenant in kinds.order_by().distinct()}
    return {contact for contact, tenant in contacts if routing.may_own(contact, tenant)}


def unheeded(now: datetime) -> QuerySet[Incident]:
    """Those that escalated a whole deadline ago, and still have something late that nobody acknowledged."""
    late = (
        Case.objects.overdue(now).unacknowledged().exclude(escalated_at=None).exclude(stage__handler="copied")
    )
    ignored = Exists(late.filter(incident=OuterRef("pk"))) | Q(breaker_open=True, acknowledged_at=None)
    long_ago = now - conf.cases().time_for("")
    return Incident.objects.filter(ignored, resolved_at=None, escalated_at__lte=long_ago)


@transaction.atomic
def remind(now: datetime) -> None:
    """Nothing changes hands again, so a person's choice of a later owner stands."""
    held = Incident.objects.filter(id__in=locks.free(unheeded(now)))
    held.update(escalated_at=now, level=F("level") + 1, alert_due=True)


def _pass_upwards(cases: list[Case]) -> None:
    """To whom the team escalates, or else to whoever is on call. With neither, the owner stays."""
    router = routing.Router()
    moves: dict[tuple[User, str], list[Case]] = {}
    for case in cases:
        owner, how = router.team(case.team).escalate_to, Case.Routing.ESCALATION.value
        if not routing.may_own(owner, case.tenant):
            owner, how = router.route(case.team, case.tenant)
        is_theirs = owner and owner.pk == case.owner_id and case.routing == Case.Routing.PERSON
        if is_theirs and how == Case.Routing.ON_CALL:
            continue  # It was assigned to them, so it must outlast their shift.
        if how != Case.Routing.FALLBACK:
            moves.setdefault((owner, how), []).append(case)
    for (owner, how), theirs in moves.items():
        routing.give(theirs, owner, how)
        # An incident, which the caller holds, goes with the last of its owner's cases.
        kept = Case.objects.open().filter(incident=OuterRef("pk"), owner=OuterRef("owner"))
        left = Incident.objects.filter(~Exists(kept), id__in={case.incident_id or 0 for case in theirs})
        left.filter(acknowledged_at=None).update(owner=owner, claimed=False)


def cases_ahead(now: datetime) -> QuerySet[Case]:
    return Case.objects.open().filter(opened_at__gt=now + SKEW)


def incidents_ahead(now: datetime) -> QuerySet[Incident]:
    ahead = Q(active_at__gt=now + SKEW) | Q(escalated_at__gt=now + SKEW)
    return Incident.objects.filter(ahead, resolved_at=None)


@transaction.atomic
def rewind(_: datetime) -> bool:
    """A clock that was ahead must not put off an escalation, or hide new trouble in an old incident."""
    now = clock.now()
    cases = locks.free_cases(cases_ahead(now)[:CHUNK])
    for case in cases:
        case.opened_at, case.deadline = now, min(case.deadline, now + time_for(case.reason))
    Case.objects.bulk_update(cases, ["opened_at", "deadline"])
    # An incident keeps its `opened_at`, by which PagerDuty knows it.
    for incident in incidents_ahead(now).select_for_update(no_key=True, skip_locked=True):
        incident.active_at = min(incident.active_at, now)
        incident.escalated_at = incident.escalated_at and min(incident.escalated_at, now)
        incident.deadline = min(incident.deadline, now + time_for(incident.reason))
        incident.save(update_fields=["active_at", "escalated_at", "deadline"])
    return len(cases) == CHUNK


def orphans(_now: datetime | None = None) -> QuerySet[Case]:
    return Case.objects.open().filter(_has_users(), owner=None)


def orphaned_incidents(_now: datetime | None = None) -> QuerySet[Incident]:
    return Incident.objects.filter(_has_users(), resolved_at=None, owner=None)


def _has_users() -> Exists:
    """Without users the sweep need not look for owners. With any it must: no signal tells of a new role."""
    return Exists(get_user_model()._default_manager.all())


@transaction.atomic
def adopt_orphans(_now: datetime | None = None) -> None:
    """It locks only what somebody can take, so it changes nothing and holds up nobody until then."""
    router = routing.Router()
    kinds = [kind for kind in orphans().values_list("team", "tenant").distinct() if router.route(*kind)[0]]
    incidents = [incident.id for incident in orphaned_incidents() if routing.incident_owner(router, incident)]
    if kinds or incidents:
        possible = Q(team__in={team for team, _ in kinds}, tenant__in={tenant for _, tenant in kinds})
        routing.reroute(
            orphans().filter(id__in=locks.ids_of(locks.free_cases(orphans().filter(possible)))),
            Incident.objects.filter(id__in=locks.free(orphaned_incidents().filter(id__in=incidents))),
        )


@transaction.atomic
def relieve(user: User) -> None:
    """Take from the user whatever they can no longer act on."""
    cases, incidents = Case.objects.filter(owner_id=user.pk), Incident.objects.filter(owner_id=user.pk)
    if not permissions.can_own(user):
        routing.reroute(cases, incidents, without=user)
    elif (tenants := permissions.tenants_of(user)) is not None:
        routing.reroute(cases.exclude(tenant__in=tenants))


def relieve_deactivated() -> None:
    """The sweep runs this, because no signal tells of users who are deactivated by a bulk update."""
    for owner in _owners():
        if not owner.is_active:
            relieve(owner)


def check_owners() -> None:
    """No signal tells of every change of role. This runs seldom, as it costs queries for each owner."""
    for owner in _owners():
        relieve(owner)


def _owners() -> QuerySet[Any]:
    of_incidents = Incident.objects.filter(resolved_at=None).values("owner_id")
    ids = Case.objects.open().values("owner_id").union(of_incidents)
    return get_user_model()._default_manager.filter(pk__in=ids)


def access_changed(user: Any, **_: Any) -> None:
    """Moving cases takes locks from the top of the order, so it waits until this transaction has ended."""

    def move_cases() -> None:
        duty.follow_all()  # First, so that the cases go straight to the next in a rotation.
        relieve(user)
        adopt_orphans()

    transaction.on_commit(move_cases, robust=True)  # The sweep makes up for a failure.


def user_saved(instance: Any, created: bool, raw: bool, **_: Any) -> None:
    """The host's ordinary sign-ups and sign-ins cost no query."""
    news = getattr(instance, "is_superuser", False) if created else not instance.is_active
    if news and not raw and Case._meta.db_table in connection.introspection.table_names():
        access_changed(instance)
