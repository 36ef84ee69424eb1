"""`call.http`: httpx, held to a provider's deadline and caps, and honest about what was sent."""

import os
import ssl
import zlib
from collections.abc import Iterable
from functools import cache
from http.cookiejar import CookieJar
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import httpcore
import httpx

from reconcile import logs
from reconcile.definitions import Provider
from reconcile.errors import LimitExceeded, ReconcileError
from reconcile.providers.replies import READS
from reconcile.providers.sockets import Backend

# Shorter than servers keep a connection, since a request on one that is just closing ends unknown.
KEEP_ALIVE = 1.5

_ERRORS = {
    getattr(httpcore, name): getattr(httpx, name)
    for name in (
        *("ConnectTimeout", "ReadTimeout", "WriteTimeout", "PoolTimeout", "ConnectError", "ReadError"),
        *("WriteError", "ProxyError", "UnsupportedProtocol", "LocalProtocolError", "RemoteProtocolError"),
    )
}

logs.hush("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy")


class Watcher(Protocol):
    idempotency_key: str

    def time_left(self) -> float: ...
    def before_request(self) -> None: ...
    def answered(self, request: httpx.Request, response: httpx.Response) -> None: ...
    def broke(self, request: httpx.Request, error: Exception, left: bool) -> None: ...


class _NoCookies(CookieJar):
    """A client serves one tenant after another."""

    def extract_cookies(self, response: Any, request: Any) -> None:
        pass


@cache
def _tls(verify: Any) -> ssl.SSLContext:
    if isinstance(verify, str | os.PathLike):
        return ssl.create_default_context(cafile=os.fspath(verify))
    return verify if isinstance(verify, ssl.SSLContext) else httpx.create_ssl_context(verify)


class Session(httpx.BaseTransport):
    """A client with connections of its own, lent to one job at a time.

    One shared pool would be simpler, but httpcore's work for each request grows with the size of its pool.
    """

    def __init__(self, provider: Provider, idle: list["Session"]) -> None:
        self.watcher: Watcher | None = None
        self._idle, self._backend = idle, Backend()
        self._key_header, self._cap = provider.idempotency_header, provider.max_response_bytes
        proxy = httpx.Proxy(provider.proxy) if provider.proxy else None
        self._pool = httpcore.ConnectionPool(
            ssl_context=_tls(provider.verify),
            proxy=proxy and httpcore.Proxy(str(proxy.url), auth=proxy.raw_auth),
            keepalive_expiry=KEEP_ALIVE,
            network_backend=self._backend,
        )
        self._settings: dict[str, Any] = {
            "base_url": provider.base_url,
            "headers": {"Accept-Encoding": "identity", **provider.headers},
            "auth": provider.auth,
            "timeout": httpx.Timeout(provider.read_timeout, connect=provider.connect_timeout),
        }
        self._new_client()

    def _new_client(self) -> None:
        self.client = httpx.Client(**self._settings, cookies=_NoCookies(), transport=self, trust_env=False)
        self._as_made = self._client_state()

    def _client_state(self) -> tuple[Any, ...]:
        client = self.client
        own = (client.auth, client.base_url, client.timeout, client.params, client.follow_redirects)
        return (*map(id, own), client.headers.raw, len(client.cookies.jar), client.is_closed)

    def give_back(self) -> None:
        self.watcher = None
        if self._client_state() != self._as_made:
            self._new_client()  # One tenant's token must not ride on the next one's request.
        self._idle.append(self)

    def __enter__(self) -> "Session":
        self._as_made = ()  # httpx lets a client be entered only once.
        return self

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        watcher = self.watcher
        if watcher is None:
            raise ReconcileError("call.http was used after its attempt had ended.")
        watcher.before_request()
        if watcher.idempotency_key and request.method not in READS:
            request.headers.setdefault(self._key_header, watcher.idempotency_key)
        self._backend.time_left, self._backend.wrote = watcher.time_left, False
        try:
            response = self._exchange(request)
        except Exception as cause:
            kind = _ERRORS.get(type(cause))
            error = kind(str(cause), request=request) if kind else cause
            watcher.broke(request, error, left=self._backend.wrote)
            raise error from None
        watcher.answered(request, response)
        return response

    def _exchange(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        reply = self._pool.handle_request(
            httpcore.Request(
                request.method,
                httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path),
                headers=request.headers.raw,
                content=request.stream,  # type: ignore[arg-type]
                extensions=request.extensions,
            )
        )
        try:
            body = self._capped(reply.iter_stream())
        finally:
            reply.close()
        headers = httpx.Headers(reply.headers)
        if body and headers.pop("content-encoding", "").lower() in ("gzip", "deflate"):
            body = self._capped([zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, self._cap + 1)])
        response = httpx.Response(
            reply.status, headers=headers, stream=httpx.ByteStream(body), request=request
        )
        if not response.is_success:
            response.read()
        return response

    def _capped(self, pieces: Iterable[bytes]) -> bytes:
        body = bytearray()
        for piece in pieces:
            body += piece
            if len(body) > self._cap:
                raise LimitExceeded(
                    f"The reply is over {self._cap:,} bytes (max_response_bytes).", "max_response_bytes"
                )
        return bytes(body)


_idle: WeakKeyDictionary[Provider, list[Session]] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_idle.clear)


def borrow(provider: Provider, watcher: Watcher) -> Session:
    """The session used last, whose connection is the most likely to be open still."""
    idle = _idle.setdefault(provider, [])
    try:
        session = idle.pop()
    except IndexError:
        session = Session(provider, idle)
    session.watcher = watcher
    return session
