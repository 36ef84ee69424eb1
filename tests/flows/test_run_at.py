import json
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command

from reconcile import InvalidInput, LimitExceeded, NoSuchStage, Operation
from reconcile.core import registry
from reconcile.db import clock as engine_clock
from reconcile.models.cases import Case
from reconcile.restores import recovery
from reconcile.worker import inline
from tests.api.conftest import Caller
from tests.cases.conftest import fresh
from tests.support import stage_of

DAY = 86_400


def in_days(days):
    return engine_clock.now() + timedelta(days=days)


def test_nothing_is_sent_before_its_time_and_it_is_not_stuck_meanwhile(notice, clock):
    operation, account = notice(stages=("first", "second"), operation={"expires_after": 3600})
    record = operation.start("k", run_at=in_days(3))
    clock.sleep(3 * DAY - 120)
    assert operation.run("k").status == "pending"
    clock.settle(within=60)
    assert not account.effects() and not Case.objects.exists()
    clock.settle(within=600)
    assert fresh(record).status == "done" and len(account.effects()) == 2


def test_a_cancel_or_a_second_start_does_not_bring_it_forward(notice, clock):
    operation, account = notice(stages=("first", "second"))
    kept, dropped = (operation.start(key, run_at=in_days(1)) for key in "ab")
    assert operation.start("a").run_at == kept.run_at
    operation.cancel("b")
    assert inline.run_due(kept.id) == 0
    clock.settle(within=2 * DAY)
    assert (fresh(kept).status, fresh(dropped).status, len(account.effects())) == ("done", "cancelled", 2)


def test_many_take_one_time_or_their_own_and_leave_room_for_work_that_is_due(notice, clock, configure):
    configure(MAX_QUEUE_DEPTH=2)
    operation, _account = notice()
    soon, late = in_days(1), in_days(2)
    items = [{"key": "own", "run_at": late}, *({"key": n} for n in range(5))]
    assert operation.start_many(items, run_at=soon) == 6
    assert [operation.get(key).run_at for key in ("own", 0)] == [late, soon]
    assert operation.start_many([{"key": "x"}, {"key": "y", "run_at": in_days(-1)}]) == 2
    with pytest.raises(LimitExceeded):
        operation.start_many([{"key": "z"}])


def test_a_time_that_cannot_be_meant_is_refused(notice, clock):
    operation, _account = notice()
    with pytest.raises(InvalidInput, match="run_at must be a datetime"):
        operation.start("k", run_at="tomorrow")
    with pytest.raises(InvalidInput, match="could never be sent"):
        operation.start("k", run_at=in_days(2), expires_at=in_days(1))


def test_a_restore_casts_no_doubt_on_work_that_was_not_yet_due(notice, clock):
    operation, account = notice("neither")
    record = operation.start("k", run_at=in_days(1))
    clock.sleep(5)
    backup_at = engine_clock.now()
    recovery.declare("operator")
    assert recovery.confirm_restore("operator", backup_at) == 0
    clock.settle(within=2 * DAY)
    assert fresh(record).status == "done" and len(account.effects()) == 1


def test_it_is_listed_as_scheduled_in_the_api_the_console_and_the_commands(notice, clock, client, staff):
    operation, _account = notice()
    operation.start("today")
    caller = Caller()
    number = caller.start("next-week", "notice", run_at=in_days(7).isoformat())
    (found,) = caller.get("/operations", scheduled=True).json()["items"]
    assert found["id"] == number and found["run_at"] == found["stages"]["notify"]["next"]["due_at"]
    client.force_login(staff.operator)
    listed = client.get("/ops/operations/?view=scheduled").text
    assert "next-week" in listed and "today" not in listed
    assert "Nothing is sent before" in client.get(f"/ops/operations/{number}/").text
    call_command("reconcile", "list", "--scheduled", "--json", stdout=(out := StringIO()))
    assert [(each["key"], "run_at" in each) for each in json.loads(out.getvalue())] == [("next-week", True)]


def test_reading_a_stage_that_was_added_later_says_so(clock):
    with registry.scratch():
        before = Operation("order")
        before.stage(lambda call: None, name="ship")
        record = before.start("k")
    after = Operation("order")
    after.stage(lambda call: None, name="weigh")
    after.stage(lambda call: call.results["weigh"], name="ship", after="weigh")
    inline.run_due(record.id)
    assert "was started without a stage named 'weigh'" in stage_of(record).last_error
    assert issubclass(NoSuchStage, KeyError)
