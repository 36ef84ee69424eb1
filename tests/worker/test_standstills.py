"""Locks that are held too long, the host's slow code, and due work that does not move."""

import threading
from contextlib import contextmanager

import pytest
from django.contrib.auth.models import Group
from django.db import OperationalError, connection, transaction

from reconcile import Done, Operation, Provider, signals
from reconcile.core import registry
from reconcile.core.facts import FORMAT
from reconcile.db import postgres, transactions
from reconcile.engine import claims, results
from reconcile.engine.batch import StageBatch
from reconcile.engine.capacity import limits, pauses
from reconcile.errors import ReconcileError
from reconcile.models import Attempt, Gate, Stage
from reconcile.models.cases import Case
from reconcile.worker import heartbeat, lane, tasks
from reconcile.worker.perform import perform
from reconcile.worker.runner import Runner
from tests.support import drain, one_stage, stage_of, wait_for, wait_for_state


def limits_now():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT current_setting('lock_timeout'), current_setting('idle_in_transaction_session_timeout')"
        )
        return cursor.fetchone()


@contextmanager
def held_elsewhere(rows):
    held, release = threading.Event(), threading.Event()

    def hold():
        with transaction.atomic():
            list(rows.select_for_update())
            held.set()
            release.wait(60)
        connection.close()

    thread = threading.Thread(target=hold)
    thread.start()
    try:
        assert held.wait(60)
        yield
    finally:
        release.set()
        thread.join()


@pytest.mark.postgres
def test_a_workers_turns_permits_and_sweeps_all_have_limits(notice, workers, monkeypatch):
    seen, save = {}, limits.ProviderLimits.save

    def note(*_):
        with transaction.atomic():
            seen[threading.current_thread().name.partition("_")[0]] = limits_now()

    monkeypatch.setattr(tasks, "installed", [tasks.Task("note", note)])
    monkeypatch.setattr(limits.ProviderLimits, "save", lambda held: (note(), save(held)))
    operation, _ = notice(rate="100/s", deadline=30)
    stage = operation.stages["notify"]
    send = stage.send
    stage.send = lambda call: (call.http.get("/messages", params={"ref": "-"}), send(call))[1]
    workers.in_thread()
    wait_for_state(operation.start("k"), "done")
    wait_for(lambda: len(seen) == 3)
    assert set(seen.values()) == {("5s", "15s")}


@pytest.mark.postgres
def test_a_lone_write_gives_up_on_a_lock_and_the_limits_end_with_it(transactional_db, monkeypatch):
    monkeypatch.setattr(postgres, "LIMITS", postgres.LIMITS.replace("'5s'", "'50ms'"))
    Gate.objects.create(provider="p")
    with held_elsewhere(Gate.objects.all()), transactions.limited():
        with pytest.raises(OperationalError, match="lock timeout"):
            Gate.objects.update(failures=1)
        assert limits_now() == ("0", "0")


@pytest.mark.parametrize("hang", ["in Python", "in a query"])
def test_a_hung_local_stage_loses_its_locks_at_its_deadline_and_can_write_no_more(hang, transactional_db):
    operation, inside, release = Operation("local"), threading.Event(), threading.Event()

    @operation.stage(deadline=1)
    def book(call):
        Group.objects.create(name="book before")
        inside.set()
        try:
            if hang == "in a query":
                endless = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r"
                connection.cursor().execute(endless)
        finally:
            release.wait(60)
            connection.cursor().execute("INSERT INTO auth_group (name) VALUES ('book after')")

    claimed = claims.claim_stage(stage_of(operation.start("k")).id)
    thread = threading.Thread(target=lambda: (perform(claimed), connection.close()))
    thread.start()
    try:
        assert inside.wait(60)
        Group.objects.create(name="book before")  # It needs the stage's lock, and its write undone.
        assert thread.is_alive()
    finally:
        release.set()
        thread.join()
    assert [group.name for group in Group.objects.filter(name__startswith="book")] == ["book before"]


def test_a_lease_does_not_lapse_while_its_result_waits_in_the_same_process(notice, transactional_db, clock):
    record = notice("neither")[0].start("k")
    runner = Runner("interactive")
    runner._finished(perform(claims.claim_stage(stage_of(record).id)))
    clock.sleep(60)
    runner.run(lambda: False, until_idle=True)
    assert (stage_of(record).state, Case.objects.count()) == ("done", 0)


def test_a_result_that_cannot_be_recorded_is_kept_and_tried_again(
    notice, transactional_db, clock, monkeypatch
):
    record = notice("neither")[0].start("k")
    runner = Runner("interactive")
    runner._finished(perform(claims.claim_stage(stage_of(record).id)))
    with monkeypatch.context() as broken:
        broken.setattr(results, "record", lambda *_: 1 / 0)
        runner._collect()
        runner._recover(ZeroDivisionError())
    assert stage_of(record).state == "sending"
    clock.sleep(61)
    runner.run(lambda: False, until_idle=True)
    assert stage_of(record).state == "done"


def test_slow_receivers_hold_up_no_call_and_all_run_in_order_before_a_stop_ends(notice, workers, request):
    operation, account = notice("neither", stages=["a", "b"], deadline=30)
    release, heard = threading.Event(), []

    def receiver(stage, **_):
        release.wait(60)
        heard.append(stage.name)

    def callback():
        release.wait(60)
        heard.append("sending a")
        raise SystemExit

    signals.stage_settled.connect(receiver)
    request.addfinalizer(lambda: signals.stage_settled.disconnect(receiver))
    operation.stages["a"].on_change(
        lambda change: change.state == "sending" and transaction.on_commit(callback)
    )
    record = operation.start("k")
    workers.in_thread(sweeps=False)
    try:
        wait_for_state(record, "done", "b")
        assert (heard, len(account.effects())) == ([], 2)
    finally:
        threading.Timer(0.3, release.set).start()
        workers.stop_all()
    assert heard == ["sending a", "a", "b"]


def test_under_run_a_callback_waits_until_the_call_has_been_made(notice, transactional_db):
    operation, account = notice("neither", deadline=30)
    effects_seen = []

    @operation.stages["notify"].on_change
    def books(change):
        if change.state == "sending":
            transaction.on_commit(lambda: effects_seen.append(len(account.effects())))

    operation.run("k")
    assert effects_seen == [1]


def test_under_run_the_callback_of_a_late_answer_is_not_lost(transactional_db):
    operation, answer, heard = Operation("late"), threading.Event(), []
    provider = Provider("sdk", dedupes_for=None, deadline=1)
    stage = operation.stage(lambda call: answer.wait(60) and Done(), provider=provider, name="send")
    stage.on_change(lambda change: transaction.on_commit(lambda: heard.append(change.state)))
    assert operation.run("k").status == "unknown"
    answer.set()
    wait_for(lambda: "done" in heard)


def stand_still(clock, meanwhile=lambda: None):
    """A worker is alive and sweeps, and takes nothing."""
    for _ in range(4):
        heartbeat.beat("interactive")
        meanwhile()
        tasks.run([task for task in tasks.installed if task.name == "flag_stalled"])
        clock.sleep(100)


def test_due_work_that_nobody_takes_gets_a_case_which_closes_when_it_moves(notice, clock):
    record = notice()[0].start("k")
    stand_still(clock)
    assert "none has taken it" in stage_of(record).last_error
    assert [case.reason for case in Case.objects.open()] == ["stalled"]
    clock.settle()
    assert (stage_of(record).state, Case.objects.open().count()) == ("done", 0)


def test_a_permit_that_is_too_far_ahead_is_named_as_the_cause(notice, clock):
    record = notice(rate="50/s")[0].start("k")
    Gate.objects.create(provider="notice", next_slot=clock.time() + 86_400)
    stand_still(clock)
    assert "A clock may have jumped" in stage_of(record).last_error


def test_stalled_work_keeps_one_case_however_often_a_queue_asks_for_it(notice, clock):
    record = notice(rate="50/s")[0].start("k")
    Gate.objects.create(provider="notice", next_slot=clock.time() + 86_400)
    for _ in range(3):
        stand_still(clock)
        claims.claim_stage(stage_of(record).id)
    assert list(Case.objects.values_list("reason", "closed_at")) == [("stalled", None)]
    Gate.objects.update(next_slot=0)
    results.report(perform(claims.claim_stage(stage_of(record).id)))
    assert not Case.objects.open().exists()


@pytest.mark.postgres
def test_a_lock_on_the_providers_limits_is_named_as_the_cause(notice, transactional_db, clock):
    record = notice(rate="50/s")[0].start("k")
    Gate.objects.create(provider="notice")
    with held_elsewhere(Gate.objects.all()):
        stand_still(clock)
    assert "Another database transaction" in stage_of(record).last_error


@pytest.mark.parametrize("reason", ["provider paused", "sends paused", "rate limit", "long call", "backlog"])
def test_work_that_waits_its_turn_gets_no_case(reason, notice, clock):
    operation, _ = notice(deadline=1000, rate="1/h" if reason == "rate limit" else None)
    waiting = iter([stage_of(operation.start(key)).id for key in range(6)])

    def send_one():
        results.report(perform(claims.claim_stage(next(waiting))))

    if reason.endswith("paused"):
        pauses.pause("provider" if reason == "provider paused" else "operation", "notice")
    elif reason == "rate limit":
        send_one()
    elif reason == "long call":
        claims.claim_stage(next(waiting))
    stand_still(clock, send_one if reason == "backlog" else lambda: None)
    assert not Case.objects.exists()


def test_a_row_of_a_later_release_is_left_as_it_is_and_gets_a_case(notice, transactional_db, clock):
    operation, _ = notice()
    due, leased = operation.start("due"), operation.start("leased")
    claims.claim_stage(stage_of(leased).id)
    Stage.objects.update(format=FORMAT + 1, known_extra={"later": 1})
    before = list(Stage.objects.order_by("id").values("state", "known", "known_extra", "format"))
    clock.sleep(200)
    heartbeat.beat("interactive")
    Runner("interactive").run(lambda: False, until_idle=True)
    tasks.run()
    assert list(Stage.objects.order_by("id").values("state", "known", "known_extra", "format")) == before
    assert {case.operation_id for case in Case.objects.filter(reason="no_worker")} == {due.id, leased.id}
    assert Attempt.objects.count() == 1


def test_a_stage_whose_row_cannot_be_read_goes_to_a_person_and_stalls_nobody_else(transactional_db):
    operation, _ = one_stage("post", lambda call: Done())
    broken, whole = operation.start("broken"), operation.start("whole")
    broken.stages.update(known={"sends": [1]})
    drain()
    assert (stage_of(whole).state, stage_of(broken).state) == ("done", "ready")
    assert "TypeError" in stage_of(broken).last_error
    assert stage_of(broken).cases.filter(closed_at=None).exists()


def test_a_reply_is_kept_when_its_operation_is_busy_at_first_and_then_claimed_from(
    transactional_db, monkeypatch
):
    operation, _ = one_stage("pair", lambda call: Done())
    operation.stage(lambda call: Done(), name="other", provider=registry.providers["pair"])
    record, runner, lock = operation.start("k"), Runner("interactive"), StageBatch.lock
    runner._finished(perform(claims.claim_stage(stage_of(record).id)))
    monkeypatch.setattr(StageBatch, "lock", lambda *_, **__: monkeypatch.setattr(StageBatch, "lock", lock))
    runner.run(lambda: False, until_idle=True)
    assert record.states() == {"send": "done", "other": "done"}


def test_a_round_that_cannot_take_a_turn_fails_and_leaves_the_work_waiting(
    transactional_db, clock, monkeypatch
):
    record = one_stage("stuck", lambda call: Done())[0].start("k")
    monkeypatch.setattr(claims, "prepare", lambda: connection.cursor().execute("SELECT * FROM gone"))
    with pytest.raises(ReconcileError, match="interactive lane kept failing"):
        lane.one_round(50)
    assert stage_of(record).state == "ready"
