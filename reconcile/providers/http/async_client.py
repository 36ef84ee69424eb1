"""`call.http` in an async function. What is noted and judged is in `client.py`, and this only waits."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Generator
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from typing import Any, Protocol, TypeVar

import httpx

from reconcile.providers.http import async_network, bodies, client, network
from reconcile.providers.http.exchanges import Exchange

T = TypeVar("T")


class Watcher(client.Watcher, Protocol):
    @property
    def uses_aiohttp(self) -> bool: ...

    def async_turn(self, exchange: Exchange) -> AbstractAsyncContextManager[None]: ...

    def expect(self, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """It is an error if the function ends without having awaited this."""


class AsyncClient(client.Verbs[Coroutine[Any, Any, httpx.Response]], httpx.AsyncClient):  # type: ignore[misc]
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        super().__init__(**client.options_for(watcher), transport=Watched(watcher))

    def request(self, method: str, url: httpx.URL | str, **options: Any) -> Any:  # type: ignore[override]
        return self._watcher.expect(super().request(method, url, **options))

    def send(self, request: httpx.Request, **options: Any) -> Coroutine[Any, Any, httpx.Response]:
        return self._watcher.expect(self._send(request, **options))

    async def _send(
        self, request: httpx.Request, auth: Any = httpx.USE_CLIENT_DEFAULT, **options: Any
    ) -> Any:
        auth = self.auth if auth is httpx.USE_CLIENT_DEFAULT else auth
        with client.following(request, self._watcher) as checked:
            return checked(
                await super().send(request, auth=_InThread(auth) if _may_block(auth) else auth, **options)
            )


def _may_block(auth: Any) -> bool:
    kind = type(auth)
    is_plain = isinstance(auth, httpx.Auth) and kind.async_auth_flow is httpx.Auth.async_auth_flow
    return is_plain and kind not in (httpx.BasicAuth, httpx.DigestAuth, httpx.NetRCAuth)


class _InThread(httpx.Auth):
    """An auth that was not written for an event loop may fetch its token, or wait for a lock."""

    def __init__(self, auth: httpx.Auth) -> None:
        self._auth = auth

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        if self._auth.requires_request_body:
            await request.aread()
        flow, response = self._auth.sync_auth_flow(request), None
        while following := await asyncio.to_thread(_next_request, flow, response):
            response = yield following
            await response.aread()


def _next_request(flow: Generator[httpx.Request, Any, None], response: Any) -> httpx.Request | None:
    with suppress(StopIteration):
        return flow.send(response)
    return None


class Watched(httpx.AsyncBaseTransport):
    """Closing it closes nothing, since the transport beneath is shared."""

    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        provider = self.watcher.provider
        trip = client.Trip(request, self.watcher, is_ours=provider.async_transport is None)
        async with self.watcher.async_turn(trip.exchange):
            with trip.under_way(trip.progress.async_trace):
                if provider.async_transport is not None:
                    return await self._send(provider.async_transport, trip)
                route = network.route_to(provider, request.url, trip.progress)
                is_direct = request.url.scheme in ("http", "https") and not (route.proxy or route.public_only)
                if self.watcher.uses_aiohttp and is_direct:
                    from reconcile.providers.http import aiohttp_transport  # It needs an extra.

                    return await self._send(aiohttp_transport.Transport(route, trip.progress), trip)
                async with async_network.borrowed(provider, route, trip.progress) as transport:
                    return await self._send(transport, trip)

    async def _send(self, transport: httpx.AsyncBaseTransport, trip: client.Trip) -> httpx.Response:
        trip.hand_over()
        async with aclosing(await transport.handle_async_request(trip.request)) as response:
            trip.heard(response)
            body = await bodies.aread(response, self.watcher.provider.max_response_bytes, trip.time_left)
        return trip.reply(response, body)
