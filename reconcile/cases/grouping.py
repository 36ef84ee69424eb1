"""Putting cases in incidents by their cause, and resolving incidents. No person acts here."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from reconcile.cases import locks, options, routing
from reconcile.definitions.names import ALERT_PREFIX
from reconcile.engine import rows, wake
from reconcile.models import Gate
from reconcile.models.cases import Case, Incident
from reconcile.states import Concern

INTERNAL_PREFIX = "reconcile."  # Of the operations that the product declares for itself.
OUTAGE = "outage"

# What a provider in trouble leaves behind. These share one cause with its breaker.
_OF_AN_OUTAGE = (OUTAGE, Concern.UNKNOWN, Concern.OVERDUE, Concern.MISSING, Concern.EXHAUSTED)
# An alert this recent has already told someone of the trouble that opened the breaker.
_SAME_TROUBLE = timedelta(minutes=10)


def cause_of(reason: str, provider: str, operation_name: str) -> str:
    if provider and reason in _OF_AN_OUTAGE:
        return f"provider/{provider}"
    return reason if reason == Concern.NO_WORKER else f"{reason}/{operation_name}/{provider}"


def join(cases: Iterable[rows.Row], now: datetime) -> list[tuple[rows.Row, Incident]]:
    """The incident of each case, locked until the commit so that it cannot be resolved meanwhile."""
    by_cause: dict[str, list[rows.Row]] = {}
    for case in cases:
        if not case["operation_name"].startswith(ALERT_PREFIX):  # No alert about an alert.
            cause = cause_of(case["reason"], case["provider"], case["operation_name"])
            by_cause.setdefault(cause, []).append(case)
    joined = []
    for cause, some in sorted(by_cause.items()):
        first = {name: some[0][name] for name in ("reason", "provider", "operation_name", "team", "owner_id")}
        incident = _collecting(cause, now, first)
        joined += [(case, incident) for case in some]
    return joined


def _collecting(cause: str, now: datetime, first: dict[str, Any]) -> Incident:
    stated, found = options.cases(), Incident.objects.filter(cause=cause, collecting=True)
    while True:
        incident = found.select_for_update(no_key=True).first()
        if incident is None:
            deadline = now + stated.time_for(first["reason"])
            new = Incident(cause=cause, opened_at=now, active_at=now, deadline=deadline, **first)
            Incident.objects.bulk_create([new], ignore_conflicts=True)
            wake.sweep()
        elif not incident.breaker_open and (now - incident.active_at).total_seconds() > stated.group_within:
            found.update(collecting=False)  # New trouble must not hide in an old incident.
        else:
            found.update(active_at=now)
            return incident


def emptied() -> QuerySet[Incident]:
    return Incident.objects.filter(
        ~Exists(Case.objects.open().filter(incident=OuterRef("pk"))),
        ~Exists(_open_gates().filter(provider=OuterRef("provider")))
        | ~Q(collecting=True, cause__startswith="provider/"),
        resolved_at=None,
    )


def resolve_emptied(now: datetime, among: Iterable[int | None] | None = None) -> None:
    """It waits for no lock: what is busy now, the sweep resolves."""
    found = emptied() if among is None else emptied().filter(id__in=set(filter(None, among)))
    if ids := list(found.select_for_update(no_key=True, skip_locked=True).values_list("id", flat=True)):
        # Asked again, because a case may have joined before the lock was ours.
        found.filter(id__in=ids).update(resolved_at=now, collecting=False, breaker_open=False, alert_due=True)
        wake.sweep()


def _open_gates() -> QuerySet[Gate]:
    return Gate.objects.filter(opened_at__isnull=False).exclude(provider__startswith=ALERT_PREFIX)


def _outages() -> QuerySet[Incident]:
    return Incident.objects.filter(breaker_open=True, resolved_at=None)


def new_outages() -> QuerySet[Gate]:
    return _open_gates().exclude(provider__in=_outages().values("provider"))


def ended_outages() -> QuerySet[Incident]:
    return _outages().exclude(provider__in=_open_gates().values("provider"))


def raise_outages(now: datetime) -> None:
    router = routing.Router()
    for provider in sorted(new_outages().values_list("provider", flat=True)):
        team = routing.team_of_provider(provider)
        owner = router.route(team, None)[0]
        first = {"reason": OUTAGE, "provider": provider, "team": team, "owner_id": owner and owner.pk}
        incident = _collecting(cause_of(OUTAGE, provider, ""), now, first)
        found = Incident.objects.filter(id=incident.id, breaker_open=False)
        if incident.reason != OUTAGE and now - incident.opened_at > _SAME_TROUBLE:
            found.update(level=F("level") + 1, alert_due=True, acknowledged_at=None)
        found.update(breaker_open=True, reason=OUTAGE, operation_name="")


def end_outages(now: datetime) -> None:
    ids = [each.id for each in locks.incidents(ended_outages())]
    Incident.objects.filter(id__in=ids).update(breaker_open=False, active_at=now)
