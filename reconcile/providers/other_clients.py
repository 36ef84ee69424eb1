"""Noting the requests of a job's or a stage's own clients. No path, header or body is kept, nor changed.

None of these libraries has a hook that covers every client and sees the reply, so their methods are wrapped.
requests, urllib3 and urllib all go through http.client.
"""

import http.client
import re
import smtplib
import sys
import threading
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol
from urllib.parse import urlsplit

import httpx

from reconcile.providers import other_errors
from reconcile.providers.http import replies

REQUEST_ID_HEADERS = (
    *("request-id", "x-request-id", "x-amzn-requestid", "x-amz-request-id", "x-ms-request-id"),
    *("twilio-request-id", "paypal-debug-id", "x-github-request-id", "x-message-id", "x-correlation-id"),
)
_NO_EFFECT = {429, *replies.REFUSALS, *replies.KEY_REFUSALS}
_QUEUED_AS = re.compile(rb"(?:queued as|id=)\s*([\w.-]+)")
_CONNECTION = http.client.HTTPConnection  # vcrpy puts another in its place for a while.
_installed: set[tuple[object, object]] = set()
_installing = threading.Lock()


class Notes(Protocol):
    """No method raises, except to pass on the queue's own timeout."""

    def sending(self, describe: Callable[[], tuple[str, str, bool]]) -> Any:
        """Given the method, the host and whether it writes. Returns None if it is of no interest."""

    def ended(self, request: Any, describe: Callable[[], dict[str, Any]]) -> None:
        """Given what `sending` returned, and the fields of its `RequestLog` that have changed."""


def install(notes: Notes) -> bool:
    """Wraps each library once, and aiohttp or httpx2 only if it is imported. True if it wrapped any."""
    watchers = [_watch_http_client, _watch_httpx, _watch_smtplib]
    watchers += [_watch_aiohttp] if "aiohttp" in sys.modules else []
    watchers += [_watch_httpx2] if "httpx2" in sys.modules else []
    with _installing:
        new = [watch for watch in watchers if (watch, notes) not in _installed]
        for watch in new:
            watch(notes)
            _installed.add((watch, notes))
    return bool(new)


def _wrap(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """The wrapper is given the original method first."""

    def replace(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))

    return replace


def _http(method: str, host: str) -> tuple[str, str, bool]:
    return method.upper(), host, method.upper() not in replies.READS


def _reply(status: int, headers: Any) -> dict[str, Any]:
    request_id = next(filter(None, map(headers.get, REQUEST_ID_HEADERS)), "")
    return {"status": status, "request_id": request_id} | _effect(status not in _NO_EFFECT)


def _broken(sent: bool) -> dict[str, Any]:
    return {"sent": sent} | _effect(sent)


def _effect(is_possible: bool) -> dict[str, Any]:
    return {} if is_possible else {"may_have_effect": False}


def _watch_http_client(notes: Notes) -> None:
    under_way = f"_reconcile_request_{id(notes)}"  # Stages install notes of their own.

    @_wrap(_CONNECTION, "putrequest")
    def putrequest(original: Any, connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        def describe() -> tuple[str, str, bool]:
            # Behind a proxy, the connection's own host is the proxy.
            named = urlsplit(url).hostname if url.startswith("http") else None
            return _http(method, named or getattr(connection, "_tunnel_host", None) or connection.host)

        result = original(connection, method, url, *args, **kwargs)
        setattr(connection, under_way, notes.sending(describe))
        return result

    @_wrap(_CONNECTION, "endheaders")
    def endheaders(original: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(connection, *args, **kwargs)
        except Exception:
            notes.ended(getattr(connection, under_way, None), lambda: _broken(connection.sock is not None))
            raise

    @_wrap(_CONNECTION, "getresponse")
    def getresponse(original: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        request = vars(connection).pop(under_way, None)
        try:
            response = original(connection, *args, **kwargs)
        except Exception:
            notes.ended(request, dict)
            raise
        notes.ended(request, lambda: _reply(response.status, response.headers))
        return response


def _watch_httpx2(notes: Notes) -> None:
    _watch_httpx(notes, import_module("httpx2"))


def _watch_httpx(notes: Notes, library: ModuleType = httpx) -> None:
    def failed(noted: Any, error: Exception) -> None:
        notes.ended(noted, lambda: _broken(not other_errors.never_left(error)))

    @_wrap(library.HTTPTransport, "handle_request")
    def handle(original: Any, transport: Any, request: httpx.Request) -> httpx.Response:
        noted = notes.sending(lambda: _http(request.method, request.url.host))
        try:
            response = original(transport, request)
        except Exception as error:
            failed(noted, error)
            raise
        notes.ended(noted, lambda: _reply(response.status_code, response.headers))
        return response

    @_wrap(library.AsyncHTTPTransport, "handle_async_request")
    async def handle_async(original: Any, transport: Any, request: httpx.Request) -> httpx.Response:
        noted = notes.sending(lambda: _http(request.method, request.url.host))
        try:
            response = await original(transport, request)
        except Exception as error:
            failed(noted, error)
            raise
        notes.ended(noted, lambda: _reply(response.status_code, response.headers))
        return response


def _watch_aiohttp(notes: Notes) -> None:
    """Each try and each redirect is sent by itself, once it has a connection."""
    from aiohttp import ClientRequest, ClientResponse

    under_way = f"_reconcile_request_{id(notes)}"

    @_wrap(ClientRequest, "send" if hasattr(ClientRequest, "send") else "_send")
    async def send(original: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        is_tunnel = request.method == "CONNECT"
        noted = None if is_tunnel else notes.sending(lambda: _http(request.method, request.url.host))
        response = await original(request, *args, **kwargs)
        setattr(response, under_way, noted)
        return response

    @_wrap(ClientResponse, "start")
    async def start(original: Any, response: Any, *args: Any, **kwargs: Any) -> Any:
        noted = vars(response).pop(under_way, None)
        try:
            started = await original(response, *args, **kwargs)
        except Exception:
            notes.ended(noted, dict)
            raise
        notes.ended(noted, lambda: _reply(response.status, response.headers))
        return started


def _watch_smtplib(notes: Notes) -> None:
    def sending(client: Any) -> Any:
        return notes.sending(
            lambda: ("SMTP", getattr(client, "_host", "") or client.sock.getpeername()[0], True)
        )

    def answered(noted: Any, code: int, text: bytes = b"") -> None:
        def describe() -> dict[str, Any]:
            queued = _QUEUED_AS.search(text)
            return {"status": code, "request_id": queued[1].decode() if queued else ""} | _effect(code < 400)

        notes.ended(
            noted, describe if code > 0 else dict
        )  # smtplib gives -1 for a reply that it cannot read.

    @_wrap(smtplib.SMTP, "data")
    def data(original: Any, client: Any, *args: Any, **kwargs: Any) -> Any:
        noted = sending(client)
        try:
            code, text = original(client, *args, **kwargs)
        except Exception as error:
            answered(noted, error.smtp_code if isinstance(error, smtplib.SMTPDataError) else -1)
            raise
        answered(noted, code, text)
        return code, text

    def envelope(original: Any, client: Any, *args: Any, **kwargs: Any) -> Any:
        """A refused sender or recipient may mean that the message itself is never offered."""
        code, text = original(client, *args, **kwargs)
        if code >= 400:
            answered(sending(client), code)
        return code, text

    _wrap(smtplib.SMTP, "mail")(envelope)
    _wrap(smtplib.SMTP, "rcpt")(envelope)
