"""Asking a provider outside any stage, as a check of your own books does. It can only read."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from reconcile import logs
from reconcile.calls import Call
from reconcile.definitions import Provider
from reconcile.errors import ReconcileError
from reconcile.providers import http, replies


class _ReadOnlyLine:
    idempotency_key = ""

    def __init__(self, provider: Provider) -> None:
        self._provider, self._ends = provider, 0.0
        self.one_at_a_time = threading.Lock()
        self.session = http.borrow(provider, self)

    def client(self) -> httpx.Client:
        self.session.client.event_hooks["request"] = [self._only_reads]
        return self.session.client

    def _only_reads(self, request: httpx.Request) -> None:
        if request.method not in replies.READS:
            raise ReconcileError("Only a stage may change anything at a provider.")

    def permit(self) -> None:
        raise ReconcileError("Outside a stage only call.http may be used, since an SDK could write.")

    def time_left(self) -> float:
        return self._ends - time.monotonic()

    def before_request(self) -> None:
        if rate := self._provider.rate:  # Workers do not see these requests, so they take a tenth at most.
            time.sleep(10 * rate.period / rate.count)
        self._ends = time.monotonic() + self._provider.deadline

    def answered(self, request: httpx.Request, response: httpx.Response) -> None:
        response.raise_for_status()

    def broke(self, request: httpx.Request, error: Exception, left: bool) -> None:
        pass


@contextmanager
def asking(provider: Provider, reference: str = "") -> Iterator[Call]:
    """A `Call` for an adapter's lookup. What it finds is returned to you, and is not kept as evidence."""
    line, token = _ReadOnlyLine(provider), logs.calling.set(True)
    try:
        yield Call(
            operation="",
            operation_id=0,
            tenant="",
            key="",
            version=0,
            input={},
            stage="",
            reference=reference,
            line=line,
        )
    finally:
        logs.calling.reset(token)
        line.session.client.event_hooks["request"] = []
        line.session.give_back()
