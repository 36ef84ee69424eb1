"""Telling people who really gets a team's cases: now, and after a hand-over. It writes nothing."""

from copy import copy
from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from reconcile.access import permissions
from reconcile.access.permissions import User, name_of
from reconcile.cases import duty, locks, routing
from reconcile.models.cases import Case, Team


def _stand_ins(team: Team, router: routing.Router) -> str:
    others, limit = [user for user in router.stand_ins(team.name) if user != team.on_call], "%s"
    if others and not permissions.sees(others[-1], None):  # Then some tenants' cases get no owner.
        limit = _("%s (own tenants only)")
    return ", ".join(limit % name_of(user) for user in others)


def limited(team: Team, router: routing.Router) -> str:
    """For a team whose on-call person is limited to tenants."""
    if others := _stand_ins(team, router):
        sentence = _("%(name)s sees only some tenants, so other tenants’ cases of %(team)s go to %(owner)s.")
    else:
        sentence = _("%(name)s sees only some tenants, and nobody can take other tenants’ cases of %(team)s.")
    return sentence % {"team": team.name, "name": name_of(team.on_call), "owner": others}


def on_call_gap(team: Team, router: routing.Router) -> str:
    """A sentence, unless whoever is on call can take every case."""
    if permissions.can_own(team.on_call):
        return "" if permissions.sees(team.on_call, None) else limited(team, router)
    if others := _stand_ins(team, router):
        sentence = _("Nobody is on call for %(team)s, so that duty falls to %(owner)s.")
    else:
        sentence = _("Nobody is on call for %(team)s, and no user has a role that could take its cases.")
    gap = sentence % {"team": team.name, "owner": others}
    return f"{routing.why_not_own(team.on_call)} {gap}" if team.on_call else gap


def escalation_gap(team: Team) -> str:
    if not team.escalate_to or routing.may_own(team.escalate_to, None):
        return ""
    if permissions.can_own(team.escalate_to):
        first = _("%(team)s escalates to %(name)s, who sees only some tenants.")
    else:
        first = _("%(team)s escalates to %(name)s, who is deactivated or cannot work on cases.")
    if not permissions.can_own(team.on_call) or team.on_call == team.escalate_to:
        then = _("Nobody stands in, so overdue cases that %(name)s cannot take stay with their owners.")
    elif permissions.sees(team.on_call, None):
        then = _("%(on_call)s stands in, being on call.")
    else:
        then = _("%(on_call)s stands in for their own tenants. Cases that neither can take stay as they are.")
    values = {"team": team.name, "name": name_of(team.escalate_to), "on_call": name_of(team.on_call)}
    return f"{first} {then}" % values


@dataclass
class Move:
    """Cases that have one owner now, and will have one after the hand-over, for one reason."""

    owner: User
    to: User
    why: str
    case_ids: list[int] = field(default_factory=list)

    @property
    def stays(self) -> bool:
        return self.owner == self.to


def after_hand_over(team: Team, to: User, move_cases: bool, move_assigned: bool) -> list[Move]:
    """Every open case of the team. Those that go elsewhere than to `to` come first."""
    after = copy(team)
    after.on_call = to
    router, cases = routing.Router(as_if=after), Case.objects.open().filter(team=team.name)
    moving = set(
        locks.ids_of(cases.filter(duty.cases_that_move(team, team.on_call, move_cases, move_assigned)))
    )
    reasons_to_stay: dict[str, str] = {
        Case.Routing.PERSON: _("A person chose this owner."),
        Case.Routing.ESCALATION: _("They were escalated to this owner."),
        **dict.fromkeys((Case.Routing.ON_CALL, Case.Routing.FALLBACK), _("You chose not to move them.")),
    }
    not_theirs = _("%(name)s has no access to their tenant.") % {"name": name_of(to)}
    moves: dict[tuple[User, User, str], Move] = {}
    for case in cases.one_each().select_related("owner").defer("details").order_by("deadline", "id"):
        if case.id in moving:
            owner = router.route(team.name, case.tenant)[0]
            key = (case.owner, owner, "" if owner == to else not_theirs)
        else:
            key = (case.owner, case.owner, "" if case.owner in (to, None) else reasons_to_stay[case.routing])
        moves.setdefault(key, Move(*key)).case_ids.append(case.id)
    return sorted(moves.values(), key=lambda move: move.to == to)
