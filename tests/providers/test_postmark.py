import json

import pytest

from reconcile import DefinitionError, ReconcileError
from reconcile.models.cases import Case
from reconcile.models.webhooks import WebhookEvent
from reconcile.providers.direct import asking
from reconcile.providers.postmark import Postmark
from reconcile.testing.proxy import HttpProxy
from tests.providers.deliveries import LOGIN, deliver, from_postmark
from tests.providers.stand_ins import POSTMARK_TOKEN
from tests.support import stage_of


@pytest.fixture
def proxy(postmark_api):
    with HttpProxy(postmark_api.url) as running:
        yield running


@pytest.fixture
def postmark(proxy):
    options = {"server_id": 23, "webhook_auth": LOGIN, "sender": "shop@example.com"}
    return Postmark("postmark", server_token=POSTMARK_TOKEN, base_url=proxy.url, **options)


@pytest.fixture
def send(run, postmark):
    def send(to="Buyer <buyer@example.com>", within=3 * 86_400, **fields):
        fields = fields or {"subject": "Hi", "text": "Hello"}
        return run(postmark, lambda call: postmark.send(call, to=to, **fields), postmark.find, within=within)

    return send


def test_a_lost_reply_is_found_by_our_reference(send, proxy, postmark, postmark_api):
    proxy.script("drop_reply")
    stage = send()
    (message,) = postmark_api.messages
    assert (stage.state, stage.provider_ref) == ("done", message["MessageID"])
    assert postmark.dashboard_url(stage.provider_ref).endswith(
        f"/23/streams/outbound/messages/{stage.provider_ref}"
    )


def test_a_search_that_lags_proves_nothing(send, proxy, postmark_api):
    postmark_api.indexed = False
    assert send().concern == "overdue"
    proxy.script("drop_reply", method="POST")
    assert (send().concern, len(postmark_api.messages)) == ("unknown", 2)


@pytest.mark.parametrize(
    ("events", "bounce", "state"),
    [
        (["Delivered", "Bounced"], "HardBounce", "failed"),
        (["Delivered", "Bounced"], "AutoResponder", "done"),
        (["Transient", "Bounced"], "SoftBounce", "failed"),
        (["Delivered", "Bounced"], "SoftBounce", "unknown"),
        (["Bounced"], "Transient", "unknown"),
    ],
)
def test_a_lookup_takes_only_a_final_bounce_for_failure(events, bounce, state, send, postmark_api):
    postmark_api.events, postmark_api.bounce = events, bounce
    assert send().state == state


@pytest.mark.parametrize("order", [("Delivery", "Bounce"), ("Bounce", "Delivery")])
def test_a_mail_that_is_accepted_and_bounces_is_reversed_with_a_case(
    order, send, postmark, postmark_api, clock
):
    stage = send(within=1)
    assert stage.state == "accepted"
    deliver(postmark, from_postmark(stage.reference, stage.provider_ref, "Bounce", Type="Transient", ID=1))
    assert stage_of(stage.operation).state == "accepted"
    for kind in order:
        assert (
            deliver(
                postmark, from_postmark(stage.reference, stage.provider_ref, kind, Type="HardBounce", ID=2)
            )
            == 200
        )
    postmark_api.events = ["Delivered", "Bounced"]
    clock.settle(within=60)
    assert stage_of(stage.operation).state == "failed"
    assert Case.objects.open().get(stage=stage).reason == "reversed"


def test_an_event_with_the_wrong_password_or_of_another_server_changes_nothing(send, postmark):
    stage = send(within=1)
    assert deliver(postmark, from_postmark(stage.reference, stage.provider_ref, login="hooks:guess")) == 401
    assert deliver(postmark, from_postmark(stage.reference, stage.provider_ref, ServerID=24)) == 200
    assert (stage_of(stage.operation).state, WebhookEvent.objects.get().status) == ("accepted", "unmatched")


def test_a_refusal_keeps_its_code_and_not_the_address(send):
    assert send("inactive@example.com").last_error == "Postmark refused it with error code 406."


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (422, {"ErrorCode": 100}, "retry"),
        (200, {"MessageID": "m-1"}, "accepted"),
        (200, {"ErrorCode": 0}, "unknown"),
    ],
)
def test_maintenance_is_waited_out_and_a_200_needs_an_id(status, body, kind, send, proxy):
    proxy.script("answer", status=status, body=json.dumps(body))
    assert send(within=0.1).evidence.earliest("id").kind == kind


@pytest.mark.parametrize(
    "fields",
    [
        {"to": "a@example.com, b@example.com"},
        {"to": ["a@example.com"]},
        {"Bcc": "b@example.com"},
        {"cc": "b@example.com"},
        {"to": "a@example.com; b@example.com,"},
    ],
)
def test_more_than_one_recipient_is_refused_unsent(fields, send, proxy):
    assert (send(**fields).state, proxy.requests()) == ("failed", [])


def test_a_template_keeps_the_callers_metadata(send, postmark_api):
    stage = send(TemplateAlias="receipt", TemplateModel={}, Metadata={"order": "7"})
    (message,) = postmark_api.messages
    assert (message["path"], message["Metadata"]) == (
        "/email/withTemplate",
        {"order": "7", "reconcile_ref": stage.reference},
    )


def test_a_token_is_live_unless_it_is_the_test_token():
    assert Postmark("real", server_token=POSTMARK_TOKEN).live
    assert not Postmark("test", server_token="POSTMARK_API_TEST").live
    with pytest.raises(DefinitionError, match="user:password"):
        Postmark("bad", server_token=POSTMARK_TOKEN, webhook_auth="hooks:")


def test_a_soft_bounce_is_looked_up_at_once(send, postmark, postmark_api, clock):
    stage = send(within=1)
    postmark_api.events, postmark_api.bounce = ["Bounced"], "SoftBounce"
    deliver(postmark, from_postmark(stage.reference, stage.provider_ref, "Bounce", Type="SoftBounce", ID=1))
    clock.settle(within=1)
    assert stage_of(stage.operation).state == "failed"


@pytest.mark.parametrize(("kind", "cases"), [("Unknown", ["unclear_news"]), ("AutoResponder", [])])
def test_an_unclear_bounce_after_delivery_calls_a_person(kind, cases, send, postmark):
    stage = send()
    deliver(postmark, from_postmark(stage.reference, stage.provider_ref, "Bounce", Type=kind, ID=1))
    assert (stage_of(stage.operation).state, [case.reason for case in Case.objects.all()]) == ("done", cases)


def test_a_search_with_more_pages_does_not_say_absent(postmark, proxy):
    proxy.script("answer", status=200, body=json.dumps({"TotalCount": 51, "Messages": [{"MessageID": "m"}]}))
    with asking(postmark, "rc1") as call, pytest.raises(ReconcileError, match="first page"):
        postmark.find(call)
