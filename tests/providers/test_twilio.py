import time
from dataclasses import replace
from itertools import permutations
from urllib.parse import parse_qsl

import pytest
from twilio.request_validator import RequestValidator
from twilio.rest import Client

from reconcile.models.webhooks import WebhookEvent
from reconcile.providers.events import BadSignature
from reconcile.providers.twilio import Twilio
from reconcile.testing.proxy import HttpProxy
from tests.providers.deliveries import HOOKS, deliver, from_twilio
from tests.providers.stand_ins import TWILIO
from tests.support import stage_of

TO, TEXT, SENDER = "+15005550006", "It has shipped & is on its way ✓", "+15005550001"


@pytest.fixture
def proxy(twilio_api):
    with HttpProxy(twilio_api.url) as running:
        yield running


@pytest.fixture
def twilio(proxy):
    return Twilio("sms", **TWILIO, base_url=proxy.url, sender=SENDER, callback_url=f"{HOOKS}/sms")


@pytest.fixture
def send(run, twilio):
    def send(to=TO, within=86_400, **fields):
        return run(
            twilio,
            lambda call: twilio.send(call, to=to, text=TEXT, **fields),
            lambda call: twilio.find(call, to=to, text=TEXT),
            within=within,
        )

    return send


def test_a_request_is_what_twilios_own_library_would_send(send, twilio_api):
    media = ["https://example.com/1.png", "https://example.com/2.png"]
    stage = send(MediaUrl=media)
    client = Client(*TWILIO.values())
    client.api.base_url = twilio_api.url
    callback = f"{HOOKS}/sms?reconcile_ref={stage.reference}#rc=5&rp=all"
    client.messages.create(to=TO, from_=SENDER, body=TEXT, media_url=media, status_callback=callback)
    assert twilio_api.forms[0] == twilio_api.forms[1]
    assert (stage.state, stage.evidence.earliest("id").request_id) == ("done", "RQ1")


def test_a_likely_match_is_shown_and_is_never_proof(send, proxy, twilio, twilio_api):
    twilio_api.add(TO, TEXT, at=time.time() - 86_400)
    twilio_api.add(TO, "Another text")
    twilio_api.add(TO, TEXT, direction="inbound")
    proxy.script("drop_reply")
    stage = send()
    ours = twilio_api.messages[-1]["sid"]
    assert (stage.state, stage.concern, stage.provider_ref, len(twilio_api.forms)) == (
        "unknown",
        "unknown",
        "",
        1,
    )
    assert [each["provider_ref"] for each in stage.evidence.latest("id").details["likely"]] == [ours]
    assert TEXT not in str(list(stage.evidence.values()))

    assert deliver(twilio, from_twilio(stage.reference, ours)) == 200  # The callback's URL is proof.
    assert stage_of(stage.operation).state == "done"


@pytest.mark.parametrize("order", list(permutations(["queued", "sent", "delivered"])))
def test_delivered_stands_whatever_arrives_after_it(order, send, twilio):
    stage = send(within=1)
    for status in order:
        deliver(twilio, from_twilio(stage.reference, stage.provider_ref, status))
    assert stage_of(stage.operation).state == "done"


@pytest.mark.parametrize(
    ("status", "done_when", "state", "concern"),
    [
        ("sent", "delivered", "unknown", "overdue"),
        ("sent", "sent", "done", ""),
        ("undelivered", "sent", "failed", "reversed"),
    ],
)
def test_without_a_callback_the_message_is_polled(
    status, done_when, state, concern, send, twilio, twilio_api
):
    twilio_api.later, twilio.done_when = status, done_when
    stage = send()
    assert (stage.state, stage.concern) == (state, concern)


def test_a_refusal_keeps_its_code_and_not_the_number(send):
    assert send("5550100").last_error == "Twilio refused it with error 21211."


def test_another_accounts_event_changes_nothing(send, twilio):
    stage = send(within=1)
    deliver(twilio, from_twilio(stage.reference, stage.provider_ref, AccountSid="AC" + "1" * 32))
    assert (stage_of(stage.operation).state, WebhookEvent.objects.get().status) == ("accepted", "unmatched")


GENUINE = from_twilio("rc1", "SM1", Body="ü + &", Empty="")


@pytest.mark.parametrize(
    ("genuine", "delivery"),
    [
        (True, GENUINE),
        (True, from_twilio("rc1", "SM1", algorithm="HMAC_SHA256")),
        (
            True,
            replace(
                from_twilio("rc1", "SM1", url=HOOKS.replace(".com", ".com:443") + "/sms"), url=GENUINE.url
            ),
        ),
        (False, replace(GENUINE, url=GENUINE.url.replace("rc1", "rc2"))),
        (False, replace(GENUINE, body=GENUINE.body.replace(b"delivered", b"failed"))),
        (False, replace(GENUINE, body=GENUINE.body + b"&ErrorCode=1")),
        (False, from_twilio("rc1", "SM1", secret="another-token")),
        (
            False,
            replace(
                GENUINE, headers={**GENUINE.headers, "x-twilio-webhooks-signature-settings": "algorithm=NONE"}
            ),
        ),
    ],
)
def test_verification_agrees_with_twilios_own_library(genuine, delivery):
    algorithm = delivery.headers.get("x-twilio-webhooks-signature-settings", "").rpartition("=")[2]
    form = dict(parse_qsl(delivery.body.decode(), keep_blank_values=True))
    signature = delivery.headers["x-twilio-signature"]
    assert (
        RequestValidator(TWILIO["auth_token"]).validate(delivery.url, form, signature, algorithm) is genuine
    )
    webhook = Twilio("sms", **TWILIO, base_url="").webhook
    if genuine:
        webhook.verify(delivery)
    else:
        with pytest.raises(BadSignature):
            webhook.verify(delivery)


def test_credentials_are_live_unless_said_otherwise():
    assert Twilio("real", **TWILIO).live
    assert not Twilio("test", **TWILIO, live=False).live


def test_a_status_under_its_older_name_is_read_and_a_callback_without_one_is_refused(send, twilio):
    stage = send(within=1)
    assert deliver(twilio, from_twilio(stage.reference, stage.provider_ref, "")) == 422
    assert deliver(twilio, from_twilio(stage.reference, stage.provider_ref, "", SmsStatus="delivered")) == 200
    assert stage_of(stage.operation).state == "done"
