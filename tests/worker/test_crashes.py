"""Real processes, really killed, against all four kinds of provider at once."""

import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
from django.db import connection

from reconcile.core import registry
from reconcile.models import Attempt, OperationRecord, Worker
from tests.support import KINDS, is_alive, stage_of, wait_for, wait_for_state

PATIENT = {"deadline": 60, "read_timeout": 60}


@pytest.fixture
def four(notice):
    return lambda **options: {kind: notice(kind, name=kind, **options) for kind in KINDS}


def die_after_the_replies():
    barrier = threading.Barrier(len(KINDS), action=lambda: os.killpg(0, signal.SIGKILL))

    def then_die(send):
        return lambda call: (send(call), barrier.wait())

    for kind in KINDS:
        stage = registry.latest(kind).stages["notify"]
        stage.send = then_die(stage.send)


def expect_one_effect_each(declared, neither):
    for kind, (operation, account) in declared.items():
        stage = wait_for_state(operation.get("k"), neither if kind == "neither" else "done")
        (effect,) = account.effects()
        assert effect["ref"] == stage.reference
        assert stage.attempts.order_by("number")[0].started_at.timestamp() <= effect["at"]
        assert stage.concern == ("unknown" if stage.state == "unknown" else "")


def test_job_t1_work_offered_to_several_workers_and_replayed_has_one_result(four, workers):
    declared = four(account={"latency": 0.05}, **PATIENT)
    workers.start("--lane", "interactive", "--processes", "3")
    wait_for(lambda: Worker.objects.count() == 3)
    for _ in range(2):
        for key in range(15):
            for operation, _ in declared.values():
                operation.start(key)
                operation.run(key, wait=0)
        wait_for(lambda: OperationRecord.objects.filter(status="done").count() == 60)
    assert workers.run("sweep").stdout == "Took 0 steps.\n"
    assert Attempt.objects.count() == 60
    for _, account in declared.values():
        assert len(account.requests()) == len({effect["ref"] for effect in account.effects()}) == 15


CRASH_BEFORE_THE_WAKE = """
import django, os
django.setup()
from django.db import transaction
from reconcile.core import registry
with transaction.atomic():
    transaction.on_commit(lambda: os.kill(os.getpid(), 9))
    for kind in {kinds}:
        registry.latest(kind).start("k")
"""


def test_job_t2_a_crash_between_the_commit_and_the_enqueue_loses_nothing(four, workers):
    declared = four(**PATIENT)
    workers.in_thread()
    wait_for(Worker.objects.exists)
    script = CRASH_BEFORE_THE_WAKE.format(kinds=list(KINDS))
    assert (
        subprocess.run([sys.executable, "-c", script], env=workers.environment()).returncode
        == -signal.SIGKILL
    )
    expect_one_effect_each(declared, neither="done")


def test_job_t2_a_crash_after_the_provider_accepted_repeats_nothing(four, workers):
    declared = four(deadline=4)
    for operation, account in declared.values():
        account.script("hang")
        operation.start("k")
    doomed = workers.start("--lane", "interactive")
    for _, account in declared.values():
        account.wait_held()
    workers.kill(doomed)
    workers.in_thread()
    expect_one_effect_each(declared, neither="unknown")


def test_job_t2_a_crash_before_completion_is_recorded_repeats_nothing(four, workers, declare):
    declared = four(deadline=3)
    for operation, _ in declared.values():
        operation.start("k")
    doomed = workers.start(
        "--lane", "interactive", declared=[*declare.made, (f"{__name__}.die_after_the_replies", {})]
    )
    assert doomed.wait(60) == -signal.SIGKILL
    assert [stage_of(operation.get("k")).state for operation, _ in declared.values()] == ["sending"] * 4
    workers.in_thread()
    expect_one_effect_each(declared, neither="unknown")


def freeze_before_the_request():
    stage = registry.latest("notice").stages["notify"]
    send = stage.send

    def frozen_send(call):
        os.killpg(0, signal.SIGSTOP)
        time.sleep(0.5)  # The signal may reach another thread first, and stop this one a moment later.
        return send(call)

    stage.send = frozen_send


def test_a_worker_frozen_past_its_lease_does_not_send_when_it_thaws(notice, workers, declare):
    operation, account = notice("neither", attempts=1)
    record = operation.start("k")
    frozen = workers.start(
        "--lane", "interactive", declared=[*declare.made, (f"{__name__}.freeze_before_the_request", {})]
    )
    wait_for(lambda: psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED)
    if connection.vendor == "postgresql":  # On SQLite it may have frozen with the one write lock.
        workers.in_thread()
        wait_for_state(record, "unknown")
    else:
        wait_for(lambda: stage_of(record).leased_until.timestamp() < time.time())
    workers.signal(frozen, signal.SIGCONT)
    wait_for_state(record, "failed")
    assert account.requests() == []


@pytest.mark.parametrize("whole_group", [False, True])
def test_sigterm_finishes_the_calls_in_flight_and_leaves_no_process(whole_group, notice, workers):
    operation, account = notice("neither", stages=["a", "b"], **PATIENT)
    account.script("hang")
    record = operation.start("k")
    worker = workers.start()
    account.wait_held()
    wait_for(lambda: Worker.objects.count() == 2)
    family = psutil.Process(worker.pid).children(recursive=True)
    workers.signal(worker, signal.SIGTERM) if whole_group else worker.terminate()
    wait_for(lambda: "worker_stopped" in workers.logs(), "the idle lane to stop")
    account.release()
    assert worker.wait(60) == 0
    assert record.states() == {"a": "done", "b": "ready"}
    assert not any(map(is_alive, family))


def test_a_killed_process_is_replaced_and_a_killed_supervisor_takes_the_rest_with_it(notice, workers):
    operation, _ = notice()
    worker = workers.start("--lane", "interactive")
    name = wait_for(Worker.objects.first).name
    os.kill(int(name.split(":")[-1].split("/")[0]), signal.SIGKILL)
    wait_for_state(operation.start("k"), "done")
    family = psutil.Process(worker.pid).children(recursive=True)
    worker.kill()
    wait_for(lambda: not any(map(is_alive, family)), "the orphans to end")
