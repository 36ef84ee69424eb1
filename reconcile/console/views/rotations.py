"""A team's rotation: the coming shifts, the overrides, and the form that sets it up."""

from itertools import islice
from typing import Any

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.utils.translation import gettext as _

from reconcile.access import permissions, roles
from reconcile.cases import duty, rotations, teams
from reconcile.console.lists import choosing, paging
from reconcile.console.lists.tables.shifts import ShiftTable
from reconcile.console.team_forms import OverrideForm, RotationForm
from reconcile.console.web.links import url
from reconcile.console.web.pages import done, page, render
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models.cases import Team

SHOWN = 8


@page()
def rotation(request: HttpRequest, pk: int) -> HttpResponse:
    team = get_object_or_404(Team, pk=pk)
    if request.method != "POST":
        return _show(request, team)
    action = choosing.asked(request, "save", "end", "override", "remove-override")
    user = request.user
    permissions.require(
        teams.why_not_hand_over(user, team) if "override" in action else teams.why_not_manage(user)
    )
    with transaction.atomic():
        team = teams.locked(team)
        if action == "end":
            rotations.end(user, team)
            return _done(request, team, _("The rotation has ended."))
        if action == "remove-override":
            rotations.remove_override(
                user, team, paging.whole_number(request.POST.get("override"), "override") or 0
            )
            return _done(request, team, _("The override is removed."))
        return _save(request, team) if action == "save" else _override(request, team)


def _save(request: HttpRequest, team: Team) -> HttpResponse:
    form = RotationForm(team, duty.schedule_of(team), clock.now(), request.POST)
    if form.is_valid():
        try:
            rotations.save(request.user, team, **form.cleaned_data)
            return _done(request, team, _("The rotation is saved."))
        except Refused as refusal:
            form.add_error(None, str(refusal))
    return _show(request, team, plan=form)


def _override(request: HttpRequest, team: Team) -> HttpResponse:
    if not (schedule := duty.schedule_of(team)):
        raise Refused(_("This team has no rotation."))
    form = OverrideForm(roles.people(), request.POST)
    with timezone.override(schedule.rotation.zone):
        is_valid = form.is_valid()
    if request.POST.get("zone", zone := schedule.rotation.time_zone) != zone:
        form.add_error(
            None, _("The team’s time zone has changed to %s. Check the times, and add it again.") % zone
        )
    elif is_valid:
        try:
            rotations.add_override(request.user, team, **form.cleaned_data)
            return _done(request, team, _("The override is saved."))
        except Refused as refusal:
            form.add_error(None, str(refusal))
    return _show(request, team, override=form)


def _done(request: HttpRequest, team: Team, message: str) -> HttpResponse:
    team.refresh_from_db()
    name = permissions.name_of(team.on_call)
    who = _("%s is on call.") % name if permissions.can_own(team.on_call) else _("Nobody is on call.")
    return done(request, f"{message} {who}", url("rotation", team.id))


def _show(request: HttpRequest, team: Team, **refused: Any) -> HttpResponse:
    schedule, now = duty.schedule_of(team), clock.now()
    context: dict[str, Any] = {
        "team": team,
        "plan": RotationForm(team, schedule, now, None),
        "why_not_manage": teams.why_not_manage(request.user),
        "why_not_hand_over": teams.why_not_hand_over(request.user, team),
    }
    if schedule:
        shifts = list(islice(schedule.shifts_from(now), SHOWN))
        context |= {
            "rotation": schedule.rotation,
            "table": ShiftTable(shifts, schedule.rotation.zone),
            "is_behind": schedule.is_behind(team.on_call, now),
            "overrides": [override for override in schedule.overrides if override.ends_at > now],
            "override": OverrideForm(roles.people(), None),
        }
    return render(request, "reconcile/rotation.html", context | refused, 400 if refused else 200)
