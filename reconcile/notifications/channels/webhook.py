"""JSON for the host's own receiver, signed as standardwebhooks.com specifies."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import standardwebhooks

from reconcile.core.calls import Call
from reconcile.notifications.channels.base import Content, UrlChannel
from reconcile.outcomes import Done, Outcome

_FIELDS = ("title", "text", "link", "team", "severity", "thread")


class Webhook(UrlChannel):
    name, setting, label = "webhook", "WEBHOOK", "Webhook"
    dedupes_for = 3600  # The specification has receivers do so, by `webhook-id`.

    def send(self, call: Call, destination: Mapping[str, str], content: Content) -> Outcome:
        now, began = datetime.now(UTC), datetime.fromtimestamp(call.started_at, UTC)
        data = {name: getattr(content, name) for name in _FIELDS}
        body = json.dumps({"type": f"reconcile.{content.kind}", "timestamp": began.isoformat(), "data": data})
        headers = {
            "Content-Type": "application/json",
            "webhook-id": call.reference,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": standardwebhooks.Webhook(destination["SECRET"]).sign(
                call.reference, now, body
            ),
        }
        call.http.post(destination["URL"], content=body, headers=headers)
        return Done()

    def check(self, destination: Any) -> None:
        super().check(destination)
        try:
            if destination["URL"]:
                standardwebhooks.Webhook(destination["SECRET"])
        except Exception:
            raise ValueError('The SECRET of WEBHOOK must be "whsec_" and base64.') from None
