"""What time and departures do to cases: escalation past the deadline, and finding a new owner."""

from datetime import datetime
from typing import Any

from django.contrib.auth import get_user_model
from django.db import connection, transaction
from django.db.models import F, Q, QuerySet

from reconcile import conf
from reconcile.access import permissions
from reconcile.access.permissions import User
from reconcile.cases import locks, routing
from reconcile.db import clock
from reconcile.models.cases import Case, Incident
from reconcile.models.controls import SKEW

CHUNK = 2000


def late_cases(now: datetime) -> QuerySet[Case]:
    """Work that was copied from another environment is that environment's to chase."""
    return Case.objects.overdue(now).filter(escalated_at=None).exclude(stage__handler="copied")


def late_outages(now: datetime) -> QuerySet[Incident]:
    return Incident.objects.filter(resolved_at=None, breaker_open=True, escalated_at=None, deadline__lte=now)


@transaction.atomic
def escalate(now: datetime) -> bool:
    """A case that nobody has acknowledged also changes hands. True if there may be more."""
    # What another transaction holds is left for a later sweep, so that no case escalates without its alert.
    due = Q(id__in=late_cases(now).values("incident_id")) | Q(id__in=late_outages(now).values("id"))
    held = locks.free(Incident.objects.filter(due))
    waiting = late_cases(now).filter(Q(incident=None) | Q(incident__in=held)).order_by("deadline")
    router, found = routing.Router(), locks.free_cases(waiting[:CHUNK])
    late = [case for case in found if not case.escalated_at and (case.snoozed_until or now) <= now]
    moves: dict[tuple[User, str], list[Case]] = {}
    for case in (each for each in late if not each.acknowledged_at):
        above = router.team(case.team).escalate_to
        move = (
            (above, Case.Routing.ESCALATION)
            if routing.may_own(above, case.tenant)
            else router.route(case.team, case.tenant)
        )
        if move[1] != Case.Routing.FALLBACK:
            moves.setdefault(move, []).append(case)
    for move, some in moves.items():
        routing.give(some, *move)
    Case.objects.filter(id__in=[case.id for case in late]).update(escalated_at=now)

    # Cases that opened together pass their deadlines over many sweeps, and that is one escalation.
    quiet = Q(escalated_at=None) | Q(escalated_at__lte=now - conf.cases().time_for(""))
    ids = {case.incident_id for case in late if case.incident_id} | set(
        late_outages(now).values_list("id", flat=True)
    )
    incidents = Incident.objects.filter(quiet, id__in=ids.intersection(held), resolved_at=None)
    incidents.update(escalated_at=now, level=F("level") + 1, alert_due=True)
    return len(found) == CHUNK


def cases_ahead(now: datetime) -> QuerySet[Case]:
    return Case.objects.open().filter(opened_at__gt=now + SKEW)


def incidents_ahead(now: datetime) -> QuerySet[Incident]:
    ahead = Q(active_at__gt=now + SKEW) | Q(escalated_at__gt=now + SKEW)
    return Incident.objects.filter(ahead, resolved_at=None)


@transaction.atomic
def rewind(_: datetime) -> bool:
    """A clock that was ahead must not put off an escalation, or hide new trouble in an old incident."""
    now, stated = clock.now(), conf.cases()
    cases = locks.free_cases(cases_ahead(now)[:CHUNK])
    for case in cases:
        case.opened_at, case.deadline = now, min(case.deadline, now + stated.time_for(case.reason))
    Case.objects.bulk_update(cases, ["opened_at", "deadline"])
    # An incident keeps its `opened_at`, by which PagerDuty knows it.
    for incident in incidents_ahead(now).select_for_update(no_key=True, skip_locked=True):
        incident.active_at = min(incident.active_at, now)
        incident.escalated_at = incident.escalated_at and min(incident.escalated_at, now)
        incident.deadline = min(incident.deadline, now + stated.time_for(incident.reason))
        incident.save(update_fields=["active_at", "escalated_at", "deadline"])
    return len(cases) == CHUNK


def orphans(_now: datetime | None = None) -> QuerySet[Case]:
    return Case.objects.open().filter(owner=None)


def orphaned_incidents(_now: datetime | None = None) -> QuerySet[Incident]:
    return Incident.objects.filter(resolved_at=None, owner=None)


@transaction.atomic
def adopt_orphans(now: datetime | None = None) -> None:
    # Asked first, so that cases which nobody can take are not locked again at every sweep.
    router, kinds = routing.Router(), orphans().values_list("team", "tenant").distinct()
    possible = [kind for kind in kinds if router.route(*kind)[0]]
    teams, tenants = ({kind[at] for kind in possible} for at in (0, 1))
    cases = locks.free_cases(orphans().filter(team__in=teams, tenant__in=tenants))
    routing.reroute(
        orphans().filter(id__in=[case.id for case in cases]),
        Incident.objects.filter(id__in=locks.free(orphaned_incidents())),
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
    """No signal tells of a bulk update of users."""
    for owner in _owners():
        if not owner.is_active:
            relieve(owner)


def check_owners() -> None:
    """Nor does one tell of every change of role, but reading roles takes several queries for each owner."""
    for owner in _owners():
        relieve(owner)


def _owners() -> QuerySet[Any]:
    of_incidents = Incident.objects.filter(resolved_at=None).values("owner_id")
    ids = Case.objects.open().values("owner_id").union(of_incidents)
    return get_user_model()._default_manager.filter(pk__in=ids)


def access_changed(user: Any, **_: Any) -> None:
    """Each pass locks in order from the top, so it needs a transaction that holds nothing yet."""

    def move_cases() -> None:
        relieve(user)
        adopt_orphans()

    transaction.on_commit(move_cases, robust=True)  # The sweep makes up for a failure.


def user_saved(instance: Any, created: bool, raw: bool, **_: Any) -> None:
    """The host's ordinary sign-ups and sign-ins cost no query."""
    news = getattr(instance, "is_superuser", False) if created else not instance.is_active
    if news and not raw and Case._meta.db_table in connection.introspection.table_names():
        access_changed(instance)
