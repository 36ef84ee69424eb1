"""Webhooks signed as standardwebhooks.com specifies."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import standardwebhooks

from reconcile.core import redaction
from reconcile.errors import DefinitionError
from reconcile.outcomes import Outcome
from reconcile.providers import reading
from reconcile.providers.events import BadSignature, Delivery, Event, event_from

Reader = Callable[[Any], tuple[str, Outcome] | None]


class StandardWebhooks:
    """`read` turns a payload into our reference (or "") and an outcome, or None if it concerns no stage.

    To rotate a secret, list the new one beside the old until the provider has stopped using the old.
    """

    def __init__(self, secrets: str | Iterable[str], read: Reader) -> None:
        listed = [secrets] if isinstance(secrets, str) else list(secrets)
        reading.refuse_key_pairs(listed)
        try:
            self._verifiers = [standardwebhooks.Webhook(secret) for secret in listed]
        except Exception:
            self._verifiers = []
        if not self._verifiers:
            raise DefinitionError('Each webhook secret must be "whsec_" and base64, and there must be one.')
        redaction.protect(*listed, *(secret.removeprefix("whsec_") for secret in listed))
        self._read = read

    def verify(self, delivery: Delivery) -> None:
        for verifier in self._verifiers:
            try:
                verifier.verify(delivery.body, dict(delivery.headers), json_parse=False)
            except (standardwebhooks.WebhookVerificationError, ValueError):
                continue
            return
        raise BadSignature("The signature is missing, wrong or more than five minutes old.")

    def events(self, delivery: Delivery) -> list[Event]:
        payload = json.loads(delivery.body)
        kind = payload.get("type", "") if isinstance(payload, dict) else ""
        return [event_from(delivery.headers["webhook-id"], str(kind), self._read(payload))]
