"""Stages that an earlier release left with a case and no next step."""

import pytest

from reconcile import startup
from reconcile.cases import waking
from reconcile.core import registry
from reconcile.models import Stage
from reconcile.proposals import closing
from reconcile.worker import tasks
from tests.cases.conftest import case_of
from tests.support import new_task, stage_of


@pytest.fixture
def asleep(lost, monkeypatch):
    """`lost` work as that release stores it, and a worker that has just started."""

    def make(count=1, format=1, **options):
        work = lost(count, **{"lookup_lag": None, "lookup_after": [1, 30], **options})
        work.stages.update(step="", due_at=None, review_at=None, format=format, known_extra={})
        monkeypatch.setattr(tasks, "installed", startup.periodic_tasks())
        return work

    return make


@pytest.mark.parametrize("format", [1, 2], ids=["stored by it", "last polled by it"])
def test_they_are_polled_again_and_nothing_is_sent(format, asleep, clock, monkeypatch):
    monkeypatch.setattr(waking, "CHUNK", 2)
    work = asleep(5, format)
    for stage in work.stages.all():
        assert stage.state == "unknown"
        work.account.plant("messages", stage.reference)
    clock.settle(within=600)
    assert {stage.state for stage in work.stages.all()} == {"done"}
    assert (len(work.account.effects()), case_of(work.record).resolution) == (5, "done")


def test_one_that_falls_asleep_later_is_woken_within_the_hour(asleep, clock, django_assert_num_queries):
    work, waker = asleep(), new_task("wake_stages").run
    waker()
    work.stages.update(review_at=None)
    with django_assert_num_queries(0):
        waker()
    clock.sleep(3601)
    waker()
    assert stage_of(work.record).review_at is not None


def test_what_was_proven_absent_is_judged_by_todays_declarations(asleep, clock):
    work = asleep(lookup_lag=0)
    assert stage_of(work.record).state == "missing"
    registry.providers["notice"].lookup_lag = None
    del stage_of(work.record).definition.policy
    clock.settle(within=60)
    assert (stage_of(work.record).state, work.account.effects()) == ("unknown", [])


def test_a_stage_that_has_used_its_calls_is_not_woken_again_and_again(asleep):
    work = asleep(format=2, operation={"max_calls": 4})
    new_task("wake_stages").run()
    assert (stage_of(work.record).concern, stage_of(work.record).review_at) == ("unknown", None)


def test_a_closed_case_an_unknown_stage_and_a_later_format_are_left_alone(asleep, staff):
    work = asleep(3)
    closing.close_cases(staff.operator, case_of(work.record), "The buyer has it.")
    Stage.objects.filter(operation=work.records[1]).update(handler="gone")
    Stage.objects.filter(operation=work.records[2]).update(format=99)
    before = list(work.stages.values())
    new_task("wake_stages").run()
    assert list(work.stages.values()) == before
