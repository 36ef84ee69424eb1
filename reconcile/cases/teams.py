"""Teams, who is on call, and hand-overs. A `team` argument is a `Team` or its name."""

from collections.abc import Iterable
from dataclasses import replace

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import cover, duty, locks, mentions, notes, routing
from reconcile.core import registry
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models import OperationRecord
from reconcile.models.cases import Case, Incident, Membership, Note, Team
from reconcile.models.derived import Tally
from reconcile.trends import counting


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


def locked(team: Team | str) -> Team:
    """The team as it is now, held until the transaction ends."""
    named = Q(id=team.id) if isinstance(team, Team) else Q(name=team)
    if found := all_teams().select_related(None).filter(named).select_for_update(no_key=True).first():
        return found
    raise Refused(_("There is no team called %(name)s.") % {"name": team})


def enrol(team: Team, people: Iterable[User]) -> None:
    memberships = [Membership(team=team, user=user) for user in people]
    Membership.objects.bulk_create(memberships, ignore_conflicts=True)


def why_not_manage(user: User) -> Refusal:
    permission = "administer" if permissions.can(user, "administer") else "hand_over"
    if why := permissions.why_not(user, permission):
        return replace(why, sentence=_("Your role cannot change teams."))
    return permissions.why_not_in(user, permission, None)


def _free_name(name: str, team: Team | None = None) -> str:
    name = name.strip()
    if not 0 < len(name) <= 100 or not name.isprintable():
        raise Refused(_("A team's name is 1 to 100 characters on one line."))
    for other in all_teams():
        if other != team and other.name.casefold() == name.casefold():
            raise Refused(_("There is a team called %(name)s already.") % {"name": other.name})
    return name


@transaction.atomic
def create(user: User, name: str) -> Team:
    permissions.require(why_not_manage(user))
    team, created = Team.objects.get_or_create(name=_free_name(name))
    if created:
        audit_trail.record(user, "create_team", target=team.name)
    return team


def why_not_rename_or_remove(user: User, team: Team | str) -> Refusal:
    if why := why_not_manage(user):
        return why
    if str(team) in {*_declared(), conf.cases().default_team, *conf.alerts().teams}:
        return Refusal("declared", _("An operation or a setting names this team. Change that first."))
    return ALLOWED


@transaction.atomic
def rename(user: User, team: Team | str, name: str) -> bool:
    """False if it has that name already."""
    found = locked(team)
    permissions.require(why_not_rename_or_remove(user, found))
    if (name := _free_name(name, found)) == found.name:
        return False
    Team.objects.filter(id=found.id).update(name=name)
    _pass_work(found.name, name)
    for model in (Case, Incident):  # Those that are closed follow a new name too.
        model.objects.filter(team=found.name).update(team=name)
    _pass_tallies(found.name, name)
    audit_trail.record(user, "rename_team", target=name, before=found.name)
    return True


def _pass_tallies(name: str, to: str) -> None:
    """A removed team of that name may have left a tally for the same interval. That one is kept."""
    counting.EVIDENCE.lock(wait=True)  # Or a sweep could write a moved tally again under the old name.
    same = ("seconds", "is_total", "tenant", "start", "provider", "account")
    taken = Tally.objects.filter(team=to, **{field: OuterRef(field) for field in same})
    Tally.objects.filter(~Exists(taken), team=name).update(team=to)


def has_work(team: Team | str) -> bool:
    return any(rows.exists() for rows in _work_of(str(team)))


def _work_of(name: str) -> tuple[QuerySet[OperationRecord], QuerySet[Case], QuerySet[Incident]]:
    return (
        OperationRecord.objects.filter(team=name, settled_at=None),
        Case.objects.open().filter(team=name),
        Incident.objects.filter(team=name, resolved_at=None),
    )


def _pass_work(name: str, to: str) -> tuple[list[int], list[int]]:
    """Returns the ids of the open cases and incidents."""
    _unsettled, cases, incidents = _work_of(name)
    # Settled work too, since it can open another case, as when its effect is reversed.
    operations = OperationRecord.objects.filter(team=name)
    of_its_cases = OperationRecord.objects.filter(id__in=cases.values("operation_id"))
    locks.operations((operations | of_its_cases).values("id"))
    held = locks.ids_of(locks.cases(cases)), locks.ids_of(locks.incidents(incidents))
    for rows in (operations, cases, incidents):
        rows.update(team=to)
    return held


@transaction.atomic
def remove(user: User, team: Team | str, into: str = "") -> None:
    """Its open work goes to the team `into`, where only cases that a person assigned keep their owners."""
    found = locked(team)
    permissions.require(why_not_rename_or_remove(user, found))
    if not all_teams().exclude(id=found.id).filter(name=into).exists():
        if has_work(found):
            raise Refused(_("Choose the team that takes over its open work."))
        into = ""
    case_ids, incident_ids = _pass_work(found.name, into or conf.cases().default_team)
    cases = Case.objects.filter(id__in=case_ids).exclude(routing=Case.Routing.PERSON)
    routing.reroute(cases, Incident.objects.filter(id__in=incident_ids, claimed=False))
    audit_trail.record(user, "remove_team", target=found.name, into=into)
    found.delete()


@transaction.atomic
def add_member(user: User, team: Team | str, member: User) -> None:
    permissions.require(why_not_manage(user))
    if not permissions.can(member, "view"):
        permissions.require(routing.no_access(member))
    if Membership.objects.get_or_create(team=locked(team), user=member)[1]:
        audit_trail.record(user, "add_member", target=permissions.name_of(member), team=str(team))


@transaction.atomic
def remove_member(user: User, team: Team | str, member: User) -> int:
    """Their open cases in the team go to whoever is on call. Returns how many."""
    permissions.require(why_not_manage(user))
    found = locked(team)
    was_in = Membership.objects.filter(team=found, user=member).delete()[0]
    Team.objects.filter(id=found.id, escalate_to=member).update(escalate_to=None)
    moved = duty.release(found, member)
    if was_in or moved:
        name = permissions.name_of(member)
        audit_trail.record(user, "remove_member", target=name, team=str(team), count=moved)
    return moved


@transaction.atomic
def set_escalation(user: User, team: Team | str, to: User) -> None:
    permissions.require(why_not_manage(user) or (routing.why_not_own(to) if to else ALLOWED))
    if Team.objects.filter(id=locked(team).id).exclude(escalate_to=to).update(escalate_to=to):
        audit_trail.record(user, "set_escalation", target=permissions.name_of(to), team=str(team))


def why_not_hand_over(user: User, team: Team | str, to: User = None) -> Refusal:
    return permissions.why_not_in(user, "hand_over", None) or (routing.why_not_own(to) if to else ALLOWED)


@transaction.atomic
def hand_over(
    user: User,
    team: Team | str,
    to: User,
    note: str = "",
    move_cases: bool = True,
    move_assigned: bool = False,
) -> int:
    """Put `to` on call. Returns how many cases moved.

    `move_cases` moves those that came with being on call, and `move_assigned` the outgoing person's others.
    """
    permissions.require(why_not_hand_over(user, team, to))
    found = locked(team)
    written, now = {"author": permissions.name_of(user), "text": notes.checked(note)}, clock.now()
    if written["text"] and not found.notes.filter(at__gte=now - notes.SAME_NOTE_WITHIN, **written).exists():
        mentions.tell(user, [Note.objects.create(team=found, at=now, **written)])
    enrol(found, [to] if to else [])
    moved = duty.put_on_call(found, to, move_cases, move_assigned)
    audit_trail.record(user, "hand_over", target=permissions.name_of(to), team=found.name, count=moved)
    return moved


@transaction.atomic
def set_up(name: str, on_call: User = None, members: Iterable[User] = (), escalate_to: User = None) -> Team:
    """For set-up scripts: it checks no permission and writes no audit entry. A rotation beats `on_call`."""
    changes = {"escalate_to": escalate_to} if escalate_to else {}
    team = Team.objects.update_or_create(name=name, defaults=changes)[0]
    enrol(team, [*members, *([on_call] if on_call else [])])
    if on_call and not duty.schedule_of(team):
        duty.put_on_call(team, on_call, True)
    return Team.objects.get(name=name)


def warnings() -> list[str]:
    """What would keep a case from reaching a person. It writes nothing."""
    found: list[str] = []
    options, router = conf.cases(), routing.Router()
    # Prefetched, the teams of one person share an object, whose permissions are read once.
    teams = {team.name: team for team in Team.objects.prefetch_related("on_call", "escalate_to")}
    in_use = _declared() | set(Case.objects.open().values_list("team", flat=True).distinct())
    for name in sorted(in_use):
        team = teams.get(name) or Team(name=name)
        found += filter(None, (cover.on_call_gap(team, router), cover.escalation_gap(team)))
    if options.default_owner and not permissions.can_own(routing.default_owner()):
        sentence = _("The default owner, %(name)s, is not an active user who can work on cases.")
        found.append(sentence % {"name": options.default_owner})
    if not conf.alerts().has_a_channel:
        found.append(_("No alert channel is set up, so people hear of an incident only in the console."))
    elif not conf.options().base_url:
        found.append(_("BASE_URL is not set, so alerts have no link to the console."))
    return found
