"""The examples run as written, but with each adapter pointed at a server on loopback."""

from functools import partial

import pytest

from reconcile.providers import postmark, s3, smtp, stripe, twilio
from reconcile.providers.matrix import matrix
from tests.manual import examples, page
from tests.providers.deliveries import SECRET
from tests.providers.stand_ins import POSTMARK_TOKEN, TWILIO


@pytest.fixture
def point(monkeypatch):
    return lambda module, name, **local: monkeypatch.setattr(
        module, name, partial(getattr(module, name), **local)
    )


@pytest.fixture
def follow(clock):
    def follow(name, operation, input, **names):
        exec(*examples(name), names)
        record = names[operation].start("k", input)
        clock.settle()
        assert set(record.states().values()) == {"done"}

    return follow


def test_the_matrix_is_current():
    assert matrix() in page("providers.md"), (
        "Paste the output of `python -m reconcile.providers.matrix` into providers.md."
    )


def test_the_stripe_example_refunds(point, follow, localstripe):
    point(stripe, "Stripe", base_url=localstripe.url)
    asked = {"payment": localstripe.payment(), "amount": 500, "currency": "EUR"}
    follow("stripe.md", "goodwill", asked, STRIPE_KEY=localstripe.key, STRIPE_WEBHOOK_SECRET=SECRET)
    assert len(localstripe.all("refunds", payment_intent=asked["payment"])) == 1


@pytest.mark.long
def test_the_s3_example_stores(point, follow, weed):
    point(s3, "S3", endpoint=weed.url)
    made = weed.bucket()
    follow(
        "s3.md",
        "archive",
        {"text": "Due"},
        BUCKET=made["bucket"],
        S3_KEY=made["access_key"],
        S3_SECRET=made["secret_key"],
    )
    assert weed.content(made["bucket"], "invoices/k.txt") == b"Due"


def test_the_smtp_example_sends_one_mail(point, follow, start_smtpd):
    server = start_smtpd(auth_require_tls=False, auth_callback=lambda *login: True)
    point(smtp, "Smtp", port=server.port, security="none")
    follow("smtp.md", "packing", {}, SMTP_HOST="127.0.0.1", SMTP_PASSWORD="dummy-password")
    assert len(server.mails) == 1


def test_the_postmark_example_sends_one_mail(point, follow, postmark_api):
    point(postmark, "Postmark", base_url=postmark_api.url)
    follow("postmark.md", "shipped", {"email": "buyer@example.com"}, POSTMARK_TOKEN=POSTMARK_TOKEN)
    assert len(postmark_api.messages) == 1


def test_the_twilio_example_sends_one_text(point, follow, twilio_api):
    point(twilio, "Twilio", base_url=twilio_api.url)
    names = {"TWILIO_SID": TWILIO["account_sid"], "TWILIO_TOKEN": TWILIO["auth_token"]}
    follow("twilio.md", "arrived", {"phone": "+15005550006"}, **names)
    assert len(twilio_api.messages) == 1


def test_the_json_example_finds_its_lost_payout(follow, new_account):
    account = new_account()
    account.script("drop_reply")
    follow(
        "json-api.md",
        "payout",
        {"amount": 500, "currency": "EUR"},
        BANK_URL=account.url,
        BANK_KEY="dummy-key",
    )
    assert len(account.effects()) == 1


exec(*examples("providers.md"), _example := {"__name__": __name__})


class TestTheManualsAdapter:
    """Two of its tests, since its fixture starts a server for each."""

    adapter, bench = _example["TestBank"].adapter, _example["TestBank"].bench
    test_sending = _example["TestBank"].test_one_send_makes_one_effect_and_names_it
    test_looking = _example["TestBank"].test_what_was_never_sent_is_not_found
