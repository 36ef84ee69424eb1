"""Webhooks as providers send them, signed by their own libraries where they have one."""

import base64
import itertools
import json
import time
from datetime import UTC, datetime
from urllib.parse import urlencode, urlsplit

import standardwebhooks
import stripe
from django.test import Client
from twilio.request_validator import RequestValidator

from reconcile.providers.events import Delivery
from reconcile.webhooks.matching import match_events
from tests.providers.stand_ins import TWILIO

SECRET = "whsec_" + base64.b64encode(b"a secret for tests only").decode()
LOGIN = "hooks:dummy-password"
HOOKS = "https://shop.example.com/ops/webhooks"
_ids = itertools.count()


def stripe_refund(reference, id, status="succeeded", amount=500, currency="eur"):
    metadata = {"reconcile_ref": reference} if reference else {}
    return {
        "object": "refund",
        "id": id,
        "status": status,
        "amount": amount,
        "currency": currency,
        "metadata": metadata,
    }


def from_stripe(thing, secret=SECRET, age=0, before=None, **event):
    event = {
        "id": f"evt_{next(_ids)}",
        "object": "event",
        "type": "refund.updated",
        "livemode": True,
        **event,
    }
    if event["type"].startswith("v1."):
        event.update(object="v2.core.event", related_object=thing)
    else:
        event["data"] = {"object": thing, "previous_attributes": before}
    body = json.dumps({**event, "created": 1_700_000_000}, ensure_ascii=False)
    header = stripe.WebhookSignature.generate_signature_header(body, secret, int(time.time() - age))
    return Delivery(HOOKS, {"stripe-signature": header}, body.encode())


def from_twilio(reference, sid, status="delivered", url=f"{HOOKS}/sms", secret=None, algorithm=None, **more):
    form = {"MessageSid": sid, "MessageStatus": status, "AccountSid": TWILIO["account_sid"], **more}
    url += f"?reconcile_ref={reference}" if reference else ""
    signature = RequestValidator(secret or TWILIO["auth_token"]).compute_signature(url, form, algorithm)
    headers = {"x-twilio-signature": signature}
    if algorithm:
        headers["x-twilio-webhooks-signature-settings"] = f"key=shared,algorithm={algorithm}"
    return Delivery(url, headers, urlencode(form).encode())


def from_postmark(reference, message_id, kind="Delivery", login=LOGIN, **more):
    event = {
        "RecordType": kind,
        "MessageID": message_id,
        "ServerID": 23,
        "Metadata": {"reconcile_ref": reference},
    }
    headers = {"authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
    return Delivery(HOOKS, headers, json.dumps({**event, **more}).encode())


def from_standard(data):
    body, name, now = json.dumps({"type": "changed", "data": data}), f"msg_{next(_ids)}", datetime.now(UTC)
    signature = standardwebhooks.Webhook(SECRET).sign(name, now, body)
    headers = {
        "webhook-id": name,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signature,
    }
    return Delivery(HOOKS, headers, body.encode())


def deliver(provider, delivery):
    """Through the real route, which sees another host than the provider called. Returns the status."""
    path = f"/ops/webhooks/{provider.name}?{urlsplit(delivery.url).query}".rstrip("?")
    reply = Client().post(
        path, delivery.body, content_type="application/octet-stream", headers=delivery.headers
    )
    match_events()
    return reply.status_code
