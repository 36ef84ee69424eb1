"""Choosing a case's team and owner."""

from collections.abc import Iterator
from itertools import tee

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import DatabaseError
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from reconcile import conf, logs
from reconcile.access import permissions, roles
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import locks, outbox, siblings
from reconcile.core import registry
from reconcile.db import dialect
from reconcile.models.cases import Case, Incident, Membership, Team


def team_name(declared: str) -> str:
    return declared.strip()[:100] or conf.cases().default_team


def teams_calling(provider: str) -> list[str]:
    """As their operations name them, so a blank stands for the default team."""
    return [stage.operation.team for stage in registry.handlers.values() if stage.provider_name == provider]


def team_of_provider(provider: str) -> str:
    """What belongs to no stage goes to the team of the first operation that calls the provider."""
    return team_name(next(filter(None, teams_calling(provider)), ""))


def may_own(user: User, tenant: str | None) -> bool:
    try:
        return permissions.can_own(user) and permissions.sees(user, tenant)
    except DatabaseError:
        raise
    except Exception as error:
        # The host's authentication backends run here, in the transaction that records a provider's reply.
        logs.failure("owner_check_failed", error)
        return False


def why_not_own(user: User) -> Refusal:
    if permissions.can_own(user):
        return ALLOWED
    sentence = _("%(name)s is deactivated, or has no role that can work on cases.")
    return Refusal("cannot_own", sentence % {"name": permissions.name_of(user)})


def no_access(user: User) -> Refusal:
    sentence = _("%(name)s is deactivated or has no access to this.")
    return Refusal("no_access", sentence % {"name": permissions.name_of(user)})


def owner_name(case: Case) -> str:
    """While no user is able to take a case, its team answers for it."""
    return permissions.name_of(case.owner) or f"team:{case.team}"


def user_named(name: str) -> User:
    """None if there is none."""
    model = get_user_model()
    try:
        return model._default_manager.filter(**{model.USERNAME_FIELD: name}).first()
    except (ValidationError, ValueError):  # The host's user names may be numbers or UUIDs.
        return None


def default_owner() -> User:
    name = conf.cases().default_owner
    return user_named(name) if name else None


def _defaults(as_if: Team | None) -> Iterator[User]:
    yield default_owner()
    default = Team.objects.filter(name=conf.cases().default_team).select_related("on_call")
    yield from ((as_if if as_if and as_if == team else team).on_call for team in default)


class Router:
    """Finds owners for many cases, with queries for each team only.

    `without` is someone who is leaving, and `as_if` a team with changes that are not saved.
    """

    def __init__(self, without: User = None, as_if: Team | None = None) -> None:
        self._without = without.pk if without else None
        self._teams: dict[str, Team] = {as_if.name: as_if} if as_if else {}
        self._fallbacks: dict[str, Iterator[User]] = {}
        self._defaults, self._anyone = _defaults(as_if), roles.in_order_of_duty()

    def team(self, name: str) -> Team:
        if name not in self._teams:
            found = Team.objects.select_related("on_call", "escalate_to").filter(name=name)
            if not (team := found.first()) and dialect().try_lock(f"team/{name}"):
                Team.objects.bulk_create([Team(name=name)], ignore_conflicts=True)
                team = found.get()
            self._teams[name] = team or Team(name=name)  # Another transaction is making it.
        return self._teams[name]

    def route(self, team: str, tenant: str | None) -> tuple[User, str]:
        """The owner, or None if nobody at all can work on the case, and how they were chosen."""
        if self._fits(on_call := self.team(team).on_call, tenant):
            return on_call, Case.Routing.ON_CALL
        return self.fallback(team, tenant), Case.Routing.FALLBACK

    def fallback(self, team: str, tenant: str | None) -> User:
        return next((user for user in self._from_the_first(team) if self._fits(user, tenant)), None)

    def stand_ins(self, team: str) -> list[User]:
        """The fallback owners in order, up to the first who sees every tenant."""
        found = []
        for user in self._from_the_first(team):
            if permissions.can_own(user) and user not in found:
                found.append(user)
                if permissions.sees(user, None):
                    break
        return found

    def _from_the_first(self, team: str) -> Iterator[User]:
        # `tee` lets each search start from the first candidate, while each is read once and only if needed.
        self._fallbacks[team], candidates = tee(self._fallbacks.get(team) or self._candidates(team))
        return candidates

    def _fits(self, user: User, tenant: str | None) -> bool:
        return bool(user) and user.pk != self._without and may_own(user, tenant)

    def _candidates(self, team: str) -> Iterator[User]:
        self._defaults, defaults = tee(self._defaults)
        yield from defaults
        members = Membership.objects.filter(team__name=team).select_related("user").order_by("id")
        yield from (membership.user for membership in members)
        self._anyone, anyone = tee(self._anyone)
        yield from anyone


def give(cases: list[Case], owner: User, routing: str) -> int:
    """The cases must be locked. A new owner has not acknowledged anything yet."""
    found = Case.objects.filter(id__in=[case.id for case in cases])
    (found.exclude(owner=owner) if owner else found).update(acknowledged_at=None)
    found.update(owner=owner, routing=routing)
    return len(siblings.grouped(cases))


def reroute(cases: QuerySet[Case], incidents: QuerySet[Incident] | None = None, without: User = None) -> int:
    """Send open cases and incidents to whoever is on call now. Call it in a transaction."""
    router = Router(without)
    moves: dict[tuple[User, str], list[Case]] = {}
    for case in locks.cases(cases.filter(closed_at=None)):
        owner, routing = router.route(case.team, case.tenant)
        if (owner and owner.pk, routing) != (case.owner_id, case.routing):
            moves.setdefault((owner, routing), []).append(case)
    moved = 0
    for (owner, routing), theirs in moves.items():
        give(theirs, owner, routing)
        # Some keep their owner, and only the reason for it changes.
        moved += len(siblings.grouped([case for case in theirs if case.owner_id != (owner and owner.pk)]))
    gained: dict[User, list[Incident]] = {}
    for incident in () if incidents is None else locks.incidents(incidents.filter(resolved_at=None)):
        owner = incident_owner(router, incident)
        if (owner and owner.pk) != incident.owner_id:
            Incident.objects.filter(id=incident.id).update(owner=owner, claimed=False, acknowledged_at=None)
            if incident.breaker_open or not incident.cases.open().exists():  # Else its cases' owners have it.
                gained.setdefault(owner, []).append(incident)
    for owner in {*(owner for owner, _how in moves), *gained}:
        theirs = [case for (to, _how), alike in moves.items() if to == owner for case in alike]
        outbox.given(owner, theirs, gained.get(owner, ()))
    return moved


def incident_owner(router: Router, incident: Incident) -> User:
    return router.route(incident.team, incident.cases.open().values_list("tenant", flat=True).first())[0]
