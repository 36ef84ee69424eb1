"""Teams, who is on call, and the hand-over."""

from typing import Any

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from reconcile.access import roles
from reconcile.access.permissions import name_of, scope
from reconcile.cases import teams
from reconcile.console import offers
from reconcile.console.lists import choosing, totals
from reconcile.console.lists.tables.cases import CaseTable, TeamTable
from reconcile.console.web.links import url
from reconcile.console.web.pages import done, page, render
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models.cases import Case, Team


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
    for row in rows:
        row.open_count, row.overdue_count = open_counts[row.name], overdue_counts[row.name]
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
        return done(request, _act(request, found), request.path)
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
    }
    context |= CaseTable(request, cases).paged(request) | offers.assignees()
    return render(request, "reconcile/team.html", context)


def _act(request: HttpRequest, found: Team) -> str:
    action = choosing.asked(request, "hand-over", "add", "remove", "escalate")
    user, person = request.user, choosing.person(request, "person")
    if action == "escalate":
        teams.set_escalation(user, found, person)
        return _("The escalation is saved.")
    if person is None:
        raise Refused(_("Choose a person."))
    if action == "hand-over":
        teams.hand_over(user, found, person, request.POST.get("note", ""), "move_cases" in request.POST)
        return _("%s is now on call.") % name_of(person)
    if action == "add":
        teams.add_member(user, found, person)
        return _("%s is now in the team.") % name_of(person)
    teams.remove_member(user, found, person)
    return _("%s has left the team. Their cases go to whoever is on call.") % name_of(person)
