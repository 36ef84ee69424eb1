"""Values at the edge of what Python holds, and a lane's count after a batch that was refused."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from django.db import transaction

from reconcile.engine import start
from reconcile.engine.capacity import depth
from reconcile.errors import InvalidInput, LimitExceeded
from reconcile.models import OperationRecord

HUGE = 10**5000


@pytest.fixture
def operation(notice, db):
    return notice(operation={"subject": "payment"}, stage={"amount": "amount", "currency": "currency"})[0]


def paying(**changes):
    return {"payment": "p", "amount": 1, "currency": "EUR", **changes}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        pytest.param({"key": HUGE}, "key is too long", id="key"),
        pytest.param({"tenant": HUGE}, "tenant is too long", id="tenant"),
        pytest.param({"batch": HUGE}, "batch is too long", id="batch"),
        pytest.param({"input": paying(more=[-HUGE])}, r"input\['more'\]\[0\] is a number", id="input"),
        pytest.param({"input": paying(amount=HUGE)}, r"input\['amount'\]", id="amount"),
        ({"expires_at": datetime.max}, "expires_at is in the year 9999"),
        ({"expires_at": datetime.max.replace(tzinfo=UTC)}, "expires_at is in the year 9999"),
        ({"expires_at": datetime.min.replace(tzinfo=timezone(timedelta(hours=9)))}, "in the year 1,"),
    ],
)
def test_it_is_refused_by_name(arguments, words, operation):
    with pytest.raises(InvalidInput, match=words):
        operation.start(**{"key": "k", "input": paying(), **arguments})
    assert not OperationRecord.objects.exists()


@pytest.mark.parametrize("moment", [datetime.max, datetime.min])
def test_adopting_refuses_such_a_time_too(moment, operation):
    with pytest.raises(InvalidInput, match="started_at is in the year"):
        operation.adopt("k", paying(), started_at=moment)


def test_the_last_time_and_the_longest_number_that_are_allowed_work(operation, clock):
    record = operation.start("k", paying(more=10**4299), expires_at=datetime(9998, 12, 31, tzinfo=UTC))
    clock.settle()
    assert (record.states(), operation.get("k").input["more"]) == ({"notify": "done"}, 10**4299)


@pytest.mark.parametrize("size", [6, 7, 8, 9, 30])
def test_an_empty_lane_has_room_just_after_a_batch_was_rolled_back(size, notice, db, configure, monkeypatch):
    configure(MAX_QUEUE_DEPTH=6)
    monkeypatch.setattr(start, "CHUNK", 2)
    monkeypatch.setattr(depth, "_counted", {})
    operation, _ = notice()
    with transaction.atomic(), suppress(LimitExceeded):
        operation.start_many({"key": number} for number in range(size))
        transaction.set_rollback(True)
    assert not OperationRecord.objects.exists()
    assert operation.start_many({"key": number} for number in range(6)) == 6
    with pytest.raises(LimitExceeded, match="MAX_QUEUE_DEPTH"):
        operation.start("one more", lane="bulk")
