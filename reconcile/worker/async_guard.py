"""The guard of an async step. The checks are `CallGuard`'s, and only the waiting differs."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

from reconcile import conf
from reconcile.db import clock
from reconcile.engine.steps import ClaimedStep
from reconcile.errors import Cancelled
from reconcile.outcomes import Outcome
from reconcile.providers.http.async_client import AsyncClient
from reconcile.providers.http.exchanges import Exchange, Record
from reconcile.worker import event_loop
from reconcile.worker.awaiting import Awaiting
from reconcile.worker.call_guard import CallGuard

LOOK_EVERY = 0.005  # For what may be held by a thread, which the loop must not wait for.

_this_task: ContextVar["AsyncGuard | None"] = ContextVar("reconcile_async_guard", default=None)


class AsyncGuard(CallGuard):
    """In a thread that the function starts, `call.http` and `call.permit()` are the plain ones."""

    def __init__(self, claimed: ClaimedStep) -> None:
        super().__init__(claimed, Record(event_loop.task_or_thread))
        self._awaiting, self._one_task_at_a_time = Awaiting(claimed), asyncio.Lock()
        self._async_client: AsyncClient | None = None
        self._permits_not_awaited = 0
        self._has_ended = False
        self.expect = self._awaiting.expect

    @property
    def uses_aiohttp(self) -> bool:
        """Never under a test's clock, where it would go round mocks of httpx and a drill's proxy."""
        return conf.options().async_http == "aiohttp" and clock.is_real()

    @contextmanager
    def _as_running(self) -> Iterator[None]:
        token = _this_task.set(self)
        try:
            yield
        finally:
            _this_task.reset(token)

    def _running(self) -> CallGuard | None:
        guard = _this_task.get()  # A library's task that outlives a step keeps that step's context.
        return guard if guard and not guard._has_ended else super()._running()

    async def answer(self, returned: Any) -> Any:
        return await self._awaiting.answer(returned)

    async def end(self) -> None:
        for _permit in range(self._permits_not_awaited):  # The SDK's request may have gone all the same.
            self.record.add(exchange := Exchange.of_permit())
            self.record.let_leave(exchange)
            self.record.finish(exchange)
        self.record.close()
        self.noticed.end_function()
        await self._awaiting.end()
        if await self._awaiting.may_yet_send():
            self.noticed.add(Exchange(is_write=True, left=True))
        while not self.record.writes_have_ended():
            await asyncio.sleep(LOOK_EVERY)
        self._has_ended, self._async_client = True, None

    def client(self) -> Any:
        if not event_loop.is_current():
            return super().client()
        if self._async_client is None or self._async_client.is_closed:
            self._async_client = AsyncClient(self)
        return self._async_client

    def permit(self) -> Any:
        if not event_loop.is_current():
            return super().permit()
        self._permits_not_awaited += 1
        return self.expect(self._permit())

    async def _permit(self) -> Any:
        self._permits_not_awaited -= 1
        self._awaiting.note_caller()
        async with self.async_turn(exchange := Exchange.of_permit()):
            self.record.let_leave(exchange)
        return exchange.described

    @asynccontextmanager
    async def async_turn(self, exchange: Exchange) -> AsyncIterator[None]:
        with self._noted(exchange):
            async with self._one_task_at_a_time:
                while not self._one_at_a_time.acquire(blocking=False):
                    await asyncio.sleep(LOOK_EVERY)
                try:
                    await self._admit(exchange)
                    yield
                finally:
                    self._one_at_a_time.release()

    def meaning_of(self, error: BaseException) -> Outcome | None:
        """No declaration makes a cancel harmless."""
        return None if isinstance(error, Cancelled) else super().meaning_of(error)
