"""The record of one attempt's requests, each noted before it leaves, from whichever thread makes it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import httpx

from reconcile.core.attempt_logs import RequestLog
from reconcile.core.reasons import _, not_sent
from reconcile.errors import ReconcileError
from reconcile.outcomes import Outcome, Rejected, Retry

_LARGEST_BODY_READ = 65_536


class AttemptEnded(ReconcileError):
    def __init__(self) -> None:
        super().__init__(_("call.http or call.permit() was used after its attempt had ended."))


class Asked(NamedTuple):
    """As much of a request as its log needs. An upload's parts must not all stay in memory."""

    method: str
    url: httpx.URL
    headers: httpx.Headers
    body: bytes

    @classmethod
    def of(cls, request: httpx.Request) -> Self:
        body = b"".join(request.stream) if isinstance(request.stream, httpx.ByteStream) else b""
        return cls(request.method, request.url, request.headers, body[:_LARGEST_BODY_READ])


@dataclass(eq=False, slots=True)
class Exchange:
    """One request, and what came of it."""

    is_write: bool
    by_sdk: bool = False  # An SDK made the request, so only its permit was seen.
    key: str | None = None  # The digest of its idempotency key, or "" where that is our reference.
    in_other_thread: bool = False  # Or in another task.
    elsewhere: bool = False  # It was made by a client of the stage's own, and is not to the provider's host.
    stopped: bool = False  # We did not let it go, so it says nothing of the provider.
    left: bool = False  # A byte of it may have reached the provider.
    status: int | None = None
    request_id: str = ""
    answered: bool = False  # Its reply was read to the end.
    may_be_partial: bool = False  # Nothing in the reply shows that its end was the true end.
    error: BaseException | None = None
    failure: Outcome | None = None  # What the request's error means.
    classified: bool = False  # It was the provider's `classify` that said so.
    handled: bool = False  # An auth flow or a redirect went on from it, so the stage never saw it.
    finished: bool = False
    outlived: bool = False  # The stage's function ended first.
    # The rest is only for the attempt's log.
    asked: Asked | None = None
    described: RequestLog | None = None  # In place of `asked`, where the request was not made by `call.http`.
    error_reply: httpx.Response | None = None
    began: float = field(default_factory=time.perf_counter)
    took_ms: int | None = None

    @classmethod
    def of_permit(cls) -> Self:
        return cls(is_write=True, by_sdk=True, described=RequestLog("", "", may_have_effect=True))

    def fail(self, error: BaseException, meaning: Outcome, declared: Outcome | None = None) -> None:
        # Not even the provider can know that a write had no effect, if it left and got no answer.
        if self.is_write and self.left and not self.answered and isinstance(declared, Retry | Rejected):
            declared = None
        if isinstance(error, httpx.HTTPStatusError) and self.error_reply is None:
            self.error_reply = error.response
        self.error, self.failure, self.classified = error, declared or meaning, declared is not None

    def stop(self, error: BaseException, why: str) -> None:
        self.stopped = True
        self.fail(error, Retry(reason=not_sent(why)))

    @property
    def may_have_effect(self) -> bool:
        refused = isinstance(self.failure, Retry | Rejected) and not self.outlived
        return self.is_write and self.left and not refused

    @property
    def went_wrong(self) -> bool:
        """As far as the stage could see."""
        return self.outlived or (self.failure is not None and not self.handled)


class Record:
    """It is made in the thread or the task that runs the stage's function, which `whose` names."""

    def __init__(self, whose: Callable[[], object] = threading.get_ident) -> None:
        self.exchanges: list[Exchange] = []
        self._whose, self._own = whose, whose()
        self._changed = threading.Condition()
        self._ended = False

    def add(self, exchange: Exchange) -> None:
        with self._changed:
            if self._ended:
                raise AttemptEnded
            exchange.in_other_thread = self._whose() != self._own
            self.exchanges.append(exchange)

    def add_stopped(self, error: BaseException, why: str) -> Exchange:
        exchange = Exchange(is_write=False, finished=True)
        exchange.stop(error, why)
        self.add(exchange)
        return exchange

    def let_leave(self, exchange: Exchange) -> None:
        """The last step before the first byte."""
        with self._changed:
            if self._ended:
                raise AttemptEnded
            exchange.left, exchange.began = True, time.perf_counter()

    def finish(self, exchange: Exchange) -> None:
        with self._changed:
            exchange.finished, exchange.took_ms = True, round((time.perf_counter() - exchange.began) * 1000)
            self._changed.notify_all()

    def close(self) -> None:
        """Nothing more may leave."""
        with self._changed:
            if not self._ended:
                self._ended = True
                for exchange in self.exchanges:
                    exchange.outlived = not exchange.finished

    def writes_have_ended(self) -> bool:
        return all(exchange.finished for exchange in self.exchanges if exchange.is_write)

    def end(self) -> None:
        """Close it, and wait for writes that are under way, which may yet take effect."""
        with self._changed:
            self.close()
            self._changed.wait_for(self.writes_have_ended)
