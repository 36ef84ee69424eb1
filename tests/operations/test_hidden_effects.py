"""Effects that a reply, a lookup or an adapter could hide. None may be followed by a safe redo."""

from contextlib import suppress
from urllib.parse import parse_qsl

import httpx
import pytest
from django.db import connection

from reconcile import Absent, Accepted, Done, Operation, Provider, Rejected, Retry, Unknown
from reconcile.core.states import Source
from reconcile.engine import evidence, redo
from reconcile.providers.json_api import Fields, JsonApi
from reconcile.providers.stripe import Stripe
from reconcile.retention import erasure
from tests.operations.bank import DAY, MONEY, Teller, by_hand, label, payout, redo_safely, restore, webhook
from tests.operations.refunds import approve_redo
from tests.support import stage_of


def with_lookup(send, provider):
    def find(call):
        rows = call.http.get("/pay", params={"ref": call.reference}).json()["pay"]
        return [Done(provider_ref=row["id"]) for row in rows] or Absent()

    operation = Operation("payout")
    operation.stage(send, name="pay", provider=provider).lookup(find)
    return operation


def test_a_5xx_that_another_client_raises_stays_open(bank, clock):
    def send(call):
        call.permit()
        httpx.post(f"{bank.url}/pay", json={"ref": call.reference}, trust_env=False).raise_for_status()

    bank.script, bank.lag = [500], DAY
    provider = Provider("bank", bank.url, dedupes_for=None, lookup_lag=60, errors_stay_open=True)
    record = with_lookup(send, provider).start("k")
    clock.settle(600)
    assert (label(record), bank.paid()) == ("may_duplicate: error_open", 1)


class FreesKeys(Teller):
    def answer(self, status, body):
        if status == 500:
            body["status"] = "failed"
            del self.server.keys[self.headers["Idempotency-Key"]]
        super().answer(status, {} if status == 500 else body)


@pytest.mark.parametrize("final", [True, False])
def test_one_failure_does_not_explain_a_resend_under_a_key_that_it_freed(bank, clock, final):
    bank.RequestHandlerClass, bank.script, bank.lag = FreesKeys, [500, "lose the reply"], 8
    promises = {"dedupes_for": DAY, "lookup_lag": 60, "failures_are_final": final}
    record = payout(bank, fetch="/pay/{provider_ref}", **promises).start("k", MONEY)
    clock.settle(3600)
    assert (stage_of(record).state, bank.paid()) == ("done", 1)


def test_the_last_lookup_of_a_second_redo_also_asks_about_the_first_try(bank, clock):
    bank.script = ["fail", "fail"]
    record = payout(bank, lookup_lag=10).start("k", MONEY)
    clock.settle(600)
    redo_safely(record, clock)
    bank.ledger[0][1]["status"] = "paid"
    redo_safely(record, clock)
    assert (stage_of(record).state, bank.paid()) == ("done", 1)


def test_a_lookup_that_may_lag_does_not_clear_news_that_could_not_be_read(bank, clock):
    bank.script = ["fail"]
    record = payout(bank, lookup_lag=3600).start("k", MONEY)
    clock.settle(DAY)
    webhook(record, Unknown("News.", provider_ref="p1"))
    for wait, risk in ((0, "may_duplicate: sighted"), (3600, "safe: failed")):
        clock.sleep(wait)
        redo.look_up_now([stage_of(record).id])
        clock.settle(60)
        assert label(record) == risk


def test_a_success_that_was_booked_to_another_account_is_not_forgotten(bank, clock):
    def send(call):
        return Done(
            provider_ref=call.http.post("/pay", json={"ref": call.reference}).json()["id"], account="b"
        )

    bank.listing = lambda page: (200, {"pay": []})
    provider = Provider("bank", bank.url, dedupes_for=None, lookup_lag=60, account="a")
    record = with_lookup(send, provider).start("k")
    clock.settle(600)
    assert (label(record), bank.paid()) == ("may_duplicate: sighted", 1)


@pytest.mark.parametrize(("redos", "state"), [(["overpay"], "missing"), (["fail", "pay"], "done")])
def test_after_a_restore_nothing_is_sent_past_the_trace_of_a_forgotten_redo(bank, clock, redos, state):
    bank.script = [400, *redos]
    record = payout(bank, dedupes_for=DAY, lookup_lag=10).start("k", MONEY)
    backup = connection.savepoint(), clock.time()
    clock.settle(600)
    for _ in redos:
        redo_safely(record, clock)
    restore(*backup)
    clock.settle(3600)
    assert (stage_of(record).state, bank.paid()) == (state, 1)


@pytest.mark.parametrize("lookup_works", [True, False])
def test_after_a_restore_the_old_key_does_not_make_a_repeat_safe(bank, clock, lookup_works):
    bank.script, bank.lag = [400], 1800
    record = payout(bank, dedupes_for=DAY, lookup_lag=3600).start("k", MONEY)
    backup = connection.savepoint(), clock.time()
    clock.settle(600)
    redo_safely(record, clock)
    restore(*backup)
    if not lookup_works:
        bank.listing = lambda page: (500, {})
    clock.settle(5000)
    assert (label(record), bank.paid()) == ("not_redoable" if lookup_works else "may_duplicate: unproven", 1)


def test_after_a_restore_a_reversal_does_not_explain_a_forgotten_redo(bank, clock):
    bank.lag = 1800
    record = payout(bank, lookup_lag=3600, failures_are_final=True).start("k", MONEY)
    clock.settle(60)
    bank.ledger[0][1]["status"] = "failed"
    webhook(record, Rejected("It failed.", provider_ref="p1"))
    clock.sleep(4000)
    backup = connection.savepoint(), clock.time()
    redo_safely(record, clock)
    restore(*backup)
    clock.settle(60)
    assert (label(record)[:13], bank.paid()) == ("may_duplicate", 1)


def test_an_earlier_failure_does_not_close_an_open_error(bank, clock):
    bank.script, bank.listing = [429, 500], lambda page: (200, {**page, "pay": page["pay"][:1]})
    record = payout(bank, lookup_lag=10, errors_stay_open=True, failures_are_final=True).start("k", MONEY)
    clock.settle(600)
    assert (stage_of(record).state, label(record), bank.paid()) == ("unknown", "may_duplicate: error_open", 1)


@pytest.mark.parametrize("adopted", [True, False])
def test_two_failures_of_a_risky_redo_do_not_explain_what_it_was_risked_for(bank, clock, adopted):
    operation = payout(bank, looks_up=adopted, lookup_lag=10, failures_are_final=True)
    bank.script = [429, "fail"] if adopted else ["lose the reply", "fail"]
    record = operation.adopt("k", MONEY, {}) if adopted else operation.start("k", MONEY)
    clock.settle(600)
    approve_redo(record, "pay")
    clock.settle(600)
    webhook(record, Rejected("It failed.", provider_ref="p3"))
    assert (stage_of(record).state, label(record)) == ("unknown", "may_duplicate: unproven")


def test_without_ids_a_failed_row_does_not_hide_a_paid_one(bank, clock):
    bank.script = ["fail unheard"]
    record = payout(bank, paths={"id": ""}, lookup_lag=30, failures_are_final=True).start("k", MONEY)
    clock.settle(0.1)
    bank.ledger.append((clock.time(), {**bank.ledger[0][1], "status": "paid"}))
    clock.settle(600)
    assert stage_of(record).state == "done"


def test_a_refused_payment_that_is_listed_for_another_tenant_is_not_safe_to_redo(bank, clock):
    bank.script, bank.garble = [422], lambda row: {"org": "other"}
    record = payout(bank, paths={"tenant": "org"}, lookup_lag=30).start("k", MONEY, "acme")
    clock.settle(600)
    assert (label(record), bank.paid()) == ("may_duplicate: sighted", 1)


def test_news_of_a_request_that_was_turned_away_stops_its_retry(bank, clock):
    bank.script = [429]
    record = payout(bank, looks_up=False, backoff=60).start("k", MONEY)
    clock.settle(0.5)
    webhook(record, Unknown("An unfamiliar status.", provider_ref="p1"))
    clock.settle(600)
    assert (stage_of(record).concern, len(bank.ledger)) == ("unknown", 1)


def test_a_stage_that_went_through_one_restore_is_doubted_again_after_the_next(bank, clock):
    record = payout(bank, looks_up=False, failures_are_final=True).start("k", MONEY)
    restore(connection.savepoint(), clock.time())
    evidence.take(evidence.Report(stage_of(record).id, Absent(), Source.PERSON))
    clock.settle(600)
    clock.sleep(DAY)
    backup, bank.ledger[0][1]["status"] = (connection.savepoint(), clock.time()), "failed"
    for is_restored in (False, True):
        if is_restored:
            restore(*backup)
        webhook(record, Rejected("Returned.", provider_ref="p1"))
        approve_redo(record, "pay")
        clock.settle(600)
    assert (stage_of(record).state, bank.paid()) == ("unknown", 1)


def test_a_failure_that_may_be_stale_does_not_undo_work_that_was_erased(bank, clock):
    record = payout(bank, lookup_lag=10).start("k", MONEY)
    clock.settle(600)
    assert erasure.erase(erasure.finished(), [record.id]) == 1
    webhook(record, Rejected("It failed.", provider_ref="p1"))
    clock.settle(600)
    stage = stage_of(record)
    assert (stage.state, stage.concern, stage.facts.looked_at) == ("unknown", "contradiction", 0)


def test_one_failure_does_not_explain_work_that_was_adopted_without_a_reference(bank, clock):
    record = payout(bank, looks_up=False, failures_are_final=True).adopt("k", MONEY, {})
    webhook(record, Rejected("It failed.", provider_ref="p1"))
    assert (stage_of(record).state, label(record)) == ("unknown", "may_duplicate: unproven")


@pytest.mark.parametrize("script", [["overpay", "lose the reply"], [429, "overpay"]])
def test_a_ruling_of_done_and_another_trys_failure_do_not_remove_a_wrong_payment(bank, clock, script):
    bank.script, is_redone = list(script), script[0] == "overpay"
    record = payout(bank, looks_up=False, failures_are_final=True).start("k", MONEY)
    clock.settle(600)
    if is_redone:
        approve_redo(record, "pay")
        clock.settle(600)
    evidence.take(evidence.Report(stage_of(record).id, Done(), Source.PERSON))
    webhook(record, Rejected("It failed.", provider_ref="p2" if is_redone else "p1"))
    assert (stage_of(record).state, label(record)) == ("missing", "may_duplicate: mismatch")


def test_fetching_one_id_does_not_clear_up_news_of_another(bank, clock):
    bank.script = ["fail"]
    record = payout(bank, fetch="/pay/{provider_ref}").start("k", MONEY)
    clock.settle(600)
    webhook(record, Unknown("An unfamiliar status.", provider_ref="p2"))
    redo.look_up_now([stage_of(record).id])
    clock.settle(600)
    assert label(record) == "may_duplicate: sighted"


@pytest.mark.parametrize("asked_again", [True, False])
def test_failed_work_that_turns_up_does_not_go_on_to_pay_after_its_replacement(bank, clock, asked_again):
    fields = Fields(reference="ref", done=["paid"])
    lookup = {"lookup": "/pay?ref={reference}", "items": "pay", "lookup_lag": 60}
    api = JsonApi("bank", bank.url, send="/pay", fields=fields, dedupes_for=None, **lookup)
    operation, order = Operation("payout", subject="order"), {**MONEY, "order": "o1"}
    operation.stage(lambda call: api.send(call, {}), provider=api, name="payee").lookup(api.find)
    operation.stage(api.send, provider=api, name="pay", after="payee", amount="amount", currency="currency")
    bank.script = [422]  # It makes the payee, and refuses.
    first = operation.start("a", order)
    clock.settle(1)
    if asked_again:
        operation.start("b", order)
    clock.settle(600)
    assert sum("amount" in made for _, made in bank.ledger) == 1
    assert label(first) == ("may_duplicate: later_work" if asked_again else "not_redoable")


def test_a_wrong_payment_of_earlier_work_counts_against_a_redo_of_later_work(bank, clock):
    bank.script, operation = [400, 400, "overpay"], payout(bank, subject="order", lookup_lag=60)
    records = []
    for key in "ab":
        records.append(operation.start(key, {**MONEY, "order": "o1"}))
        clock.settle(600)
    approve_redo(records[0], "pay")
    clock.settle(600)
    assert label(records[1]) == "may_duplicate: later_work"


def test_the_failure_of_an_attempts_first_write_does_not_explain_its_second(bank, clock):
    def send(call):
        with suppress(httpx.HTTPStatusError):
            call.http.post("/pay", json={"ref": call.reference, "card": "main"})
        call.http.post("/pay", json={"ref": call.reference, "card": "spare"})

    bank.script = [402, "lose the reply"]
    record = by_hand(bank, send, dedupes_for=None, failures_are_final=True).start("k")
    clock.settle(600)
    webhook(record, Rejected("It failed.", provider_ref="p1"))
    assert (stage_of(record).state, label(record), bank.paid()) == ("unknown", "may_duplicate: unproven", 1)


def test_a_repeat_may_not_use_the_key_of_a_try_that_was_turned_away(bank, clock):
    def send(call):
        bank.keys.pop("key-1", None)  # A 429 does not use its key up.
        call.http.post(
            "/pay", json={"ref": call.reference}, headers={"Idempotency-Key": f"key-{call.attempt % 2}"}
        )

    bank.script = [429, "lose the reply"]
    record = by_hand(bank, send, dedupes_for=DAY).start("k")
    clock.settle(600)
    assert (stage_of(record).state, bank.paid()) == ("unknown", 1)


def test_a_throttled_payment_is_not_retried_after_its_operation_was_replaced(bank, clock):
    api = JsonApi(
        "bank", bank.url, send="/pay", fields=Fields(reference="ref", done=["paid"]), dedupes_for=None
    )
    operation, order = Operation("payout", subject="order"), {**MONEY, "order": "o1"}
    operation.stage(
        lambda call: Accepted() if call.key == "a" else Done(), provider=api, name="payee", settles_within=DAY
    )
    operation.stage(
        lambda call: Retry(after=300) if call.attempt < 2 else api.send(call),
        provider=api,
        name="pay",
        after="payee",
        amount="amount",
        currency="currency",
    )
    first = operation.start("a", order)

    def report(outcome, source=Source.WEBHOOK):
        clock.settle(1)
        evidence.take(evidence.Report(stage_of(first, "payee").id, outcome, source))

    report(Done(), Source.PERSON)
    report(Rejected("No."), Source.PERSON)
    operation.start("b", order)
    report(Done(), Source.PERSON)
    clock.settle(600)
    assert (label(first), bank.paid()) == ("may_duplicate: later_work", 1)


def test_a_lagging_lookups_failure_with_no_id_does_not_reverse_a_later_try(bank, clock):
    def send(call):
        return Accepted(provider_ref=call.http.post("/pay", json={"ref": call.reference}).json()["id"])

    bank.script, operation = [429], Operation("payout")
    provider = Provider("bank", bank.url, dedupes_for=None, lookup_lag=3600)
    operation.stage(send, name="pay", provider=provider).lookup(lambda call: Rejected("Declined."))
    record = operation.start("k")
    clock.settle(600)
    assert (stage_of(record).state, bank.paid()) == ("unknown", 1)


def test_the_failure_of_the_first_reference_is_not_counted_again_for_the_redo(bank, clock):
    bank.script = ["fail", "lose the reply"]
    record = payout(bank, looks_up=False, failures_are_final=True).start("k", MONEY)
    clock.settle(600)
    redo_safely(record, clock)
    webhook(record, Rejected("It failed.", provider_ref="p1"))
    assert (stage_of(record).state, label(record), bank.paid()) == ("unknown", "may_duplicate: unproven", 1)


class DeclinesRepeats(Teller):
    def answer(self, status, body):
        if self.command == "POST":  # The first reply is lost, so this is the repeat.
            body = {**body, "id": "p2", "status": "failed"}
            self.server.ledger.append((self.server.clock.time(), body))
        super().answer(status, body)


@pytest.mark.parametrize(
    ("lookup", "state"),
    [({"looks_up": False}, "unknown"), ({"lookup_lag": 60, "fetch": "/pay/{provider_ref}"}, "done")],
)
def test_a_repeat_that_is_declined_does_not_explain_the_lost_first_send(bank, clock, lookup, state):
    bank.RequestHandlerClass, bank.script, bank.lag = DeclinesRepeats, ["lose the reply"], 20
    record = payout(bank, dedupes_for=DAY, failures_are_final=True, **lookup).start("k", MONEY)
    clock.settle(600)
    assert (stage_of(record).state, len(bank.ledger), bank.paid()) == (state, 2, 1)


def test_the_last_lookup_finds_a_try_that_the_provider_made_under_a_new_id(bank, clock):
    bank.script = ["fail"]
    record = payout(bank, lookup_lag=10, fetch="/pay/{provider_ref}").start("k", MONEY)
    clock.settle(600)
    bank.ledger.append((clock.time(), {**bank.ledger[0][1], "id": "p2", "status": "paid"}))
    redo_safely(record, clock)
    assert (stage_of(record).state, bank.paid()) == ("done", 1)


def test_a_second_redo_is_sent_where_the_lookup_can_ask_only_by_id(bank, clock):
    bank.script = ["fail", "fail"]
    record = payout(bank, lookup="", fetch="/pay/{provider_ref}").start("k", MONEY)
    clock.settle(600)
    redo_safely(record, clock)
    redo_safely(record, clock)
    assert (stage_of(record).state, bank.paid()) == ("done", 1)


def test_a_request_that_no_lookup_could_find_is_not_sent(bank, clock):
    fields = Fields(reference="", done=["paid"])
    api = JsonApi("bank", bank.url, send="/pay", lookup="/pay/{reference}", fields=fields, dedupes_for=None)
    record = with_lookup(api.send, api).start("k", MONEY)
    clock.settle(600)
    assert ("does not hold our reference" in stage_of(record).last_error, bank.ledger) == (True, [])


class Declines(Teller):
    """Stripe's shapes. Each intent is declined while the script lasts."""

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        number, metadata = len(self.server.things), {"reconcile_ref": form["metadata[reconcile_ref]"]}
        intent = thing("payment_intent", f"pi_{number}", metadata=metadata, latest_charge=f"ch_{number}")
        self.server.things.append(intent)
        if not self.server.script:
            return self.answer(200, intent)
        error = {"type": "card_error", "code": self.server.script.pop(), "charge": f"ch_{number}"}
        intent |= {"status": "requires_payment_method", "last_payment_error": error}
        return self.answer(402, {"error": error})

    def do_GET(self):
        named = [made for made in self.server.things if self.path.endswith(f"/{made['id']}")]
        self.answer(
            *self.server.listing(named[0] if named else {"data": self.server.things, "has_more": False})
        )


def thing(kind, name, status="succeeded", **fields):
    return {"object": kind, "id": name, "status": status, "created": 1, **MONEY, **fields}


@pytest.fixture
def stripe(bank):
    bank.RequestHandlerClass, bank.things = Declines, []
    bank.paid = lambda: sum(made["status"] == "succeeded" for made in bank.things)
    return Stripe("stripe", api_key="sk_test_dummy", base_url=bank.url)


def on_stripe(stripe, kind):
    operation, about = Operation("payout"), {"customer": "cus_1"} if kind == "charge" else {"payment": "pi_1"}
    send, find = getattr(stripe, kind), getattr(stripe, f"find_{kind}")
    money = {"amount": "amount", "currency": "currency"}
    pay = operation.stage(lambda call: send(call, **about, **MONEY), name="pay", provider=stripe, **money)
    pay.lookup(lambda call: find(call, **about))
    return operation


@pytest.mark.parametrize(("kind", "prefix"), [("refund", "re"), ("charge", "ch")])
@pytest.mark.parametrize(("retry", "state"), [("succeeded", "unknown"), ("failed", "failed")])
def test_an_adopted_failure_does_not_hide_the_old_codes_retry(
    bank, clock, stripe, kind, prefix, retry, state
):
    bank.things += [thing(kind, f"{prefix}_1", "failed"), thing(kind, f"{prefix}_2", retry)]
    record = on_stripe(stripe, kind).adopt("k", MONEY, {"pay": f"{prefix}_1"})
    clock.settle(3600)
    assert stage_of(record).state == state


@pytest.mark.parametrize(("declines", "lookup_works"), [(1, True), (1, False), (2, True), (2, False)])
def test_a_declined_intent_that_was_paid_since_is_not_charged_again(
    bank, clock, stripe, declines, lookup_works
):
    bank.script = ["card_declined"] * declines
    record = on_stripe(stripe, "charge").start("k", MONEY)
    clock.settle(600)
    if declines == 2:
        redo_safely(record, clock)
    bank.things[0] |= {"status": "succeeded", "latest_charge": "ch_new", "last_payment_error": None}
    if not lookup_works:
        bank.listing = lambda page: (500, {})
    redo_safely(record, clock)
    assert (stage_of(record).state, bank.paid()) == ("done" if lookup_works else "failed", 1)
