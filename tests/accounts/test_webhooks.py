import base64
import json
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from reconcile import Done
from reconcile.models.webhooks import WebhookEvent
from reconcile.providers.standard_webhooks import StandardWebhooks
from reconcile.webhooks import matching
from reconcile.worker import inline
from tests.accounts import shop
from tests.support import stage_of


def secret_of(name):
    return f"whsec_{base64.b64encode(name.encode() * 12).decode()}"


def reader_of(name):
    return StandardWebhooks(secret_of(name), lambda data: (data.pop("ref", ""), Done(**data)))


@pytest.fixture
def sent(bank, clock):
    """An accepted payment at each of two accounts. The bank calls both "pay-1"."""
    special = {name: lambda name=name: {"webhook": reader_of(name), "live": False} for name in ("one", "two")}
    payment = shop.declare(bank.url, special, accepted=True, lookup_after=[3600], webhook=reader_of("bank"))
    records = [payment.start("k", tenant=tenant) for tenant in special]
    for record in records:
        inline.run_due(record.id)
    return records


@pytest.fixture
def post(client):
    def send(route, signer, event="event-1", **data):
        at, body = datetime.now(UTC), json.dumps(data)
        headers = {"webhook-id": event, "webhook-timestamp": str(int(at.timestamp()))}
        headers["webhook-signature"] = Webhook(secret_of(signer)).sign(event, at, body)
        reply = client.post(f"/ops/webhooks/{route}", body, content_type="application/json", headers=headers)
        matching.match_events()
        return reply.status_code

    return send


def states(records):
    return [stage_of(record).state for record in records]


def test_an_event_settles_only_a_stage_of_the_account_that_signed_it(sent, post):
    theirs = {"ref": stage_of(sent[1]).reference}
    assert post("bank/two", "one", **theirs) == 401
    assert post("bank/one", "one", "a", **theirs) == 200
    assert post("bank/one", "one", "b", **theirs, account="two", tenant="two") == 200
    assert states(sent) == ["accepted", "accepted"]
    assert post("bank/one/", "one", provider_ref="pay-1") == 200
    assert states(sent) == ["done", "accepted"]
    assert post("bank/two", "two", provider_ref="pay-1") == 200  # The same event's id, too.
    assert states(sent) == ["done", "done"]


def test_the_providers_own_route_reaches_only_an_account_that_the_event_names(sent, post):
    post("bank", "bank", "a", ref=stage_of(sent[0]).reference)
    post("bank", "bank", "b", provider_ref="pay-1", account="two")
    assert states(sent) == ["accepted", "done"]


def test_an_event_is_held_to_its_accounts_mode_and_not_to_the_environments(sent, post):
    post("bank/one", "one", provider_ref="pay-1", live=True)
    post("bank/two", "two", provider_ref="pay-1", live=False)
    assert states(sent) == ["accepted", "done"]


def test_nothing_is_acknowledged_for_an_account_that_cannot_be_found(sent, post):
    shop.tenants.update(one=lambda: 1 / 0, two={"id": "other"})
    assert [post(f"bank/{name}", name) for name in ("one", "two", "three")] == [503, 404, 404]
    assert post("bank/%00", "one") == post("nobody/one", "one") == 404
    assert not WebhookEvent.objects.exists()
