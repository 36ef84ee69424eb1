"""`call.http`: httpx, held to a provider's deadline and caps, and honest about what was sent."""

import os
import ssl
import threading
import zlib
from functools import cache, lru_cache, partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import httpx

from reconcile import logs
from reconcile.definitions import Provider
from reconcile.errors import ReconcileError
from reconcile.providers.connection import Connection, check_size
from reconcile.providers.replies import READS

logs.hush("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy")


class Watcher(Protocol):
    idempotency_key: str
    one_at_a_time: threading.Lock  # A stage may share `call.http` between threads of its own.

    def time_left(self) -> float: ...
    def before_request(self) -> None: ...
    def answered(self, request: httpx.Request, response: httpx.Response) -> None: ...
    def broke(self, request: httpx.Request, error: Exception, left: bool) -> None: ...


@cache
def _tls(verify: Any) -> ssl.SSLContext:
    if isinstance(verify, str | os.PathLike):
        return ssl.create_default_context(cafile=os.fspath(verify))
    return verify if isinstance(verify, ssl.SSLContext) else httpx.create_ssl_context(verify)


class _NoCookies(httpx.Cookies):
    """A client serves one tenant after another."""

    def extract_cookies(self, response: httpx.Response) -> None:
        pass


class _Client(httpx.Client):
    def __init__(self, provider: Provider, transport: httpx.BaseTransport) -> None:
        super().__init__(
            base_url=provider.base_url,
            headers={"Accept-Encoding": "identity", **provider.headers},
            auth=provider.auth,
            timeout=httpx.Timeout(provider.read_timeout, connect=provider.connect_timeout),
            transport=transport,
            trust_env=False,
        )
        self._jar, self._base = _NoCookies(), self.base_url
        self._resolve = lru_cache(16)(lambda url: httpx.Client.build_request(self, "GET", url).url)

    @property
    def cookies(self) -> httpx.Cookies:
        return self._jar

    @cookies.setter
    def cookies(self, cookies: Any) -> None:
        self._jar = _NoCookies(cookies)

    def build_request(self, method: str, url: httpx.URL | str, **options: Any) -> httpx.Request:
        # Parsing a URL and joining it to the base is a third of httpx's work for a request.
        if isinstance(url, str) and self.base_url is self._base and not self.params:
            url = self._resolve(url)
        return super().build_request(method, url, **options)

    def state(self) -> tuple[Any, ...]:
        own = (self.auth, self.base_url, self.timeout, self.params, self.follow_redirects, self.is_closed)
        return (*map(id, own), self.headers.raw, bool(self._jar), *map(len, self.event_hooks.values()))


class Session(httpx.BaseTransport):
    """A client with a connection of its own, lent to one job at a time."""

    def __init__(self, provider: Provider, idle: list["Session"]) -> None:
        self.watcher: Watcher | None = None
        self._idle = idle
        self._key_header, self._cap = provider.idempotency_header, provider.max_response_bytes
        proxy = httpx.Proxy(provider.proxy) if provider.proxy else None
        self._connection = Connection(partial(_tls, provider.verify), proxy, self._cap)
        self.client = _Client(provider, self)
        self._as_made = self.client.state()

    def give_back(self) -> None:
        self.watcher = None
        if self.client.state() == self._as_made:
            self._idle.append(self)
        else:  # One tenant's token must not ride on the next one's request.
            self._connection.close()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        watcher = self.watcher
        if watcher is None:
            raise ReconcileError("call.http was used after its attempt had ended.")
        with watcher.one_at_a_time:
            watcher.before_request()
            if watcher.idempotency_key and request.method not in READS:
                request.headers.setdefault(self._key_header, watcher.idempotency_key)
            try:
                response = self._exchange(request, watcher)
            except Exception as error:
                watcher.broke(request, error, left=self._connection.wrote)
                raise
            watcher.answered(request, response)
        return response

    def _exchange(self, request: httpx.Request, watcher: Watcher) -> httpx.Response:
        reply = self._connection.exchange(request, watcher.time_left)
        body, headers = bytes(reply.body), []
        for name, value in reply.headers:
            if not body or name.lower() != b"content-encoding":
                headers.append((name, value))
            elif value.lower() in (
                b"gzip",
                b"deflate",
            ):  # Unpacked here, so that the cap holds for the result.
                body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, self._cap + 1)
                check_size(body, self._cap)
        response = httpx.Response(
            reply.status, headers=headers, stream=httpx.ByteStream(body), request=request
        )
        if not response.is_success:
            response.read()
        return response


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
