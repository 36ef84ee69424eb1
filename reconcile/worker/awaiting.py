"""Awaiting an async function of the host's, which is cancelled at its deadline."""

import asyncio
import inspect
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from reconcile.core.reasons import _
from reconcile.core.states import Step
from reconcile.db import clock
from reconcile.engine.judging import doubted
from reconcile.engine.steps import ClaimedStep
from reconcile.errors import Cancelled, DefinitionError
from reconcile.outcomes import Accepted, Done
from reconcile.worker import event_loop

T = TypeVar("T")

CANCEL_AFTER = 0.05  # `call.http` ends at the deadline by itself, and knows whether its request had left.


class Awaiting:
    """For one step."""

    def __init__(self, claimed: ClaimedStep) -> None:
        self.was_cancelled = self._succeeded = False
        self.limit: asyncio.Timeout
        self._claimed, self._started = claimed, event_loop.Started()
        self._expected: list[Coroutine[Any, Any, Any]] = []
        self._callers: set[asyncio.Task[Any]] = set()

    def expect(self, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """Without its `await` a request is never made, yet the function could report it done."""
        self._expected.append(work)
        return work

    def note_caller(self) -> None:
        """The task that is running has taken a permit, so it may yet make a request unseen."""
        if (task := asyncio.current_task()) in self._started.tasks:
            self._callers.add(task)

    async def answer(self, work: Coroutine[Any, Any, Any]) -> Any:
        """What the function returns. Once it is cancelled, nothing that it says is believed."""
        self.limit = limit = asyncio.timeout(self._claimed.deadline - clock.ticks() + CANCEL_AFTER)
        token = event_loop.started.set(self._started)
        try:
            async with limit:
                answer = await work
        except BaseException as error:
            if limit.expired():
                raise self._cancelled() from error
            if isinstance(error, AttributeError | TypeError):  # As from `call.http.get().json()`.
                self._refuse_unawaited()
            raise
        finally:
            event_loop.started.reset(token)
        if limit.expired():
            cancelled = self._cancelled()
            if not (self._claimed.definition.provider and isinstance(answer, Done | Accepted)):
                raise cancelled
            return doubted(answer, cancelled.args[0])  # Its ids help a lookup.
        self._refuse_unawaited()
        self._succeeded = isinstance(answer, Done | Accepted)
        return answer

    async def end(self) -> None:
        """Until this returns the step counts as running, so that nothing can prove its effect absent."""
        for work in self._expected:
            if _has_not_begun(work):
                work.close()
        await self._started.wait(self._started.tasks if self.was_cancelled else self._callers)

    async def may_yet_send(self) -> bool:
        """A failed `gather` leaves its other tasks running. A library's may never end, hence the limit."""
        if self._succeeded or self._claimed.step != Step.SEND or not self._started.tasks:
            return False
        with suppress(TimeoutError):
            async with asyncio.timeout(max(self._claimed.deadline - clock.ticks(), CANCEL_AFTER)):
                await self._started.wait(self._started.tasks)
            return False
        return True

    def _cancelled(self) -> Cancelled:
        self.was_cancelled, seconds = True, f"{self._claimed.definition.policy.deadline:g}"
        return Cancelled(_("It was cancelled at its deadline of %(seconds)s s.", seconds=seconds))

    def _refuse_unawaited(self) -> None:
        if any(map(_has_not_begun, self._expected)):
            raise DefinitionError(_("In an async function, call.http and call.permit() must be awaited."))


def _has_not_begun(work: Coroutine[Any, Any, Any]) -> bool:
    return inspect.getcoroutinestate(work) == inspect.CORO_CREATED


def from_thread(claimed: ClaimedStep, work: Coroutine[Any, Any, Any]) -> Any:
    """For a local stage, which keeps its thread because its transaction is there."""

    async def to_its_end() -> tuple[Any, BaseException | None]:
        awaiting = Awaiting(claimed)
        try:
            return await awaiting.answer(work), None
        except BaseException as error:  # A SystemExit must not reach the loop.
            return None, error
        finally:
            await awaiting.end()

    answer, error = event_loop.wait_for(to_its_end())
    if error:
        raise error
    return answer
