"""The host's code that follows a commit: signal receivers, and what it adds with `on_commit`.

A commit may hold send markers, whose deadlines are running, so such code waits or has a thread of its own.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial

from reconcile import db, logs
from reconcile.db import clock, django_internals

Callback = Callable[[], object]

BACKLOG = 32  # With so many waiting, a worker claims no more, so that it can still stop in good time.
IDLE_FOR = 1.0  # An idle thread then ends, so that no callback meets a connection that has gone stale.

# Who runs this thread's callbacks. It cannot be an argument, because the host's code and Django's commit lie
# between the worker that sets it and the callback that needs it.
_taker: ContextVar[Callable[[Callback], None] | None] = ContextVar("reconcile_callbacks", default=None)


def run(callback: Callback) -> None:
    """Call it now, unless this thread hands its callbacks on."""
    (_taker.get() or _call)(callback)


def _call(callback: Callback) -> None:
    try:
        callback()
    except BaseException as error:
        raise_if_interrupt(error)
        logs.failure("on_commit_failed", error)


def raise_if_interrupt(error: BaseException) -> None:
    """Whatever the host's code raises is its failure, SystemExit included. A person's Ctrl-C is not."""
    if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
        raise error


def shielded() -> AbstractContextManager[None]:
    """What the host's code adds with `on_commit` in this block goes through `run`."""
    return django_internals.wrapping_on_commit(lambda callback: partial(run, callback))


@contextmanager
def handed_to(taker: Callable[[Callback], None]) -> Iterator[None]:
    token = _taker.set(taker)
    try:
        yield
    finally:
        _taker.reset(token)


@contextmanager
def deferred() -> Iterator[None]:
    """Run this block's callbacks when it ends. It goes around a claim and its call."""
    waiting: list[Callback] = []
    lock, ended = threading.Lock(), False

    def take(callback: Callback) -> None:
        with lock:
            if not ended:
                waiting.append(callback)
                return
        _call(callback)  # From a call that outlived its deadline, in a thread of its own.

    try:
        with handed_to(take):
            yield
    finally:
        with lock:
            ended = True
        for callback in waiting:
            run(callback)


class CallbackThread:
    """Runs a worker's callbacks one at a time, in the order in which they came."""

    def __init__(self, caught_up: Callable[[], None]) -> None:
        self.left_one_behind = False
        self._caught_up = caught_up
        self._waiting: deque[Callback] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._busy_since: float | None = None
        self._closed = False

    @property
    def is_idle(self) -> bool:
        with self._changed:
            return not self._waiting and self._busy_since is None

    @property
    def is_behind(self) -> bool:
        return len(self._waiting) >= BACKLOG

    def add(self, callback: Callback) -> None:
        with self._changed:
            self._waiting.append(callback)
            self._changed.notify()
            if self._thread is None:
                self._start()

    def leave_behind_after(self, seconds: float) -> None:
        """A callback that hangs must not hold up the rest for ever."""
        with self._changed:
            if self._busy_since is not None and clock.ticks() - self._busy_since > seconds:
                logs.failure("on_commit_failed", TimeoutError())
                self.left_one_behind, self._busy_since = True, None
                self._start()

    def close(self, patience: float) -> None:
        with self._changed:
            self._closed, thread = True, self._thread
            self._changed.notify()
        if thread:
            thread.join(patience)

    def _start(self) -> None:
        self._thread = threading.Thread(target=self._work, name="reconcile-callbacks", daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while callback := self._next():
            _call(callback)
            if django_internals.has_seen_errors():
                db.disconnect()
        db.disconnect()

    def _next(self) -> Callback | None:
        with self._changed:
            if self._thread is not threading.current_thread():
                return None
            self._busy_since = None
            if len(self._waiting) in (0, BACKLOG):
                self._caught_up()
            self._changed.wait_for(lambda: self._waiting or self._closed, IDLE_FOR)
            if not self._waiting:
                self._thread = None
                return None
            self._busy_since = clock.ticks()
            return self._waiting.popleft()
