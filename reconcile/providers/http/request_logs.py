"""What may be kept of a request. No header is, and of its address only what cannot be a secret."""

import json
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

import httpx

from reconcile.core import hiding
from reconcile.core.attempt_logs import MAX_ADDRESS, MAX_BODY, RequestLog
from reconcile.core.redaction import MASK, SECRET_NAME, scrub
from reconcile.providers.http.exchanges import Exchange

_SHORTEST_SECRET = 6
# Words, a version, a date or a small number.
_PLAIN = re.compile(
    r"\$?(?:(?:[A-Z]?[a-z]{2,16}+|v\d{1,2}|OAuth2|oauth2)[-_.:\[\]]{0,2}){1,3}|\d{4}-\d\d-\d\d|\d{0,5}"
)
_CREDENTIAL = re.compile(rf"auth|key|sig|session|{SECRET_NAME.pattern}", re.IGNORECASE)
_USUAL_HEADERS = ("host", "accept", "content-", "user-agent", "connection", "transfer-encoding")


def of(exchange: Exchange, shown: Container[str], hide: hiding.Hider) -> RequestLog:
    """`shown` holds the values that the operation's page shows anyway, such as its reference."""
    if exchange.described:
        told = exchange.described
        return RequestLog(
            hide(str(told.method), 20),
            hide(str(told.host), MAX_ADDRESS),
            told.status if isinstance(told.status, int) else None,
            hide(str(told.request_id or ""), MAX_ADDRESS),
            told.took_ms if isinstance(told.took_ms, int) else None,
            bool(told.sent) and exchange.left,
            exchange.may_have_effect and bool(told.may_have_effect),
            body=hide(str(told.body or ""), MAX_BODY),
        )
    assert exchange.asked is not None
    method, url = exchange.asked.method, exchange.asked.url
    log = RequestLog(
        method[:20],
        hide.known(url.netloc.decode())[:MAX_ADDRESS],
        exchange.status,
        scrub(hide.known(exchange.request_id))[:MAX_ADDRESS],
        exchange.took_ms,
        exchange.left,
        exchange.may_have_effect,
        path=hide.known(_path(url, shown, hide))[:MAX_ADDRESS],
    )
    if exchange.error_reply is not None:
        with suppress(httpx.ResponseNotRead):
            log.body_bytes = len(exchange.error_reply.content)
            log.body = hide(_text(exchange.error_reply), MAX_BODY).strip()
    return log


def _text(reply: httpx.Response) -> str:
    """Nothing, if the body is not text."""
    try:
        text = reply.text
    except Exception:  # The charset can name any codec, such as "hex".
        return ""
    start = text[:MAX_BODY]
    return "" if "\0" in start or start.count("\ufffd") > len(start) / 5 else text


def _segments(url: httpx.URL) -> list[str]:
    return [unquote(part) for part in url.raw_path.partition(b"?")[0].decode().split("/")]


def _path(url: httpx.URL, shown: Container[str], hide: hiding.Hider) -> str:
    # A known secret may be several parts of the path, or the whole address, so it is looked for first.
    origin = f"{url.scheme}://{url.netloc.decode()}"
    rest = MASK if hide.known(str(url)) == MASK else hide.known(origin + "/".join(_segments(url)))
    parts = rest.removeprefix(origin).split("/") if rest.startswith(f"{origin}/") else ["", MASK]
    path = "/".join(part if part in shown or _PLAIN.fullmatch(part) else MASK for part in parts)
    pairs = [
        f"{name if _PLAIN.fullmatch(name) or len(name) < _SHORTEST_SECRET else MASK}="
        f"{value if value in shown and not _CREDENTIAL.search(name) else MASK}"
        for name, value in parse_qsl(url.query.decode(), keep_blank_values=True)
    ]
    return scrub(f"{path}?{'&'.join(pairs)}" if pairs else path)


def secrets_in(exchange: Exchange, shown: Container[str]) -> Iterator[str]:
    """What the request carried that may be a secret, since a reply or an exception may repeat it."""
    if (asked := exchange.asked) is None:
        return
    named = [("password", asked.url.password), *(("", part) for part in _segments(asked.url))]
    named += parse_qsl(asked.url.query.decode())
    for name, value in asked.headers.multi_items():
        if name == "cookie":
            named += [(name, cookie.partition("=")[2]) for cookie in value.split(";")]
        elif not name.startswith(_USUAL_HEADERS):
            named += [(name, value), (name, value.rpartition(" ")[2])]
    for name, value in named:
        is_credential = _CREDENTIAL.search(name) and "idempotency" not in name
        is_opaque = value not in shown and not _PLAIN.fullmatch(value)
        if len(value) >= _SHORTEST_SECRET and (is_credential or is_opaque):
            yield value
    try:
        fields = json.loads(asked.body)
    except (ValueError, RecursionError):
        fields = dict(parse_qsl(asked.body.decode(errors="replace")))
    yield from hiding.texts_under(fields, (), or_secret=True)
