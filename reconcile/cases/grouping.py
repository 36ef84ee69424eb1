"""Putting cases in incidents by their cause, and resolving incidents. No person acts here."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet

from reconcile import conf
from reconcile.cases import locks, routing
from reconcile.core import registry
from reconcile.core.states import Concern
from reconcile.db import bulk
from reconcile.engine import wake
from reconcile.models import Gate
from reconcile.models.cases import Case, Incident

OUTAGE = "outage"
KEY_REFUSED = "key_refused"

# What a provider in trouble leaves behind. These share one cause with its breaker.
_OF_AN_OUTAGE = (OUTAGE, KEY_REFUSED, Concern.UNKNOWN, Concern.OVERDUE, Concern.MISSING, Concern.EXHAUSTED)
# An alert this recent has already told someone of the trouble that opened the breaker.
_SAME_TROUBLE = timedelta(minutes=10)
# Where only one tenant's token is refused, the breaker opens again within moments. That is one incident.
_KEY_WORKS_AFTER = timedelta(seconds=30)


def cause_of(reason: str, provider: str, operation_name: str) -> str:
    if provider and reason in _OF_AN_OUTAGE:
        return f"provider/{provider}"
    return reason if reason == Concern.NO_WORKER else f"{reason}/{operation_name}/{provider}"


def join(cases: Iterable[bulk.Row], now: datetime) -> list[tuple[bulk.Row, Incident]]:
    """The incident of each case, locked until the commit so that it cannot be resolved meanwhile.

    A case whose incident another transaction holds is left out, and the sweep brings it here again.
    """
    by_cause: dict[str, list[bulk.Row]] = {}
    urgent = registry.urgent_names()
    for case in cases:
        if case["operation_name"] not in urgent:  # No alert about an alert.
            cause = cause_of(case["reason"], case["provider"], case["operation_name"])
            by_cause.setdefault(cause, []).append(case)
    joined = []
    for cause, some in sorted(by_cause.items()):
        first = {name: some[0][name] for name in ("reason", "provider", "operation_name", "team", "owner_id")}
        if incident := _collecting(cause, now, first):
            joined += [(case, incident) for case in some]
    return joined


def ungrouped(_now: datetime | None = None) -> QuerySet[Case]:
    return Case.objects.open().filter(incident=None).exclude(operation_name__in=registry.urgent_names())


def _collecting(cause: str, now: datetime, first: dict[str, Any]) -> Incident | None:
    """None if another transaction holds the incident, or is making it."""
    stated, found = conf.cases(), Incident.objects.filter(cause=cause, collecting=True)
    while True:
        incident = found.select_for_update(no_key=True, skip_locked=True).first()
        if incident is None:
            if not locks.may_create(f"incident/{cause}") or found.exists():
                return None
            deadline = now + stated.time_for(first["reason"])
            new = Incident(cause=cause, opened_at=now, active_at=now, deadline=deadline, **first)
            Incident.objects.bulk_create([new], ignore_conflicts=True)
            wake.sweep()
        elif not incident.breaker_open and (now - incident.active_at).total_seconds() > stated.group_within:
            found.update(collecting=False)  # New trouble must not hide in an old incident.
        else:
            found.update(active_at=max(now, incident.active_at))  # A clock that was ahead must stay in sight.
            return incident


def emptied(now: datetime) -> QuerySet[Incident]:
    return Incident.objects.filter(
        ~Exists(Case.objects.open().filter(incident=OuterRef("pk"))),
        ~Exists(_open_gates().filter(provider=OuterRef("provider")))
        | ~Q(collecting=True, cause__startswith="provider/"),
        ~Q(reason=KEY_REFUSED) | Q(breaker_open=False, active_at__lte=now - _KEY_WORKS_AFTER),
        resolved_at=None,
    )


@transaction.atomic
def resolve_emptied(now: datetime, among: Iterable[int | None] | None = None) -> None:
    """It waits for no lock: what is busy now, the sweep resolves."""
    found = emptied(now) if among is None else emptied(now).filter(id__in=set(filter(None, among)))
    if ids := locks.free(found):
        # Asked again, because a case may have joined before the lock was ours.
        found.filter(id__in=ids).update(resolved_at=now, collecting=False, breaker_open=False, alert_due=True)
        wake.sweep()


def _open_gates() -> QuerySet[Gate]:
    return Gate.objects.filter(opened_at__isnull=False).exclude(provider__in=registry.internal_providers())


def _outages() -> QuerySet[Incident]:
    return Incident.objects.filter(breaker_open=True, resolved_at=None)


def new_outages(_now: datetime | None = None) -> QuerySet[Gate]:
    """Open breakers that no incident tells of, or whose incident does not say that the key is refused."""
    untold = ~Q(provider__in=_outages().values("provider"))
    now_the_key = Q(key_refused_at__gt=0, provider__in=_outages().filter(reason=OUTAGE).values("provider"))
    return _open_gates().filter(untold | now_the_key)


def ended_outages(_now: datetime | None = None) -> QuerySet[Incident]:
    return _outages().exclude(provider__in=_open_gates().values("provider"))


@transaction.atomic
def raise_outages(now: datetime) -> None:
    router = routing.Router()
    for gate in new_outages().order_by("provider"):
        reason, team = KEY_REFUSED if gate.key_refused_at else OUTAGE, routing.team_of_provider(gate.provider)
        owner = router.route(team, None)[0]
        first = {"reason": reason, "provider": gate.provider, "team": team, "owner_id": owner and owner.pk}
        incident = _collecting(cause_of(reason, gate.provider, ""), now, first)
        if incident is None:
            continue
        found = Incident.objects.filter(id=incident.id)
        # Refused credentials are always news, because only a person can mend them.
        if incident.reason != reason and (reason == KEY_REFUSED or now - incident.opened_at > _SAME_TROUBLE):
            found.filter(alert_due=False).update(level=F("level") + 1, alert_due=True, acknowledged_at=None)
        found.update(breaker_open=True, reason=reason, operation_name="")


@transaction.atomic
def end_outages(now: datetime) -> None:
    Incident.objects.filter(id__in=locks.free(ended_outages())).update(breaker_open=False, active_at=now)
