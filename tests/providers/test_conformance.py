from urllib.parse import urlsplit

import pytest

from reconcile import Absent, Done, Provider, Rejected
from reconcile.providers.json_api import Fields, JsonApi
from reconcile.providers.postmark import Postmark
from reconcile.providers.s3 import S3
from reconcile.providers.smtp import Smtp
from reconcile.providers.stripe import Stripe
from reconcile.providers.twilio import Twilio
from reconcile.testing.conformance import Adapter, Conformance, HttpConformance, WebhookConformance
from reconcile.testing.conformance.harness import bench_for
from tests.drills import planted
from tests.providers import deliveries
from tests.providers.deliveries import HOOKS, LOGIN, SECRET
from tests.providers.stand_ins import POSTMARK_TOKEN, TWILIO

MAIL = {"to": "buyer@example.com", "subject": "Receipt", "text": "Thank you."}
SMS = {"to": "+15005550006", "text": "It has shipped."}


def stripe_at(server):
    # localstripe ignores idempotency keys, and the suite would catch that.
    return lambda url: Stripe(
        "stripe", api_key=server.key, base_url=url, webhook_secret=SECRET, dedupes_for=None
    )


class TestStripeRefunds(HttpConformance, WebhookConformance):
    @pytest.fixture
    def adapter(self, localstripe):
        payment = localstripe.payment()
        return Adapter(
            url=localstripe.url,
            provider=stripe_at(localstripe),
            send=lambda stripe, call: stripe.refund(call, payment=payment, amount=500, currency="EUR"),
            find=lambda stripe, call: stripe.find_refund(call, payment=payment),
            effects=lambda: len(localstripe.all("refunds", payment_intent=payment)),
            delivery=lambda ours, theirs: deliveries.from_stripe(deliveries.stripe_refund(ours, theirs)),
        )


class TestStripePayments(HttpConformance):
    @pytest.fixture
    def adapter(self, localstripe):
        customer = localstripe.make("customers", description="A buyer")["id"]
        paying = {
            "amount": 500,
            "currency": "EUR",
            "customer": customer,
            "payment_method": localstripe.card(),
        }
        return Adapter(
            url=localstripe.url,
            provider=stripe_at(localstripe),
            send=lambda stripe, call: stripe.charge(call, **paying),
            find=lambda stripe, call: stripe.find_charge(call, customer=customer),
            effects=lambda: len(localstripe.all("payment_intents", customer=customer)),
        )


class TestS3(HttpConformance):
    @pytest.fixture(scope="class")
    @staticmethod
    def bucket(weed):
        made = weed.bucket()
        weed.client.put_bucket_versioning(
            Bucket=made["bucket"], VersioningConfiguration={"Status": "Enabled"}
        )
        return made

    @pytest.fixture
    def adapter(self, weed, bucket):
        return Adapter(
            url=weed.url,
            provider=lambda url: S3("files", **{**bucket, "endpoint": url}),
            send=lambda files, call: files.upload(call, f"{call.key}.txt", b"content"),
            find=lambda files, call: files.find(call, f"{call.key}.txt"),
            effects=lambda: len(
                weed.client.list_object_versions(Bucket=bucket["bucket"]).get("Versions", [])
            ),
        )


class TestSmtp(Conformance):
    @pytest.fixture
    def adapter(self, smtpd):
        return Adapter(
            url=f"smtp://127.0.0.1:{smtpd.port}",
            last_bytes=b"\r\n.\r\n",
            provider=lambda url: Smtp("smtp", host="127.0.0.1", port=urlsplit(url).port, security="none"),
            send=lambda smtp, call: smtp.send(call, **MAIL, sender="shop@example.com"),
            effects=lambda: len(smtpd.mails),
        )


class TestPostmark(HttpConformance, WebhookConformance):
    @pytest.fixture
    def adapter(self, postmark_api):
        return Adapter(
            url=postmark_api.url,
            provider=lambda url: Postmark(
                "postmark", server_token=POSTMARK_TOKEN, base_url=url, webhook_auth=LOGIN
            ),
            send=lambda postmark, call: postmark.send(call, **MAIL, sender="shop@example.com"),
            find=Postmark.find,
            effects=lambda: len(postmark_api.messages),
            delivery=deliveries.from_postmark,
            signs_body=False,
        )


class TestTwilio(HttpConformance, WebhookConformance):
    @pytest.fixture
    def adapter(self, twilio_api):
        return Adapter(
            url=twilio_api.url,
            provider=lambda url: Twilio(
                "sms", **TWILIO, base_url=url, sender="+1555", callback_url=f"{HOOKS}/sms"
            ),
            send=lambda twilio, call: twilio.send(call, **SMS),
            find=lambda twilio, call: twilio.find(call, **SMS),
            effects=lambda: len(twilio_api.messages),
            delivery=deliveries.from_twilio,
        )


def json_adapter(account, **options):
    fields = Fields(reference="ref", done=["delivered"], accepted=["accepted"], failed=["failed"])
    routes = {
        "send": "/messages",
        "lookup": "/messages?ref={reference}",
        "items": "messages",
        "fields": fields,
    }
    return Adapter(
        url=account.url,
        provider=lambda url: JsonApi("api", url, **routes, dedupes_for=3600, lookup_lag=0, **options),
        send=JsonApi.send,
        find=JsonApi.find,
        effects=lambda: len(account.effects()),
        delivery=lambda ours, theirs: deliveries.from_standard(
            {"id": theirs, "ref": ours, "status": "delivered"}
        ),
    )


class TestJsonApi(HttpConformance, WebhookConformance):
    @pytest.fixture
    def adapter(self, new_account):
        return json_adapter(new_account(dedupes_for=3600), webhook_secret=SECRET)


def retries_by_itself(api, call):
    try:
        return api.send(call)
    except Exception:
        return api.send(call)


def takes_errors_for_refusals(api, call):
    try:
        return api.send(call)
    except Exception as error:
        return Rejected(error.response.text)


class RefusedOnError(Provider):
    def __init__(self, url):
        super().__init__("api", base_url=url, dedupes_for=None)

    def classify(self, error):
        return Rejected("It said no.")


def takes_anything_for_absence(api, call):
    return call.http.get("/messages", params={"ref": call.reference}).json().get("messages") or Absent()


@pytest.mark.parametrize(
    ("flaw", "test", "arguments"),
    [
        ({}, "test_a_lost_reply_is_unknown_and_ends_with_one_effect", [False]),  # The server ignores keys.
        ({"send": retries_by_itself}, "test_nothing_retries_behind_the_engine", [500]),
        (
            {"provider": RefusedOnError, "send": planted.send, "find": None},
            "test_an_error_after_the_effect_is_not_a_failure",
            [500],
        ),
        ({"find": takes_anything_for_absence}, "test_a_lookup_that_fails_proves_nothing", [200, "{}"]),
        ({"find": lambda api, call: Done(provider_ref="any")}, "test_what_was_never_sent_is_not_found", []),
    ],
)
def test_the_suite_fails_an_adapter_that_breaks_a_promise(flaw, test, arguments, new_account, db):
    adapter = json_adapter(new_account(dedupes_for=3600 if flaw else None))
    vars(adapter).update(flaw)
    with bench_for(adapter) as bench, pytest.raises(AssertionError):
        getattr(HttpConformance(), test)(bench, *arguments)


def test_a_refusal_that_a_stage_makes_of_a_caught_500_is_not_believed(new_account, db):
    adapter = json_adapter(new_account(dedupes_for=3600))
    adapter.send = takes_errors_for_refusals
    with bench_for(adapter) as bench:
        HttpConformance().test_an_error_after_the_effect_is_not_a_failure(bench, 500)
