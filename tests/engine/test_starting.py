import threading
import tracemalloc
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection, transaction
from django.utils import timezone

from reconcile import InvalidInput, KeyConflict, LimitExceeded, SubjectInDoubt
from reconcile.models import OperationRecord, Stage
from tests.support import stage_of


@pytest.fixture
def operation(notice, db):
    return notice(stages=["a", "b"])[0]


def test_job_1_starting_again_returns_the_record_and_compares_input_by_meaning(operation):
    first = operation.start("k", {"a": 1, "b": [{"x": 1.0, "y": "é"}]}, "acme")
    again = operation.start("k", {"b": ({"y": "é", "x": 1},), "a": 1.0}, "acme")
    assert (again.id, first.created, again.created) == (first.id, True, False)
    assert first.states() == {"a": "ready", "b": "waiting"}


@pytest.mark.parametrize("other", [{"a": 2}, {"a": True}, {"a": "1"}, {"a": 1, "b": None}, None])
def test_job_1_other_input_under_the_same_identity_is_refused_and_the_transaction_survives(other, operation):
    operation.start("k", {"a": 1})
    with transaction.atomic():
        with pytest.raises(KeyConflict, match="'k' was already started with other input"):
            operation.start("k", other)
        assert operation.get("k").input == {"a": 1}


def test_job_1_racing_starts_make_one_operation(notice, transactional_db):
    operation, _ = notice()
    barrier, ids = threading.Barrier(6), []

    def start():
        barrier.wait()
        ids.append(operation.start("k").id)
        connection.close()

    threads = [threading.Thread(target=start) for _ in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert (len(ids), len(set(ids)), Stage.objects.count()) == (6, 1, 1)


def test_job_2_a_rolled_back_transaction_leaves_no_operation(operation):
    with transaction.atomic():
        operation.start("k")
        transaction.set_rollback(True)
    assert not OperationRecord.objects.exists()


def test_references_follow_from_the_work_and_never_from_a_row_id(operation, configure):
    def references(key="k", tenant="acme", input=None):
        with transaction.atomic():
            found = list(operation.start(key, input, tenant).stages.values_list("reference", flat=True))
            transaction.set_rollback(True)
        return found

    first = references()
    operation.start("takes the next id")
    assert references() == first
    others = [*references(key="j"), *references(tenant="other"), *references(input={"a": 1})]
    others += [*references(key="mek", tenant="ac")]
    configure(ENVIRONMENT="staging")
    others += references()
    configure(ENVIRONMENT="production", NAMESPACE="eu")
    others += references()
    assert len({*first, *others}) == 14


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"key": ""}, InvalidInput, "key is empty"),
        ({"key": None}, InvalidInput, "key is empty"),
        ({"key": "k" * 201}, InvalidInput, "limit is 200"),
        ({"key": "a\0"}, InvalidInput, "NUL"),
        ({"input": {"a": [Decimal("NaN")]}}, InvalidInput, r"input\['a'\]\[0\] is a Decimal"),
        ({"input": {"a": float("nan")}}, InvalidInput, "JSON cannot hold"),
        ({"input": {1: 2}}, InvalidInput, "key that is not text"),
        ({"input": {"a": "\ud800"}}, InvalidInput, "surrogate"),
        ({"input": {"a": "x" * 70_000}}, LimitExceeded, "MAX_INPUT_BYTES"),
        ({"input": {"a": "漢" * 30_000}}, LimitExceeded, "MAX_INPUT_BYTES"),
        ({"input": nested(17)}, LimitExceeded, "MAX_INPUT_DEPTH"),
        ({"lane": "fast"}, InvalidInput, "lane"),
        ({"expires_at": 5}, InvalidInput, "datetime"),
    ],
)
def test_cap_1_bad_input_is_refused_by_name(arguments, error, words, operation):
    with pytest.raises(error, match=words):
        operation.start(**{"key": "k", **arguments})
    assert not OperationRecord.objects.exists()


@pytest.mark.parametrize(
    "value", [nested(16), "100% 'text' \\ \"%s\" 😀", [1, None, 2**70, 0.1], {"": {}}, 0]
)
def test_any_json_within_the_limits_is_kept_as_given(value, operation):
    operation.start("100%s'", value, "o'tenant")
    assert operation.get("100%s'", "o'tenant").input == value


def test_start_many_is_all_or_nothing_and_repeatable(operation):
    assert operation.start_many(({"key": n % 600} for n in range(700)), batch="b") == 600
    assert operation.start_many({"key": n} for n in range(601)) == 1
    with pytest.raises(KeyConflict):
        operation.start_many([*({"key": -n} for n in range(1, 600)), {"key": 5, "input": {"a": 1}}])
    assert (operation.records().count(), operation.records("b").count()) == (601, 600)
    assert set(Stage.objects.values_list("lane", flat=True)) == {"bulk"}


def test_cap_1_start_many_holds_only_a_chunk_in_memory(operation):
    def peak(keys):
        tracemalloc.start()
        operation.start_many({"key": key} for key in keys)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(range(1000, 4000)) < 1.5 * peak(range(1000))


def test_cap_1_batch_size_and_queue_depth_are_capped(operation, configure, clock):
    configure(MAX_BATCH=5, MAX_QUEUE_DEPTH=7)
    for items in ([{"key": n} for n in range(6)], ({"key": n} for n in range(10**9))):
        with pytest.raises(LimitExceeded, match="MAX_BATCH"):
            operation.start_many(items)
    for key in range(7):
        operation.start(key)
    with pytest.raises(LimitExceeded, match="MAX_QUEUE_DEPTH"):
        operation.start("one more")
    assert (operation.start(0).created, operation.records().count()) == (False, 7)
    clock.settle()
    clock.sleep(2)
    assert operation.start("one more").created


def test_new_work_on_a_subject_in_doubt_is_refused_with_a_pointer(notice, clock):
    operation, account = notice("neither", operation={"subject": "payment"})
    account.script("drop_reply")
    first = operation.start("a", {"payment": "p"})
    clock.settle()
    with pytest.raises(SubjectInDoubt, match="notice 'a'") as refusal:
        operation.start("b", {"payment": "p"})
    assert refusal.value.operation_id == operation.start("a", {"payment": "p"}).id == first.id
    operation.start("b", {"payment": "p"}, tenant="other")
    operation.start("c", {"payment": "q"})
    assert operation.records().count() == 3


@pytest.mark.parametrize("kind", ["both", "looks_up"])
def test_adopted_work_is_looked_up_and_never_sent(kind, notice, clock):
    operation, account = notice(kind, stages=["found", "absent", "unreferenced", "held"])
    account.plant("messages", "F-1", status="delivered")
    account.plant("messages", "N-1", status="accepted")
    record = operation.adopt("k", {}, {"found": "F-1", "absent": "A-1", "held": "N-1"})
    assert set(record.states().values()) == {"unknown"}
    clock.settle()
    assert list(record.stages.order_by("position").values_list("state", "concern")) == [
        ("done", ""),
        ("missing", "missing"),
        ("unknown", "unknown"),
        ("unknown", "overdue"),
    ]
    assert {request["method"] for request in account.requests()} == {"GET"}


def test_adopted_work_is_not_sent_even_where_the_provider_deduplicates(notice, clock):
    operation, account = notice("dedupes")
    record = operation.adopt("k", {}, {"notify": "N-1"})
    clock.settle()
    assert (stage_of(record).concern, account.requests()) == ("unknown", [])


@pytest.mark.parametrize(("days", "state"), [(1, "missing"), (9, "unknown"), (None, "unknown")])
def test_absence_proves_nothing_past_the_providers_retention(days, state, notice, clock):
    operation, _ = notice(retention=7 * 86_400)
    started_at = days and timezone.now() - timedelta(days=days)
    record = operation.adopt("k", {}, {"notify": "N-1"}, started_at=started_at)
    clock.settle()
    assert stage_of(record).state == state


def test_a_reference_for_no_stage_is_refused(operation):
    with pytest.raises(InvalidInput, match="among: a, b"):
        operation.adopt("k", {}, {"c": "N-1"})
    assert not OperationRecord.objects.exists()
