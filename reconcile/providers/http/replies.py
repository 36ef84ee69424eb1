"""What an HTTP status or a broken connection proves. Whatever is not listed here is unknown."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

from reconcile.core.definitions import Provider
from reconcile.core.definitions.errors import meaning_in
from reconcile.core.reasons import _, not_sent
from reconcile.errors import ReconcileError
from reconcile.outcomes import Absent, KeyRefused, Outcome, Rejected, Retry, Unknown

READS = frozenset({"GET", "HEAD", "OPTIONS"})

# Not 408, 409, 412, 423 or 425: each can mean that an earlier request has the key or the thing.
REFUSALS = frozenset({400, 402, 403, 404, 405, 406, 410, 411, 413, 414, 415, 422, 428, 431, 451})
KEY_REFUSALS = frozenset({401, 407})
TAKEN = frozenset({201, 202})

# httpx raises these only before any byte of the request itself has left.
BEFORE_SENDING = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.PoolTimeout,
    httpx.ProxyError,
    httpx.UnsupportedProtocol,
)

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|secs?|seconds?)?", re.IGNORECASE)
_AN_EPOCH = 1e9  # No server asks for a wait of thirty years.

_BREAKS: list[tuple[type[Exception], str]] = [
    (httpx.UnsupportedProtocol, _("The URL needs http:// or https:// and a host. Is base_url set?")),
    (httpx.ConnectTimeout, _("The connection timed out.")),
    (httpx.ConnectError, _("The connection was refused or could not be made.")),
    (httpx.TimeoutException, _("The request timed out.")),
    (httpx.RemoteProtocolError, _("The connection closed without a whole reply.")),
    (httpx.NetworkError, _("The connection broke.")),
]


def answered(status: int | None) -> str:
    return _("The provider answered %(status)s.", status=status)


def meaning_of(status: int, headers: Mapping[str, str]) -> Outcome:
    """For a status other than 2xx."""
    reason = answered(status)
    if status == 429:
        return Retry(retry_after(headers), reason, throttled=True)
    if status in KEY_REFUSALS:
        return KeyRefused(reason=reason)
    if status in REFUSALS:
        return Rejected(reason)
    return Unknown(reason, status=status, after=retry_after(headers) if status == 503 else None)


def meaning_of_break(error: BaseException, left: bool, tunnel_status: int | None) -> Outcome:
    """For a request that got no whole reply."""
    if left:
        return Unknown(describe(error))
    if tunnel_status in KEY_REFUSALS:
        return KeyRefused(reason=not_sent(_("The proxy answered %(status)s.", status=tunnel_status)))
    return Retry(reason=not_sent(describe(error)))


def declared(provider: Provider, error: BaseException, status: int | None) -> Outcome | None:
    """What the provider's `errors` or `classify` make of an error. One that fails has declared nothing."""
    if not isinstance(error, Exception):
        return None
    try:
        meaning = meaning_in(provider.errors, error)
        # Many SDKs have one class for every status, so only `classify` can call a 5xx harmless.
        if meaning is None or ((status or 0) >= 500 and not isinstance(meaning, Unknown)):
            meaning = provider.classify(error)
    except Exception:
        return None
    if isinstance(meaning, Unknown) and not meaning.reason:
        return replace(meaning, reason=type(error).__name__)
    return meaning if isinstance(meaning, Outcome) and not isinstance(meaning, Absent) else None


def describe(error: BaseException) -> str:
    if isinstance(error, ReconcileError):
        return str(error)
    return next((text for kind, text in _BREAKS if isinstance(error, kind)), f"{type(error).__name__}.")


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds to wait, from a delay, or from a date or an epoch time on the server's own clock."""
    headers = {name.lower(): value for name, value in headers.items()}
    now = _date(headers.get("date", "")) or time.time()
    if milliseconds := _NUMBER.fullmatch(headers.get("retry-after-ms", "").strip()):
        return float(milliseconds[1]) / 1000
    text = headers.get("retry-after", "").strip().strip('"')
    if (moment := _date(text)) is not None:
        return max(moment - now, 0)
    # A header that was sent twice arrives joined by a comma.
    waits = [_delay(match, now) for part in text.split(",") if (match := _NUMBER.fullmatch(part.strip()))]
    return max(waits, default=None)


def _delay(match: re.Match[str], now: float) -> float:
    number = float(match[1])
    if (match[2] or "").lower() == "ms":
        return number / 1000
    if _AN_EPOCH <= number < _AN_EPOCH * 10_000 and math.isfinite(number):
        return max((number / 1000 if number >= _AN_EPOCH * 1000 else number) - now, 0)
    return number


def _date(text: str) -> float | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat) if ":" in text else ():
        try:
            moment = parse(text)
        except (ValueError, OverflowError):
            continue
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
