import json
from dataclasses import replace
from urllib.parse import parse_qsl

import pytest
import stripe as sdk

from reconcile import DefinitionError
from reconcile.models.cases import Case
from reconcile.models.webhooks import WebhookEvent
from reconcile.providers.direct import asking
from reconcile.providers.events import BadSignature
from reconcile.providers.stripe import Stripe
from reconcile.testing.proxy import HttpProxy
from tests.providers.deliveries import SECRET, deliver, from_stripe, stripe_refund
from tests.support import stage_of

MONEY = {"amount": "amount", "currency": "currency"}


@pytest.fixture
def proxy(localstripe):
    with HttpProxy(localstripe.url) as running:
        yield running


@pytest.fixture
def stripe(localstripe, proxy):
    return Stripe(
        "stripe", api_key=localstripe.key, base_url=proxy.url, webhook_secret=["whsec_newer", SECRET]
    )


@pytest.fixture
def refund(run, stripe):
    def refund(payment, amount=500, currency="EUR", adopt=None, **params):
        return run(
            stripe,
            lambda call: stripe.refund(call, payment=payment, **call.input, **params),
            lambda call: stripe.find_refund(call, payment=payment),
            {"amount": amount, "currency": currency},
            adopt=adopt,
            **MONEY,
        )

    return refund


@pytest.fixture
def charge(run, stripe, localstripe):
    def charge(number, within=46 * 86_400, **params):
        card = localstripe.card(number)
        return run(
            stripe,
            lambda call: stripe.charge(call, **call.input, payment_method=card, **params),
            stripe.find_charge,
            {"amount": 500, "currency": "EUR"},
            within=within,
            **MONEY,
        )

    return charge


def test_a_request_is_what_stripes_own_library_would_send(refund, localstripe, proxy):
    payment = localstripe.payment()
    stage = refund(payment, metadata={"note": "a&b=ü"})
    client = sdk.StripeClient(localstripe.key, base_addresses={"api": proxy.url}, max_network_retries=0)
    metadata = {"note": "a&b=ü", "reconcile_ref": stage.reference}
    client.v1.refunds.create(
        {"payment_intent": payment, "amount": 500, "metadata": metadata}, {"idempotency_key": stage.reference}
    )
    ours, theirs = (
        (
            each.path,
            sorted(parse_qsl(each.body.decode())),
            each.headers["Authorization"],
            each.headers["Idempotency-Key"],
        )
        for each in proxy.requests("POST")
    )
    assert ours == theirs


def test_a_lookup_lists_every_page_and_never_searches(refund, localstripe, proxy):
    payment = localstripe.payment()
    for _ in range(101):
        localstripe.make("refunds", payment_intent=payment, amount=1, **{"metadata[reconcile_ref]": "other"})
    last = localstripe.all("refunds", payment_intent=payment)[-1]["id"]
    localstripe.make(f"refunds/{last}", **{"metadata[reconcile_ref]": "old-1"})
    stage = refund(payment, 1, adopt="old-1")
    assert (stage.state, stage.provider_ref) == ("done", last)
    assert [each.path.partition("?")[0] for each in proxy.requests()] == ["/v1/refunds"] * 2

    proxy.script("answer", None, path="starting_after", status=500)
    assert refund(payment, adopt="never").state == "unknown"


def test_adopted_work_is_not_proven_absent_beside_a_refund_without_a_reference(refund, localstripe, proxy):
    payment = localstripe.payment()
    theirs = localstripe.make("refunds", payment_intent=payment, amount=500)["id"]
    stage = refund(payment, adopt="an-old-key")
    assert stage.state == "unknown"
    assert [each["provider_ref"] for each in stage.evidence.latest("id").details["likely"]] == [theirs]
    assert refund(payment, adopt=theirs).state == "done"
    assert proxy.requests("POST") == []


@pytest.mark.parametrize("exists", [True, False])
def test_work_adopted_by_a_charges_id_is_looked_for_as_that_charge(run, stripe, localstripe, exists):
    customer = localstripe.make("customers")["id"]
    source = localstripe.card()
    localstripe.make(f"payment_methods/{source}/attach", customer=customer)
    made = localstripe.make("charges", amount=500, currency="eur", customer=customer, source=source)
    stage = run(
        stripe,
        lambda call: None,
        lambda call: stripe.find_charge(call, customer=customer),
        {"amount": 500, "currency": "EUR"},
        adopt=made["id"] if exists else "ch_mistyped",
        **MONEY,
    )
    assert stage.state == ("done" if exists else "unknown")


def test_two_refunds_under_one_reference_call_a_person(refund, localstripe):
    payment = localstripe.payment()
    for _ in range(2):
        localstripe.make(
            "refunds", payment_intent=payment, amount=500, **{"metadata[reconcile_ref]": "twice"}
        )
    assert refund(payment, adopt="twice").concern == "duplicate"


@pytest.mark.parametrize(
    ("currency", "ours", "theirs"),
    [
        ("JPY", 500, 500),
        ("KWD", 1250, 1250),
        ("HUF", 500, 500),
        ("ISK", 5, 500),
        ("UGX", 5, 500),
        ("MGA", 500, 5),
    ],
)
def test_amounts_go_in_stripes_units_and_come_back_in_ours(currency, ours, theirs, refund, localstripe):
    payment = localstripe.payment(currency=currency.lower())
    assert refund(payment, ours, currency).state == "done"
    assert [each["amount"] for each in localstripe.all("refunds", payment_intent=payment)] == [theirs]


@pytest.mark.parametrize(("amount", "currency"), [(550, "MGA"), (0, "EUR"), (-1, "EUR")])
def test_an_amount_that_stripe_cannot_take_is_not_sent(amount, currency, refund, proxy):
    assert (refund("pi_1", amount, currency).state, proxy.requests()) == ("failed", [])


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, {"type": "idempotency_error"}, "unknown"),
        (409, {"code": "idempotency_key_in_use"}, "unknown"),
        (400, {"code": "rate_limit"}, "retry"),
        (401, {"type": "invalid_request_error"}, "retry"),
        (429, {"code": "lock_timeout"}, "retry"),
        (500, {"type": "api_error"}, "unknown"),
        (400, {"code": "charge_already_refunded"}, "rejected"),
    ],
)
def test_only_a_true_refusal_is_a_failure(status, error, kind, refund, localstripe, proxy):
    proxy.script("answer", status=status, body=json.dumps({"error": error}), headers={"Request-Id": "req_1"})
    first = refund(localstripe.payment()).evidence.earliest("id")
    assert (first.kind, first.request_id) == (kind, "req_1")


@pytest.mark.parametrize(
    ("number", "params", "state", "concern"),
    [
        ("4242424242424242", {}, "done", ""),
        ("4242424242424242", {"capture_method": "manual"}, "done", ""),
        ("4000000000000341", {}, "failed", "rejected"),
        ("4000002760003184", {}, "unknown", "overdue"),  # It waits for the customer, who never comes.
    ],
)
@pytest.mark.parametrize("lost", [False, True])
def test_a_payment_ends_the_same_whether_or_not_its_reply_is_lost(
    number, params, state, concern, lost, charge, proxy
):
    if lost:
        proxy.script("drop_reply", method="POST")
    stage = charge(number, **params)
    assert (stage.state, stage.concern, len(proxy.requests("POST"))) == (state, concern, 1)


def test_a_declined_intent_that_is_paid_later_becomes_done(charge, stripe):
    stage = charge("4000000000000341")
    intent = {**stripe_refund(stage.reference, "pi_1"), "object": "payment_intent"}
    declined = {"status": "requires_payment_method", "last_payment_error": {"charge": "ch_1"}}
    deliver(stripe, from_stripe({**intent, **declined}, type="payment_intent.payment_failed"))
    deliver(stripe, from_stripe({**intent, "status": "processing"}, type="payment_intent.created"))
    assert stage_of(stage.operation).state == "failed"
    deliver(stripe, from_stripe({**intent, "latest_charge": "ch_2"}, type="payment_intent.succeeded"))
    assert (stage_of(stage.operation).state, stage_of(stage.operation).concern) == ("done", "")


EVENT = stripe_refund("rc1", "re_ü")


def with_header(change):
    delivery = from_stripe(EVENT)
    return replace(delivery, headers={"stripe-signature": change(delivery.headers["stripe-signature"])})


DELIVERIES = {
    "genuine": (True, lambda: from_stripe(EVENT)),
    "newer secret": (True, lambda: from_stripe(EVENT, "whsec_newer")),
    "four minutes old": (True, lambda: from_stripe(EVENT, age=200)),
    "among other signatures": (True, lambda: with_header(lambda h: h.replace(",", ",v1=00,v0=11,"))),
    "stale": (False, lambda: from_stripe(EVENT, age=301)),
    "another secret": (False, lambda: from_stripe(EVENT, "whsec_other")),
    "only the test scheme": (False, lambda: with_header(lambda h: h.replace("v1=", "v0="))),
    "another time": (False, lambda: with_header(lambda h: h.replace("t=1", "t=2"))),
    "altered": (False, lambda: replace(each := from_stripe(EVENT), body=each.body.replace(b"500", b"900"))),
}


@pytest.mark.parametrize("case", DELIVERIES)
def test_verification_agrees_with_stripes_own_library(case):
    genuine, delivery = DELIVERIES[case][0], DELIVERIES[case][1]()
    webhook = Stripe(
        "stripe", api_key="sk_test_x", webhook_secret=["whsec_newer", SECRET], base_url=""
    ).webhook
    secret = "whsec_newer" if case == "newer secret" else SECRET
    verifiers = [
        lambda: webhook.verify(delivery),
        lambda: sdk.Webhook.construct_event(delivery.body, delivery.headers["stripe-signature"], secret),
    ]
    verdicts = []
    for verify in verifiers:
        try:
            verify()
            verdicts.append(True)
        except (BadSignature, sdk.SignatureVerificationError):
            verdicts.append(False)
    assert verdicts == [genuine, genuine]


def test_an_event_about_anything_else_concerns_no_stage(stripe):
    (event,) = stripe.webhook.events(
        from_stripe({"object": "customer", "id": "cus_1"}, type="customer.created")
    )
    assert event.outcome is None


@pytest.mark.parametrize(
    ("key", "live", "page"),
    [
        ("sk_live_dummy", True, "com/refunds"),
        ("rk_live_dummy", True, "com/refunds"),
        ("sk_test_x", None, "com/test/refunds"),
    ],
)
def test_the_key_tells_the_mode(key, live, page):
    stripe = Stripe("stripe", api_key=key, base_url="")
    assert (stripe.live, stripe.dashboard_url("re_1")) == (live, f"https://dashboard.stripe.{page}/re_1")


def test_a_connected_account_is_named_in_calls_and_links():
    stripe = Stripe(
        "stripe", api_key="sk_test_x", connected_account="acct_1", webhook_secret=SECRET, base_url=""
    )
    assert stripe.headers["Stripe-Account"] == stripe.account == "acct_1"
    assert stripe.dashboard_url("ch_1") == "https://dashboard.stripe.com/acct_1/test/payments/ch_1"
    (own,) = stripe.webhook.events(from_stripe(EVENT))
    assert own.outcome.account != stripe.account


def test_a_wrong_kind_of_key_is_named_and_an_empty_secret_opens_no_route():
    with pytest.raises(DefinitionError, match="secret"):
        Stripe("stripe", api_key="pk_test_x")
    assert Stripe("stripe", api_key="sk_test_x", webhook_secret="", base_url="").webhook is None


def test_an_intent_that_we_know_is_no_answer_about_another_reference(charge, stripe):
    stage = charge("4242424242424242")

    def found(reference):
        with asking(stripe, reference) as call:
            return stripe.find_charge(replace(call, results={call.stage: stage.result}, started_at=1))

    assert (found(stage.reference).kind, found("rc_of_a_redo").kind) == ("done", "absent")


def test_without_a_key_already_refunded_may_be_the_answer_to_a_repeat(refund, stripe, localstripe, proxy):
    stripe.dedupes_for = None
    proxy.script("answer", status=400, body=json.dumps({"error": {"code": "charge_already_refunded"}}))
    assert refund(localstripe.payment()).evidence.earliest("id").kind == "unknown"


def cases():
    return [(case.reason, case.operation_id) for case in Case.objects.open()]


def test_a_dispute_opens_a_case_and_the_charge_stays_done(charge, stripe):
    charge("4242424242424242")
    stage = charge("4242424242424242")

    def tell(kind, status):
        dispute = {"object": "dispute", "id": "du_1", "charge": stage.provider_ref, "status": status}
        assert deliver(stripe, from_stripe(dispute, type=f"charge.dispute.{kind}")) == 200

    tell("created", "needs_response")
    tell("funds_withdrawn", "needs_response")
    assert cases() == [("disputed", stage.operation_id)]
    tell("closed", "lost")
    assert cases() == [("disputed", stage.operation_id)] * 2
    assert stage_of(stage.operation).state == "done"


@pytest.mark.parametrize(
    ("event", "opens"),
    [
        ({"type": "refund.updated", "before": {"status": "succeeded"}}, True),
        ({"type": "refund.updated"}, True),
        ({"type": "v1.refund.requires_action"}, True),
        ({"type": "refund.created"}, False),  # A late copy of how it began.
    ],
)
def test_a_refund_that_waits_for_the_customer_again_opens_a_case(event, opens, refund, stripe, localstripe):
    stage = refund(localstripe.payment())
    deliver(
        stripe, from_stripe(stripe_refund(stage.reference, stage.provider_ref, "requires_action"), **event)
    )
    assert cases() == [("returned", stage.operation_id)] * opens


def test_a_new_refund_that_waits_for_the_customer_opens_no_case(run, stripe, proxy):
    waiting = stripe_refund("", "re_1", "requires_action")
    proxy.script("answer", status=200, body=json.dumps(waiting))
    stage = run(
        stripe, lambda call: stripe.refund(call, payment="ch_1", amount=500, currency="EUR"), within=1
    )
    deliver(stripe, from_stripe(waiting))
    assert cases() == []
    deliver(stripe, from_stripe(waiting, before={"status": "succeeded"}))  # Before the news of its success.
    assert cases() == [("returned", stage.operation_id)]


def test_a_thin_event_has_its_stage_looked_up_or_is_shown(refund, stripe, localstripe, proxy, clock):
    stage = refund(localstripe.payment())
    page = {"data": [stripe_refund(stage.reference, stage.provider_ref, "failed")], "has_more": False}
    proxy.script("answer", None, status=200, body=json.dumps(page))
    for name in (stage.provider_ref, "re_other"):
        deliver(stripe, from_stripe({"id": name, "type": "refund", "url": "/"}, type="v1.refund.failed"))
    clock.settle(within=1)
    assert cases() == [("reversed", stage.operation_id)]
    assert WebhookEvent.objects.get(status="unmatched").provider_ref == "re_other"


def test_an_intent_that_fails_with_no_charge_is_failed_until_it_is_paid(charge, stripe):
    stage = charge("4000002760003184", within=1)
    intent = {**stripe_refund(stage.reference, "pi_1"), "object": "payment_intent"}
    failed = {"status": "requires_payment_method", "last_payment_error": {"code": "authentication_failure"}}
    deliver(stripe, from_stripe({**intent, **failed}, type="payment_intent.payment_failed"))
    assert stage_of(stage.operation).state == "failed"
    deliver(stripe, from_stripe({**intent, "latest_charge": "ch_2"}, type="payment_intent.succeeded"))
    assert (stage_of(stage.operation).state, cases()) == ("done", [])


@pytest.mark.parametrize(
    ("kind", "status", "state"),
    [("failed", "failed", "failed"), ("expired", "succeeded", "failed"), ("refunded", "succeeded", "done")],
)
def test_a_charges_own_events_are_read(kind, status, state, charge, stripe):
    stage = charge("4242424242424242", capture_method="manual")
    thing = {**stripe_refund(stage.reference, stage.provider_ref, status), "object": "charge"}
    deliver(stripe, from_stripe(thing, type=f"charge.{kind}"))
    assert stage_of(stage.operation).state == state


def test_news_of_a_refund_that_cannot_be_read_is_refused(stripe, db):
    assert deliver(stripe, from_stripe({}, type="refund.failed")) == 422
