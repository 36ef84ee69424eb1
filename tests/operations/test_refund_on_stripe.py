"""The refund on localstripe, which ignores idempotency keys and allows over-refunds, so hides nothing."""

import threading

import pytest
from django.db import connection
from django.utils import timezone

from operations.providers import mail
from operations.refund import checking
from operations.refund.models import LedgerEntry
from reconcile.engine import claims, redo, results
from reconcile.models.cases import Case
from reconcile.models.webhooks import WebhookEvent
from reconcile.testing.proxy import HttpProxy
from reconcile.worker import inline, perform
from tests.operations.refunds import asked, declare_again, new_payment, totals
from tests.providers.deliveries import SECRET, deliver, from_stripe, stripe_refund
from tests.providers.servers import localstripe  # noqa: F401
from tests.support import stage_of


class Shop:
    def __init__(self, server, proxy, post):
        self.server, self.proxy, self.post, self.since = server, proxy, post, timezone.now()
        declared = declare_again()
        self.refund, self.stripe = declared.refund, declared.payments

    def start(self, amount=500, currency="EUR"):
        self.payment = new_payment(100_000, currency, self.server.payment(100_000, currency.lower()))
        self.record = self.refund.start("r", asked(self.payment, amount), "acme")

    @property
    def pay(self):
        return stage_of(self.record, "pay")

    def made(self):
        return self.server.all("refunds", payment_intent=self.payment.provider_ref)

    def call_without_recording(self):
        results.report(perform.perform(claims.claim_stage(stage_of(self.record, "hold").id)))
        return perform.perform(claims.claim_stage(self.pay.id))

    def event(self, status="succeeded", thing=None, **event):
        refund = stripe_refund(self.pay.reference, self.made()[0]["id"], status)
        assert deliver(self.stripe, from_stripe({**refund, **(thing or {})}, **event)) == 200

    def breaks(self):
        return [
            *checking.in_the_books(self.refund),
            *checking.at_the_provider(self.refund, self.stripe, self.since),
        ]


@pytest.fixture
def shop(localstripe, connect, set_options):  # noqa: F811
    with HttpProxy(localstripe.url) as proxy:
        set_options(STRIPE={"api_key": localstripe.key, "base_url": proxy.url, "webhook_secret": SECRET})
        yield Shop(localstripe, proxy, connect(mail))


@pytest.fixture
def in_doubt(shop, clock):
    def lose_reply(**refund):
        shop.proxy.script("drop_reply", method="POST")
        shop.start(**refund)
        inline.run_due(shop.record.id)
        assert shop.pay.state == "unknown"

    return lose_reply


def test_a_refund_whose_reply_is_lost_is_made_once_and_never_called_failed(shop, in_doubt, clock):
    in_doubt()
    shop.record.refresh_from_db()
    assert (shop.record.user_status, totals(shop.payment), shop.post.effects()) == (
        "processing",
        (500, 0),
        [],
    )
    clock.settle()
    assert list(shop.pay.evidence.order_by("id").values_list("source", "state_after")) == [
        ("reply", "unknown"),
        ("lookup", "done"),
    ]
    assert [each["amount"] for each in shop.made()] == [500]
    assert (totals(shop.payment), len(shop.post.effects()), shop.breaks()) == ((0, 500), 1, [])


def test_a_refund_that_got_a_5xx_stays_unknown_and_keeps_its_hold_though_it_is_not_found(shop, clock):
    shop.proxy.script("answer", None, method="POST", status=500)
    shop.start()
    clock.settle(within=1800)
    assert shop.pay.evidence.filter(kind="absent").count() > 1
    assert (shop.pay.state, totals(shop.payment), shop.made()) == ("unknown", (500, 0), [])
    assert redo.assess_redo(shop.pay, clock.time()).why == "error_open"


def test_a_webhook_before_the_reply_is_kept_and_matched_once_the_id_is_known(shop, clock):
    shop.start()
    reply = shop.call_without_recording()
    shop.event("failed", {"metadata": {}})
    assert (WebhookEvent.objects.get().status, shop.pay.state) == ("unmatched", "sending")
    results.report(reply)
    clock.sleep(5)
    clock.settle()
    assert (WebhookEvent.objects.get().status, shop.pay.concern) == ("applied", "reversed")
    assert totals(shop.payment) == (0, 0)


def test_a_reply_and_a_webhook_at_once_post_and_notify_once(shop, transactional_db):
    shop.start()
    reply, gate = shop.call_without_recording(), threading.Barrier(2)

    def arrive(evidence):
        gate.wait()
        evidence()
        inline.run_due(shop.record.id, wait=30)
        connection.close()

    threads = [
        threading.Thread(target=arrive, args=[each]) for each in (shop.event, lambda: results.report(reply))
    ]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert sorted(shop.pay.evidence.values_list("source", flat=True)) == ["reply", "webhook"]
    assert (totals(shop.payment), LedgerEntry.objects.count(), len(shop.post.effects())) == ((0, 500), 2, 1)


@pytest.mark.parametrize("order", [("pending", "succeeded"), ("succeeded", "pending")])
def test_two_events_of_the_same_second_give_done_in_any_order(order, shop, in_doubt, clock):
    in_doubt()
    for status in order:
        shop.event(status)
    inline.run_due(shop.record.id)
    assert (shop.pay.state, totals(shop.payment)) == ("done", (0, 500))


def test_a_refund_that_fails_days_later_is_reversed_in_the_ledger_with_a_case(shop, clock):
    shop.start()
    clock.settle()
    clock.sleep(4 * 86_400)
    shop.event("failed", {"failure_reason": "expired_or_canceled_card"}, type="refund.failed")
    shop.event("succeeded")  # A late copy of the first news.
    clock.settle()
    assert (shop.pay.state, totals(shop.payment)) == ("failed", (0, 0))
    assert "expired_or_canceled_card" in shop.pay.last_error
    assert sorted(LedgerEntry.objects.values_list("reversal", "account", "amount")) == [
        (False, "provider", -500),
        (False, "refunds", 500),
        (True, "provider", 500),
        (True, "refunds", -500),
    ]
    assert Case.objects.open().get().reason == "reversed"


@pytest.mark.parametrize("status", ["succeeded", "failed"])
@pytest.mark.parametrize(
    "foreign", [{"livemode": False}, {"account": "acct_other"}], ids=["test_mode", "account"]
)
def test_in_production_a_test_mode_event_or_another_accounts_changes_nothing(foreign, status, shop, in_doubt):
    in_doubt()
    shop.event(status, **foreign)
    assert (shop.pay.state, totals(shop.payment)) == ("unknown", (500, 0))
    assert WebhookEvent.objects.get().status == "unmatched"


def test_outside_production_it_is_the_live_event_that_changes_nothing(configure, shop, in_doubt):
    configure(ENVIRONMENT="staging")
    in_doubt()
    shop.event(livemode=True)
    assert shop.pay.state == "unknown"
    shop.event(livemode=False)
    assert shop.pay.state == "done"


@pytest.mark.parametrize(
    "told", [{"amount": 50_000, "currency": "jpy"}, {"amount": 499, "currency": "jpy"}, {"currency": "usd"}]
)
def test_500_yen_reported_as_anything_else_is_a_mismatch_and_keeps_its_hold(told, shop, in_doubt, clock):
    in_doubt(amount=500, currency="JPY")
    shop.event(thing=told)
    clock.settle()
    assert (shop.pay.state, Case.objects.open().get().reason) == ("missing", "mismatch")
    assert "done" not in shop.pay.evidence.values_list("state_after", flat=True)
    assert (totals(shop.payment), shop.post.effects()) == ((500, 0), [])


def test_the_check_finds_a_refund_made_in_the_dashboard(shop, clock):
    shop.start()
    clock.settle()
    theirs = shop.server.make("refunds", payment_intent=shop.payment.provider_ref, amount=700)["id"]
    assert shop.breaks() == [
        f"The provider has refund {theirs} of €7.00 on payment {shop.payment}, which is not in the books."
    ]
