"""Stages and `on_change` functions that write the host's own tables."""

import threading

import pytest
from django.contrib.auth.models import Group

from reconcile import DefinitionError, Done, Operation, Provider, Rejected, Retry
from reconcile.db import clock as engine_clock
from reconcile.engine import claims, results
from reconcile.worker import lane, sweep
from reconcile.worker.perform import perform
from tests.support import one_stage, stage_of, wait_for


def books():
    return list(Group.objects.filter(name__startswith="book").values_list("name", flat=True))


def declare_local(then):
    operation = Operation("local")

    @operation.stage(attempts=2)
    def book(call):
        Group.objects.create(name=f"book {call.attempt}")
        return then(call)

    return operation


@pytest.mark.parametrize(
    ("then", "state", "written"),
    [
        (lambda call: None, "done", ["book 1"]),
        (lambda call: Done() if call.attempt > 1 else 1 / 0, "done", ["book 2"]),
        (lambda call: Retry(), "failed", []),
        (lambda call: Rejected("No."), "failed", []),
        (lambda call: call.http, "failed", []),
        (lambda call: "ok", "failed", []),
    ],
)
def test_a_local_stage_commits_with_its_record_or_not_at_all(then, state, written, clock):
    record = declare_local(then).start("k")
    clock.settle()
    assert (stage_of(record).state, books()) == (state, written)


def test_cap_1_a_local_stage_that_outruns_its_deadline_is_undone(clock):
    record = declare_local(lambda call: clock.sleep(31)).start("k")
    clock.settle()
    assert (stage_of(record).state, books()) == ("failed", [])
    assert "deadline of 30 s" in stage_of(record).last_error


def test_a_local_stage_whose_lease_was_given_up_cannot_commit(clock):
    record = declare_local(lambda call: None).start("k")
    late = claims.claim_stage(stage_of(record).id)
    clock.sleep(60)
    sweep.expire_due()
    clock.settle()
    late.deadline += 600
    results.report(perform(late))
    assert books() == ["book 2"]


def test_a_stage_after_two_others_runs_once_and_sees_their_results(workers):
    operation, provider = Operation("diamond"), Provider("sdk", dedupes_for=None)
    for name in "ab":
        operation.stage(lambda call: Done(details={"from": call.stage}), name=name, provider=provider)

    @operation.stage(after=["a", "b"])
    def book(call):
        Group.objects.create(name=f"book {call.key} {call.results['a']['from']}{call.results['b']['from']}")

    for _ in range(3):
        workers.in_thread()
    for key in range(20):
        operation.start(key)
    wait_for(lambda: operation.records().filter(status="done").count() == 20)
    assert sorted(books()) == sorted(f"book {key} ab" for key in range(20))


def test_a_failing_on_change_loses_no_outcome_gets_a_person_and_is_called_again(notice, clock):
    operation, account = notice()
    broken = [True]

    @operation.stages["notify"].on_change
    def keep_books(change):
        if change.state == "done":
            Group.objects.create(name=f"book {change.provider_ref}")
            assert not broken

    record = operation.start("k")
    clock.settle(within=60)
    assert (stage_of(record).state, stage_of(record).concern, books()) == ("done", "hook_failed", [])
    broken.clear()
    clock.settle()
    assert (stage_of(record).concern, books()) == ("", [f"book {account.effects()[0]['id']}"])


async def asynchronous(call):
    pass


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: Provider("a b", dedupes_for=None), "name"),
        (lambda: Provider("p", dedupes_for=True), "seconds or a timedelta"),
        (lambda: Provider("p", dedupes_for=None, rate="fast"), "50/s"),
        (lambda: Provider("p", dedupes_for=None, deadline=0), "more than 0"),
        (lambda: Provider("p", "mail.example", dedupes_for=None), "https://"),
        (lambda: [Operation("twice"), Operation("twice")], "declared twice"),
        (lambda: Operation("o").stage(print, after=["later"]), "not an earlier stage"),
        (lambda: Operation("o").still_wanted(asynchronous), "plain function"),
        (
            lambda: Operation("o").stage(print, atomic=False, provider=Provider("p", dedupes_for=None)),
            "leave atomic out",
        ),
        (lambda: Operation("o").stage(print, atomic="no"), "atomic is True or False"),
        (lambda: Operation("o").stage(print, atomic=False, stored_provider="p"), "Reconcile's own"),
        (lambda: Operation("o").start("k"), "no stages"),
    ],
)
def test_a_wrong_declaration_is_refused_with_its_cause(declare, words, db):
    with pytest.raises(DefinitionError, match=words):
        declare()


def test_a_local_stage_that_overran_once_does_not_stop_the_lane_behind_a_long_call(transactional_db):
    release, overran = threading.Event(), threading.Event()
    long, _ = one_stage("long", lambda call: release.wait(60) and Done(), deadline=60)
    other, _ = one_stage("other", lambda call: Done())
    books = Operation("books")

    @books.stage(deadline=0.5, attempts=1)
    def write(call):
        engine_clock.sleep(1.5)
        overran.set()

    long.start("k")
    stop = threading.Event()
    thread = threading.Thread(target=lane.serve, args=("interactive", stop.is_set), kwargs={"sweeps": False})
    thread.start()
    try:
        wait_for(lambda: stage_of(long.get("k")).state == "sending")
        books.start("k")
        assert overran.wait(20)
        record = other.start("k")
        wait_for(lambda: stage_of(record).state == "done" or not thread.is_alive(), timeout=6)
    finally:
        release.set()
        stop.set()
        thread.join()
