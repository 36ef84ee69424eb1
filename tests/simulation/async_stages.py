"""Async stages, on the real event loop. The history says when one is cancelled. Its seeds are its own."""

import asyncio
import threading
from contextlib import suppress
from types import SimpleNamespace

import httpx
from asgiref.sync import sync_to_async

from reconcile import Rejected, Retry
from reconcile.worker import awaiting
from tests.simulation.stages import PATIENCE, Sdk
from tests.simulation.work import Orders

FIRST_ASYNC = 4_000_000

awaiting.CANCEL_AFTER = 86_400  # No real timer may decide anything.


def cancel_soon(call):
    call.line._awaiting.limit.reschedule(0)


class AsyncWire(httpx.AsyncBaseTransport):
    """The provider runs in the history's own thread, since other steps may be taken while it stalls."""

    def __init__(self, wire):
        self.wire = wire

    async def handle_async_request(self, request):
        return await sync_to_async(self.wire.handle_request)(request)


class AsyncSdk:
    def __init__(self, model):
        self.sdk, self.world = Sdk(model), model.world

    async def _permitted(self, call):
        await call.permit()
        return SimpleNamespace(permit=lambda: None, reference=call.reference, input=call.input)

    async def plain(self, call):
        return await sync_to_async(self.sdk.plain)(await self._permitted(call))

    async def is_cancelled(self, call):
        """Its thread makes the request only after the cancel, which the stage may swallow."""
        world, permitted = self.world, await self._permitted(call)
        trouble = world.fault({"cancelled": 1, "cancel swallowed": 1}, 0.6)
        if not trouble:
            return await sync_to_async(self.sdk.plain)(permitted)
        world.visit.send.troubles.append("a write in another thread")
        world.visit.send.lost_its_answer = True
        said, cancelled = world.random.choice([Retry(), Rejected("No.")]), threading.Event()
        loop = asyncio.get_running_loop()

        def late_request():
            loop.call_soon_threadsafe(cancel_soon, call)
            assert cancelled.wait(PATIENCE)
            with suppress(httpx.HTTPError):
                self.sdk.plain(permitted)

        try:
            await sync_to_async(late_request)()
        except asyncio.CancelledError:
            if trouble == "cancelled":
                raise
            return said
        finally:
            cancelled.set()

    async def find(self, call):
        return await sync_to_async(self.sdk.find)(await self._permitted(call))


class AsyncHttp:
    def __init__(self, api, world):
        self.api, self.world = api, world

    async def plain(self, call):
        reply = await call.http.post("/things", json={**call.input, "reference": call.reference})
        return self.api.fields.read(reply.json())

    async def catches_errors(self, call):
        try:
            return await self.plain(call)
        except httpx.HTTPError:
            self.world.visit.send.troubles.append("a wrong outcome returned")
            return self.world.random.choice([Retry(), Rejected("No.")])

    async def find(self, call):
        """The adapter blocks, so it is run in a thread."""
        return await sync_to_async(self.api.find)(call)


class AsyncOrders(Orders):
    def _by_sdk(self, model):
        provider, sdk = super()._by_sdk(model)[0], AsyncSdk(model)
        return provider, self.random.choice([sdk.plain, sdk.is_cancelled]), sdk.find

    def _by_http(self, model):
        api = super()._by_http(model)[0]
        api.async_transport, http = AsyncWire(api.transport), AsyncHttp(api, self.world)
        return api, self.random.choice([http.plain, http.catches_errors]), http.find
