from datetime import timedelta

import pytest
from django.db import OperationalError

from reconcile import Accepted, Done
from reconcile.db import bulk
from reconcile.db import clock as engine_clock
from reconcile.engine import claims, results
from reconcile.engine.batch import locked_batch
from reconcile.engine.capacity import pauses
from reconcile.engine.capacity.limits import ProviderLimits
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.due import Queue, handlers_by_provider
from reconcile.models import Attempt, Gate, Stage
from reconcile.testing.sandbox import Sandbox
from reconcile.worker import heartbeat, inline
from reconcile.worker.perform import perform
from tests.support import declare_notice, one_stage, stage_of, wait_for, wait_for_state


@pytest.fixture
def own_sandbox(tmp_path):
    with Sandbox(tmp_path / "sandbox") as running:
        yield running


def test_ext_5_an_open_breaker_makes_work_wait_without_using_attempts(own_sandbox, notice, clock):
    sandbox, account = own_sandbox, own_sandbox.account("down")
    sandbox.kill()
    # The clock also runs in real time, so a short backoff could use both attempts before the breaker opens.
    operation = declare_notice(account.url, name="down", trip_after=4, attempts=2, cooldown=30, backoff=20)
    other, _ = notice()
    heartbeat.beat("interactive", alive_for=86_400)  # Otherwise each wait would open a `no_worker` case.
    records = [operation.start(key) for key in range(6)]
    unaffected = other.start("k")
    clock.settle(within=3600)
    assert Gate.objects.get(provider="down").opened_at
    assert {(stage_of(started).state, operation.get(started.key).user_status) for started in records} == {
        ("ready", "processing")
    }
    assert 4 < Attempt.objects.filter(stage__provider="down").count() < 25
    assert stage_of(unaffected).state == "done"

    sandbox.start()
    clock.settle()
    assert ({stage_of(effect).state for effect in records}, len(account.effects())) == ({"done"}, 6)
    assert Gate.objects.get(provider="down").opened_at is None


def test_ext_5_recovery_probes_with_one_call_then_ramps_up(notice, workers):
    operation, account = notice(
        "dedupes", trip_after=2, cooldown=0.2, deadline=60, read_timeout=60, backoff=600
    )
    account.script("fail", times=2)
    account.script("hang", times=None)
    workers.in_thread()
    for key in "ab":
        wait_for_state(operation.start(key), "unknown")
    wait_for(lambda: Gate.objects.get().opened_at)
    operation.start_many(({"key": key} for key in range(40)), lane="interactive")
    for allowed in (1, 2, 4, 8):
        account.wait_held(allowed)
        assert Stage.objects.filter(state="sending").count() == allowed
        account.release()
    account.clear_script()
    wait_for(lambda: account.release() is not None and len(account.effects()) == 40)


def test_work_that_expires_during_an_outage_is_cancelled_and_the_rest_is_sent(notice, clock):
    operation, account = notice(stages=["a", "b"], operation={"expires_after": 300})
    pauses.pause("provider", "notice")
    code = operation.start("code")
    receipt = operation.start("receipt", expires_at=engine_clock.now() + timedelta(days=1))
    clock.sleep(7200)
    pauses.resume("provider", "notice")
    clock.settle()
    assert (operation.get("code").status, operation.get("receipt").status) == ("cancelled", "done")
    assert not Attempt.objects.filter(stage__operation=code).exists()
    assert {request["ref"] for request in account.requests()} == set(
        receipt.stages.values_list("reference", flat=True)
    )


@pytest.mark.parametrize(("fault", "state"), [("drop_reply", "done"), ("drop_request", "cancelled")])
def test_cancelling_invents_no_outcome_for_a_stage_in_doubt(fault, state, notice, clock):
    operation, account = notice("both", stages=["a", "b"], lookup_after=[10])
    account.script(fault)
    record = operation.start("k")
    clock.settle(within=1)
    operation.cancel("k")
    assert record.states() == {"a": "unknown", "b": "cancelled"}
    clock.settle()
    assert record.states() == {"a": state, "b": "cancelled"}
    assert [request["method"] for request in account.requests()] == ["POST", "GET"]


def test_cancelling_leaves_the_local_stage_that_books_a_possible_effect(notice, clock):
    operation, account = notice(lookup_after=[10])
    operation.stage(lambda call: Done(), name="book", after="notify")
    account.script("drop_reply")
    record = operation.start("k")
    clock.settle(within=1)
    operation.cancel("k")
    clock.settle()
    assert record.states() == {"notify": "done", "book": "done"}


@pytest.mark.parametrize(
    ("check", "state"), [(lambda call: False, "cancelled"), (lambda call: 1 / 0, "failed")]
)
def test_nothing_is_sent_unless_it_is_still_wanted(check, state, notice, clock):
    operation, account = notice()
    operation.still_wanted(check)
    record = operation.start("k")
    clock.settle()
    assert (stage_of(record).state, account.requests()) == (state, [])


@pytest.mark.parametrize("scope", ["provider", "operation", "batch", "record"])
def test_a_pause_holds_back_its_own_work_alone_until_it_is_lifted(scope, notice, workers):
    operation, account = notice()
    other, _ = notice(name="other")
    record = operation.start("k", batch="spring")
    target = {"batch": "notice/spring", "record": record.id}.get(scope, "notice")
    pauses.pause(scope, target)
    workers.in_thread()
    wait_for_state((operation if scope in ("batch", "record") else other).start("free"), "done")
    assert (stage_of(record).state, account.effects(stage_of(record).reference)) == ("ready", [])
    pauses.resume(scope, target)
    wait_for_state(record, "done")


def test_a_result_that_cannot_be_written_causes_no_further_send(notice, workers, monkeypatch):
    operation, account = notice("dedupes")
    run, refusals = bulk.Writes.run, []

    def refuse_results(writes):
        if account.effects() and len(refusals) < 5:
            refusals.append(stage_of(record).attempts.count())
            raise OperationalError("disk full")
        run(writes)

    monkeypatch.setattr(bulk.Writes, "run", refuse_results)
    record = operation.start("k")
    workers.in_thread()
    wait_for_state(record, "done")
    assert (refusals, len(account.requests())) == ([1] * 5, 1)


def take_a_workers_turn(provider):
    """Unlike `clock.settle`, it chooses a breaker's probe as a worker does. Returns the steps taken."""
    queue = Queue("interactive", provider, handlers_by_provider()[provider])
    with locked_batch() as batch:
        limits = ProviderLimits([provider], "interactive", (), wait=True)
        allowed = limits.capacity(provider, 1, batch.time)
        steps = claims.claim_from(batch, queue, limits, Pauses(()), allowed)
        limits.save()
    for claimed in steps:
        results.report(perform(claimed))
    return [claimed.step for claimed in steps]


def test_a_provider_whose_lookups_alone_are_broken_is_probed_with_a_send(clock):
    operation, stage = one_stage("post", lambda call: Accepted(), lookup_after=[5, 30])
    stage.lookup(lambda call: 1 / 0)
    records = [operation.start(n) for n in range(30)]
    for record in records:
        inline.run_due(record.id)
    clock.sleep(6)
    for record in records:
        inline.run_due(record.id)
    assert Gate.objects.get().opened_at
    operation.start("new")
    steps = []
    for _ in range(8):
        clock.sleep(61)
        steps += take_a_workers_turn("post")
    assert "send" in steps


def test_lookups_that_stay_inconclusive_reach_a_person_though_they_open_the_breaker(clock):
    operation, stage = one_stage("post", lambda call: 1 / 0, lookup_after=[1, 1, 1])
    stage.lookup(lambda call: 1 / 0)
    records = [operation.start(n) for n in range(3)]
    for _ in range(60):
        take_a_workers_turn("post")
        clock.sleep(1)
    assert Gate.objects.get(provider="post").opened_at
    assert [stage_of(record).concern for record in records] == ["unknown"] * 3
