"""What an exception of requests, urllib3, aiohttp, urllib or httpx proves about the last request it tried.

Classes go by name, so that no library is imported. An SDK's own exception is not unwrapped, since the SDK may
have done anything in between.
"""

import ssl
from collections.abc import Mapping
from socket import gaierror
from typing import Any
from urllib.error import URLError
from urllib.parse import urlsplit

from reconcile.core.reasons import _, not_sent
from reconcile.outcomes import Outcome, Retry
from reconcile.providers.http import replies

_WITH_A_STATUS = {
    "aiohttp.ClientResponseError",
    "httpx.HTTPStatusError",
    "requests.HTTPError",
    "urllib.HTTPError",
}
# Not requests.ConnectionError or aiohttp.ClientOSError, which a connection that broke later raises too.
_NEVER_CONNECTED = {
    "aiohttp.ClientConnectorError",
    "aiohttp.ClientHttpProxyError",
    "aiohttp.ConnectionTimeoutError",
    "requests.ConnectTimeout",
    "urllib3.ConnectTimeoutError",  # NewConnectionError and NameResolutionError are kinds of it.
    "urllib3.EmptyPoolError",
}
_BEFORE_SENDING = {f"httpx.{kind.__name__}" for kind in replies.BEFORE_SENDING}
_OF_THE_NETWORK = {
    *("builtins.ConnectionError", "builtins.TimeoutError", "socket.gaierror", "http.IncompleteRead"),
    *("aiohttp.ClientConnectionError", "aiohttp.ClientPayloadError", "httpx.TransportError"),
    *("requests.ConnectionError", "urllib3.ProtocolError", "urllib3.TimeoutError", "ssl.SSLError"),
    "urllib3.MaxRetryError",
}
# aiohttp gives these a status that no server sent.
_WITH_A_FALSE_STATUS = "aiohttp.HttpProcessingError"


def meaning_of(error: BaseException) -> Outcome | None:
    names = _names(error)
    if never_left(error):
        return Retry(reason=not_sent(_("The connection was refused or could not be made.")))
    if names & _WITH_A_STATUS and _WITH_A_FALSE_STATUS not in _names(error.__cause__):
        status = status_of(error)
        return replies.meaning_of(status, headers_of(error)) if status else None
    return None


def never_left(error: Any) -> bool:
    names = _names(error)
    if names & _BEFORE_SENDING:
        # httpx-aiohttp reports even a connection that closed after the request as a ConnectError.
        return "aiohttp.ClientError" not in _names(error.__cause__) or never_left(error.__cause__)
    if names & _NEVER_CONNECTED:
        return True
    if isinstance(error, URLError):
        return isinstance(error.reason, ConnectionRefusedError | gaierror | ssl.SSLCertVerificationError)
    if "urllib3.MaxRetryError" in names:
        return never_left(error.reason)
    if "urllib3.ProxyError" in names:
        return never_left(error.original_error)
    if "urllib3.SSLError" in names:  # Any other can come while the reply is read.
        return any(isinstance(part, ssl.SSLCertVerificationError) for part in error.args)
    return "requests.ConnectionError" in names and any(map(never_left, error.args))


def is_of_network(error: BaseException) -> bool:
    return bool(_names(error) & _OF_THE_NETWORK) or "Timeout" in type(error).__name__


def status_of(error: BaseException) -> int | None:
    """The HTTP status on an exception, under the names that libraries and SDKs commonly use."""
    statuses = _attributes(error, "http_status", "status_code", "status")
    return next((status for status in statuses if isinstance(status, int) and status >= 400), None)


def headers_of(error: BaseException) -> Mapping[str, str]:
    return next((headers for headers in _attributes(error, "headers") if hasattr(headers, "items")), {})


def host_of(error: BaseException) -> str | None:
    try:
        request = getattr(error, "request", None) or getattr(error, "request_info", None)
    except RuntimeError:  # httpx, where the error has no request.
        return None
    host = getattr(getattr(error, "pool", None) or getattr(error, "conn", error), "host", None)
    return host or urlsplit(str(getattr(request or error, "url", ""))).hostname


def _attributes(error: BaseException, *names: str) -> list[Any]:
    try:
        holders = (error, getattr(error, "response", None))
        return [getattr(holder, name, None) for holder in holders for name in names]
    except Exception:  # Any of them may be a property that fails.
        return []


def _names(error: object) -> set[str]:
    """httpx2 has the classes of httpx."""
    packages = ((kind, kind.__module__.partition(".")[0]) for kind in type(error).__mro__)
    return {f"{'httpx' if package == 'httpx2' else package}.{kind.__name__}" for kind, package in packages}
