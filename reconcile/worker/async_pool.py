"""A worker's async steps. They wait on the event loop, and take no thread each."""

import logging
import resource
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from reconcile import db, logs
from reconcile.core.redaction import place_of
from reconcile.db import django_internals
from reconcile.engine import after_commit
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.outcomes import Retry, Unknown
from reconcile.worker import event_loop, waiting
from reconcile.worker.perform import perform_async

BLOCKED_AFTER = 1.0
ASK_EVERY = 0.2
MOST_FILES = 65_536
SPARE_FILES = 256  # Calls must leave some for the database.


class AsyncPool:
    def __init__(
        self,
        finished: Callable[[StepResult], None],
        run_callback: Callable[[after_commit.Callback], None],
        on_database: Callable[[Callable[[], Any]], Any],
        has_room: Callable[[], None],
        threads: int,
    ) -> None:
        self._finished, self._run_callback, self._has_room = finished, run_callback, has_room
        self._on_database = on_database
        self._threads = ThreadPoolExecutor(threads, "reconcile-blocking")
        self._queries = ThreadPoolExecutor(1, "reconcile-queries")
        # By provider, the steps whose function has not begun. A loop that is behind is given no more.
        self.starting: defaultdict[str, set[ClaimedStep]] = defaultdict(set)
        self._running: set[ClaimedStep] = set()
        self._is_used = self._was_logged = False
        self._asked_at, self._answered = 0.0, threading.Event()
        self._answered.set()
        self.most = MOST_FILES  # How many can run at once, for want of sockets.

    def run(self, claimed: ClaimedStep) -> None:
        if not self._is_used:
            self._is_used, self.most = True, max(_allow_more_files() - SPARE_FILES, SPARE_FILES // 2)
        self.starting[claimed.definition.provider_name].add(claimed)
        self._running.add(claimed)
        claimed.on_database, claimed.on_begin = self._on_database, self._began
        event_loop.start(self._work(claimed), f"{claimed.call.operation}.{claimed.call.stage}")

    @property
    def room(self) -> int:
        return self.most - len(self._running)

    def _began(self, claimed: ClaimedStep) -> None:
        starting = self.starting[claimed.definition.provider_name]
        if claimed in starting:
            starting.discard(claimed)
            if not starting:
                self._has_room()

    async def _work(self, claimed: ClaimedStep) -> None:
        waiting.threads.set(self._threads)
        event_loop.run_queries_on(self._queries)
        try:
            with after_commit.handed_to(self._run_callback):
                result = await perform_async(claimed)
        finally:
            self._began(claimed)
            self._running.discard(claimed)
        # Nothing else would ever replace the connection that the steps' queries share.
        if not self._running:
            self._queries.submit(db.disconnect)
        elif isinstance(result.outcomes[0][1], Retry | Unknown):
            self._queries.submit(_disconnect_if_broken)
        self._finished(result)

    def watch(self) -> None:
        """Says, once, where a function is that keeps all the others from running."""
        waited = time.monotonic() - self._asked_at
        if not self._running or waited < ASK_EVERY:
            return
        if self._answered.is_set():
            self._answered.clear()
            self._asked_at, self._was_logged = time.monotonic(), False
            event_loop.get().call_soon_threadsafe(self._answered.set)
        elif waited > BLOCKED_AFTER and not self._was_logged:
            self._was_logged, (task, frame) = True, event_loop.where()
            place = place_of(reversed(list(traceback.walk_stack(frame)))) if frame else ""
            logs.event("loop_blocked", logging.WARNING, task=task, place=place, waiting=len(self._running))

    def close(self) -> None:
        self._threads.shutdown(wait=False)


def _disconnect_if_broken() -> None:
    if django_internals.has_seen_errors() and not django_internals.is_usable():
        db.disconnect()


def _allow_more_files() -> int:
    """Each call has a socket, and a process is often allowed only 1,024 until it asks."""
    allowed, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= allowed < MOST_FILES:
        with suppress(OSError, ValueError):
            wanted = MOST_FILES if hard < 0 else min(hard, MOST_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return allowed if allowed >= 0 else MOST_FILES
