"""httpcore's sockets, under a total deadline and watched for the first byte of each request.

httpx times each read alone, so a reply that trickles in would never end.
"""

import os
import ssl
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import httpcore
import httpx

from reconcile.core.definitions import Provider
from reconcile.providers import addresses

# Shorter than servers keep a connection, since a request on one that is just closing ends unknown.
KEEP_ALIVE = 1.5
_HOSTS_KEPT = 4
_PIECE = 16_384


@dataclass(slots=True)
class Progress:
    """How far one request has got, from httpcore's `trace` extension and from our own sockets."""

    time_left: Callable[[], float]
    before_first_byte: Callable[[], None]
    other_trace: Callable[[str, dict[str, Any]], Any] | None = None
    public_only: bool = False  # See `addresses.py`.
    handed_over: bool = False  # To a transport.
    traced: bool = False  # It reached httpcore, and was not answered by a mock.
    writing: bool = False  # The request itself has begun: TLS and any tunnel are behind it.
    wrote: bool = False
    heard: bool = False
    tunnel_status: int | None = None

    def trace(self, event: str, info: dict[str, Any]) -> Any:
        self.traced = True
        if event.endswith(".send_request_headers.started") and info["request"].method != b"CONNECT":
            self.within(None, httpcore.ConnectTimeout)
            self.writing = True
        elif event == "http11.receive_response_headers.complete" and not self.writing:
            self.tunnel_status = info["return_value"][1]
        return self.other_trace(event, info) if self.other_trace else None

    async def async_trace(self, event: str, info: dict[str, Any]) -> None:
        if of_the_host := self.trace(event, info):
            await of_the_host

    def to_read(self, timeout: float | None) -> float:
        """Call it just before. Returns the time allowed."""
        self.heard = self.wrote
        return self.within(timeout, httpcore.ReadTimeout)

    def to_write(self, timeout: float | None) -> float:
        allowed = self.within(timeout, httpcore.WriteTimeout)
        if self.writing and not self.wrote:
            self.before_first_byte()
            self.wrote = True
        return allowed

    def within(self, timeout: float | None, error: type[Exception]) -> float:
        if (left := self.time_left()) <= 0:
            raise error("The deadline has passed.")
        return left if timeout is None else min(timeout, left)


class _Backend(httpcore.SyncBackend):
    progress: Progress  # Of the one request that is using it.

    def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *more: Any, **options: Any
    ) -> httpcore.NetworkStream:
        *first, last = _public(host, port) if self.progress.public_only else [host]
        for address in first:
            with suppress(httpcore.ConnectError, httpcore.ConnectTimeout):
                return self._connect(address, port, timeout, *more, **options)
        return self._connect(last, port, timeout, *more, **options)

    def _connect(self, host: str, port: int, timeout: float | None, *more: Any, **options: Any) -> "_Stream":
        timeout = self.progress.within(timeout, httpcore.ConnectTimeout)
        return _Stream(super().connect_tcp(host, port, timeout, *more, **options), self)


def _public(host: str, port: int) -> list[str]:
    try:
        return addresses.public(host, port)
    except OSError as error:
        raise httpcore.ConnectError(error) from error


class _Stream(httpcore.NetworkStream):
    def __init__(self, stream: httpcore.NetworkStream, backend: _Backend) -> None:
        self._stream, self._backend = stream, backend

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, self._backend.progress.to_read(timeout))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _PIECE):  # Or a slow reader could stretch one write for ever.
            self._stream.write(buffer[start : start + _PIECE], self._backend.progress.to_write(timeout))

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        try:
            timeout = self._backend.progress.within(timeout, httpcore.ConnectTimeout)
        except httpcore.ConnectTimeout:
            self.close()
            raise
        return _Stream(self._stream.start_tls(ssl_context, server_hostname, timeout), self._backend)

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


class Route(NamedTuple):
    """Only requests with the same one may share a connection."""

    tls: ssl.SSLContext | None
    proxy: str | None
    public_only: bool


def route_to(provider: Provider, url: httpx.URL, progress: Progress) -> Route:
    proxy = proxy_for(provider, url)
    progress.public_only = progress.public_only and proxy is None  # A proxy chooses the address itself.
    return Route(tls_context(provider.verify) if url.scheme == "https" else None, proxy, progress.public_only)


def pool_options(route: Route) -> dict[str, Any]:
    proxy = httpx.Proxy(route.proxy) if route.proxy else None
    return {
        "ssl_context": route.tls,
        "proxy": httpcore.Proxy(str(proxy.url), proxy.raw_auth) if proxy else None,
        "max_connections": _HOSTS_KEPT,
        "keepalive_expiry": KEEP_ALIVE,
    }


class Transport(httpx.HTTPTransport):
    """It serves one request at a time, as httpcore's work for a request grows with its pool's size."""

    def __init__(self, route: Route) -> None:
        # httpx's own constructor does nothing but make this pool, and takes no backend for it.
        self.backend = _Backend()
        self._pool = httpcore.ConnectionPool(**pool_options(route), network_backend=self.backend)

    def __del__(self) -> None:
        if hasattr(self, "_pool"):
            self.close()


@cache
def tls_context(verify: Any) -> ssl.SSLContext:
    if isinstance(verify, str | os.PathLike):
        return ssl.create_default_context(cafile=os.fspath(verify))
    return verify if isinstance(verify, ssl.SSLContext) else httpx.create_ssl_context(verify)


def proxy_for(provider: Provider, url: httpx.URL) -> str | None:
    if provider.proxy or not provider.trust_env:
        return provider.proxy
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or any(map(urllib.request.proxy_bypass, (url.host, url.netloc.decode()))):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


_idle: WeakKeyDictionary[Provider, dict[Route, list[Transport]]] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_idle.clear)


@contextmanager
def borrowed(provider: Provider, url: httpx.URL, progress: Progress) -> Iterator[Transport]:
    """The transport used last, whose connection is the most likely to be open still."""
    route = route_to(provider, url, progress)
    idle = _idle.setdefault(provider, {}).setdefault(route, [])
    try:
        transport = idle.pop()
    except IndexError:
        transport = Transport(route)
    transport.backend.progress = progress
    try:
        yield transport
    except BaseException:
        transport.close()
        raise
    finally:
        del transport.backend.progress
    idle.append(transport)
