"""Our steps on the host's queue, with no process of our own."""

import json
from collections import Counter

import pytest
from django.core import checks
from django.db import transaction

from reconcile import run_on
from reconcile.db import clock
from reconcile.models import OperationRecord, Worker
from reconcile.models.watching import Run
from reconcile.monitoring import health
from reconcile.queues import running as libraries
from reconcile.worker import turns
from tests.cases.conftest import approved, staff  # noqa: F401
from tests.manual import blocks, page
from tests.queues import running
from tests.queues.harness import QUEUES, free_port
from tests.support import stage_of, wait_for, wait_for_state

every_queue = pytest.mark.parametrize(
    "queue",
    [pytest.param(name, marks=[pytest.mark.long] * (name != "celery")) for name in QUEUES],
    indirect=True,
)


class Broker(libraries.Library):
    """Keeps the messages, for the test to deliver."""

    def __init__(self):
        self.messages = []

    def send(self, task, arguments, lane):
        self.messages.append((task.__name__, *json.loads(json.dumps(arguments))))

    def deliver(self):
        for _ in range(100):
            if not self.messages:
                return
            name, *arguments = self.messages.pop(0)
            getattr(run_on, name)(*arguments)
        pytest.fail("The messages never end.")


@pytest.fixture
def broker(monkeypatch, configure, transactional_db):
    monkeypatch.setitem(libraries.LIBRARIES, "rq", Broker())
    configure(RUN_ON="rq")
    return libraries.LIBRARIES["rq"]


def test_job_2_a_message_follows_the_commit_and_holds_only_an_id(broker, notice):
    operation, _ = notice()
    with transaction.atomic():
        operation.start("undone", {"to": "a@example.com"})
        transaction.set_rollback(True)
    with transaction.atomic():
        record = operation.start("kept", {"to": "a@example.com"})
        assert broker.messages == []
    operation.start_many({"key": n} for n in range(1200))
    assert broker.messages == [("advance", record.id), ("drain", "bulk")]


@pytest.mark.both
@pytest.mark.parametrize("asynchronous", [False, True])
def test_messages_alone_carry_work_through_retries_and_lookups(asynchronous, broker, notice):
    operation, account = notice(stages=("first", "second"), deadline=30, asynchronous=asynchronous)
    account.script("rate_limit", retry_after="0")
    account.script("drop_reply")
    operation.start("k")
    operation.start_many({"key": n} for n in range(5))
    broker.deliver()
    assert ({record.status for record in operation.records()}, len(account.effects())) == ({"done"}, 12)


def test_paused_work_keeps_no_message_going_and_resuming_sends_one(broker, notice):
    operation, account = notice()
    operation.pause()
    operation.start("k")
    broker.deliver()
    assert account.effects() == []
    operation.resume()
    broker.deliver()
    assert len(account.effects()) == 1


def test_an_approved_redo_needs_no_periodic_sweep(broker, notice, approved):  # noqa: F811
    operation, account = notice()
    account.script("drop_request")
    record = operation.start("k")
    broker.deliver()
    proposal = approved([stage_of(record)])
    broker.deliver()
    proposal.refresh_from_db()
    assert (stage_of(record).state, proposal.is_open, len(account.effects())) == ("done", False, 1)


@pytest.mark.both
def test_one_worker_at_a_time_has_a_lanes_turn_and_a_killed_one_loses_it(broker, notice):
    operation, account = notice()
    operation.start("k", lane="bulk")
    with turns._held("rq turn/bulk", "bulk"):
        broker.deliver()
        assert account.effects() == []
        Worker.objects.filter(name="rq turn/bulk").update(alive_until=clock.now())
        run_on.drain("bulk")
    assert len(account.effects()) == 1


def test_a_long_batch_gives_the_worker_back_between_turns(broker, notice, monkeypatch):
    monkeypatch.setattr(turns, "TURN", 0.2)
    operation, account = notice(rate="20/s", deadline=30)
    operation.start_many({"key": n} for n in range(32))
    run_on.drain(broker.messages.pop()[1])
    assert len(account.effects()) < 32 and ("drain", "bulk") in broker.messages
    monkeypatch.setattr(turns, "TURN", 10)
    broker.deliver()
    assert len(account.effects()) == 32


def test_the_sweep_tells_the_health_check_that_both_lanes_are_served(broker):
    run_on.sweep()
    assert health.not_working() == "No worker serves: bulk."
    broker.deliver()
    assert health.not_working() == ""


def test_neither_a_broken_broker_nor_a_failing_message_raises(broker, notice, monkeypatch, caplog):
    monkeypatch.setattr(broker, "send", lambda *_: 1 / 0)
    notice()[0].start("k")
    run_on.advance("no id")
    assert [line.split()[0] for line in caplog.messages] == ["message_not_queued", "message_failed"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"RUN_ON": "huey"}, 'RUN_ON is "django_q", "celery", "rq" or "tasks"'),
        ({"RUN_ON_QUEUES": {"slow": "other"}}, 'maps "interactive" or "bulk"'),
        ({"RUN_ON": "django_q"}, 'Add "django_q" to INSTALLED_APPS'),
        ({"RUN_ON": "rq"}, 'Add "django_rq" to INSTALLED_APPS'),
        ({"RUN_ON": "tasks", "RUN_ON_QUEUES": {"interactive": "absent"}}, "absent"),
        ({"RUN_ON": "tasks", "RUN_ON_QUEUES": {"bulk": "absent"}}, "absent"),
    ],
)
def test_a_setting_that_cannot_work_fails_the_system_checks(configure, options, said):
    configure(**options)
    (error,) = (found for found in checks.run_checks(tags=["reconcile"]) if found.is_serious())
    assert said in error.msg


def all_done():
    return not OperationRecord.objects.exclude(status="done").exists()


@every_queue
def test_lost_late_and_repeated_messages_are_harmless(queue, notice):
    operation, account = notice(stages=("first", "second"), deadline=30)
    running.use(queue, RUN_ON_QUEUES={} if queue.name == "django_q" else {"bulk": "other"})
    account.script("drop_reply", match="repeated")
    lost = operation.start("lost", {"key": "lost"})
    late, repeated = queue.call(running.start, "late", "repeated")
    operation.run("late", {"key": "late"}, wait=30)
    for operation_id in [repeated] * 4 + [late, 10**9]:
        queue.call(running.send, "advance", operation_id)
    queue.call(running.start_many, 5)
    queue.start()
    wait_for(lambda: operation.records().filter(status="done").exclude(key="lost").count() == 7)

    also_lost = operation.start("also lost", {"key": "also lost"}, lane="bulk")
    for _ in range(2):
        queue.call(running.send, "sweep")
    wait_for(all_done)
    for operation_id in (late, repeated, lost.id, also_lost.id):
        queue.call(running.send, "advance", operation_id)
    queue.call(running.start, "last")
    wait_for(all_done)
    assert Counter(Counter(effect["ref"] for effect in account.effects()).values()) == {1: 20}
    assert "message_" not in queue.workers.logs()


@pytest.mark.long
def test_a_worker_killed_in_mid_call_sends_nothing_twice(queue, notice):
    operation, account = notice(deadline=5)
    running.use(queue, WATCH=[queue.name])
    account.script("hang")
    queue.start()
    (operation_id,) = queue.call(running.start, "k")
    account.wait_held()
    assert not Run.objects.exists(), "Our own message is watched as if it were the host's job."
    running.kill_the_worker_of(record := operation.get("k"))
    if queue.name == "tasks":  # The others replace a dead worker themselves.
        queue.start()
    queue.call(running.send, "advance", operation_id)
    wait_for(lambda: stage_of(record).leased_until < clock.now(), "the lease to run out")
    queue.call(running.send, "sweep")
    wait_for_state(record, "done")
    assert len(account.effects()) == 1


@pytest.mark.long
@pytest.mark.parametrize("queue", ["celery", "rq"], indirect=True)
def test_work_is_started_while_the_broker_is_down(queue, notice):
    operation, _ = notice()
    running.use(queue)
    queue._redis_url = f"redis://127.0.0.1:{free_port()}/0"
    assert queue.call(running.start, "k") == [operation.get("k").id]
    assert "message_not_queued" in queue.workers.logs()


def schedules():
    from django_q.models import Schedule

    return list(Schedule.objects.values_list("func", "minutes"))


@pytest.mark.long
@pytest.mark.parametrize("queue", ["django_q"], indirect=True)
def test_migrate_keeps_the_schedule_in_step_with_the_setting(queue):
    running.use(queue)
    for _ in range(2):
        queue.manage("migrate", "--database", "queue", check=True)
    assert queue.call(schedules) == [["reconcile.run_on.sweep", 1]]
    queue.settings.clear()
    queue.manage("migrate", "--database", "queue", check=True)
    assert queue.call(schedules) == []


@pytest.mark.long
@pytest.mark.parametrize("queue", ["celery", "rq"], indirect=True)
def test_the_manuals_periodic_entry_finds_lost_work(queue, notice, tmp_path):
    operation, account = notice()
    running.use(queue)
    entries = {block.title: block.text.replace("60", "1") for block in blocks(page("run-on.md"))}
    record = operation.start("lost")
    if queue.name == "celery":
        exec(entries["settings.py, for Celery"], {}, queue.settings)
        state = str(tmp_path / "beat")
        queue.spawn("celery", "-A", "tests.queues.celery_app", "beat", "--schedule", state)
    else:
        (tmp_path / "cron.py").write_text(entries["cron.py, for RQ"])
        queue.spawn("django", "rqcron", str(tmp_path / "cron.py"))
    queue.start()
    wait_for_state(record, "done")
    assert len(account.effects()) == 1
