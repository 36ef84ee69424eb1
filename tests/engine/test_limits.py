"""Shared limits and lanes, judged on the provider's own log."""

from bisect import bisect_left

import pytest

from reconcile import Done
from reconcile.core import registry
from reconcile.models import Attempt, Worker
from tests.support import one_stage, stage_of, wait_for, wait_for_state

PATIENT = {"deadline": 60, "read_timeout": 60}


def busiest_second(requests):
    """Of 0.8 s, since the load of other tests can delay a request by the rest of a second."""
    times = sorted(request["at"] for request in requests)
    return max(bisect_left(times, at + 0.8) - index for index, at in enumerate(times))


def all_done(operation, count):
    wait_for(lambda: operation.records().filter(status="done").count() == count, timeout=120)


def read_before_sending():
    stage = registry.latest("notice").stages["notify"]
    send = stage.send
    stage.send = lambda call: (call.http.get("/messages", params={"ref": "other"}), send(call))[1]


def test_ext_3_four_workers_share_one_rate_for_sends_lookups_and_further_requests(notice, workers, declare):
    operation, account = notice(rate="50/s", **PATIENT)
    declare(read_before_sending)
    account.script("drop_reply", every=5)
    workers.start("--lane", "interactive", "--processes", "4")
    wait_for(lambda: Worker.objects.count() == 4)
    operation.start_many(({"key": key} for key in range(100)), lane="interactive")
    all_done(operation, 100)
    assert len(account.requests()) == 220
    assert busiest_second(account.requests()) <= 50
    assert Attempt.objects.count() == len(account.effects()) == 100


def test_ext_3_workers_share_one_concurrency_limit(notice, workers):
    operation, account = notice(concurrency=3, account={"latency": 0.1}, **PATIENT)
    for _ in range(3):
        workers.in_thread()
    operation.start_many(({"key": key} for key in range(30)), lane="interactive")
    all_done(operation, 30)
    assert account.counts()["peak_in_flight"] in (2, 3)
    assert Attempt.objects.count() == 30


def test_ext_t2_bulk_leaves_a_share_of_the_rate_and_interactive_work_goes_ahead_of_it(notice, workers):
    operation, account = notice(rate="20/s", reserve=0.5, **PATIENT)
    operation.start_many({"key": key, "input": {"bulk": True}} for key in range(2000))
    workers.start("--processes", "2")
    wait_for(lambda: len(account.effects()) >= 12)
    for key in range(10):
        wait_for_state(operation.start(f"interactive-{key}"), "done")
    workers.stop_all()
    bulk = {effect["ref"] for effect in account.effects() if effect["body"].get("bulk")}
    assert len(bulk) < 1000
    assert busiest_second([request for request in account.requests() if request["ref"] in bulk]) <= 10
    assert busiest_second(account.requests()) <= 20


def test_ext_4_bulk_is_paced_where_the_provider_states_no_rate(notice, workers, configure):
    configure(BULK_RATE="10/s")
    operation, account = notice(**PATIENT)
    operation.start_many({"key": key} for key in range(25))
    workers.in_thread("bulk")
    all_done(operation, 25)
    assert busiest_second(account.requests()) <= 11


def test_ext_4_bulk_leaves_a_share_of_the_concurrency(notice, workers):
    operation, account = notice(concurrency=5, **PATIENT)
    account.script("hang", times=None, match="bulk")
    operation.start_many({"key": key, "input": {"is": "bulk"}} for key in range(20))
    workers.in_thread("bulk")
    account.wait_held(4)
    workers.in_thread()
    wait_for_state(operation.start("interactive"), "done")
    assert account.counts()["held"] == 4
    account.clear_script()
    account.release()


@pytest.mark.parametrize("small", ["", "a", "z"])
def test_one_tenants_backlog_does_not_starve_anothers(small, notice, workers, configure):
    configure(THREADS=4)
    operation, account = notice(**PATIENT)
    operation.start_many(({"key": key} for key in range(300)), tenant="m", lane="interactive")
    record = operation.start("late", tenant=small)
    workers.in_thread()
    stage = wait_for_state(record, "done")
    assert [effect["ref"] for effect in account.effects()].index(stage.reference) < 40


def test_ext_5_a_provider_that_hangs_takes_no_thread_from_another(notice, workers, configure):
    configure(THREADS=3)
    stuck, account = notice(name="stuck", **PATIENT)
    well, _ = notice(name="well", **PATIENT)
    account.script("hang", times=None)
    stuck.start_many(({"key": key} for key in range(10)), lane="interactive")
    workers.in_thread()
    account.wait_held(3)
    wait_for_state(well.start("k"), "done")
    assert account.counts()["held"] == 3
    account.clear_script()
    account.release()


def test_a_stage_that_works_before_its_request_is_sent_under_a_slow_rate(clock):
    sent = []

    def send(call):
        clock.sleep(0.1)  # Rendering the message.
        call.permit()
        sent.append(call.reference)
        return Done()

    operation, _ = one_stage("slow", send, rate="5/m")
    record = operation.start("k")
    clock.settle(within=200)
    assert (len(sent), stage_of(record).attempts.count()) == (1, 1)
