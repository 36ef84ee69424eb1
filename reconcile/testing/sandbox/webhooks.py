"""Delivers events, signed as Standard Webhooks, to a receiver on this machine."""

import http.client
import ipaddress
from datetime import UTC, datetime
from urllib.parse import urlsplit

from reconcile.testing.sandbox.ledger import Record


def sign(secret: str, event: Record) -> dict[str, str]:
    from standardwebhooks import Webhook

    now = datetime.now(UTC)
    return {
        "Content-Type": "application/json",
        "webhook-id": event["id"],
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(event["id"], now, event["body"]),
    }


def check_receiver(url: str, secret: str | None) -> None:
    parts = urlsplit(url)
    try:
        local = parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        local = False
    if parts.scheme != "http" or not local:
        raise ValueError(f"webhook_url must be an http:// URL on loopback, not {url!r}.")
    try:
        sign(secret or "", {"id": "", "body": ""})
    except Exception as error:
        raise ValueError("webhook_secret must be base64, with or without 'whsec_' before it.") from error


def deliver(url: str, secret: str, event: Record) -> int | None:
    """Tries once. Returns the receiver's status, or None if it gave none."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    try:
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        connection.request("POST", target, event["body"].encode(), sign(secret, event))
        return connection.getresponse().status
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()
