"""Any JSON API, by configuration."""

import base64
import hashlib
import hmac
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any
from urllib.parse import quote

import httpx

from reconcile.calls import Call
from reconcile.definitions import Provider
from reconcile.errors import DefinitionError, InvalidInput
from reconcile.outcomes import Absent, Outcome, Rejected
from reconcile.providers import reading
from reconcile.providers.about import About
from reconcile.providers.events import BadSignature, Delivery, Event, Webhook
from reconcile.providers.json_fields import Fields, at, placed
from reconcile.providers.standard_webhooks import StandardWebhooks

__all__ = ["Fields", "JsonApi"]

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
# How lists commonly say that they go on. A first page must not pass for the whole, and prove absence.
_SAYS_MORE = ("has_more", "hasMore", "meta.has_more")
_NAMES_MORE = ("next", "next_page", "next_cursor", "nextCursor", "nextPageToken", "links.next", "paging.next")


class JsonApi(Provider):
    """Paths may hold `{reference}`, `{provider_ref}` and `{input.FIELD}`."""

    about = About(
        lookup="as configured",
        webhook="Standard Webhooks or HMAC",
        live_key="keys like `xx_live_`",
        tested_on="our own sandbox",
    )

    def __init__(
        self,
        name: str,
        base_url: str,
        *,
        send: str,
        fields: Fields | Mapping[str, Any],
        item: str = "",
        lookup: str = "",
        items: str | None = None,
        next_page: str = "",
        cursor: str = "",
        fetch: str = "",
        webhook_secret: str | Iterable[str] = (),
        signature_header: str = "",
        event_item: str = "data",
        idempotency_header: str = Provider.idempotency_header,
        request_id_header: str = "",
        **options: Any,
    ) -> None:
        of = f"Provider {name!r}: "
        route = re.fullmatch(r"(?:(POST|PUT|PATCH|DELETE) )?(/\S*)", send)
        if route is None:
            raise DefinitionError(f'{of}send is a path, or a method and a path, such as "PUT /orders".')
        self.fields = fields if isinstance(fields, Fields) else Fields(**fields)
        self._method, self._send = route[1] or "POST", route[2]
        self._item, self._lookup, self._items, self._fetch = item, lookup, items, fetch
        self._next_page, self._cursor, self._event_item = next_page, cursor, event_item
        for placeholder in _PLACEHOLDER.findall(send + lookup + fetch):
            if not re.fullmatch(r"reference|provider_ref|input\..+", placeholder):
                raise DefinitionError(f"{of}{{{placeholder}}} is not reference, provider_ref or input.FIELD.")
        if lookup and not self.fields.reference and "{reference}" not in lookup:
            raise DefinitionError(f"{of}the lookup must hold {{reference}}, or the fields must name it.")
        if fetch and "{provider_ref}" not in fetch:
            raise DefinitionError(f"{of}fetch must hold {{provider_ref}}.")
        self.idempotency_header = idempotency_header
        if request_id_header:
            self.request_id_headers = (request_id_header.lower(),)
        if secrets := reading.secrets_from(webhook_secret):
            webhook: Webhook = (
                SignedBody(secrets, signature_header, self)
                if signature_header
                else StandardWebhooks(secrets, self.read_event)
            )
            options.setdefault("webhook", webhook)
        super().__init__(name, base_url, **options)

    def send(self, call: Call, body: Mapping[str, Any] | None = None) -> Outcome:
        """The body is the operation's input unless given. Our reference is added to it."""
        sent = dict(call.input if body is None else body)
        if self.fields.reference:
            sent = placed(sent, self.fields.reference, call.reference)
        reply = call.http.request(self._method, _filled(self._send, call), json=sent)
        return self.fields.read(at(_parsed(reply.content), self._item))

    def find(self, call: Call) -> Outcome | list[Outcome]:
        if self._fetch and call.provider_ref:
            return self.fields.read(
                at(_parsed(call.http.get(_filled(self._fetch, call)).content), self._item)
            )
        if not self._lookup:
            raise reading.UnreadableReply("This provider has no lookup by our reference.")
        found = []
        for each in self._candidates(call):
            # A server that ignores the filter answers with other people's objects.
            theirs = self.fields.reference_of(each)
            if self.fields.reference and not theirs and "{reference}" in self._lookup:
                raise reading.UnreadableReply(f"The provider's object has no {self.fields.reference!r}.")
            if not self.fields.reference or theirs == call.reference:
                found.append(self.fields.read(each))
        return found or Absent()

    def _candidates(self, call: Call) -> Iterator[Any]:
        try:
            reply = call.http.get(_filled(self._lookup, call))
        except httpx.HTTPStatusError as error:
            # Only where the path names one object. For a list, a 404 is a wrong address.
            if self._items is None and error.response.status_code == 404:
                return
            raise
        if self._items is None:
            one = at(_parsed(reply.content), self._item)
            if self.fields.reference and self.fields.reference_of(one) != call.reference:
                raise reading.UnreadableReply("The provider's answer does not bear our reference.")
            yield one
            return
        while True:
            page = _parsed(reply.content)
            yield from reading.listed(at(page, self._items), self._items)
            if (url := self._following(reply, page)) is None:
                return
            reply = call.http.get(url)

    def _following(self, reply: httpx.Response, page: Any) -> httpx.URL | None:
        here = reply.request.url
        onward = at(page, self._next_page) if self._next_page else reply.links.get("next", {}).get("url")
        if onward is None or onward == "" or onward is False:
            if any(at(page, name) is True for name in _SAYS_MORE) or (
                not self._next_page and any(at(page, name) for name in _NAMES_MORE)
            ):
                raise reading.UnreadableReply("The list has more pages. Set next_page to reach them.")
            return None
        if self._cursor:
            return here.copy_set_param(self._cursor, str(onward))
        there = here.join(str(onward))
        if (there.scheme, there.netloc) != (here.scheme, here.netloc):
            raise reading.UnreadableReply("The next page is on another host, which must not get our key.")
        return there

    def read_event(self, payload: Any) -> tuple[str, Outcome] | None:
        item = at(payload, self._event_item)
        outcome = self.fields.read(item)
        return None if outcome.kind == "unknown" else (self.fields.reference_of(item), outcome)

    def classify(self, error: Exception) -> Outcome | None:
        return Rejected(f"Not sent: {error}") if isinstance(error, _BadPath) else None


class SignedBody:
    """An HMAC-SHA256 of the body in one header, as hex or base64, with or without "sha256=" before it."""

    def __init__(self, secrets: list[str], header: str, provider: JsonApi) -> None:
        self._secrets, self._header, self._provider = secrets, header.lower(), provider

    def verify(self, delivery: Delivery) -> None:
        digests = [hmac.digest(secret.encode(), delivery.body, "sha256") for secret in self._secrets]
        expected = [
            form
            for each in digests
            for form in (each.hex(), each.hex().upper(), base64.b64encode(each).decode())
        ]
        if not reading.any_equal(expected, [delivery.headers.get(self._header, "").removeprefix("sha256=")]):
            raise BadSignature("The signature is missing or wrong.")

    def events(self, delivery: Delivery) -> list[Event]:
        payload = _parsed(delivery.body)
        reference, outcome = self._provider.read_event(payload) or ("", None)
        return [
            Event(
                hashlib.sha256(delivery.body).hexdigest(), str(at(payload, "type") or ""), outcome, reference
            )
        ]


class _BadPath(InvalidInput):
    pass


def _parsed(content: bytes) -> Any:
    """Fractions are kept exact, since they may be money."""
    return json.loads(content, parse_float=Decimal) if content.strip() else None


def _filled(path: str, call: Call) -> str:
    def value(placeholder: re.Match[str]) -> str:
        known = {"reference": call.reference, "provider_ref": call.provider_ref, "input": call.input}
        found = at(known, placeholder[1])
        if not isinstance(found, str | int) or found in ("", ".", ".."):
            raise _BadPath(f"The path needs a name or number at {placeholder[1]}.")
        return quote(str(found), safe="")

    return _PLACEHOLDER.sub(value, path)
