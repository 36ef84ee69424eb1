"""Work that stops, holds or kills the process that runs it. The workers are real, with shorter waits."""

import asyncio
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from reconcile import Done, Operation, Provider
from reconcile.core import registry
from reconcile.db import transactions
from reconcile.models import Attempt
from reconcile.models.cases import Case
from reconcile.worker import in_flight, lane, pulse, supervisor
from tests.support import is_alive, stage_of, wait_for, wait_for_state

WAITS = {
    "silence": (pulse, "SILENCE"),
    "unwatched": (pulse, "UNWATCHED_SILENCE"),
    "late_answer": (in_flight, "LATE_ANSWER"),
    "stuck_commit": (lane, "COMMIT_STUCK_AFTER"),
    "idle": (transactions, "IDLE"),
    "stop_grace": (supervisor, "STOP_GRACE"),
}


def shorten(**waits):
    for name, seconds in waits.items():
        setattr(*WAITS[name], seconds)


@pytest.fixture
def start(workers, declare):
    def start(**waits):
        declared = [*declare.made, (f"{__name__}.shorten", waits)]
        return workers.start("--lane", "interactive", declared=declared)

    return start


def die():
    os.kill(os.getpid(), signal.SIGKILL)


TROUBLES = {
    "keeps the interpreter": lambda: re.match(r"(\w+\.?)+@", "a" * 80),
    "waits for a pool": lambda: ThreadPoolExecutor(1).submit(time.sleep, 9999).result(),
    "waits for a program": lambda: subprocess.run(["sleep", "9999"]),
    "dies": die,
}


def declare_trouble(trouble, deadline=1, began=os.devnull):
    def work(call):
        if call.key == "poison":
            Path(began).write_text(str(os.getpid()))
            TROUBLES[trouble]()
        return Done()

    operation = Operation("trouble")
    provider = Provider("sdk", dedupes_for=None, deadline=deadline)
    operation.stage(work, provider=provider, attempts=1)
    return operation


@pytest.fixture
def poison(declare, tmp_path):
    """Starts troublesome work. The function that it returns waits for the process that has taken it."""

    def poison(trouble, **options):
        began = tmp_path / "began"
        declare(declare_trouble, trouble=trouble, began=str(began), **options).start("poison")
        return lambda: psutil.Process(int(wait_for(lambda: began.exists() and began.read_text())))

    return poison


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("trouble", "waits"),
    [("keeps the interpreter", {"silence": 3}), ("waits for a pool", {"late_answer": 1})],
)
def test_a_process_that_cannot_go_on_is_ended_reaped_and_replaced(trouble, waits, notice, poison, start):
    operation, account = notice(deadline=30)
    taken = poison(trouble)
    worker = start(**waits)
    process = taken()
    assert Attempt.objects.get().worker.endswith(f":{process.pid}")
    wait_for(lambda: not process.is_running(), "the process to be reaped")
    wait_for_state(operation.start("k"), "done")
    worker.terminate()
    assert (worker.wait(60), len(account.effects())) == (0, 1)


@pytest.mark.sqlite
def test_a_program_that_a_hung_send_started_ends_with_its_process(poison, start):
    taken = poison("waits for a program")
    start(late_answer=1)
    (program,) = wait_for(taken().children)
    wait_for(lambda: not is_alive(program), "the program to end")


@pytest.mark.sqlite
def test_a_stop_ends_a_process_that_does_not_answer_it(poison, start):
    taken = poison("keeps the interpreter")
    worker = start(silence=9999, stop_grace=0.1)
    process = taken()
    worker.terminate()
    assert worker.wait(60) == 0
    assert not process.is_running()


@pytest.mark.sqlite
def test_a_killed_supervisor_leaves_no_process_even_one_that_keeps_the_interpreter(poison, start):
    taken = poison("keeps the interpreter")
    worker = start(silence=2, unwatched=1)
    process = taken()
    worker.kill()
    wait_for(lambda: not is_alive(process), "the orphan to end")


def poison_the_notice(role):
    """The poison waits until its neighbours are in flight beside it, if it has any."""
    stage = registry.latest("notice").stages["notify"]
    function = getattr(stage, role)

    def poisoned(call):
        time.sleep(0.1 if call.key == "poison" else 0.3)
        return die() if call.key == "poison" else function(call)

    setattr(stage, role, poisoned)


def test_a_send_that_kills_its_process_gets_the_only_case(notice, declare, start):
    operation, account = notice("dedupes", attempts=2, deadline=3, trip_after=None)
    declare(poison_the_notice, role="send")
    poisoned, *neighbours = [operation.start(key) for key in ["poison", *range(10)]]
    start()
    wait_for(
        lambda: all(stage_of(started).state == "done" for started in neighbours) and Case.objects.exists()
    )
    assert [case.operation_id for case in Case.objects.all()] == [poisoned.id]
    assert len(account.effects()) == 10
    assert {stage_of(started).attempts.count() for started in neighbours} == {2}


@pytest.mark.sqlite
def test_a_lookup_that_kills_its_process_lets_other_lookups_answer(notice, declare, start):
    operation, account = notice("looks_up", deadline=2, lookup_after=[0.05, 0.05], trip_after=None)
    declare(poison_the_notice, role="lookup_function")
    keys = ["poison", *map(str, range(4))]
    for key in keys:
        account.plant("messages", f"N-{key}")
    _, *neighbours = [operation.adopt(key, references={"notify": f"N-{key}"}) for key in keys]
    start()
    wait_for(lambda: all(stage_of(started).state == "done" for started in neighbours))


def declare_local():
    operation = Operation("local")

    @operation.stage(attempts=2, deadline=2)
    def work(call):
        time.sleep(0.1 if call.key == "poison" else 0.3)
        return die() if call.key == "poison" else Done()

    return operation


@pytest.mark.postgres
def test_a_local_stage_that_kills_its_process_uses_up_only_its_own_attempts(declare, start):
    operation = declare(declare_local)
    poisoned, *neighbours = [operation.start(key) for key in ["poison", *range(3)]]
    start()
    wait_for_state(poisoned, "failed")
    wait_for(lambda: all(stage_of(started).state == "done" for started in neighbours))


def give_the_notice_an_on_change(trouble, on):
    @registry.latest("notice").stages["notify"].on_change
    def books(change):
        if (change.key, change.state) == ("poison", on):
            TROUBLES[trouble]()


@pytest.mark.sqlite
def test_an_on_change_that_kills_its_process_is_left_out_after_the_second_time(notice, declare, start):
    operation, account = notice("neither", deadline=30)
    declare(give_the_notice_an_on_change, trouble="dies", on="sending")
    records = [operation.start(key) for key in ("poison", "k")]
    start()
    wait_for(lambda: all(stage_of(started).state == "done" for started in records))
    assert len(account.effects()) == 2


@pytest.mark.sqlite
def test_an_on_change_that_hangs_loses_no_result_and_gets_a_case(notice, declare, start):
    operation, account = notice("neither", deadline=30)
    declare(give_the_notice_an_on_change, trouble="waits for a pool", on="done")
    poisoned, neighbour = [operation.start(key) for key in ("poison", "k")]
    start(idle=0.5, stuck_commit=2)
    wait_for(lambda: stage_of(poisoned).concern == "hook_failed")
    assert [stage_of(started).state for started in (poisoned, neighbour)] == ["done", "done"]
    assert len(account.effects()) == 2


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError, KeyboardInterrupt])
def test_whatever_on_change_raises_is_its_own_failure(error, notice, workers):
    operation, _ = notice(deadline=30)

    @operation.stages["notify"].on_change
    def books(change):
        if change.key == "poison":
            raise error

    poisoned, neighbour = [operation.start(key) for key in ("poison", "k")]
    workers.in_thread(sweeps=False)
    for record in (poisoned, neighbour):
        wait_for_state(record, "done")
    assert error.__name__ in stage_of(poisoned).evidence.filter(kind="hook_failed")[0].reason
