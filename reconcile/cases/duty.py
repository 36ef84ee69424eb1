"""Changing who is on call, by hand or as a rotation says, and moving the cases that go with it.

Each change holds its team's row. That lock comes before those of `locks`.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import Prefetch, Q, QuerySet

from reconcile.access import permissions
from reconcile.access.permissions import User
from reconcile.cases import locks, routing
from reconcile.cases.shifts import Schedule
from reconcile.db import clock
from reconcile.models.cases import Case, Incident, Team
from reconcile.models.rotations import Override, Rotation

CHECK_EVERY = timedelta(minutes=1)  # No signal tells of every change of role.


def schedules(rotations: QuerySet[Rotation], is_able: Callable[[User], bool]) -> dict[int, Schedule]:
    """By the team's id."""
    in_order = Prefetch("overrides", Override.objects.select_related("user").order_by("id"), "oldest_first")
    found: list[Any] = list(rotations.select_related("interim", "outgoing").prefetch_related(in_order))
    keys = {pk for rotation in found for pk in rotation.people}
    users = {str(user.pk): user for user in get_user_model()._default_manager.filter(pk__in=keys)}
    return {
        rotation.team_id: Schedule(
            rotation, list(map(users.get, rotation.people)), rotation.oldest_first, is_able
        )
        for rotation in found
    }


def schedule_of(team: Team) -> Schedule | None:
    return schedules(Rotation.objects.filter(team=team), cache(permissions.can_own)).get(team.id)


def cases_that_move(team: Team, outgoing: User, move_cases: bool, move_assigned: bool = False) -> Q:
    moving = Q(routing=Case.Routing.FALLBACK)
    if move_cases:
        moving |= Q(routing=Case.Routing.ON_CALL)
    elif outgoing:
        moving &= ~Q(owner=outgoing)
    if move_assigned and outgoing:
        moving |= Q(owner=outgoing)
    return Q(moving, team=team.name, closed_at=None)


def _incidents_that_move(
    team: Team, outgoing: User, move_cases: bool, move_assigned: bool = False
) -> QuerySet[Incident]:
    moving = Q(claimed=False)
    if outgoing and not move_cases:
        moving &= ~Q(owner=outgoing)
    if outgoing and move_assigned:
        moving |= Q(owner=outgoing)
    return Incident.objects.filter(moving, team=team.name, resolved_at=None)


def _set_on_call(team: Team, to: User, now: datetime) -> None:
    if team.on_call != to:
        Team.objects.filter(id=team.id).update(on_call=to, on_call_since=now if to else None)


def put_on_call(team: Team, to: User, move_cases: bool, move_assigned: bool = False) -> int:
    """Returns how many cases moved. In a rotation it lasts until the present shift ends."""
    now = clock.now()
    if to and (schedule := schedule_of(team)):
        shift = schedule.shift_at(now)
        if shift.person != to:
            schedule.rotation.overrides.create(user=to, starts_at=now, ends_at=shift.ends_at)
        Rotation.objects.filter(team=team).update(cases_to_move=False)
    _set_on_call(team, to, now)
    choice = (team, team.on_call, move_cases, move_assigned)
    cases = Case.objects.filter(cases_that_move(*choice))
    # One that a person or an escalation placed, and that keeps its owner, must not move at the next shift.
    placed = cases.filter(routing__in=[Case.Routing.PERSON, Case.Routing.ESCALATION]).select_related("owner")
    router = routing.Router()
    stay = [case.id for case in placed if router.route(case.team, case.tenant)[0] == case.owner]
    return routing.reroute(cases.exclude(id__in=stay), _incidents_that_move(*choice))


def release(team: Team, member: User) -> int:
    """Take someone who leaves off call, and out of the rotation. Anyone else keeps the present shift.

    Returns how many cases moved: theirs, and those that follow the rotation to their successor.
    """
    now, successor, theirs = clock.now(), None, Q(team=team.name, owner=member)
    cases, incidents = Case.objects.filter(theirs), Incident.objects.filter(theirs)
    if schedule := schedule_of(team):
        rotation, turn = schedule.rotation, max(schedule.turn_at(now), 0)
        rotation.overrides.filter(user=member).delete()
        if member in schedule.people:
            staying = [person for person in schedule.in_order_from(turn) if person and person != member]
            rotation.first_day, rotation.people = schedule.day_of(turn), [str(one.pk) for one in staying]
        if rotation.interim == member:
            rotation.interim = None
        if rotation.people:
            rotation.save()
        else:
            rotation.delete()
    if team.on_call == member:
        if remaining := schedule_of(team):
            successor = remaining.shift_at(now).person
            choice = (team, member, remaining.rotation.move_cases)
            cases |= Case.objects.filter(cases_that_move(*choice))
            incidents |= _incidents_that_move(*choice)
        _set_on_call(team, successor, now)
    return routing.reroute(cases, incidents, without=member)


def follow_rotation(team: Team, now: datetime) -> None:
    """It waits for no lock. Cases that another transaction holds are moved by a later sweep."""
    if not (schedule := schedule_of(team)):
        return
    rotation, shift = schedule.rotation, schedule.shift_at(now)
    if shift.person != team.on_call:
        _set_on_call(team, shift.person, now)
        rotation.outgoing, rotation.cases_to_move = team.on_call, True
    if rotation.cases_to_move:
        rotation.cases_to_move = not _move_free_cases(team, rotation, shift.person)
    rotation.check_at = now if rotation.cases_to_move else min(shift.ends_at, now + CHECK_EVERY)
    rotation.save(update_fields=["outgoing", "cases_to_move", "check_at"])
    rotation.overrides.filter(ends_at__lte=now).delete()


def _move_free_cases(team: Team, rotation: Rotation, to: User) -> bool:
    """True if none was held."""
    choice = (team, rotation.outgoing, rotation.move_cases)
    cases = Case.objects.filter(cases_that_move(*choice)).exclude(owner=to, routing=Case.Routing.ON_CALL)
    case_ids, incident_ids = locks.ids_of(cases), locks.ids_of(_incidents_that_move(*choice))
    free_cases = locks.ids_of(locks.free_cases(cases))
    free_incidents = locks.free(_incidents_that_move(*choice))
    routing.reroute(cases.filter(id__in=free_cases), Incident.objects.filter(id__in=free_incidents))
    return set(case_ids) <= set(free_cases) and set(incident_ids) <= set(free_incidents)


def due(now: datetime) -> QuerySet[Rotation]:
    """A check that is too far off was planned by a clock that was ahead."""
    return Rotation.objects.exclude(check_at__gt=now, check_at__lte=now + 2 * CHECK_EVERY)


def change_shifts(now: datetime) -> None:
    _follow(due(now))


def follow_all() -> None:
    _follow(Rotation.objects.all())


def _follow(rotations: QuerySet[Rotation]) -> None:
    for team_id in rotations.order_by("id").values_list("team_id", flat=True):
        with transaction.atomic():
            for team in Team.objects.filter(id=team_id).select_for_update(no_key=True, skip_locked=True):
                follow_rotation(team, clock.now())
