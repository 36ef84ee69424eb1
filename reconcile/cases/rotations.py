"""What people do to a team's rotation and its overrides."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import available_timezones

from django.db import transaction
from django.utils.translation import gettext as _

from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User, name_of
from reconcile.cases import duty, routing, teams
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models.cases import Team
from reconcile.models.rotations import Override, Rotation

MOST_PEOPLE = 50
MOST_OVERRIDES = 100
LONGEST_SHIFT = 31  # Days.
FURTHEST = timedelta(days=366)


@transaction.atomic
def save(
    user: User,
    team: Team | str,
    people: Sequence[User],
    *,
    time_zone: str,
    first_day: date,
    changes_at: time,
    days: int = 7,
    move_cases: bool = True,
) -> None:
    """The first of `people` has the shift that begins on `first_day`. They all join the team."""
    permissions.require(teams.why_not_manage(user))
    found, now = teams.locked(team), clock.now()
    if not 0 < len(people) <= MOST_PEOPLE:
        raise Refused(_("A rotation has 1 to %(most)s people.") % {"most": MOST_PEOPLE})
    if not 0 < days <= LONGEST_SHIFT:
        raise Refused(_("A shift lasts 1 to %(most)s days.") % {"most": LONGEST_SHIFT})
    if time_zone not in available_timezones():
        raise Refused(_("That is not the name of a time zone. Use one such as Europe/Berlin."))
    if abs(first_day - now.date()) > FURTHEST:
        raise Refused(_("Choose a date within a year of today."))
    before = duty.schedule_of(found)
    for person in people:
        if not before or person not in before.people:  # Someone who is deactivated may keep their place.
            permissions.require(routing.why_not_own(person))
    teams.enrol(found, people)
    plan = {"time_zone": time_zone, "days": days, "move_cases": move_cases}
    plan["people"] = [str(person.pk) for person in people]
    # An override's holder is on call only until it ends.
    interim = before.in_order_from(before.turn_at(now))[0] if before else found.on_call
    more = {"first_day": first_day, "changes_at": changes_at, "interim": interim, "check_at": now}
    Rotation.objects.update_or_create(team=found, defaults={**plan, **more})
    duty.follow_rotation(found, now)
    audit_trail.record(user, "set_rotation", team=found.name, first=f"{first_day} {changes_at:%H:%M}", **plan)


@transaction.atomic
def end(user: User, team: Team | str) -> None:
    """Whoever is on call stays so."""
    permissions.require(teams.why_not_manage(user))
    found = teams.locked(team)
    _rotation_of(found).delete()
    audit_trail.record(user, "end_rotation", team=found.name)


def _rotation_of(team: Team) -> Rotation:
    if rotation := Rotation.objects.filter(team=team).first():
        return rotation
    raise Refused(_("This team has no rotation."))


@transaction.atomic
def add_override(user: User, team: Team | str, person: User, starts_at: datetime, ends_at: datetime) -> None:
    permissions.require(teams.why_not_hand_over(user, team, person))
    found, now = teams.locked(team), clock.now()
    overrides = _rotation_of(found).overrides
    if ends_at.timestamp() <= max(starts_at.timestamp(), now.timestamp()):
        raise Refused(_("An override must end in the future, and after it begins."))
    if max(now - starts_at, ends_at - now) > FURTHEST:
        raise Refused(_("Choose a date within a year of today."))
    times = {"starts_at": starts_at.astimezone(UTC), "ends_at": ends_at.astimezone(UTC)}
    overrides.filter(user=person, **times).delete()  # Sent twice, it is one override.
    if overrides.count() >= MOST_OVERRIDES:
        raise Refused(_("A rotation has at most %(most)s overrides at a time.") % {"most": MOST_OVERRIDES})
    teams.enrol(found, [person])
    _audit(user, "add_override", found, overrides.create(user=person, **times))
    duty.follow_rotation(found, now)


@transaction.atomic
def remove_override(user: User, team: Team | str, override_id: int) -> None:
    permissions.require(teams.why_not_hand_over(user, team))
    found = teams.locked(team)
    if not (override := _rotation_of(found).overrides.filter(id=override_id).first()):
        raise Refused(_("That override has ended, or was removed already."))
    _audit(user, "remove_override", found, override)
    override.delete()
    duty.follow_rotation(found, clock.now())


def _audit(user: User, action: str, team: Team, override: Override) -> None:
    times = {"from": override.starts_at.isoformat(), "until": override.ends_at.isoformat()}
    audit_trail.record(user, action, target=name_of(override.user), team=team.name, **times)
