import base64
import itertools
import json
from datetime import UTC, datetime

import pytest
from django.test import Client
from standardwebhooks import Webhook

from reconcile import Accepted, Done, Rejected
from reconcile.core import registry
from reconcile.providers.standard_webhooks import StandardWebhooks
from tests.support import declare_notice

OLD, NEW = (f"whsec_{base64.b64encode(word * 8).decode()}" for word in (b"old", b"new"))


def read(payload):
    message = payload["data"]
    if "status" not in message:
        return None
    known = {"provider_ref": message["id"], "live": message.get("live"), "account": message.get("account")}
    if message["status"] == "failed":
        return message.get("ref", ""), Rejected("It bounced.", **known)
    return message.get("ref", ""), (Done if message["status"] == "delivered" else Accepted)(**known)


def declare_with_webhook(url, **options):
    operation = declare_notice(url, looks_up=False, lookup_after=[3600], account="ours", **options)
    registry.providers["notice"].webhook = StandardWebhooks([NEW, OLD], read)
    return operation


@pytest.fixture
def account(new_account):
    return new_account(deliver_after=None)


@pytest.fixture
def post():
    numbers = itertools.count()

    def send(event_id=None, secret=NEW, at=None, change=None, **data):
        event_id, at = event_id or f"event-{next(numbers)}", at or datetime.now(UTC)
        body = json.dumps({"type": "message", "data": data})
        headers = {
            "webhook-id": event_id,
            "webhook-timestamp": str(int(at.timestamp())),
            "webhook-signature": Webhook(secret).sign(event_id, at, body),
        }
        body = change(body) if change else body
        client = Client(enforce_csrf_checks=True)
        return client.post("/ops/webhooks/notice", body, content_type="application/json", headers=headers)

    return send
