"""Teams, who is on call, and hand-overs. A `team` argument is a `Team` or its name."""

from collections.abc import Iterable

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import notes, routing
from reconcile.core import registry
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models.cases import Case, Incident, Membership, Note, Team


def _declared() -> set[str]:
    teams = {operation.team for operation in registry.hosts_definitions()} | conf.watching().teams
    return set(map(routing.team_name, teams))


def all_teams() -> QuerySet[Team]:
    """It first makes a row for each team that an operation names."""
    if missing := _declared() - set(Team.objects.values_list("name", flat=True)):
        Team.objects.bulk_create([Team(name=name) for name in sorted(missing)], ignore_conflicts=True)
    return Team.objects.select_related("on_call", "escalate_to")


def teams_of(user: User) -> list[str]:
    return list(Team.objects.filter(memberships__user_id=user.pk).values_list("name", flat=True))


def members(team: Team | str) -> list[User]:
    found = Membership.objects.filter(team__name=str(team)).select_related("user")
    return sorted((membership.user for membership in found), key=permissions.name_of)


def open_cases(user: User, team: Team | str) -> QuerySet[Case]:
    """What a hand-over shows."""
    return permissions.scope(user, Case.objects.open().filter(team=str(team))).order_by("deadline", "id")


def _get(team: Team | str) -> Team:
    if found := all_teams().filter(name=str(team)).first():
        return found
    raise Refused(_("There is no team called %(name)s.") % {"name": team})


def _enrol(team: Team, people: Iterable[User]) -> None:
    memberships = [Membership(team=team, user=user) for user in people]
    Membership.objects.bulk_create(memberships, ignore_conflicts=True)


def why_not_manage(user: User) -> Refusal:
    permission = "administer" if permissions.can(user, "administer") else "hand_over"
    return permissions.why_not_in(user, permission, None)


@transaction.atomic
def create(user: User, name: str) -> Team:
    permissions.require(why_not_manage(user))
    name = name.strip()
    if not 0 < len(name) <= 100 or not name.isprintable():
        raise Refused(_("A team's name is 1 to 100 characters on one line."))
    team, created = Team.objects.get_or_create(name=name)
    if created:
        audit_trail.record(user, "create_team", target=name)
    return team


@transaction.atomic
def add_member(user: User, team: Team | str, member: User) -> None:
    permissions.require(why_not_manage(user))
    if not permissions.can(member, "view"):
        permissions.require(routing.no_access(member))
    _enrol(_get(team), [member])
    audit_trail.record(user, "add_member", target=permissions.name_of(member), team=str(team))


@transaction.atomic
def remove_member(user: User, team: Team | str, member: User) -> int:
    """Their open cases in the team go to whoever is on call. Returns how many."""
    permissions.require(why_not_manage(user))
    found = Team.objects.filter(id=_get(team).id)
    Membership.objects.filter(team__name=str(team), user=member).delete()
    found.filter(on_call=member).update(on_call=None, on_call_since=None)
    found.filter(escalate_to=member).update(escalate_to=None)
    theirs = Q(team=str(team), owner=member)
    moved = routing.reroute(Case.objects.filter(theirs), Incident.objects.filter(theirs), without=member)
    audit_trail.record(user, "remove_member", target=permissions.name_of(member), team=str(team), count=moved)
    return moved


@transaction.atomic
def set_escalation(user: User, team: Team | str, to: User) -> None:
    permissions.require(why_not_manage(user) or (routing.why_not_own(to) if to else ALLOWED))
    Team.objects.filter(id=_get(team).id).update(escalate_to=to)
    audit_trail.record(user, "set_escalation", target=permissions.name_of(to), team=str(team))


def why_not_hand_over(user: User, team: Team | str, to: User = None) -> Refusal:
    return permissions.why_not_in(user, "hand_over", None) or (routing.why_not_own(to) if to else ALLOWED)


@transaction.atomic
def hand_over(user: User, team: Team | str, to: User, note: str = "", move_cases: bool = True) -> int:
    """Put `to` on call. Cases that a person assigned stay where they are. Returns how many others moved."""
    permissions.require(why_not_hand_over(user, team, to))
    found = _get(team)
    if text := notes.checked(note):
        Note.objects.create(team=found, author=permissions.name_of(user), at=clock.now(), text=text)
    moved = _put_on_call(found, to, move_cases)
    audit_trail.record(user, "hand_over", target=permissions.name_of(to), team=found.name, count=moved)
    return moved


def _put_on_call(team: Team, to: User, move_cases: bool) -> int:
    _enrol(team, [to] if to else [])
    Team.objects.filter(id=team.id).update(on_call=to, on_call_since=clock.now() if to else None)
    moving = [Case.Routing.FALLBACK, *([Case.Routing.ON_CALL] if move_cases else [])]
    incidents = Incident.objects.filter(team=team.name, claimed=False)
    if team.on_call and not move_cases:
        incidents = incidents.exclude(owner=team.on_call)
    return routing.reroute(Case.objects.filter(team=team.name, routing__in=moving), incidents)


@transaction.atomic
def set_up(name: str, on_call: User = None, members: Iterable[User] = (), escalate_to: User = None) -> Team:
    """For set-up scripts: it checks no permission and writes no audit entry."""
    changes = {"escalate_to": escalate_to} if escalate_to else {}
    team = Team.objects.update_or_create(name=name, defaults=changes)[0]
    _enrol(team, members)
    if on_call:
        _put_on_call(team, on_call, True)
    return Team.objects.get(name=name)


def warnings() -> list[str]:
    """What would keep a case from reaching a person. It writes nothing."""
    found, options, router = [], conf.cases(), routing.Router()
    teams = {team.name: team for team in Team.objects.select_related("on_call")}
    for name in sorted(_declared() | set(Case.objects.open().values_list("team", flat=True).distinct())):
        if name in teams and permissions.can_own(teams[name].on_call):
            continue
        if owner := router.fallback(name, None):
            sentence = _("Nobody is on call for %(team)s, so its cases go to %(owner)s.")
        else:
            sentence = _("Nobody is on call for %(team)s, and no user has a role that could take its cases.")
        found.append(sentence % {"team": name, "owner": permissions.name_of(owner)})
    if options.default_owner and not permissions.can_own(routing.default_owner()):
        sentence = _("The default owner, %(name)s, is not an active user who can work on cases.")
        found.append(sentence % {"name": options.default_owner})
    if not conf.alerts().has_a_channel:
        found.append(_("No alert channel is set up, so nobody is told of a new incident."))
    elif not conf.options().base_url:
        found.append(_("BASE_URL is not set, so alerts have no link to the console."))
    return found
