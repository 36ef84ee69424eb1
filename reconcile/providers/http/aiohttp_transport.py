"""aiohttp in place of httpcore, for less CPU. It keeps the deadline, and the watch on the first byte.

httpx-aiohttp will not do: it reports a connection that closed after the request as one that was never made,
and it lets aiohttp repeat a PUT or a DELETE.
"""

import asyncio
import atexit
import math
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import aiohttp
import h11
import httpx
import yarl

from reconcile.providers.http import network

_AS_HTTPX: list[tuple[Any, type[httpx.TransportError]]] = [
    (h11.LocalProtocolError, httpx.LocalProtocolError),
    (aiohttp.ConnectionTimeoutError, httpx.ConnectTimeout),
    (aiohttp.ClientConnectorError, httpx.ConnectError),
    (TimeoutError, httpx.ReadTimeout),
    (OSError, httpx.ReadError),
    (aiohttp.ClientError | aiohttp.http.HttpProcessingError, httpx.RemoteProtocolError),
]
_NOT_ADDED = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")

_progress: ContextVar[network.Progress] = ContextVar("reconcile_aiohttp_progress")


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> Any:
        """aiohttp asks for a connection for each try, and writes as soon as it has one."""
        progress = _progress.get()
        if progress.wrote:
            raise httpx.RemoteProtocolError("The connection closed, and the request is not to be repeated.")
        connection = await super().connect(*arguments, **options)
        try:
            if connection.protocol is None or connection.protocol.should_close:
                raise httpx.ConnectError("The server spoke before it was asked.")
            progress.writing = True
            progress.within(None, httpx.ConnectTimeout)
            progress.to_write(None)
        except BaseException:
            connection.release()
            raise
        return connection


@cache
def _session(loop: asyncio.AbstractEventLoop) -> aiohttp.ClientSession:
    connector = _Connector(limit=0, keepalive_timeout=network.KEEP_ALIVE, timeout_ceil_threshold=math.inf)
    session = aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=_NOT_ADDED,
    )
    atexit.register(_close, session, loop, os.getpid())
    return session


def _close(session: aiohttp.ClientSession, loop: asyncio.AbstractEventLoop, pid: int) -> None:
    if pid == os.getpid():
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(session.close(), loop).result(1)


@contextmanager
def _as_httpx() -> Iterator[None]:
    """Whether a request left is told by its `Progress`, and never by these."""
    try:
        yield
    except Exception as error:
        for theirs, ours in _AS_HTTPX:
            if isinstance(error, theirs):
                raise ours(type(error).__name__) from error
        raise


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx():
            while part := await self._response.content.readany():
                yield part

    async def aclose(self) -> None:
        self._response.release()  # It closes the connection unless the body was read to its end.


class Transport(httpx.AsyncBaseTransport):
    """For one request."""

    def __init__(self, route: network.Route, progress: network.Progress) -> None:
        self._tls, self._progress = route.tls, progress

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        progress, url, timeouts = self._progress, request.url, request.extensions.get("timeout", {})
        progress.traced, stream = True, request.stream
        timeout = aiohttp.ClientTimeout(
            total=progress.within(None, httpx.ConnectTimeout),
            connect=timeouts.get("connect"),
            sock_read=timeouts.get("read"),
            ceil_threshold=math.inf,  # Or it would round each up to a whole second.
        )
        token = _progress.set(progress)
        try:
            with _as_httpx():
                # aiohttp checks less, and only once it has begun to send.
                h11.Request(method=request.method, target=url.raw_path, headers=request.headers.raw)
                response = await _session(asyncio.get_running_loop()).request(
                    request.method,
                    yarl.URL(f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode()}", encoded=True),
                    headers=[
                        (name.decode(), value.decode())
                        for name, value in request.headers.raw
                        if name.lower() != b"transfer-encoding"  # aiohttp adds it where there is no length.
                    ],
                    data=(b"".join(stream) or None) if isinstance(stream, httpx.ByteStream) else stream,
                    allow_redirects=False,
                    timeout=timeout,
                    ssl=self._tls or True,
                    server_hostname=request.extensions.get("sni_hostname"),
                )
        finally:
            _progress.reset(token)
        progress.heard = True
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))
