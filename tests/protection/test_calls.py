"""What the caller of a protected function gets."""

import asyncio
import inspect
import pickle
import threading

import pytest
import requests
from asgiref.sync import async_to_sync, sync_to_async
from django.db import transaction

from reconcile import (
    DefinitionError,
    Done,
    InDoubt,
    InsideTransaction,
    InvalidInput,
    KeyConflict,
    NotDone,
    ReconcileError,
    Rejected,
    Retry,
    current_call,
)
from reconcile.engine import results
from reconcile.models import OperationRecord
from reconcile.retention import pruning
from reconcile.worker import sweep
from tests.cases.conftest import at_once
from tests.protection.conftest import find_charge, stage_for


def test_a_repeat_returns_the_first_result_and_does_not_run_the_body(shop, db):
    @shop.protect()
    def charge(order_id: int, *, note: str = "") -> dict:
        """Takes the money."""
        return {"id": shop.post()["id"], "rate": 1.5, "note": "收据"}

    first = charge(1)
    assert charge(order_id=1) == charge(1, note="") == first
    assert charge(2) != first
    assert len(shop.account.effects()) == 2
    assert shop.account.effects()[0]["ref"] == stage_for(charge).reference
    assert charge.operation.name.startswith("tests.protection.test_calls.test_a_repeat")
    assert (charge.__doc__, inspect.getfullargspec(charge).args) == ("Takes the money.", ["order_id"])


@pytest.mark.parametrize("result", [object(), {1: "a"}, "x" * 20_000, "收" * 5000, float("nan"), "a\0b"])
def test_a_result_that_json_cannot_keep_goes_only_to_the_first_caller(shop, db, result):
    charge = shop.protect(name="charge")(lambda order_id: result)
    assert charge(1) is result
    assert charge(1) is None


def test_the_same_key_with_other_arguments_is_refused(shop, db):
    charge = shop.protect(name="charge")(lambda order_id, items: shop.post()["id"])
    assert charge(1, (1, 2)) == charge(1, [1, 2])  # As after a queue's JSON.
    with pytest.raises(KeyConflict):
        charge(1, [1, 3])
    assert len(shop.account.effects()) == 1


def test_a_lost_reply_is_in_doubt_at_every_repeat_until_the_lookup_finds_it(shop, clock):
    charge = shop.protect(name="charge", lookup=find_charge)(lambda order_id: shop.post())
    shop.account.script("drop_reply")
    with pytest.raises(InDoubt, match="may or may not have happened") as first:
        charge(1)
    with pytest.raises(InDoubt):
        charge(1)
    assert isinstance(first.value.__cause__, requests.ConnectionError)
    copy = pickle.loads(pickle.dumps(first.value))
    assert (copy.state, copy.operation_id) == ("unknown", stage_for(charge).operation_id)

    clock.sleep(6)
    assert charge(1) is None  # The repeat made the lookup that was due.
    assert (stage_for(charge).state, len(shop.account.effects())) == ("done", 1)


def test_without_a_lookup_a_doubt_goes_to_a_person_at_once(shop, db):
    charge = shop.protect(name="charge", team="billing")(lambda order_id: 1 / 0)
    with pytest.raises(InDoubt, match="ZeroDivisionError"):
        charge(1)
    case = stage_for(charge).cases.get()
    assert (case.reason, case.team) == ("unknown", "billing")


def test_a_body_may_say_what_happened(shop, clock):
    answers = [Retry(60), Done(provider_ref="ch_1", details={"result": 7}), Rejected("Declined.")]
    charge = shop.protect(name="charge")(lambda order_id: answers.pop(0))
    for _ in range(2):
        with pytest.raises(NotDone, match="will be tried later"):
            charge(1)
    clock.sleep(61)
    assert (charge(1), charge(1), stage_for(charge).provider_ref) == (7, 7, "ch_1")
    for _ in range(2):
        with pytest.raises(NotDone, match="Declined"):
            charge(2)


def test_a_paused_function_is_not_done_and_a_worker_runs_it_later(shop, clock):
    charge = shop.protect(name="charge")(lambda order_id: shop.post(order=order_id)["id"])
    charge.operation.pause()
    with pytest.raises(NotDone) as raised:
        charge(1)
    assert (raised.value.state, shop.account.effects()) == ("ready", [])
    charge.operation.resume()
    clock.settle()
    (effect,) = shop.account.effects()
    assert (charge(1), effect["body"]["order"]) == (effect["id"], 1)


def test_a_purged_record_still_stops_a_repeat(shop, clock, configure):
    configure(RETENTION={"PURGE_AFTER": 86_400})
    charge = shop.protect(name="charge")(lambda order_id: shop.post()["id"])
    charge(1)
    clock.sleep(20 * 365 * 86_400)
    list(pruning.prune_unless_restored())
    assert charge.operation.get("order-1").purged_at
    assert (charge(1), len(shop.account.effects())) == (None, 1)


def test_the_exit_with_which_a_queue_ends_its_worker_is_recorded_and_passed_on(shop, db):
    @shop.protect()
    def charge(order_id):
        raise SystemExit

    with pytest.raises(SystemExit):
        charge(1)
    assert stage_for(charge).state == "unknown"


@pytest.mark.both
def test_callers_at_once_share_one_run(shop, workers):
    workers.in_thread()
    shop.account.configure(latency=0.2)
    threads = []

    @shop.protect(wait=60)
    def charge(order_id):
        threads.append(threading.current_thread().name)
        return shop.post()["id"]

    answers = at_once(*[lambda: charge(1)] * 6)
    assert answers == [effect["id"] for effect in shop.account.effects()] * 6
    assert len(threads) == 1 and "reconcile" not in threads[0]


def test_a_body_that_outlasts_its_deadline_is_in_doubt_until_it_returns(shop, clock):
    @shop.protect()
    def charge(order_id):
        shop.post()
        clock.sleep(60)
        sweep.expire_due()
        assert stage_for(charge).state == "unknown"
        with pytest.raises(InDoubt):
            charge(order_id)
        return "paid"

    assert (charge(1), charge(1), len(shop.account.effects())) == ("paid", "paid", 1)


def test_a_result_that_cannot_be_recorded_is_in_doubt(shop, transactional_db, monkeypatch):
    charge = shop.protect(name="charge", wait=0)(lambda order_id: shop.post())
    monkeypatch.setattr(results, "report", lambda result: 1 / 0)
    for _ in range(2):
        with pytest.raises(InDoubt):
            charge(1)
    assert len(shop.account.effects()) == 1


@pytest.mark.both
def test_it_refuses_the_callers_transaction_and_may_open_its_own(shop, transactional_db):
    @shop.protect()
    @transaction.atomic
    def charge(order_id):
        shop.post()
        raise ValueError

    with pytest.raises(InsideTransaction, match="on_commit"), transaction.atomic():
        charge(1)
    assert not (OperationRecord.objects.exists() or shop.account.effects())
    for _ in range(2):
        with pytest.raises(InDoubt), transaction.atomic():
            transaction.on_commit(lambda: charge(1))
    assert len(shop.account.effects()) == 1


def test_one_protected_function_may_call_another(shop, db):
    inner = shop.protect(name="inner")(lambda order_id: current_call().operation)
    outer = shop.protect(name="outer")(lambda order_id: [inner(order_id), current_call().operation])
    assert outer(1) == ["inner", "outer"]
    with pytest.raises(ReconcileError, match="only inside"):
        current_call()


@pytest.mark.both
def test_async_bodies_run_together_on_the_callers_loop(shop, transactional_db):
    async def main():
        loop, barrier = asyncio.get_running_loop(), asyncio.Barrier(3)

        @shop.protect(wait=60)
        async def charge(order_id):
            assert asyncio.get_running_loop() is loop
            await barrier.wait()
            assert await OperationRecord.objects.filter(key=current_call().key).aexists()
            return (await asyncio.to_thread(shop.post))["id"]

        assert inspect.iscoroutinefunction(charge)
        return await asyncio.gather(*map(charge, [1, 2, 3, 1, 2, 3]))

    answers = async_to_sync(main)()
    assert answers[:3] == answers[3:]
    assert sorted(answers[:3]) == sorted(effect["id"] for effect in shop.account.effects())


def test_a_cancelled_async_call_is_not_run_again(shop, transactional_db):
    async def main():
        has_charged = asyncio.Event()

        @shop.protect(wait=60)
        async def charge(order_id):
            await asyncio.to_thread(shop.post)
            has_charged.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(charge(1))
        await has_charged.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        with pytest.raises(InDoubt):
            await charge(1)
        return await sync_to_async(stage_for)(charge)

    assert (async_to_sync(main)().state, len(shop.account.effects())) == ("unknown", 1)


def test_work_that_is_returned_without_having_run_is_not_done(shop, db):
    charge = shop.protect(name="charge")(lambda order_id: (shop.post() for _ in "x"))
    with pytest.raises(InDoubt, match="has not run yet"):
        charge(1)


@pytest.mark.parametrize("order_id", [None, "", object(), [1]])
def test_a_value_that_cannot_name_the_work_is_refused(shop, db, order_id):
    with pytest.raises(InvalidInput, match="order_id"):
        shop.protect(name="charge")(lambda order_id: shop.post())(order_id)


def test_a_key_and_a_tenant_come_from_a_template_or_a_function(shop, db):
    protect = shop.protect(name="charge", key=lambda order: order["id"], tenant="{order[shop]}")
    protect(lambda order: None)({"id": 5, "shop": "acme"})
    assert list(OperationRecord.objects.values_list("key", "tenant")) == [("5", "acme")]


def plain(order_id): ...


def generator(order_id):
    yield


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (plain, {"key": "order-{id}"}, "the parameters are: order_id"),
        (plain, {"key": "order-{"}, "not a valid template"),
        (plain, {"key": ""}, "key must name the work"),
        (plain, {"provider": "stripe"}, "must be a Provider"),
        (plain, {"one_effect": "no"}, "True or False"),
        (plain, {"replaceable": True}, "no option 'replaceable'"),
        (plain, {"rebuild": {"client": list}}, "names of parameters"),
        (generator, {}, "a generator"),
        (staticmethod(plain), {}, "directly above the def"),
    ],
)
def test_a_wrong_declaration_names_its_fault(shop, function, options, message):
    with pytest.raises(DefinitionError, match=message):
        shop.protect(**options)(function)
