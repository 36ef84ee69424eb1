"""Any JSON API, by configuration."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal
from urllib.parse import quote, unquote

import httpx

from reconcile.core import redaction
from reconcile.core.calls import Call
from reconcile.core.definitions import Account, Provider
from reconcile.core.reasons import _, not_sent
from reconcile.errors import DefinitionError, InvalidInput
from reconcile.outcomes import Absent, Accepted, Done, Mismatch, Outcome, Unknown, Unsendable
from reconcile.providers import paging, reading
from reconcile.providers.about import About
from reconcile.providers.json_events import JsonEvents, webhook
from reconcile.providers.json_fields import Fields, at, parsed, placed

__all__ = ["Fields", "JsonApi"]

_SHORTEST_CUT = 12  # Characters. A shorter start of a reference could be shared by chance.
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_HAS_IT_ALREADY = re.compile(r"already|duplicate|idempoten|(?<!not_)(?<!not)exists|conflict", re.IGNORECASE)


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
        base_url: str = "",
        *,
        send: str,
        fields: Fields | Mapping[str, Any],
        item: str = "",
        lookup: str = "",
        items: str | None = None,
        next_page: str | Literal[False] = "",
        cursor: str = "",
        fetch: str = "",
        webhook_secret: str | Iterable[str] = (),
        signature_header: str = "",
        event_item: str = "data",
        event_types: Iterable[str] = (),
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
        self._next_page, self._cursor = next_page, cursor
        types = [event_types] if isinstance(event_types, str) else list(event_types)
        self._events = JsonEvents(self.fields, event_item, types, self._send)
        self._webhook = partial(webhook, signature_header=signature_header, read=self.read_event)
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
        options.setdefault("webhook", self._webhook(webhook_secret))
        super().__init__(name, base_url, **options)

    def make_account(self, id: str, *, webhook_secret: str | Iterable[str] = (), **options: Any) -> Account:
        """For `accounts`. `options` are those of `Account`."""
        with redaction.scoped([]) as hidden:
            account = Account(id, **{"webhook": self._webhook(webhook_secret), **options})
        return replace(account, secrets=[*account.secrets, *hidden])

    def send(self, call: Call, body: Mapping[str, Any] | None = None) -> Outcome:
        """The body is the operation's input unless given. Our reference is added to it."""
        sent = dict(call.input if body is None else body)
        if self.fields.reference:
            sent = placed(sent, self.fields.reference, call.reference)
        path = _filled(self._send, call)
        is_sent = self.dedupes_for or call.reference in f"{unquote(path)} {sent}"
        if self._lookup and not is_sent:
            return Unsendable(
                not_sent(_("The request does not hold our reference, so no lookup could find it."))
            )
        reply = call.http.request(self._method, path, json=sent)
        return self.fields.read(at(parsed(reply.content), self._item))

    def find(self, call: Call) -> Outcome | list[Outcome]:
        if self._fetch and call.provider_ref:
            return self.fields.read(at(parsed(call.http.get(_filled(self._fetch, call)).content), self._item))
        if not self._lookup:
            raise reading.UnreadableReply(_("This provider has no lookup by our reference."))
        if self._items is None:
            return self._find_one(call)
        listing = paging.read_list(
            call.http, _filled(self._lookup, call), self._items, self._next_page or "", self._cursor
        )
        ours = self._ours(call, listing.rows)
        found = [self.fields.read(row) for row in ours]
        if any(isinstance(outcome, Done | Accepted | Mismatch) for outcome in found):
            return found
        # Like absence, "it failed" needs the whole list: another try may stand on a later page.
        if listing.doubt:
            raise reading.UnreadableReply(listing.doubt)
        if len(ours) < len(listing.rows) and not listing.ended and self._next_page is not False:
            raise reading.UnreadableReply(
                _("The list does not say that it ends. If it is never cut short, set next_page=False.")
            )
        return found or Absent()

    def _ours(self, call: Call, rows: list[Any]) -> list[Any]:
        """A server that ignores the filter answers with other people's objects."""
        if not self.fields.reference:
            return rows
        references = [self.fields.reference_of(row) for row in rows]
        readable = all if "{reference}" in self._lookup else any
        if rows and not readable(references):
            path = repr(self.fields.reference)
            raise reading.UnreadableReply(_("The provider's object has no %(path)s.", path=path))
        if any(_is_altered(theirs, call.reference) for theirs in references):
            raise reading.UnreadableReply(
                _("The provider lists our reference in another case, or cut short.")
            )
        return [row for row, theirs in zip(rows, references, strict=True) if theirs == call.reference]

    def _find_one(self, call: Call) -> Outcome | list[Outcome]:
        """Only here does a 404 mean absent. For a list, it is a wrong address."""
        try:
            reply = call.http.get(_filled(self._lookup, call))
        except httpx.HTTPStatusError as error:
            is_a_web_page = "html" in error.response.headers.get("content-type", "")  # As a gateway sends.
            if error.response.status_code == 404 and not is_a_web_page:
                return Absent()
            raise
        one = at(parsed(reply.content), self._item)
        if self.fields.reference and self.fields.reference_of(one) != call.reference:
            raise reading.UnreadableReply(_("The provider's answer does not bear our reference."))
        return [self.fields.read(one)]

    def read_event(self, payload: Any) -> tuple[str, Outcome] | None:
        return self._events.read(payload)

    def classify(self, error: Exception) -> Outcome | None:
        if isinstance(error, _BadPath):
            return Unsendable(not_sent(error))
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (400, 402, 403, 422):
            for code in filter(_HAS_IT_ALREADY.search, reading.codes_in(reading.error_body(error))):
                reason = _("The provider refused it as something that it has already (%(code)s).", code=code)
                return Unknown(reason)
        return None


def _is_altered(theirs: str, ours: str) -> bool:
    same_start = theirs.casefold() == ours.casefold()[: max(len(theirs), _SHORTEST_CUT)]
    return theirs != ours and (same_start or ours.casefold() in theirs.casefold())


class _BadPath(InvalidInput):
    pass


def _filled(path: str, call: Call) -> str:
    def value(placeholder: re.Match[str]) -> str:
        known = {"reference": call.reference, "provider_ref": call.provider_ref, "input": call.input}
        found = at(known, placeholder[1])
        if not isinstance(found, str | int) or found in ("", ".", ".."):
            raise _BadPath(_("The path needs a name or number at %(path)s.", path=placeholder[1]))
        return quote(str(found), safe="")

    return _PLACEHOLDER.sub(value, path)
