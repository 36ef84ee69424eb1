"""A team's rotation: when shifts change, who stands in, and where the open cases go."""

import threading
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice

import pytest
from django.db import transaction

from reconcile.access import roles
from reconcile.cases import duty, findings, rotations, teams, triage
from reconcile.cases.shifts import Schedule
from reconcile.db import clock as engine_clock
from reconcile.errors import Refused
from reconcile.models.cases import Case, Incident, Team
from reconcile.models.messages import Message
from reconcile.models.rotations import Override, Rotation
from tests.cases.conftest import at_once, fresh, person
from tests.support import sweep_on_demand

DAY = 86_400


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("zone", "at", "first_day", "ends"),
    [
        ("Europe/Berlin", time(9), "2027-03-26", ["03-27 08:00", "03-28 07:00", "03-29 07:00"]),
        ("Europe/Berlin", time(2, 30), "2027-03-26", ["03-27 01:30", "03-28 01:30", "03-29 00:30"]),
        ("Europe/Berlin", time(2, 30), "2027-10-29", ["10-30 00:30", "10-31 00:30", "11-01 01:30"]),
        ("America/Santiago", time(0), "2027-09-03", ["09-04 04:00", "09-05 04:00", "09-06 03:00"]),
        ("Asia/Shanghai", time(0), "2027-03-26", ["03-26 16:00", "03-27 16:00", "03-28 16:00"]),
    ],
)
def test_shifts_change_by_the_teams_clock_through_daylight_saving(zone, at, first_day, ends):
    rotation = Rotation(time_zone=zone, changes_at=at, first_day=date.fromisoformat(first_day), days=1)
    schedule = Schedule(rotation, "ab", [], bool)
    shifts = list(islice(schedule.shifts_from(schedule.start_of(0)), 3))
    assert [(shift.person, f"{shift.ends_at:%m-%d %H:%M}") for shift in shifts] == list(
        zip("aba", ends, strict=True)
    )
    for shift in shifts:
        for moment in range(int(shift.starts_at.timestamp()), int(shift.ends_at.timestamp()), 900):
            assert next(schedule.shifts_from(datetime.fromtimestamp(moment, UTC))).person == shift.person


def test_the_newer_override_counts_and_one_that_spans_shifts_is_shown_once():
    rotation = Rotation(time_zone="UTC", changes_at=time(0), first_day=date(2027, 1, 1), days=1)

    class Cover:
        def __init__(self, user, start, end):
            self.user, self.starts_at, self.ends_at = user, utc(f"2027-01-{start}"), utc(f"2027-01-{end}")

    overrides = [Cover("x", "01 12:00", "04 12:00"), Cover("y", "03 06:00", "03 08:00")]
    schedule = Schedule(rotation, "ab", [*overrides, Cover("gone", "01 00:00", "09 00:00")], "gone".__ne__)
    shifts = islice(schedule.shifts_from(utc("2027-01-01")), 6)
    assert [f"{shift.person} {shift.ends_at:%d %H}" for shift in shifts] == [
        *("a 01 12", "x 03 06", "y 03 08", "x 04 12", "b 05 00", "a 06 00")
    ]
    assert Schedule(rotation, "a", [], bool).next_change(utc("2027-01-01")) is None
    far = Schedule(rotation, "a", [Cover("x", "30 00:00", "31 00:00")], bool)
    assert far.next_change(utc("2027-01-01")).person == "x"


class Crew:
    """Daily shifts of ann, bob and cy. Ann's began an hour ago."""

    def __init__(self, staff, clock=None):
        self.lead, self.admin, self.clock = staff.on_call, staff.admin, clock
        self.people = self.ann, self.bob, self.cy = [
            person(name, "operator") for name in ("ann", "bob", "cy")
        ]
        self.team, self.began = teams.set_up("payments"), engine_clock.now() - timedelta(hours=1)
        self.save()

    def save(self, people=None, **changes):
        plan = {
            "time_zone": "UTC",
            "first_day": self.began.date(),
            "changes_at": self.began.time(),
            "days": 1,
        }
        rotations.save(self.lead, self.team, self.people if people is None else people, **{**plan, **changes})

    def after(self, seconds=0):
        self.clock.sleep(seconds)
        duty.change_shifts(engine_clock.now())
        return fresh(self.team).on_call

    def case(self, key, tenant="acme"):
        return findings.open_many([findings.Finding(key, "differs", "It differs.", tenant, team="payments")])[
            0
        ]


@pytest.fixture
def crew(staff, clock):
    return Crew(staff, clock)


def owners(*cases):
    return [fresh(case).owner.username for case in cases]


def test_the_sweep_changes_shifts_and_moves_only_the_cases_that_came_with_the_duty(crew, clock, configure):
    configure(CASES={"DEADLINE": 30 * DAY})
    on_duty, taken = crew.case("a"), crew.case("b")
    triage.acknowledge(crew.ann, on_duty), triage.assign(crew.ann, taken, crew.ann)
    assert crew.after(23 * 3600 - 30) == crew.ann
    clock.sleep(30)
    sweep_on_demand()
    assert owners(on_duty, taken, crew.case("c")) == ["bob", "ann", "bob"]
    assert fresh(on_duty).acknowledged_at is None and fresh(on_duty).incident.owner == crew.bob
    assert Message.objects.filter(user=crew.bob, kind="assigned").count() == 1
    assert not duty.due(engine_clock.now()).exists()
    assert [crew.after(DAY), crew.after(DAY), crew.after(4 * DAY)] == [crew.cy, crew.ann, crew.bob]


def test_a_team_can_leave_open_cases_with_the_outgoing_person(crew):
    crew.save(move_cases=False)
    case = crew.case("a")
    assert crew.after(DAY) == crew.bob
    assert (owners(case), fresh(case).incident.owner) == (["ann"], crew.ann)


def test_the_next_in_line_covers_for_someone_deactivated_and_no_other_shift_moves(
    crew, django_capture_on_commit_callbacks
):
    case = crew.case("a")
    with django_capture_on_commit_callbacks(execute=True):
        roles.set_active(crew.admin, crew.ann, False)
    assert (fresh(crew.team).on_call, owners(case)) == (crew.bob, ["bob"])
    crew.save()  # She may keep her place.
    assert [crew.after(DAY) for _ in range(3)] == [crew.bob, crew.cy, crew.bob]
    type(crew.ann).objects.update(is_active=True)  # No signal tells of these two.
    assert crew.after(60) == crew.ann
    for each in crew.people:
        each.groups.clear()
    assert (crew.after(60), owners(case)) == (None, ["on-call-1"])


def test_a_member_who_is_limited_to_tenants_gets_only_theirs(crew):
    roles.set_tenants(crew.admin, crew.bob, ["globex"])
    cases = crew.case("a"), crew.case("b", "globex")
    assert (crew.after(DAY), owners(*cases)) == (crew.bob, ["ann", "bob"])
    assert "bob sees only some tenants, so other tenants’ cases of payments go to ann." in teams.warnings()
    assert (crew.after(DAY), owners(*cases)) == (crew.cy, ["cy", "cy"])


def test_an_override_begins_and_ends_by_itself_and_can_be_removed(crew):
    now, case = engine_clock.now(), crew.case("a")
    for _ in range(2):
        rotations.add_override(
            crew.lead, crew.team, crew.cy, now + timedelta(hours=1), now + timedelta(hours=2)
        )
    assert Override.objects.count() == 1
    assert [crew.after(), crew.after(3600), owners(case), crew.after(3600)] == [
        crew.ann,
        crew.cy,
        ["cy"],
        crew.ann,
    ]
    rotations.add_override(crew.lead, crew.team, crew.bob, now, now + timedelta(days=3))
    assert owners(case) == ["bob"]
    rotations.remove_override(crew.lead, crew.team, Override.objects.get().id)
    assert owners(case) == ["ann"]


def test_a_hand_over_lasts_until_the_shift_ends_and_a_script_does_not_undo_the_rotation(crew):
    case = crew.case("a")
    teams.hand_over(crew.lead, crew.team, crew.cy, move_cases=False)
    assert (crew.after(3600), owners(case)) == (crew.cy, ["ann"])
    teams.set_up("payments", on_call=crew.lead)
    assert [crew.after(), crew.after(DAY)] == [crew.cy, crew.bob]


def test_someone_who_leaves_the_team_leaves_the_rotation_and_the_present_shift_stays(crew):
    case = crew.case("a")
    assert crew.after(4 * DAY) == crew.bob
    teams.remove_member(crew.lead, crew.team, crew.ann)
    assert [crew.after(60), crew.after(DAY), crew.after(DAY)] == [crew.bob, crew.cy, crew.bob]
    teams.remove_member(crew.lead, crew.team, crew.bob)
    assert (fresh(crew.team).on_call, owners(case)) == (crew.cy, ["cy"])
    teams.remove_member(crew.lead, crew.team, crew.cy)
    assert (crew.after(60), Rotation.objects.exists()) == (None, False)


def test_a_later_first_day_and_the_end_of_a_rotation_leave_the_present_person_on_call(crew):
    crew.save([crew.cy, crew.bob], first_day=crew.began.date() + timedelta(days=3))
    assert [crew.after(), crew.after(2 * DAY), crew.after(DAY)] == [crew.ann, crew.ann, crew.cy]
    rotations.end(crew.lead, crew.team)
    assert crew.after(DAY) == crew.cy


def test_a_deleted_account_and_a_clock_that_was_ahead_do_not_stop_it(crew):
    crew.bob.delete()
    Rotation.objects.update(check_at=engine_clock.now() + timedelta(days=300))
    assert crew.after(DAY) == crew.cy


def test_a_bad_rotation_or_override_is_refused_with_the_cause(crew, staff):
    now = engine_clock.now()
    for cause, attempt in {
        "1 to 50 people": lambda: crew.save([]),
        "1 to 31 days": lambda: crew.save(days=0),
        "time zone": lambda: crew.save(time_zone="../etc"),
        "within a year": lambda: crew.save(first_day=date.max),
        "reader is deactivated, or has no role": lambda: crew.save([staff.reader]),
        "after it begins": lambda: rotations.add_override(crew.lead, crew.team, crew.bob, now, now),
        "removed already": lambda: rotations.remove_override(crew.lead, crew.team, 0),
        "Your role cannot": lambda: rotations.end(crew.ann, crew.team),
    }.items():
        with pytest.raises(Refused, match=cause):
            attempt()
    assert crew.after(DAY) == crew.bob


@pytest.mark.postgres
def test_a_change_of_shift_waits_for_no_lock_and_a_later_sweep_moves_what_was_held(transactional_db, staff):
    crew = Crew(staff)
    free, held = crew.case("a"), crew.case("b")
    Rotation.objects.update(first_day=crew.began.date() - timedelta(days=1))
    holding, swept = threading.Event(), threading.Event()

    @transaction.atomic
    def hold():
        list(Case.objects.filter(id=held.id).select_for_update(no_key=True))
        list(Incident.objects.select_for_update(no_key=True))
        holding.set()
        return swept.wait(60)

    def sweep():
        holding.wait(60)
        duty.follow_all()
        swept.set()

    assert at_once(hold, sweep) == [True, None]
    assert (Team.objects.get(name="payments").on_call, owners(free, held)) == (crew.bob, ["bob", "ann"])
    sweep_on_demand()
    assert (owners(held), Incident.objects.get().owner) == (["bob"], crew.bob)
