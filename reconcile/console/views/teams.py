"""Teams, who is on call, and the hand-over."""

from copy import copy
from datetime import datetime
from typing import Any

from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from reconcile.access import permissions, roles
from reconcile.access.permissions import name_of, scope
from reconcile.cases import cover, duty, routing, teams
from reconcile.console import offers
from reconcile.console.lists import choosing, totals
from reconcile.console.lists.tables.cases import CaseTable, TeamTable
from reconcile.console.web.links import url
from reconcile.console.web.pages import done, page, render
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models.cases import Case, Team, count_cases
from reconcile.models.rotations import Rotation

MOVES = ("move_cases", "move_assigned")
LISTED = 30  # Of the cases that go the same way in a hand-over.


@page()
def index(request: HttpRequest) -> HttpResponse:
    user = request.user
    if request.method == "POST":
        made = teams.create(user, request.POST.get("name", ""))
        return done(request, _("The team is made. Now add its members."), url("team", made.id))
    now = clock.now()
    overdue = Q(deadline__lte=now) & (Q(snoozed_until=None) | Q(snoozed_until__lte=now))
    open_counts, overdue_counts = totals.counts_by("team", scope(user, Case.objects.open()), overdue)
    rows: list[Any] = list(teams.all_teams())
    able = set(roles.people())  # Asking about each person would take queries for each.
    schedules = duty.schedules(Rotation.objects.all(), able.__contains__)
    for row in rows:
        row.open_count, row.overdue_count = open_counts[row.name], overdue_counts[row.name]
        schedule = schedules.get(row.id)
        row.following = schedule and schedule.following(row.on_call, now)
        row.is_behind = schedule and schedule.is_behind(row.on_call, now)
        row.unable = {row.on_call, row.escalate_to} - able
    context = {
        "table": TeamTable(rows),
        "warnings": teams.warnings(),
        "why_not_manage": teams.why_not_manage(user),
    }
    return render(request, "reconcile/teams.html", context)


@page()
def team(request: HttpRequest, pk: int) -> HttpResponse:
    user = request.user
    found = get_object_or_404(Team.objects.select_related("on_call", "escalate_to"), pk=pk)
    if request.method == "POST":
        with transaction.atomic():
            return _act(request, teams.locked(found))
    cases, members = teams.open_cases(user, found), list(teams.members(found))
    context = {
        "team": found,
        "members": members,
        "outsiders": [person for person in roles.people("view") if person not in members],
        "reasons": totals.by_reason(cases),
        "currencies": totals.by_currency(cases),
        "notes": scope(user, found.notes.order_by("-id"))[:10],
        "why": offers.for_many(user),
        "why_not_manage": teams.why_not_manage(user),
        "why_not_hand_over": teams.why_not_hand_over(user, found),
        "why_not_rename": teams.why_not_rename_or_remove(user, found),
        "sees_all": permissions.sees(user, None),
        "has_work": teams.has_work(found),
        "is_covered": permissions.can_own(found.on_call),
        "warnings": list(
            filter(None, (cover.on_call_gap(found, routing.Router()), cover.escalation_gap(found)))
        ),
    }
    if schedule := duty.schedule_of(found):
        now = clock.now()
        context |= {
            "rotation": schedule.rotation,
            "following": schedule.following(found.on_call, now),
            "is_behind": schedule.is_behind(found.on_call, now),
        }
    context |= CaseTable(request, cases).paged(request) | offers.assignees()
    return render(request, "reconcile/team.html", context)


@page("hand_over", methods=("GET",))
def hand_over(request: HttpRequest, pk: int) -> HttpResponse:
    """Where each open case would go."""
    found = get_object_or_404(Team.objects.select_related("on_call"), pk=pk)
    permissions.require(teams.why_not_hand_over(request.user, found))
    person = _chosen(choosing.person(request, "person"))
    permissions.require(routing.why_not_own(person))
    choices = [name for name in MOVES if name in request.GET]
    moves = cover.after_hand_over(found, person, *(name in choices for name in MOVES))
    ids = [pk for move in moves for pk in move.case_ids[:LISTED]]
    cases = Case.objects.select_related("operation").defer("operation__input").in_bulk(ids)
    after = copy(found)
    after.on_call, warnings = person, []
    if not permissions.sees(person, None):
        unread = _("%(name)s cannot read the hand-over note.") % {"name": permissions.name_of(person)}
        warnings = [cover.limited(after, routing.Router(as_if=after)), unread]
    context = {
        "team": found,
        "person": person,
        "choices": choices,
        "until": _end_of_shift(found),
        "warnings": warnings,
        "moves": [
            (move, [cases[pk] for pk in move.case_ids[:LISTED]], len(move.case_ids[LISTED:]))
            for move in moves
        ],
    }
    return render(request, "reconcile/hand_over.html", context)


def _chosen(person: Any) -> Any:
    if person is None:
        raise Refused(_("Choose a person."))
    return person


def _require_seen(request: HttpRequest, present: Any, shown: str, field: str = "person") -> bool:
    """Refuses to overwrite a change that the form did not show. False if it asks for that very change."""
    present = "" if present is None else str(present)
    is_fresh = request.POST.get("seen", present) == present
    if not is_fresh and request.POST.get(field, "").strip() != present:
        message = _("Nothing was saved, because this has changed since you opened the page. It is now: %s.")
        raise Refused(message % (shown or _("Nobody")))
    return is_fresh


def _end_of_shift(team: Team) -> datetime | None:
    schedule = duty.schedule_of(team)
    return schedule.shift_at(clock.now()).ends_at if schedule else None


def _hand_over(request: HttpRequest, team: Team, person: Any) -> None:
    """Refused if it would not do what its preview showed."""
    permissions.require(teams.why_not_hand_over(request.user, team))
    asked = [name in request.POST for name in MOVES]
    is_fresh = _require_seen(request, team.on_call_id, name_of(team.on_call))
    until = end.isoformat() if (end := _end_of_shift(team)) else ""
    # A double press finds its cases moved. If any are not, someone else handed over and left them.
    left_some = not is_fresh and not all(move.stays for move in cover.after_hand_over(team, person, *asked))
    if left_some or request.POST.get("until", until) != until:
        raise Refused(_("The facts have changed since you saw this. Look at it again."))
    moves = (is_fresh and wanted for wanted in asked)
    teams.hand_over(request.user, team, person, request.POST.get("note", ""), *moves)


def _act(request: HttpRequest, found: Team) -> HttpResponse:
    action = choosing.asked(request, "hand-over", "add", "remove", "escalate", "rename", "delete")
    user, person = request.user, choosing.person(request, "person")
    permissions.require(teams.why_not_manage(user))
    if action == "delete":
        teams.remove(user, found, request.POST.get("into", ""))
        return done(request, _("The team %s is removed.") % found.name, url("teams"))
    if action == "rename":
        _require_seen(request, found.name, found.name, "name")
        is_renamed = teams.rename(user, found, request.POST.get("name", ""))
        message = _("The team is renamed.") if is_renamed else _("The team has that name already.")
    elif action == "escalate":
        _require_seen(request, found.escalate_to_id, name_of(found.escalate_to))
        teams.set_escalation(user, found, person)
        message = _("The escalation is saved.")
    elif action == "hand-over":
        _hand_over(request, found, _chosen(person))
        message = _("%s is now on call.") % name_of(person) + _owners(found)
    elif action == "add":
        teams.add_member(user, found, _chosen(person))
        message = _("%s is now in the team.") % name_of(person)
    else:
        teams.remove_member(user, found, _chosen(person))
        message = _("%s has left the team.") % name_of(person) + _owners(found)
    return done(request, message, request.path)


def _owners(found: Team) -> str:
    name = f"owner__{get_user_model().USERNAME_FIELD}"
    counts = Case.objects.open().filter(team=found.name).values_list(name).annotate(count=count_cases())
    owners = ", ".join(
        f"{owner or _('Nobody')} {count:,}" for owner, count in counts.order_by("-count", name)
    )
    return " " + _("Open cases by owner: %s.") % owners if owners else ""
