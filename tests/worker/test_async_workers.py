"""Async steps under a worker: many wait at once, and one that misbehaves causes no second effect."""

import asyncio
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest
from django.contrib.auth.models import Group
from django.db import connection

from reconcile import Account, Done
from reconcile.engine import results
from reconcile.models import Evidence, OperationRecord, Stage
from reconcile.worker import async_pool, committer
from reconcile.worker.runner import Runner
from tests.support import drain, one_stage, stage_of, wait_for, wait_for_state

PATIENT = {"asynchronous": True, "deadline": 900, "read_timeout": 900, "connect_timeout": 60}


def start(operation, count):
    operation.start_many(({"key": n} for n in range(count)), lane="interactive")


def assert_each_done_once(account, count):
    wait_for(lambda: OperationRecord.objects.filter(status="done").count() == count, timeout=200)
    counts = account.counts()
    assert (counts["effects"], counts["duplicates"], len(account.requests())) == (count, 0, count)
    assert not Evidence.objects.filter(kind__in=["lapsed", "unknown"]).exists()


def test_more_calls_wait_than_there_are_threads_up_to_the_limit(workers, notice, configure):
    configure(THREADS=4, ASYNC_CALLS=100)
    operation, account = notice("neither", **PATIENT)
    account.script("hang", times=100)
    start(operation, 120)
    threads = threading.active_count()
    workers.in_thread()
    account.wait_held(100)
    assert Stage.objects.filter(state="sending").count() == 100
    assert threading.active_count() < threads + 20
    account.release()
    assert_each_done_once(account, 120)


def test_the_limit_on_async_calls_leaves_plain_ones_alone(transactional_db, notice, configure):
    configure(THREADS=8, ASYNC_CALLS=1)
    start(notice("neither", asynchronous=False)[0], 10)
    assert len(Runner("interactive")._commit(stopping=False)) == 8


def test_one_tenant_gets_its_share_of_the_async_calls_and_leaves_room(workers, notice, configure):
    configure(THREADS=8, ASYNC_CALLS=40, ASYNC_HTTP="aiohttp")
    operation, account = notice("neither", **PATIENT, accounts=Account)
    account.script("hang", times=10)
    operation.start_many(({"key": n, "tenant": "busy"} for n in range(15)), lane="interactive")
    workers.in_thread()
    account.wait_held(10)
    wait_for_state(operation.start("k", tenant="other"), "done")
    assert Stage.objects.filter(state="sending").count() == 10
    account.release()
    assert_each_done_once(account, 16)


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("library", ["httpcore", "aiohttp"])
def test_five_thousand_wait_in_one_process_and_a_stop_waits_for_them(library, workers, notice, configure):
    configure(ASYNC_HTTP=library)
    operation, account = notice("neither", **PATIENT)
    account.script("hang", times=5000)
    start(operation, 5000)
    worker = workers.start()
    account.wait_held(5000, timeout=400)
    busiest = max(psutil.Process(worker.pid).children(), key=psutil.Process.num_fds)
    assert busiest.num_fds() > 5000 and busiest.num_threads() < 50
    print(
        f"{busiest.memory_info().rss >> 20} MB, {sum(busiest.cpu_times()[:2]):.1f} s of CPU until all waited"
    )
    worker.send_signal(signal.SIGTERM)
    account.release()
    assert worker.wait(400) == 0
    assert_each_done_once(account, 5000)


@pytest.mark.long
def test_calls_of_a_killed_worker_are_found_and_not_sent_again(workers, notice):
    operation, account = notice(asynchronous=True, deadline=10, read_timeout=10, trip_after=None)
    account.script("hang", times=40)
    start(operation, 40)
    worker = workers.start()
    account.wait_held(40)
    workers.kill(worker)
    workers.start()
    wait_for(lambda: OperationRecord.objects.filter(status="done").count() == 40, timeout=400)
    assert (account.counts()["effects"], account.counts()["duplicates"]) == (40, 0)


@pytest.mark.parametrize("trouble", ["blocks", pytest.param("swallows", marks=pytest.mark.long)])
def test_a_function_that_will_not_end_is_unknown_and_is_never_proven_absent(
    trouble, workers, notice, caplog, monkeypatch
):
    monkeypatch.setattr(async_pool, "BLOCKED_AFTER", 0.05)
    operation, account = notice(asynchronous=True, deadline=1.5, trip_after=None)
    stage, let_go = operation.stages["notify"], threading.Event()
    send = stage.send

    async def stuck(call):
        while not let_go.is_set():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01) if trouble == "swallows" else time.sleep(0.01)
        return await send(call)

    stage.send = stuck
    record = operation.start("k")
    workers.in_thread()
    try:
        assert wait_for_state(record, "unknown").facts.unended
        assert "overran" in caplog.text
        if trouble == "blocks":
            wait_for(
                lambda: 'loop_blocked task="notice.notify" place="worker/test_async_workers.py' in caplog.text
            )
    finally:
        let_go.set()
    wait_for(lambda: not stage_of(record).facts.unended)
    assert account.effects() == []


def test_a_loop_that_is_blocked_is_given_no_more_work(workers, configure):
    configure(THREADS=2)
    let_go, began = threading.Event(), threading.Event()

    async def block(call):
        began.set()
        let_go.wait(60)
        return Done()

    operation, _ = one_stage("blocking", block, deadline=120)
    other, _ = one_stage("plain", lambda call: Done())
    start(operation, 20)
    workers.in_thread()
    try:
        assert began.wait(60)
        for key in "ab":  # The worker goes on turning, and plain stages with it.
            wait_for_state(other.start(key), "done")
        assert Stage.objects.filter(state="sending").count() <= 3
    finally:
        let_go.set()
    wait_for(lambda: OperationRecord.objects.filter(status="done").count() == 22)


def test_a_burst_of_results_is_recorded_in_commits_of_a_bounded_size(workers, monkeypatch):
    async def send(call):
        waiting.append(call)
        while len(waiting) < 12:
            await asyncio.sleep(0.01)
        return Done()

    waiting, commits, record = [], [], results.record
    monkeypatch.setattr(committer, "MOST_RESULTS", 2)
    monkeypatch.setattr(
        results, "record", lambda batch, result: (commits.append(batch), record(batch, result))
    )
    start(one_stage("burst", send, deadline=120)[0], 12)
    workers.in_thread(sweeps=False)
    wait_for(lambda: OperationRecord.objects.filter(status="done").count() == 12)
    assert max(Counter(map(id, commits)).values()) <= 2


@pytest.mark.postgres
def test_the_orms_shared_connection_is_replaced_when_it_breaks(transactional_db):
    from asgiref.sync import sync_to_async

    async def send(call):
        if call.key == "waits":  # So that the pool is never idle.
            while not seen:
                await asyncio.sleep(0.01)
            return Done()
        await Group.objects.acount()
        if call.attempt == 1:
            await sync_to_async(lambda: connection.connection.close())()
        seen.append(await Group.objects.acount())
        return Done()

    seen = []
    operation, _ = one_stage("reads", send, dedupes_for=3600, backoff=0.01, deadline=60)
    records = [operation.start(key) for key in ("waits", "breaks")]
    wait_for(lambda: drain() or {stage_of(record).state for record in records} == {"done"})
    assert stage_of(records[1]).attempts.count() == 2
