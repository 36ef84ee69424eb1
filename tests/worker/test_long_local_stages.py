"""Stages with `atomic=False`: local work that runs outside a transaction and is safe to repeat."""

import os
import threading
from pathlib import Path

import pytest
from django.contrib.auth.models import Group

from reconcile import Absent, Done, Operation, Rejected, Retry
from reconcile.core.states import Risk
from reconcile.db.clock import as_datetime
from reconcile.engine import claims, redo, results
from reconcile.models import Gate, Stage
from reconcile.models.statements import Statement
from reconcile.statements import jobs, service
from reconcile.statements.finder import Scope
from reconcile.worker.perform import perform
from tests.support import stage_of, wait_for, wait_for_state


def books():
    return sorted(Group.objects.filter(name__startswith="book").values_list("name", flat=True))


def declare_long(then, **options):
    operation = Operation("long")

    @operation.stage(atomic=False, attempts=2, **options)
    def book(call):
        Group.objects.create(name=f"book {call.attempt}")
        return then(call)

    return operation


@pytest.mark.parametrize(
    ("then", "state", "concern", "written"),
    [
        (lambda call: None, "done", "", ["book 1"]),
        (lambda call: Done() if call.attempt > 1 else 1 / 0, "done", "", ["book 1", "book 2"]),
        (lambda call: 1 / 0, "unknown", "unknown", ["book 1", "book 2"]),
        (lambda call: call.http, "unknown", "unknown", ["book 1", "book 2"]),
        (lambda call: "ok", "unknown", "unknown", ["book 1", "book 2"]),
        (lambda call: Retry(), "failed", "exhausted", ["book 1", "book 2"]),
        (lambda call: Rejected("No."), "failed", "rejected", ["book 1"]),
    ],
)
def test_nothing_is_undone_so_an_error_is_run_again_and_is_never_called_a_failure(
    then, state, concern, written, clock
):
    record = declare_long(then).start("k")
    clock.settle()
    assert (stage_of(record).state, stage_of(record).concern, books()) == (state, concern, written)


def test_a_last_attempt_that_gives_no_word_is_unknown_and_safe_to_redo(clock):
    record = declare_long(lambda call: Retry()).start("k")
    results.report(perform(claims.claim_stage(stage_of(record).id)))
    clock.sleep(5)
    claims.claim_stage(stage_of(record).id)
    clock.settle()
    assert (stage_of(record).state, stage_of(record).concern) == ("unknown", "unknown")
    assert redo.assess_redo(stage_of(record), clock.time()).risk == Risk.SAFE


def test_its_lookup_saves_a_second_run(clock):
    operation = declare_long(lambda call: 1 / 0)
    operation.stages["book"].lookup(lambda call: Done() if books() else Absent())
    record = operation.start("k")
    clock.settle()
    assert (stage_of(record).state, books()) == ("done", ["book 1"])


def test_it_is_told_its_time_and_a_late_result_still_counts(clock):
    left = []
    record = declare_long(lambda call: left.append(call.time_left) or clock.sleep(700), deadline=600).start(
        "k"
    )
    clock.settle()
    assert (stage_of(record).state, left) == ("done", [pytest.approx(600, abs=30)])


def declare_hanging(began):
    def hang_once(call):
        if call.attempt == 1:
            Path(began).write_text(str(os.getpid()))
            threading.Event().wait(60)

    return declare_long(hang_once, deadline=3)


def test_its_progress_is_seen_while_it_runs_and_after_a_kill_it_is_run_again(declare, workers, tmp_path):
    began = tmp_path / "began"
    record = declare(declare_hanging, began=str(began)).start("k")
    worker = workers.start("--lane", "interactive")
    wait_for(began.exists)
    Group.objects.create(name="another writer")  # On SQLite, an open transaction would block this.
    assert books() == ["book 1"]
    workers.kill(worker)
    workers.start("--lane", "interactive")
    stage = wait_for_state(record, "done")
    assert books() == ["book 1", "book 2"]
    assert (stage.evidence.get(kind="lapsed").state_after, stage.cases.exists()) == ("unknown", False)


def start_statement_work(key):
    return stage_of(jobs.operation.start(key, {"statement": 0, "state": "matching"}))


def test_statement_work_is_stored_under_the_released_names_and_runs_one_at_a_time(clock):
    first, second = start_statement_work("a"), start_statement_work("b")
    assert first.provider == "reconcile.statements"
    assert first.handler == "reconcile.statement@1/process:reconcile.statements"
    claimed = claims.claim_stage(first.id)
    assert isinstance(claims.claim_stage(second.id), float)
    results.report(perform(claimed))
    clock.settle()
    assert set(Stage.objects.values_list("state", flat=True)) == {"done"}


@pytest.mark.parametrize("ending", ["killed", "raised"])
def test_statement_work_that_the_released_provider_began_is_finished(
    ending, notice, clock, configure, admin_user
):
    notice(name="refunds")
    configure(STATEMENTS={"QUEUE_ABOVE_BYTES": 1})
    service.receive(admin_user, "march.csv", [b"provider_ref,status\nre_1,paid\n"], Scope("refunds"))
    at, killed = clock.time(), ending == "killed"
    as_released = {
        "known": {"sends": [[at, at + 900, "" if killed else "unclear", 0, True, False]]},
        "format": 1,
    }
    if killed:
        Stage.objects.update(
            **as_released, state="sending", step="", due_at=None, leased_until=as_datetime(at + 901)
        )
    else:
        Stage.objects.update(**as_released, state="unknown", step="lookup")
        Gate.objects.create(provider="reconcile.statements", failures=1)
    clock.settle()
    assert (Stage.objects.get().state, Statement.objects.get().state) == ("done", "preview")
    assert Gate.objects.get().failures == 0
