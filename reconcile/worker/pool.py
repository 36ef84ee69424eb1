"""Threads for steps. They are made on demand, and one that hangs never keeps the process from ending."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any

from reconcile import db
from reconcile.engine import after_commit
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.worker.perform import perform

IDLE_FOR = 30.0


class Pool:
    def __init__(
        self,
        finished: Callable[[StepResult], None],
        run_callback: Callable[[after_commit.Callback], None],
        *,
        keep_connections: bool,
    ) -> None:
        self._finished, self._run_callback = finished, run_callback
        # Hundreds of calls may be in flight, and the database has no connection to spare for each.
        self._keep_connections = keep_connections
        self._steps: SimpleQueue[ClaimedStep | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle = 0
        self._permit_executor = ThreadPoolExecutor(1, "reconcile-permits")

    def on_database(self, query: Callable[[], Any]) -> Any:
        """All steps share one connection for their permits, rather than each opening its own."""
        try:
            return self._permit_executor.submit(query).result()
        except Exception:
            self._permit_executor.submit(db.disconnect)
            raise

    def run(self, claimed: ClaimedStep) -> None:
        claimed.on_database = self.on_database
        with self._lock:
            reuse = self._idle > 0
            self._idle -= reuse
        self._steps.put(claimed)
        if not reuse:
            threading.Thread(target=self._work, name="reconcile-step", daemon=True).start()

    def close(self) -> None:
        self._permit_executor.submit(db.disconnect)
        self._permit_executor.shutdown()
        with self._lock:
            for _ in range(self._idle):
                self._steps.put(None)
            self._idle = 0

    def _work(self) -> None:
        while claimed := self._next():
            with after_commit.handed_to(self._run_callback):
                result = perform(claimed)
            if not self._keep_connections:
                db.disconnect()
            with self._lock:
                self._idle += 1
            self._finished(result)
        db.disconnect()

    def _next(self) -> ClaimedStep | None:
        while True:
            try:
                return self._steps.get(timeout=IDLE_FOR)
            except Empty:
                with self._lock:
                    if self._idle > 0:
                        self._idle -= 1
                        return None
