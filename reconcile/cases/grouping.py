"""Putting cases in incidents by their cause, and resolving incidents. No person acts here."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet

from reconcile import conf
from reconcile.cases import locks, outbox, routing
from reconcile.cases.reasons import KEY_REFUSED, OUTAGE, reason_for, time_for
from reconcile.core import registry
from reconcile.core.identity import MAX_TEXT, digest_of
from reconcile.core.states import Concern
from reconcile.db import dialect
from reconcile.engine import wake
from reconcile.models import Gate
from reconcile.models.cases import Case, Incident
from reconcile.models.messages import Kind

# An alert this recent has already told someone of the trouble that opened the breaker.
_SAME_TROUBLE = timedelta(minutes=10)
# Where only one tenant's token is refused, the breaker opens again within moments. That is one incident.
_KEY_WORKS_AFTER = timedelta(seconds=30)
MOST_ACCOUNTS = 10  # So many of a provider's accounts get incidents of their own within `GROUP_WITHIN`.


def cause_of(about: Case | Incident) -> str:
    """Cases with the same cause share an incident."""
    is_queue = getattr(registry.providers.get(about.provider), "is_queue", False)  # Its tasks are unrelated.
    if about.provider and reason_for(about.reason).from_outage and not is_queue:
        if about.account:
            return f"account/{about.provider}/{digest_of(about.account)}"
        return f"provider/{about.provider}"
    if about.reason == Concern.NO_WORKER:
        return about.reason
    return f"{about.reason}/{about.operation_name}/{about.provider}"[:MAX_TEXT]


def join(cases: Iterable[Case], now: datetime) -> list[tuple[Case, Incident]]:
    """The incident of each case, locked until the commit so that it cannot be resolved meanwhile.

    A case whose incident another transaction holds is left out, and the sweep brings it here again.
    """
    by_cause: dict[str, list[Case]] = {}
    alert_names = registry.urgent_names()
    for case in cases:
        if case.operation_name not in alert_names:  # An alert that fails must not cause another alert.
            by_cause.setdefault(cause_of(case), []).append(case)
    _gather_many_accounts(by_cause, now)
    joined = []
    for cause, alike in sorted(by_cause.items()):
        copied = ("reason", "provider", "operation_name", "team", "owner_id")
        new = Incident(**{name: getattr(alike[0], name) for name in copied})
        if cause.startswith("account/"):
            new.account = alike[0].account
        if incident := _collecting(new, now):
            joined += [(case, incident) for case in alike]
    return joined


def _gather_many_accounts(by_cause: dict[str, list[Case]], now: datetime) -> None:
    """When many accounts fail together they share the provider's incident, and nobody is paged for each."""
    causes = {cause for cause in by_cause if cause.startswith("account/")}
    if causes:
        causes -= set(
            Incident.objects.filter(cause__in=causes, collecting=True).values_list("cause", flat=True)
        )
    room: dict[str, int] = {}
    for cause in sorted(causes):
        provider = by_cause[cause][0].provider
        room[provider] = (room[provider] if provider in room else _room_for_accounts(provider, now)) - 1
        if room[provider] < 0:
            by_cause.setdefault(f"provider/{provider}", []).extend(by_cause.pop(cause))


def _room_for_accounts(provider: str, now: datetime) -> int:
    if _open_breakers().filter(provider=provider).exists():
        return 0
    since = now - timedelta(seconds=conf.cases().group_within)
    recent = Incident.objects.filter(provider=provider, resolved_at=None, opened_at__gte=since)
    return MOST_ACCOUNTS - recent.exclude(account="").count()


def ungrouped(_now: datetime | None = None) -> QuerySet[Case]:
    return Case.objects.open().filter(incident=None).exclude(operation_name__in=registry.urgent_names())


def _collecting(new: Incident, now: datetime) -> Incident | None:
    """Lock the incident that collects this cause, saving `new` if there is none.

    Returns None if another transaction holds the incident, or is making it.
    """
    options, new.cause = conf.cases(), cause_of(new)
    new.opened_at, new.active_at, new.deadline = now, now, now + time_for(new.reason)
    found = Incident.objects.filter(cause=new.cause, collecting=True)
    while True:
        incident = found.select_for_update(no_key=True, skip_locked=True).first()
        if incident is None:
            if not dialect().try_lock(f"incident/{new.cause}") or found.exists():
                return None
            Incident.objects.bulk_create([new], ignore_conflicts=True)
            wake.sweep()
        elif (now - incident.active_at).total_seconds() > options.group_within and not incident.holds_calls:
            found.update(collecting=False)  # New trouble must not hide in an old incident.
        else:
            # A time in the future is kept, so that `escalation.rewind` notices that a clock was ahead.
            found.update(active_at=max(now, incident.active_at))
            return incident


def emptied(now: datetime) -> QuerySet[Incident]:
    has_cases = Exists(Case.objects.open().filter(incident=OuterRef("pk")))
    breaker_is_open = Exists(_open_breakers().filter(provider=OuterRef("provider")))
    stands_for_the_breaker = Q(collecting=True, cause__startswith="provider/")
    key_works = ~Q(reason=KEY_REFUSED) | Q(breaker_open=False, active_at__lte=now - _KEY_WORKS_AFTER)
    return Incident.objects.filter(
        ~has_cases, ~breaker_is_open | ~stands_for_the_breaker, key_works, resolved_at=None
    )


@transaction.atomic
def resolve_emptied(now: datetime, among: Iterable[int | None] | None = None) -> None:
    """It waits for no lock. An incident that another transaction holds is left to the sweep."""
    found = emptied(now) if among is None else emptied(now).filter(id__in=set(filter(None, among)))
    if ids := locks.free(found):
        # Asked again, because a case may have joined before the lock was ours.
        found.filter(id__in=ids).update(resolved_at=now, collecting=False, breaker_open=False, alert_due=True)
        wake.sweep()


def _open_breakers() -> QuerySet[Gate]:
    return Gate.objects.filter(opened_at__isnull=False).exclude(provider__in=registry.internal_providers())


def _outages() -> QuerySet[Incident]:
    return Incident.objects.filter(breaker_open=True, resolved_at=None)


def new_outages(_now: datetime | None = None) -> QuerySet[Gate]:
    """Open breakers that no incident tells of, or whose incident does not say that the key is refused."""
    untold = ~Q(provider__in=_outages().values("provider"))
    now_the_key = Q(key_refused_at__gt=0, provider__in=_outages().filter(reason=OUTAGE).values("provider"))
    return _open_breakers().filter(untold | now_the_key)


def ended_outages(_now: datetime | None = None) -> QuerySet[Incident]:
    return _outages().exclude(provider__in=_open_breakers().values("provider"))


@transaction.atomic
def raise_outages(now: datetime) -> None:
    router = routing.Router()
    for provider, refused_at in new_outages().order_by("provider").values_list("provider", "key_refused_at"):
        reason, team = KEY_REFUSED if refused_at else OUTAGE, routing.team_of_provider(provider)
        owner = router.route(team, None)[0]
        incident = _collecting(Incident(reason=reason, provider=provider, team=team, owner=owner), now)
        if incident is None:
            continue
        found = Incident.objects.filter(id=incident.id)
        # Refused credentials are always news, because only a person can mend them.
        if incident.reason != reason and (reason == KEY_REFUSED or now - incident.opened_at > _SAME_TROUBLE):
            found.filter(alert_due=False).update(level=F("level") + 1, alert_due=True, acknowledged_at=None)
        found.update(breaker_open=True, reason=reason, operation_name="")
        if not found.get().alert_due:  # No new alert goes, and whoever is on call may have had none.
            outbox.of_incident(Kind.OPENED, incident, [owner])


@transaction.atomic
def end_outages(now: datetime) -> None:
    Incident.objects.filter(id__in=locks.free(ended_outages())).update(breaker_open=False, active_at=now)
