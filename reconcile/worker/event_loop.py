"""The one event loop of a process, on which async functions run. Its thread starts with the first of them."""

import asyncio
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import AsyncToSync, async_to_sync

from reconcile import logs

T = TypeVar("T")

THREADS = 32  # For `asyncio.to_thread` and DNS.


class Started:
    """The tasks, and the jobs in threads, that one function has started. A cancel does not stop a thread."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        self.jobs: set[Future[Any]] = set()

    async def wait(self, tasks: set[asyncio.Task[Any]]) -> None:
        """For those tasks and every job, and for what they start in turn."""
        while left := [
            *(task for task in tasks if not task.done()),
            *(asyncio.wrap_future(job) for job in self.jobs.copy() if not job.done()),
        ]:
            await asyncio.gather(*map(asyncio.shield, left), return_exceptions=True)


started: ContextVar[Started | None] = ContextVar("reconcile_started", default=None)


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self._threads = ThreadPoolExecutor(THREADS, "reconcile-async")
        self.set_default_executor(self._threads)
        self.thread = threading.Thread(target=self._run, name="reconcile-loop", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        while True:
            with suppress(BaseException):  # A task's SystemExit ends `run_forever`.
                self.run_forever()

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        """asyncio would log the exception's text and a callback's arguments, which may hold content."""
        if error := context.get("exception"):
            logs.failure("task_failed", error)
        else:
            logs.event("loop_warning", logging.WARNING, message=context.get("message"))

    def create_task(self, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        task, context = super().create_task(coro, **options), options.get("context")
        if own := started.get() if context is None else context.get(started):
            own.tasks.add(task)
            task.add_done_callback(own.tasks.discard)
        return task

    def run_in_executor(  # type: ignore[override]
        self, executor: Executor | None, func: Callable[..., T], *args: Any
    ) -> "asyncio.Future[T]":
        executor = executor or self._threads
        in_threads = isinstance(executor, ThreadPoolExecutor)  # With the context, its requests are noticed.
        job = executor.submit(partial(copy_context().run, func) if in_threads else func, *args)
        if (own := started.get()) and func is not socket.getaddrinfo:  # A late address sends nothing.
            own.jobs.add(job)
            job.add_done_callback(own.jobs.discard)
        return asyncio.wrap_future(job, loop=self)


_loops: dict[int, _Loop] = {}  # By process. A fork keeps its parent's, since closing that would break it.
_running: set[asyncio.Task[Any]] = set()  # A loop holds its tasks only weakly.
_starting = threading.Lock()


def get() -> _Loop:
    if os.getpid() not in _loops:
        with _starting:
            if os.getpid() not in _loops:
                _loops[os.getpid()] = Context().run(_Loop)
    return _loops[os.getpid()]


def is_current() -> bool:
    """False too on a loop of the host's own, such as one that a plain function runs."""
    return isinstance(asyncio._get_running_loop(), _Loop)


def task_or_thread() -> object:
    return asyncio.current_task() if is_current() else threading.get_ident()


def start(work: Coroutine[Any, Any, Any], name: str = "") -> None:
    """From any thread. Like a new thread, it has none of the caller's context."""

    def begin() -> None:
        _running.add(task := loop.create_task(work, name=name or None))
        task.add_done_callback(_running.discard)

    loop = get()
    loop.call_soon_threadsafe(begin, context=Context())


def run_queries_on(thread: Executor) -> None:
    """For this task: the ORM's async methods, and whatever else it gives to `sync_to_async`."""
    AsyncToSync.executors.current = thread


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Meanwhile this thread runs the work's queries, so they see its transaction, as a test's must."""

    async def on_our_loop(this_thread: Executor) -> T:
        run_queries_on(this_thread)  # asgiref does not follow work to another loop.
        return await work

    async def hand_over() -> T:
        moved = on_our_loop(AsyncToSync.executors.current)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(moved, get()))

    return copy_context().run(async_to_sync(hand_over))


def where() -> tuple[str, Any]:
    """The name of the task that is running, and its innermost frame. For another thread to ask."""
    loop = get()
    task = asyncio.current_task(loop)
    return task.get_name() if task else "", sys._current_frames().get(loop.thread.ident or 0)
