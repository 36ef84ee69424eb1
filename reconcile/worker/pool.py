"""Threads for jobs. They are made on demand, and one that hangs never keeps the process from ending."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any

from reconcile.db import sqlite, transactions
from reconcile.engine import after_commit as callbacks
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.worker.perform import perform

IDLE_FOR = 30.0


def _within_limits(query: Callable[[], Any]) -> Any:
    with transactions.limited():
        return query()


class Threads:
    def __init__(
        self,
        finished: Callable[[StepResult], None],
        after_commit: Callable[[callbacks.Callback], None],
        *,
        keep_connections: bool,
    ) -> None:
        self._finished, self._after_commit = finished, after_commit
        # Hundreds of calls may be in flight, and the database has no connection to spare for each.
        self._keep_connections = keep_connections
        self._jobs: SimpleQueue[ClaimedStep | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle = 0
        self._clerk = ThreadPoolExecutor(1, "reconcile-permits")

    def _on_database(self, query: Callable[[], Any]) -> Any:
        """All jobs share one connection for their permits, rather than each opening its own."""
        try:
            return self._clerk.submit(_within_limits, query).result()
        except Exception:
            self._clerk.submit(sqlite.disconnect)
            raise

    def run(self, job: ClaimedStep) -> None:
        job.on_database = self._on_database
        with self._lock:
            reuse = self._idle > 0
            self._idle -= reuse
        self._jobs.put(job)
        if not reuse:
            threading.Thread(target=self._work, name="reconcile-job", daemon=True).start()

    def close(self) -> None:
        self._clerk.submit(sqlite.disconnect)
        self._clerk.shutdown()
        with self._lock:
            for _ in range(self._idle):
                self._jobs.put(None)
            self._idle = 0

    def _work(self) -> None:
        while job := self._next():
            with callbacks.handed_to(self._after_commit):
                result = perform(job)
            if not self._keep_connections:
                sqlite.disconnect()
            with self._lock:
                self._idle += 1
            self._finished(result)
        sqlite.disconnect()

    def _next(self) -> ClaimedStep | None:
        while True:
            try:
                return self._jobs.get(timeout=IDLE_FOR)
            except Empty:
                with self._lock:
                    if self._idle > 0:
                        self._idle -= 1
                        return None
