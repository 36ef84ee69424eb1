"""Waiting, for code that serves plain and async functions alike.

Such code is written once, as a coroutine. On the event loop it awaits. In a plain function's thread it blocks
instead, so it never suspends, and `now` runs it with no loop.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

from asgiref.sync import sync_to_async

from reconcile import db
from reconcile.db import clock
from reconcile.errors import DefinitionError
from reconcile.worker import event_loop

T = TypeVar("T")

# A worker's threads for `blocking`. Without them, it uses the thread that waits for the step.
threads: ContextVar[ThreadPoolExecutor | None] = ContextVar("reconcile_blocking_threads", default=None)


def now(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as ended:
        return ended.value
    work.close()
    raise DefinitionError("This would block the event loop. Use the call.http of the async function itself.")


async def sleep(seconds: float) -> None:
    if seconds > 0 and event_loop.is_current() and not clock.skips_waits():
        await asyncio.sleep(seconds)
    else:
        clock.sleep(seconds)


async def blocking(function: Callable[..., T], *arguments: Any) -> T:
    """For a plain function that may use the database."""
    if not event_loop.is_current():
        return function(*arguments)
    if (executor := threads.get()) is None:
        return await sync_to_async(function)(*arguments)

    def and_disconnect() -> T:
        try:
            return function(*arguments)
        finally:
            db.disconnect()

    return await sync_to_async(and_disconnect, thread_sensitive=False, executor=executor)()
