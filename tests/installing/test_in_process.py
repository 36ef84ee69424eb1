"""`Operation.run`, `reconcile sweep` and the signals, as a host's own code uses them."""

from concurrent.futures import ThreadPoolExecutor
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection, transaction

from reconcile import Done, InsideTransaction, KeyConflict, Operation, Provider, signals
from reconcile.models import Attempt
from tests.support import KINDS, stage_of, wait_for


def sweep():
    call_command("reconcile", "sweep", stdout=(out := StringIO()))
    return out.getvalue()


@pytest.fixture
def heard():
    said = []

    def stage(sender, record, stage, **_):
        said.append((record.name, record.key, stage.name, stage.state, connection.in_atomic_block))

    def operation(sender, record, **_):
        said.append((record.name, record.key, record.status, connection.in_atomic_block))

    signals.stage_settled.connect(stage)
    signals.operation_settled.connect(operation)
    yield said
    signals.stage_settled.disconnect(stage)
    signals.operation_settled.disconnect(operation)


def test_run_takes_the_stages_in_order_with_no_worker_and_a_repeat_sends_nothing(notice, transactional_db):
    operation, account = notice(stages=["a", "b"])
    records = [operation.run("k", {"to": "a@example.com"}) for _ in range(2)]
    assert [record.states() for record in records] == [{"a": "done", "b": "done"}] * 2
    assert [each["ref"] for each in account.requests()] == [
        stage_of(records[0], name).reference for name in "ab"
    ]
    with pytest.raises(KeyConflict):
        operation.run("k", {"to": "b@example.com"})


def test_job_t1_many_tasks_running_one_key_at_once_send_once(notice, transactional_db):
    operation, account = notice("neither", deadline=30, read_timeout=30)

    def task(_):
        try:
            return operation.run("k", wait=30).status
        finally:
            connection.close()

    account.script("slow", seconds=0.3)
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(task, range(6))) == {"done"}
    assert len(account.requests()) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_job_4_a_task_that_is_retried_after_a_lost_reply_makes_one_effect(kind, notice, transactional_db):
    operation, account = notice(kind)
    account.script("drop_reply")
    statuses = [operation.run("k", wait=5).status for _ in range(3)]
    assert (set(statuses), len(account.effects())) == ({"unknown" if kind == "neither" else "done"}, 1)


def test_run_commits_its_marker_before_the_call(transactional_db):
    operation = Operation("receipt")

    @operation.stage(provider=Provider("mailer", dedupes_for=None))
    def notify(call):
        return Done(details={"markers": Attempt.objects.count(), "open": connection.in_atomic_block})

    assert stage_of(operation.run("k")).result == {"markers": 1, "open": False}


def test_ext_1_run_refuses_a_transaction_and_works_once_it_has_committed(notice, transactional_db):
    operation, account = notice()
    with transaction.atomic():
        with pytest.raises(InsideTransaction):
            operation.run("k")
        operation.start("k")
        transaction.on_commit(lambda: operation.run("k"))
        assert account.requests() == []
    assert (operation.get("k").status, len(account.effects())) == ("done", 1)


def test_ext_t1_run_gives_up_on_a_hung_provider_and_a_sweep_settles_it(notice, transactional_db):
    operation, account = notice(deadline=0.5, lookup_after=[0.3, 0.3, 0.3])
    account.script("hang")
    record = operation.run("k", wait=0)
    assert (record.status, record.user_status) == ("unknown", "processing")
    wait_for(lambda: sweep() and stage_of(record).state == "done")
    assert len(account.effects()) == 1


def test_run_keeps_to_a_pause(notice, transactional_db):
    operation, account = notice()
    operation.pause()
    assert (operation.run("k", wait=0).status, account.requests()) == ("pending", [])
    operation.resume()
    assert operation.run("k").status == "done"


def test_one_sweep_does_all_due_work_in_both_lanes_and_the_next_finds_none(notice, transactional_db):
    operation, account = notice(stages=["a", "b"])
    operation.start("interactive")
    operation.start_many([{"key": number} for number in range(5)])
    assert (sweep(), sweep()) == ("Took 12 steps.\n", "Took 0 steps.\n")
    assert (operation.records().filter(status="done").count(), len(account.effects())) == (6, 12)


def test_job_t2_a_sweep_killed_in_mid_call_is_made_good_by_the_next(notice, workers):
    operation, account = notice()
    account.script("hang")
    record = operation.start("k")
    cron = workers.start(command="sweep")
    account.wait_held()
    workers.kill(cron)
    wait_for(lambda: sweep() and stage_of(record).state == "done")
    assert len(account.effects()) == 1


def test_signals_tell_of_each_stage_then_the_operation_once_and_after_the_commit(
    notice, heard, transactional_db
):
    operation, _ = notice(stages=["a", "b"])
    operation.run("k")
    operation.run("k")
    assert heard == [
        ("notice", "k", "a", "done", False),
        ("notice", "k", "b", "done", False),
        ("notice", "k", "done", False),
    ]


def test_signals_tell_of_failure_and_cancelling_but_not_of_doubt_or_a_rollback(
    notice, heard, transactional_db
):
    operation, account = notice("neither")
    account.script("drop_reply")
    operation.run("in doubt")
    operation.start("unwanted")
    with transaction.atomic():
        operation.cancel("unwanted")
        transaction.set_rollback(True)
    assert heard == []
    operation.cancel("unwanted")
    account.script("reject")
    operation.start("refused")
    sweep()
    assert [each[1:3] for each in heard if len(each) == 4] == [
        ("unwanted", "cancelled"),
        ("refused", "failed"),
    ]


def test_a_receiver_that_raises_harms_nothing_and_its_words_stay_out_of_the_log(
    notice, heard, transactional_db, caplog
):
    def broken(**_):
        raise ValueError("private words")

    operation, account = notice(stages=["a", "b"])
    signals.stage_settled.connect(broken, sender=operation)
    try:
        assert operation.run("k").status == "done"
    finally:
        signals.stage_settled.disconnect(broken, sender=operation)
    assert (len(heard), len(account.effects())) == (3, 2)
    assert "receiver_failed" in caplog.text and "private words" not in caplog.text
