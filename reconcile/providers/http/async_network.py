"""`network.py` for the event loop: httpcore's async sockets, under the same deadline and the same watch."""

import asyncio
import socket
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any

import httpcore
import httpx

from reconcile.core.definitions import Provider
from reconcile.providers import addresses
from reconcile.providers.http import network


class _Backend(httpcore.AnyIOBackend):
    progress: network.Progress  # Of the one request that is using it.

    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *more: Any, **options: Any
    ) -> httpcore.AsyncNetworkStream:
        *first, last = await self._public(host, port, timeout) if self.progress.public_only else [host]
        for address in first:
            with suppress(httpcore.ConnectError, httpcore.ConnectTimeout):
                return await self._connect(address, port, timeout, *more, **options)
        return await self._connect(last, port, timeout, *more, **options)

    async def _connect(
        self, host: str, port: int, timeout: float | None, *more: Any, **options: Any
    ) -> "_Stream":
        timeout = self.progress.within(timeout, httpcore.ConnectTimeout)
        return _Stream(await super().connect_tcp(host, port, timeout, *more, **options), self)

    async def _public(self, host: str, port: int, timeout: float | None) -> list[str]:
        try:
            async with asyncio.timeout(self.progress.within(timeout, httpcore.ConnectTimeout)):
                found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise httpcore.ConnectError(error) from error
        return addresses.checked(found)


class _Stream(httpcore.AsyncNetworkStream):
    def __init__(self, stream: httpcore.AsyncNetworkStream, backend: _Backend) -> None:
        self._stream, self._backend = stream, backend

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return await self._stream.read(max_bytes, self._backend.progress.to_read(timeout))

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if buffer:
            await self._stream.write(buffer, self._backend.progress.to_write(timeout))

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.AsyncNetworkStream:
        try:
            timeout = self._backend.progress.within(timeout, httpcore.ConnectTimeout)
            return _Stream(await self._stream.start_tls(ssl_context, server_hostname, timeout), self._backend)
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        await self._stream.aclose()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


class Transport(httpx.AsyncHTTPTransport):
    """It serves one request at a time, as httpcore's work for a request grows with its pool's size."""

    def __init__(self, route: network.Route) -> None:
        self.backend, self.idle_since = _Backend(), 0.0
        self._pool = httpcore.AsyncConnectionPool(**network.pool_options(route), network_backend=self.backend)


_Key = tuple[asyncio.AbstractEventLoop, Provider, network.Route]  # A test may call a stage on its own loop.

_idle: dict[_Key, deque[Transport]] = {}
_closers: set[asyncio.Task[None]] = set()


@asynccontextmanager
async def borrowed(
    provider: Provider, route: network.Route, progress: network.Progress
) -> AsyncIterator[Transport]:
    """The transport used last, whose connection is the most likely to be open still."""
    key = asyncio.get_running_loop(), provider, route
    transport = idle.pop() if (idle := _idle.get(key)) else Transport(route)
    transport.backend.progress = progress
    try:
        yield transport
    except BaseException:
        await transport.aclose()
        raise
    finally:
        del transport.backend.progress
    if key not in _idle:
        _idle[key] = deque()
        _closers.add(closer := asyncio.create_task(_close_idle(key), context=Context()))
        closer.add_done_callback(_closers.discard)
    transport.idle_since = time.monotonic()
    _idle[key].append(transport)


async def _close_idle(key: _Key) -> None:
    """Or a burst would leave thousands of sockets open."""
    idle = _idle[key]
    try:
        while idle:
            if (wait := idle[0].idle_since + network.KEEP_ALIVE - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            else:
                await idle.popleft().aclose()
    finally:
        for transport in _idle.pop(key):  # Some are left if its loop is ending.
            await transport.aclose()
