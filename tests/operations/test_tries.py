"""One reference can cover several tries at the provider. What is said of one must not clear another."""

import uuid

import pytest
from django.core.management import call_command
from django.db import connection

from operations.providers import mail
from operations.refund.requesting import history, request_refund
from operations.refund.stages import payments, refund
from reconcile import Absent, Accepted, Done, Operation, Provider, Rejected, Retry, SubjectInDoubt, Unknown
from reconcile.core import registry
from reconcile.core.states import Source
from reconcile.db import clock as engine_clock
from reconcile.engine import evidence
from reconcile.providers.smtp import Smtp
from tests.operations.bank import DAY, MONEY, by_hand, label, payout, redo_safely, restore, webhook
from tests.operations.refunds import approve_redo, asked, new_payment
from tests.support import stage_of


def test_the_failure_that_a_refusal_left_does_not_explain_a_lost_redo(bank, clock):
    bank.script = [402, "lose the reply"]
    record = payout(bank, looks_up=False, failures_are_final=True).start("k", MONEY)
    clock.settle()
    redo_safely(record, clock)
    webhook(record, Rejected("It failed.", provider_ref="p1"))
    assert (stage_of(record).state, label(record), bank.paid()) == ("unknown", "may_duplicate: unproven", 1)


@pytest.mark.parametrize(("retry_arrived", "state"), [(True, "done"), (False, "failed")])
def test_a_lookup_that_lists_only_an_earlier_failure_is_asked_again_after_the_lag(
    bank, clock, retry_arrived, state
):
    bank.script, bank.lag = [429, "lose the reply"], 20
    record = payout(bank, lookup_lag=60, fetch="/pay/{provider_ref}", backoff=30).start("k", MONEY)
    clock.settle(0.5)
    clock.sleep(40)
    clock.settle(15)
    assert (stage_of(record).state, len(stage_of(record).facts.effects)) == ("unknown", 1)
    if not retry_arrived:
        bank.ledger.pop()
    clock.settle(DAY)
    assert (stage_of(record).state, bank.paid()) == (state, retry_arrived)


def test_a_refund_stays_in_doubt_while_only_an_earlier_try_is_seen_to_have_failed(bank, clock, connect):
    connect(mail)
    connect(payments, base_url=bank.url, lookup_lag=60, lookup_after=[5, 30, 300], backoff=30)
    bank.script, bank.lag, payment = [429, "lose the reply"], 20, new_payment(2500)
    record = refund.start("a", asked(payment, 2500), "acme")
    clock.settle(0.5)
    clock.sleep(40)
    clock.settle()
    assert (stage_of(record, "pay").state, bank.paid()) == ("done", 1)


def test_a_wrong_refund_is_not_forgotten_when_its_redo_is_refused(bank, clock, connect):
    connect(mail)
    connect(payments, base_url=bank.url)
    bank.script, payment = ["overpay", 400], new_payment()
    record = refund.start("a", asked(payment, 2500), "acme")
    clock.settle(600)
    approve_redo(record)
    clock.settle(600)
    assert (stage_of(record, "pay").concern, label(record)) == ("mismatch", "may_duplicate: mismatch")
    assert history(payment)[0]["word"] != "Not refunded"
    with pytest.raises(SubjectInDoubt):
        request_refund(payment, 2500, "b")


def test_a_lookup_that_may_lag_does_not_overrule_a_done(bank, clock):
    bank.script = ["fail"]
    record = payout(bank, lookup_lag=60).start("k", MONEY)
    clock.settle(600)
    webhook(record, Done(provider_ref="p1"))
    clock.settle(20)
    assert stage_of(record).state == "unknown"
    bank.ledger[0][1]["status"] = "paid"
    clock.settle(DAY)
    assert stage_of(record).state == "done"


@pytest.mark.parametrize(
    ("key_of", "state", "risk"),
    [
        (lambda call: str(uuid.uuid4()), "unknown", "may_duplicate: unproven"),
        (lambda call: str(uuid.uuid5(uuid.NAMESPACE_URL, call.reference)), "done", "not_redoable"),
        (lambda call: f"{call.reference}-{call.attempt}", "unknown", "may_duplicate: unproven"),
        (lambda call: call.reference if call.attempt > 1 else "own", "unknown", "may_duplicate: unproven"),
        (lambda call: f"{call.reference}-fee", "done", "not_redoable"),
    ],
)
def test_a_repeat_leaves_only_under_the_key_of_the_first_send(bank, clock, key_of, state, risk):
    def send(call):
        made = call.http.post("/pay", json={"ref": call.reference}, headers={"Idempotency-Key": key_of(call)})
        return Done(provider_ref=made.json()["id"])

    bank.script = ["lose the reply"]
    record = by_hand(bank, send, dedupes_for=DAY).start("k")
    clock.settle(600)
    assert (stage_of(record).state, label(record), bank.paid()) == (state, risk, 1)


@pytest.mark.parametrize(("status", "reads_it_back"), [(201, False), (202, False), (200, True)])
def test_retry_is_not_believed_of_a_write_that_was_taken(bank, clock, status, reads_it_back):
    def send(call):
        made = call.http.post("/pay", json={"ref": call.reference}).json()
        if reads_it_back:
            call.http.get(f"/pay/{made['id']}")
        return Retry(after=5)

    bank.script = [status] * 5
    record = by_hand(bank, send, dedupes_for=None).start("k")
    clock.settle(600)
    assert (stage_of(record).state, bank.paid()) == ("unknown", 1)


def test_what_an_adapter_will_not_send_does_not_clear_an_earlier_write(bank, clock):
    mailer = Smtp("mailer", host="127.0.0.1", port=1, security="none", sender="shop@example.com")

    def send(call):
        call.permit()
        return mailer.send(call, to="", subject="Your receipt", text="Thank you.")

    record = by_hand(bank, send, dedupes_for=None).start("k")
    clock.settle(600)
    assert (stage_of(record).state, label(record)) == ("unknown", "may_duplicate: unproven")


def test_after_a_restore_a_forgotten_redo_is_looked_for_before_any_repeat(bank, clock):
    bank.script = [400]
    record = payout(bank, dedupes_for=DAY, lookup_lag=10).start("k", MONEY)
    backup = connection.savepoint(), clock.time()
    clock.settle(600)
    redo_safely(record, clock)
    restore(*backup)
    clock.settle(DAY)
    assert (stage_of(record).state, bank.paid()) == ("done", 1)


def test_after_a_restore_the_search_goes_on_past_a_forgotten_redo_that_failed(bank, clock):
    bank.script = ["fail", "fail"]
    record = payout(bank, lookup_lag=10, failures_are_final=True).start("k", MONEY)
    clock.settle(600)
    backup = connection.savepoint(), clock.time()
    redo_safely(record, clock)
    redo_safely(record, clock)
    restore(*backup)
    clock.settle(DAY)
    while label(record).startswith("safe"):
        redo_safely(record, clock)
    assert (stage_of(record).state, bank.paid()) == ("done", 1)


@pytest.mark.parametrize("between", [600, 0])
def test_later_work_still_counts_once_it_has_been_erased(bank, clock, configure, between):
    configure(RETENTION={"ERASE_AFTER": 30 * DAY})
    bank.script, operation = [400], payout(bank, lookup_lag=10, subject="invoice")
    first = operation.start("a", {**MONEY, "invoice": "i1"})
    if between:
        clock.settle(between)
    second = operation.start("b", {**MONEY, "invoice": "i1"})
    clock.settle(600)
    clock.sleep(31 * DAY)
    call_command("reconcile", "prune")
    second.refresh_from_db()
    assert (second.subject, label(first)) == ("", "may_duplicate: later_work")


def test_an_earlier_failure_does_not_take_back_an_acceptance_that_has_no_id(bank, clock):
    def send(call):
        call.http.post("/pay", json={"ref": call.reference})
        return Accepted()

    bank.script = [429]
    record = by_hand(bank, send, dedupes_for=None, failures_are_final=True, settles_within=DAY).start("k")
    clock.settle(60)
    webhook(record, Rejected("It failed.", provider_ref="p1"))
    assert (stage_of(record).state, label(record)[:13], bank.paid()) == ("unknown", "may_duplicate", 1)


def test_the_failure_of_a_try_that_was_ruled_out_does_not_explain_a_lost_redo(bank, clock):
    bank.script = ["fail unheard", "lose the reply"]
    record = payout(bank, looks_up=False, failures_are_final=True).start("k", MONEY)
    clock.settle(600)
    evidence.take(evidence.Report(stage_of(record).id, Absent(), Source.PERSON))
    redo_safely(record, clock)
    webhook(record, Rejected("It failed.", provider_ref="p1"))
    assert (stage_of(record).state, label(record), bank.paid()) == ("unknown", "may_duplicate: unproven", 1)


@pytest.mark.parametrize(("second_try", "state"), [("paid", "done"), ("failed", "failed")])
def test_one_failure_does_not_explain_all_that_was_tried_before_an_adoption(bank, clock, second_try, state):
    for name, status in (("p1", "failed"), ("p2", second_try)):
        bank.ledger.append((0, {**MONEY, "ref": "old-1", "id": name, "status": status}))
    record = payout(bank, fetch="/pay/{provider_ref}", lookup_lag=10).adopt("k", MONEY, {"pay": "old-1"})
    webhook(record, Rejected("It failed.", provider_ref="p1"))
    assert stage_of(record).state == "unknown"
    clock.settle(600)
    assert stage_of(record).state == state


def test_the_failure_of_an_adopted_try_does_not_explain_a_lost_redo(bank, clock):
    bank.script = ["lose the reply"]
    record = payout(bank, looks_up=False, failures_are_final=True).adopt("k", MONEY, {"pay": "old-1"})
    evidence.take(evidence.Report(stage_of(record).id, Absent(), Source.PERSON))
    redo_safely(record, clock)
    webhook(record, Rejected("It failed.", provider_ref="p0"))
    assert (stage_of(record).state, label(record), bank.paid()) == ("unknown", "may_duplicate: unproven", 1)


def test_the_failure_of_a_redo_and_of_one_adopted_try_does_not_explain_the_others(bank, clock):
    bank.script = ["fail"]
    record = payout(bank, looks_up=False, failures_are_final=True).adopt("k", MONEY, {"pay": "old-1"})
    approve_redo(record, "pay")
    clock.settle(600)
    webhook(record, Rejected("It failed.", provider_ref="p0"))
    assert (stage_of(record).state, label(record)) == ("unknown", "may_duplicate: unproven")


def test_the_failure_of_a_try_that_a_restore_forgot_does_not_explain_the_next(bank, clock):
    record = payout(bank, lookup_lag=10, failures_are_final=True).start("k", MONEY)
    restore(connection.savepoint(), clock.time())
    evidence.take(evidence.Report(stage_of(record).id, Absent(), Source.PERSON))
    bank.script, bank.listing = ["lose the reply"], lambda page: (500, {})
    clock.settle(600)
    webhook(record, Rejected("It failed.", provider_ref="p0"))
    assert (stage_of(record).state, label(record), bank.paid()) == ("unknown", "may_duplicate: unproven", 1)


@pytest.mark.parametrize("answer", [Accepted, Done])
def test_a_failure_with_no_id_does_not_take_back_the_second_of_two_tries(bank, clock, answer):
    def send(call):
        return answer(provider_ref=call.http.post("/pay", json={"ref": call.reference}).json()["id"])

    bank.script = [429]
    record = by_hand(bank, send, dedupes_for=None, failures_are_final=True, settles_within=DAY).start("k")
    clock.settle(60)
    webhook(record, Rejected("It failed."))
    assert (stage_of(record).state, label(record)[:13], bank.paid()) == ("unknown", "may_duplicate", 1)


def test_more_attempts_do_not_send_work_that_a_user_was_told_had_failed(bank, clock):
    bank.script = [429]
    record = payout(bank, looks_up=False, attempts=1).start("k", MONEY)
    clock.settle(600)
    assert stage_of(record).concern == "exhausted"
    registry.handlers.clear()
    registry.operations.clear()
    registry.providers.clear()
    payout(bank, looks_up=False, attempts=5)
    webhook(record, Retry())
    clock.settle(600)
    assert (stage_of(record).state, bank.paid()) == ("failed", 0)
    redo_safely(record, clock)
    assert (stage_of(record).state, bank.paid()) == ("done", 1)


def test_a_list_that_ignores_its_filter_says_nothing_of_our_refund(bank, clock, connect):
    connect(mail)
    connect(payments, base_url=bank.url, lookup_lag=0)
    bank.script, bank.garble = ["lose the reply"], lambda row: {"ref": "another", "status": "failed"}
    record = refund.start("a", asked(new_payment(2500), 2500), "acme")
    clock.settle(600)
    assert (stage_of(record, "pay").state, bank.paid()) == ("unknown", 1)


def test_work_that_is_adopted_after_its_users_second_try_may_duplicate(bank, clock):
    operation, first_tried = payout(bank, subject="order", lookup_lag=0), engine_clock.now()
    clock.sleep(DAY)
    operation.start("second", {**MONEY, "order": "o1"})
    clock.settle(60)
    record = operation.adopt("first", {**MONEY, "order": "o1"}, {"pay": "old-1"}, started_at=first_tried)
    clock.settle(600)
    assert label(record) == "may_duplicate: later_work"


def test_a_user_is_not_told_failed_while_the_first_of_two_writes_stands(bank, clock):
    def send(call):
        for part in ("fee", "rest"):
            call.http.post("/pay", json={"ref": f"{call.reference}-{part}"})

    bank.script = ["pay", 402]
    record = by_hand(bank, send, dedupes_for=None).start("k")
    clock.settle(600)
    webhook(record, Rejected("It failed.", provider_ref="p2"))
    assert stage_of(record).state == "unknown"
    evidence.take(evidence.Report(stage_of(record).id, Rejected("No.", provider_ref="p2"), Source.PERSON))
    record.refresh_from_db()
    assert (record.status, record.user_status, bank.paid()) == ("failed", "partial", 1)


@pytest.mark.parametrize(
    "change",
    [
        {"garble": lambda row: {"ref": row["ref"].upper()}},
        {"garble": lambda row: {"ref": row["ref"][:18]}},
        {"listing": lambda page: (200, {**page, "pay": [], "success": False})},
        {"listing": lambda page: (200, {**page, "pay": [], "errors": [{"code": "BACKEND"}]})},
        {"listing": lambda page: (200, {**page, "pay": [], "timed_out": True})},
        {"listing": lambda page: (200, {**page, "pay": [], "status": "error"})},
        {"listing": lambda page: (200, {"pay": [], "next_starting_after": "c2"})},
        {"listing": lambda page: (200, {"pay": [], "next_start": 100})},
        {"listing": lambda page: (200, {"pay": [], "LastEvaluatedKey": {"id": "1042"}})},
        {"garble": lambda row: {"ref": row["ref"].ljust(64)}},
        {"garble": lambda row: {"ref": f"acme:{row['ref']}"}},
        {"listing": lambda page: (200, {"pay": [], "status": "FAILED"})},
        {"listing": lambda page: (200, {"pay": [], "code": 500})},
        {"listing": lambda page: (200, {"pay": [], "cursor": "c2", "total_pending": 0})},
        {"listing": lambda page: (200, {"pay": [], "cursor": "c2", "next_settlement_date": None})},
        {"listing": lambda page: (202, {**page, "pay": []})},
    ],
)
def test_an_answer_that_may_hide_our_payment_proves_no_absence(bank, clock, change):
    vars(bank).update(change, script=["lose the reply"])
    record = payout(bank, lookup_lag=30).start("k", MONEY)
    clock.settle(600)
    assert (stage_of(record).state, label(record)) == ("unknown", "may_duplicate: unproven")


def test_a_list_that_says_it_had_no_error_still_proves_absence(bank, clock):
    bank.listing = lambda page: (200, {**page, "success": True, "errors": [], "timed_out": False})
    record = payout(bank, lookup_lag=30).adopt("k", MONEY, {"pay": "old-1"})
    clock.settle(600)
    assert label(record) == "safe: proven_absent"


def test_a_listed_payment_with_no_status_stops_a_safe_redo_of_its_refusal(bank, clock):
    bank.script, bank.garble = [422], lambda row: {"status": None}
    record = payout(bank, lookup_lag=30).start("k", MONEY)
    clock.settle(600)
    assert (label(record), bank.paid()) == ("may_duplicate: sighted", 1)


def test_a_lookup_that_is_unsure_of_one_place_proves_no_absence_by_another(bank, clock):
    operation = Operation("payout")
    provider = Provider("bank", bank.url, dedupes_for=None, lookup_lag=0)
    pay = operation.stage(lambda call: Unknown("No answer."), name="pay", provider=provider)
    pay.lookup(lambda call: [Absent(), Unknown("An unfamiliar status.")])
    record = operation.start("k")
    clock.settle(600)
    assert label(record) == "may_duplicate: unproven"


def test_a_lookup_by_an_id_in_the_details_does_not_rule_out_an_earlier_try(bank, clock):
    def send(call):
        return Accepted(details={"intent": call.http.post("/pay", json={"ref": call.reference}).json()["id"]})

    def find(call):
        if intent := call.results["pay"].get("intent"):
            return Rejected("It failed.", provider_ref=call.http.get(f"/pay/{intent}").json()["id"])
        return Unknown("The list is down.")

    bank.script, operation = ["lose the reply", "fail"], Operation("payout")
    provider = Provider("bank", bank.url, dedupes_for=None, lookup_lag=0)
    operation.stage(send, name="pay", provider=provider).lookup(find)
    record = operation.start("k")
    clock.settle(3600)
    approve_redo(record, "pay")
    clock.settle(3600)
    assert (len(bank.ledger), label(record)[:13], bank.paid()) == (2, "may_duplicate", 1)
