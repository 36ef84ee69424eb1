"""Work that stops after an effect is "partial" to its user, and has a case."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from reconcile import Done, Operation, Provider, Rejected
from reconcile.db import clock as time
from reconcile.engine import claims, results
from reconcile.models import OperationRecord
from reconcile.models.cases import Case
from reconcile.retention import erasure
from reconcile.worker.perform import perform
from tests.api.conftest import Caller
from tests.support import stage_of


def told(record):
    return OperationRecord.objects.get(id=record.id).user_status


def open_cases():
    return list(Case.objects.open().values_list("stage_name", "reason"))


@pytest.fixture
def order(notice, clock):
    operation, account = notice(stages=["charge", "ship", "thank"])
    return operation, account, operation.start("k", expires_at=time.now() + timedelta(hours=1))


@pytest.mark.parametrize("is_charged", [True, False])
@pytest.mark.parametrize("end", ["refused", "expired", "cancelled"])
def test_the_user_is_told_failed_or_cancelled_only_if_no_effect_stands(end, is_charged, order, clock):
    operation, account, record = order
    if is_charged:
        results.report(perform(claims.claim_stage(stage_of(record).id)))
    if end == "refused":
        account.script("reject")
    elif end == "expired":
        clock.sleep(3601)
    else:
        operation.cancel("k")
    clock.settle(within=600)
    assert len(account.effects()) == is_charged
    if is_charged:
        assert (told(record), open_cases()) == (
            "partial",
            [("ship", "rejected" if end == "refused" else "half_done")],
        )
    else:
        assert (told(record), open_cases()) == (
            ("failed", [("charge", "rejected")]) if end == "refused" else ("cancelled", [])
        )


def test_an_effect_that_is_found_after_the_cancel_leaves_it_half_done(order, clock):
    operation, account, record = order
    account.script("drop_reply")
    results.report(perform(claims.claim_stage(stage_of(record).id)))
    operation.cancel("k")
    assert told(record) == "processing"
    clock.settle()
    assert (told(record), open_cases(), len(account.effects())) == ("partial", [("ship", "half_done")], 1)


def test_cancelling_the_refused_stage_keeps_the_case_and_a_purge_keeps_the_word(order, clock):
    operation, account, record = order
    account.script("reject", match=stage_of(record, "ship").reference)
    clock.settle()
    operation.cancel("k")
    assert (told(record), open_cases()) == ("partial", [("ship", "half_done")])
    Case.objects.update(closed_at=time.now(), resolution="reviewed")
    assert erasure.purge(OperationRecord.objects.all(), [record.id]) == 1
    assert (told(record), record.stages.count()) == ("partial", 0)


def test_our_own_bookkeeping_is_no_effect(clock):
    operation, bank = Operation("pay"), Provider("bank", dedupes_for=None)
    operation.stage(lambda call: Done(), name="hold")
    operation.stage(lambda call: Rejected("No."), name="pay", after="hold", provider=bank)
    record = operation.start("k")
    clock.settle()
    assert (record.states(), told(record)) == ({"hold": "done", "pay": "failed"}, "failed")


def test_the_apis_list_says_partial_without_a_query_for_each_operation(clock):
    operation, bank, api = Operation("order"), Provider("bank", dedupes_for=None), Caller()
    operation.stage(lambda call: Done(), name="charge", provider=bank)
    operation.stage(lambda call: Rejected("No."), name="ship", after="charge", provider=bank)
    operation.start_many([{"key": number} for number in range(6)], lane="interactive")
    clock.settle()

    def queries_for(count):
        with CaptureQueriesContext(connection) as queries:
            listed = api.get("/operations", limit=count).json()["items"]
        assert [item["user_status"] for item in listed] == ["partial"] * count
        return sum("reconcile_stage" in query["sql"] for query in queries)

    assert queries_for(6) == queries_for(1) == 1
