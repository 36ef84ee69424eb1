"""The webhooks of a provider whose objects `Fields` describes."""

import base64
import hashlib
import hmac
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from reconcile.core.reasons import _
from reconcile.outcomes import Outcome, Rejected, Unknown
from reconcile.providers import reading
from reconcile.providers.events import BadSignature, Delivery, Event, Webhook, event_from
from reconcile.providers.json_fields import Fields, at, parsed
from reconcile.providers.standard_webhooks import Reader, StandardWebhooks

_EVENT_TYPE_KEYS = ("event_type", "eventType", "event_name", "eventName", "event", "topic", "type")
_GIVES_BACK = re.compile("refund|revers|dispute|chargeback", re.IGNORECASE)


@dataclass(frozen=True)
class JsonEvents:
    fields: Fields
    item: str  # Where the object is in an event.
    types: Sequence[str]
    path: str = ""  # Of the send. Without `types`, it tells which events are about the stage.

    def read(self, payload: Any) -> tuple[str, Outcome] | None:
        item = at(payload, self.item)
        kind = next((text for key in _EVENT_TYPE_KEYS if isinstance(text := at(payload, key), str)), "")
        if self.types and not any(fnmatchcase(kind, pattern) for pattern in self.types):
            return None
        reference, outcome = self.fields.reference_of(item), self.fields.read(item)
        # A refund or a notice carries its payment's reference, and its failure is not the payment's.
        noun = re.match(r"[A-Za-z][a-z]*(?=[^a-z])", kind)
        is_refund = _GIVES_BACK.search(kind) and not _GIVES_BACK.search(self.path)
        fails_another = isinstance(outcome, Rejected) and noun and noun[0].lower() not in self.path.lower()
        if not self.types and (is_refund or fails_another):
            code = reading.code(kind)
            outcome = Unknown(
                _("The event may be about something else (%(code)s). Set event_types.", code=code)
            )
        return reference, outcome


def webhook(secret: str | Iterable[str], signature_header: str, read: Reader) -> Webhook | None:
    if not (secrets := reading.secrets_from(secret)):
        return None
    if signature_header:
        return SignedBody(secrets, signature_header, read)
    return StandardWebhooks(secrets, read)


class SignedBody:
    """An HMAC-SHA256 of the body in one header, as hex or base64, with or without "sha256=" before it."""

    def __init__(self, secrets: list[str], header: str, read: Reader) -> None:
        self._secrets, self._header, self._read = secrets, header.lower(), read

    def verify(self, delivery: Delivery) -> None:
        digests = [hmac.digest(secret.encode(), delivery.body, "sha256") for secret in self._secrets]
        expected = [
            form
            for digest in digests
            for form in (digest.hex(), digest.hex().upper(), base64.b64encode(digest).decode())
        ]
        if not reading.any_equal(expected, [delivery.headers.get(self._header, "").removeprefix("sha256=")]):
            raise BadSignature("The signature is missing or wrong.")

    def events(self, delivery: Delivery) -> list[Event]:
        payload = parsed(delivery.body)
        name, kind = hashlib.sha256(delivery.body).hexdigest(), str(at(payload, "type") or "")
        return [event_from(name, kind, self._read(payload))]
