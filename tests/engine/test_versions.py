"""JOB-3: releases side by side."""

from reconcile import Accepted, Done, Retry
from reconcile.core import registry
from reconcile.models import Attempt, OperationRecord, Worker
from reconcile.worker import inline
from tests.support import declare_notice, one_stage, stage_of, wait_for, wait_for_state


def release(url, number):
    """The second adds a stage, reads the first's input too, and brings a new operation."""
    if number == 1:
        return declare_notice(url, deadline=60)
    declare_notice(url, name="new", deadline=60)
    return declare_notice(
        url, stages=["notify", "archive"], operation={"version": 2, "reads": [1]}, deadline=60
    )


def test_job_3_two_versions_run_side_by_side_and_roll_back_with_nothing_lost(new_account, workers, configure):
    configure(NO_WORKER_AFTER=1)
    account = new_account()

    def run(number):
        declared = [(f"{__name__}.release", {"url": account.url, "number": number})]
        before = Worker.objects.count()
        process = workers.start("--lane", "interactive", "--processes", "2", declared=declared)
        wait_for(lambda: Worker.objects.count() == before + 2)
        return process

    def start(number, keys, name="notice"):
        with registry.scratch():
            release(account.url, number)
            return [registry.latest(name).start(key) for key in keys]

    def all_done(count):
        wait_for(lambda: OperationRecord.objects.filter(status="done").count() == count)

    run(1)
    new = run(2)
    start(1, range(20))
    start(2, range(20, 40))
    all_done(40)

    new.terminate()
    new.wait(60)
    stranded = start(2, ["stranded"]) + start(2, ["stranded"], "new")
    start(1, ["after the rollback"])
    all_done(41)
    wait_for(lambda: [stage_of(started).concern for started in stranded] == ["no_worker"] * 2)
    assert [stage_of(started).state for started in stranded] == ["ready"] * 2
    assert not Attempt.objects.filter(stage__operation__in=stranded).exists()

    run(2)
    all_done(43)
    assert [stage_of(started).concern for started in stranded] == [""] * 2
    assert len({effect["ref"] for effect in account.effects()}) == len(account.requests()) == 21 + 21 * 2 + 1


def test_job_3_adding_or_removing_a_stage_leaves_work_in_flight_whole(new_account, workers, configure):
    configure(NO_WORKER_AFTER=0.2)
    account = new_account()
    with registry.scratch():
        record = declare_notice(account.url, stages=["a", "removed"]).start("k")
    with registry.scratch():
        declare_notice(account.url, stages=["a", "added"])
        workers.in_thread()
        wait_for(lambda: stage_of(record, "removed").concern == "no_worker")
        assert record.states() == {"a": "done", "removed": "ready"}
        workers.stop_all()
    declare_notice(account.url, stages=["a", "removed"])
    workers.in_thread()
    wait_for_state(record, "done", "removed")
    assert len(account.effects()) == 2


def test_work_is_never_sent_to_another_account_than_it_began_with(notice, clock):
    operation, account = notice()
    registry.providers["notice"].account = "first"
    record = operation.start("k")
    registry.providers["notice"].account = "second"
    clock.settle(within=200)
    assert (stage_of(record).concern, account.requests()) == ("account_changed", [])
    registry.providers["notice"].account = "first"
    clock.settle()
    assert stage_of(record).state == "done"


def test_an_accepted_stage_that_no_release_knows_gets_a_case(clock):
    with registry.scratch():
        operation, _ = one_stage("post", lambda call: Accepted(), lookup_after=[5])
        record = operation.start("k")
        inline.run_due(record.id)
    clock.settle(within=3600)
    assert stage_of(record).concern


def test_a_cancel_holds_though_this_release_does_not_know_the_stage(clock):
    sent = []
    operation, _ = one_stage("post", lambda call: Retry() if call.attempt == 1 else sent.append(1) or Done())
    record = operation.start("k")
    inline.run_due(record.id)
    with registry.scratch():
        registry.handlers.clear()
        operation.cancel("k")
    clock.settle()
    assert (sent, stage_of(record).state) == ([], "cancelled")
