import asyncio
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from reconcile import (
    DefinitionError,
    Done,
    InvalidInput,
    KeyConflict,
    NoSuchStage,
    Operation,
    Provider,
    at_most_once,
)
from reconcile.errors import Refused
from reconcile.testing.calls import call_for
from reconcile.testing.clock import run_to_rest
from tests import manual
from tests.debugging.test_logs import sends


def test_run_to_rest_shows_the_bug_of_a_child_once(clock, capsys):
    parent, child = Operation("order"), Operation("parcel")
    child.stage(lambda call: call.input["weight"], name="label")
    parent.children(child, name="parcels")(lambda call: [{"key": f"{call.key}/1", "input": {}}])
    run_to_rest(parent.start("a"), 60)
    printed = capsys.readouterr().err
    assert printed.count("The send of parcel.label raised") == 1 and "KeyError: 'weight'" in printed
    with pytest.raises(KeyError, match="weight"):
        run_to_rest(parent.start("b"), 60, raise_bugs=True)


def test_a_record_has_its_results(run):
    record = run(sends).operation
    assert record.results == {"transfer": {"provider_ref": "t1"}}
    assert record.get_absolute_url() == f"/ops/operations/{record.id}/"
    with pytest.raises(NoSuchStage):
        record.results["other"]


def test_a_stage_is_called_alone_with_no_database(bank):
    operation, seen = Operation("order"), []
    bank.replies["*"] = lambda request: (seen.append(request.headers["idempotency-key"]), (200, {}))[1]
    price = operation.stage(lambda call: Done(), name="price")

    @operation.stage(provider=Provider("bank", bank.url, dedupes_for=60), after=price)
    def charge(call):
        call.http.post("/charges")
        return Done(details={"total": call.results["price"]["total"], **call.input})

    call = call_for(charge, {"fee": Decimal("1.50")}, results={"price": {"total": 5}}, tenant="acme")
    assert (charge(call).details, seen, call.tenant) == (
        {"total": 5, "fee": "1.50"},
        [call.reference],
        "acme",
    )
    with pytest.raises(DefinitionError, match="has no stage 'prize'"):
        call_for(charge, results={"prize": {}})
    with pytest.raises(DefinitionError, match="takes a stage"):
        call_for(operation)
    charge.provider.live = True
    with pytest.raises(Refused, match="live key"):
        call_for(charge)


def test_an_async_stage_is_called_alone(bank):
    @Operation("order").stage(provider=Provider("bank", bank.url, dedupes_for=None))
    async def charge(call):
        await call.permit()
        return Done(provider_ref=(await call.http.post("/charges")).json()["id"])

    assert asyncio.run(charge(call_for(charge))) == Done(provider_ref="t1")


def test_a_uuid_a_decimal_and_a_date_are_stored_as_text(db):
    operation = Operation("order")
    operation.stage(lambda call: None, name="book")
    at = datetime(2030, 1, 2, 3, tzinfo=timezone(timedelta(hours=2)))
    given = {"id": UUID(int=1), "sums": [Decimal("12.50"), Decimal("1E-8")], "on": date(2030, 1, 2), "at": at}
    record = operation.start("k", given)
    assert record.input == {
        "id": "00000000-0000-0000-0000-000000000001",
        "sums": ["12.50", "0.00000001"],
        "on": "2030-01-02",
        "at": "2030-01-02T01:00:00+00:00",
    }
    for same in (given, record.input, {**given, "at": at.astimezone(UTC)}):
        assert operation.start("k", same).id == record.id
    with pytest.raises(KeyConflict):
        operation.start("k", {**given, "id": UUID(int=2)})
    for bad in (Decimal("NaN"), Decimal("1E+999999"), datetime.min.replace(tzinfo=at.tzinfo)):
        with pytest.raises(InvalidInput, match=r"input\['sum'\]"):
            operation.start("other", {"sum": bad})


def test_a_repeat_of_a_protected_function_never_gets_text_for_a_decimal(transactional_db):
    @at_most_once(provider=Provider("bank", dedupes_for=None), key="order")
    def pay(order):
        return Decimal("1.50")

    assert (pay("k"), pay("k")) == (Decimal("1.50"), None)


def test_the_guide_runs(clock, capsys):
    names = {}
    for example in manual.examples("debugging.md"):
        exec(example, names)
    names["test_a_transfer_alone"]()
    names["test_an_order_without_an_amount"](run_to_rest)
    assert "KeyError: 'amount'" in capsys.readouterr().err
