"""Mail through Postmark."""

import base64
import json
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import httpx

from reconcile.core import redaction
from reconcile.core.calls import Call
from reconcile.core.definitions import Account, Provider
from reconcile.core.reasons import _
from reconcile.errors import DefinitionError
from reconcile.outcomes import (
    Absent,
    Accepted,
    Done,
    KeyRefused,
    Outcome,
    Rejected,
    Retry,
    Unknown,
    Unsendable,
)
from reconcile.providers import reading
from reconcile.providers.about import About
from reconcile.providers.events import BadSignature, Delivery, Event, event_from

REFERENCE = "reconcile_ref"  # The key in a message's metadata.
TEST_TOKEN = "POSTMARK_API_TEST"
_TOKEN = "X-Postmark-Server-Token"
_PAGE = 50
_BAD_TOKEN, _MAINTENANCE, _NO_SUCH_MESSAGE = 10, 100, 701

FINAL_BOUNCES = frozenset(
    {
        *("HardBounce", "BadEmailAddress", "Blocked", "DMARCPolicy", "ManuallyDeactivated"),
        *("SMTPApiError", "TemplateRenderingFailed", "Unconfirmed"),
    }
)
# Postmark has stopped trying. If the mail was delivered first, a server further on may not have.
SOFT_BOUNCE = "SoftBounce"
# A delay, or an answer from someone who got the mail.
_HARMLESS_BOUNCES = frozenset(
    {
        *("Transient", "AutoResponder", "AddressChange", "Subscribe", "Unsubscribe"),
        *("SpamNotification", "SpamComplaint", "OpenRelayTest"),
    }
)
_QUOTED_NAME = re.compile('"[^"]*"')


class Postmark(Provider):
    about = About(
        lookup="search, by metadata",
        webhook="basic auth",
        live_key="all but the test token",
        tested_on="our own stand-in",
    )
    request_id_headers = ("x-request-id",)

    def __init__(
        self,
        name: str,
        *,
        server_token: str = "",
        sender: str = "",
        stream: str = "outbound",
        server_id: int | str = "",
        webhook_auth: str | Iterable[str] = (),
        done_when: str = "delivered",
        **options: Any,
    ) -> None:
        """`webhook_auth` is the "user:password" that the webhook's URL holds at Postmark."""
        of = f"Provider {name!r}: "
        if not (server_token or options.get("accounts")) or done_when not in ("delivered", "accepted"):
            raise DefinitionError(f'{of}give a server_token, and "delivered" or "accepted" as done_when.')
        self._is_real = "base_url" not in options
        self.sender, self.stream = sender, stream
        self.test_mode = server_token == TEST_TOKEN
        self._taken = Done if done_when == "accepted" else Accepted
        messages = f"https://account.postmarkapp.com/servers/{server_id}/streams/{stream}/messages"
        defaults: dict[str, Any] = {
            "base_url": "https://api.postmarkapp.com",
            "dedupes_for": None,
            "retention": timedelta(days=45),
            "settles_within": timedelta(days=2),  # It tries a slow mail server again and again.
            "read_timeout": 15,
            "deadline": 30,
            "lookup_after": (30, 300, 3600, 6 * 3600),
            "account": str(server_id),
            # A token does not say whether its server is a sandbox, so it is live unless told otherwise.
            "live": True if server_token and self._is_real and not self.test_mode else None,
            "dashboard": messages + "/{provider_ref}" if server_id else "",
            "webhook": _webhook(webhook_auth, of),
        }
        headers = {"Accept": "application/json", **({_TOKEN: server_token} if server_token else {})}
        super().__init__(name, headers={**headers, **options.pop("headers", {})}, **{**defaults, **options})

    def make_account(
        self,
        server_id: int | str,
        *,
        server_token: str,
        sender: str = "",
        stream: str = "",
        webhook_auth: str | Iterable[str] = (),
        live: bool | None = None,
    ) -> Account:
        """For `accounts`: one of Postmark's servers. Its events name it by this id."""
        if not server_token:
            raise DefinitionError("A Postmark account needs its server_token.")
        with redaction.scoped([]) as hidden:
            webhook = _webhook(webhook_auth)
        if live is None and self._is_real:
            live = server_token != TEST_TOKEN
        options = {"sender": sender, "stream": stream}
        headers = {_TOKEN: server_token}
        return Account(
            str(server_id), headers=headers, webhook=webhook, live=live, secrets=hidden, options=options
        )

    def _stream_of(self, call: Call) -> str:
        return call.account.options.get("stream") or self.stream

    def send(
        self,
        call: Call,
        *,
        to: str,
        subject: str = "",
        text: str = "",
        html: str = "",
        sender: str = "",
        **fields: Any,
    ) -> Outcome:
        """`fields` go to Postmark as they are, such as `Tag`, `Attachments` or `TemplateAlias`."""
        # If one of several bounced, the stage would be failed, and its redo would reach the rest twice.
        others = [name for name, value in fields.items() if value and name.lower() in ("to", "cc", "bcc")]
        if others or not isinstance(to, str) or _QUOTED_NAME.sub("", to).count("@") > 1:
            reason = _("Not sent: a stage sends to one recipient, so that a bounce has one meaning.")
            return Unsendable(reason)
        sender = sender or call.account.options.get("sender") or self.sender
        given = {"From": sender, "To": to, "Subject": subject, "TextBody": text, "HtmlBody": html}
        message = {"MessageStream": self._stream_of(call), **{k: v for k, v in given.items() if v}, **fields}
        message["Metadata"] = {**fields.get("Metadata", {}), REFERENCE: call.reference}
        path = "/email/withTemplate" if {"TemplateId", "TemplateAlias"} & fields.keys() else "/email"
        reply = call.http.post(path, json=message).json()
        if reply.get("ErrorCode") or not reply.get("MessageID"):  # While delayed, Postmark omits ErrorCode.
            return Unknown(_("Postmark answered 200 without taking the message under an id."))
        # Under the test token nothing is kept or delivered, so there is nothing to wait for.
        is_a_test = call.account.headers.get(_TOKEN) == TEST_TOKEN
        return (Done if is_a_test else self._taken)(provider_ref=reply["MessageID"])

    def find(self, call: Call) -> Outcome | list[Outcome]:
        """Search lags and forgets, so `Absent` proves nothing here: there is no `lookup_lag`."""
        search: dict[str, Any] = {"count": _PAGE, "offset": 0, "messagestream": self._stream_of(call)}
        search[f"metadata_{REFERENCE}"] = call.reference
        page = call.http.get("/messages/outbound", params=search).json()
        messages = reading.listed(page.get("Messages"), "Messages")
        ids = [message["MessageID"] for message in messages if _reference_of(message) == call.reference]
        distinct = dict.fromkeys(filter(None, [call.provider_ref, *ids]))
        found = [self._story(call, message_id) for message_id in distinct]
        if page["TotalCount"] > len(messages) and all(isinstance(outcome, Rejected) for outcome in found):
            raise reading.UnreadableReply(_("The search found more messages than its first page holds."))
        return found or Absent()

    def _story(self, call: Call, message_id: str) -> Outcome:
        try:
            message = call.http.get(f"/messages/outbound/{quote(message_id, safe='')}/details").json()
        except httpx.HTTPStatusError as error:
            if reading.error_body(error).get("ErrorCode") != _NO_SUCH_MESSAGE:
                raise
            return self._taken(provider_ref=message_id)  # Postmark gave us this id; its index is behind.
        facts: dict[str, Any] = {"provider_ref": message_id}
        if message.get("Sandboxed"):
            facts["live"] = False
        events = message.get("MessageEvents") or []
        delivered = any(event["Type"] == "Delivered" for event in events)
        bounces = [
            call.http.get(f"/bounces/{int(event['Details']['BounceID'])}").json()["Type"]
            for event in events
            if event["Type"] == "Bounced"
        ]
        for kind in bounces:
            if kind in FINAL_BOUNCES or (kind == SOFT_BOUNCE and not delivered):
                return _bounced(kind, facts)
        if SOFT_BOUNCE in bounces:
            return Unknown(_("Postmark reports both a delivery and a soft bounce."), **facts)
        return (Done if delivered else self._taken)(**facts)

    def classify(self, error: Exception) -> Outcome | None:
        number = reading.error_body(error).get("ErrorCode")
        if number and isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 422):
            reason = _("Postmark refused it with error code %(code)s.", code=reading.code(number))
            if number == _BAD_TOKEN or error.response.status_code == 401:
                return KeyRefused(reason=reason)
            return Retry(reason=reason) if number == _MAINTENANCE else Rejected(reason)
        return None


class PostmarkWebhook:
    """Postmark signs nothing. Basic authentication shows who is calling, and TLS must protect the body."""

    def __init__(self, logins: list[str]) -> None:
        self._expected = reading.secrets_from(base64.b64encode(login.encode()).decode() for login in logins)

    def verify(self, delivery: Delivery) -> None:
        scheme, _space, offered = delivery.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "basic" or not reading.any_equal(self._expected, [offered.strip()]):
            raise BadSignature("The user or password is missing or wrong.")

    def events(self, delivery: Delivery) -> list[Event]:
        event = json.loads(delivery.body)
        kind, message_id = event.get("RecordType") or _kind_of(event), event["MessageID"]
        facts: dict[str, Any] = {"provider_ref": message_id}
        if server := event.get("ServerID") or event.get("ServerId"):
            facts["account"] = str(server)
        outcome: Outcome | None = Done(**facts) if kind == "Delivery" else None
        if kind == "Bounce" and event["Type"] in FINAL_BOUNCES:
            outcome = _bounced(event["Type"], facts)
        elif kind == "Bounce" and event["Type"] not in _HARMLESS_BOUNCES:
            reason = _("Postmark reports a bounce (%(code)s).", code=reading.code(event["Type"]))
            outcome = Unknown(reason, **facts)
        name = f"{kind}:{message_id}:{event.get('ID', '')}"
        return [event_from(name, kind, (_reference_of(event), outcome) if outcome else None)]


def _webhook(auth: str | Iterable[str], of: str = "") -> PostmarkWebhook | None:
    logins = reading.secrets_from(auth)
    if not all(login.partition(":")[2] for login in logins):
        raise DefinitionError(f'{of}webhook_auth is "user:password".')
    return PostmarkWebhook(logins) if logins else None


def _kind_of(event: Mapping[str, Any]) -> str:
    """Inbound mail bears no RecordType, nor do the events of old webhook settings."""
    return "Delivery" if "DeliveredAt" in event else "Bounce" if "BouncedAt" in event else "Inbound"


def _bounced(kind: str, facts: dict[str, Any]) -> Outcome:
    return Rejected(_("The mail bounced (%(code)s).", code=kind), **facts)


def _reference_of(message: Mapping[str, Any]) -> str:
    return (message.get("Metadata") or {}).get(REFERENCE, "")
