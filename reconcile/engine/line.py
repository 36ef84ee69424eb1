"""One job's line to its provider: it holds every request to the permits, the caps and the lease."""

import threading
from dataclasses import replace
from functools import partial
from typing import NoReturn

import httpx
from django.db import Error as DatabaseError

from reconcile.engine import clock, database, limits
from reconcile.engine.jobs import Job, Result
from reconcile.engine.results import asked_wait
from reconcile.errors import LimitExceeded, ReconcileError
from reconcile.outcomes import Outcome, Rejected, Retry, Unknown
from reconcile.providers import http, replies
from reconcile.states import Step


class HeldBack(ReconcileError):
    """Our own lease or limits stopped a request before it left."""


class Line:
    def __init__(self, job: Job) -> None:
        assert job.definition.provider is not None
        self.job, self.provider = job, job.definition.provider
        self.idempotency_key = (
            job.call.reference if job.step == Step.SEND and self.provider.dedupes_for else ""
        )
        self.one_at_a_time = threading.Lock()
        self.request_id = ""
        self.held_back = False
        self.in_doubt = False  # A write left and got no answer.
        self.failed = False  # Some request ended in an error other than "not found".
        self._slot: float | None = job.slot  # The permit in hand.
        self._paced = limits.is_paced(self.provider, job.lane)
        self._requests = 0
        self._writes = 0  # Requests that may have had an effect.
        self._last_write_is_open = False  # The newest request is one of those, and did not plainly succeed.
        self._last: tuple[BaseException | None, Outcome | None] = (None, None)
        self._hold = 0.0
        self._healthy: bool | None = None
        self._began: float | None = None
        self._session: http.Session | None = None

    def client(self) -> httpx.Client:
        if self._session is None:
            self._session = http.borrow(self.provider, self)
        return self._session.client

    def time_left(self) -> float:
        return self.job.deadline - clock.ticks()

    def wait_for_slot(self) -> None:
        if self._slot is not None:
            clock.sleep(self._slot - clock.ticks())

    def begin(self) -> None:
        """The last checks before the function runs, for one that calls an SDK and asks for no permit."""
        self._ready()
        self._began = clock.ticks()

    def permit(self) -> None:
        self._admit()
        self._writes += 1
        self._last_write_is_open = True  # The SDK alone knows how it ended.

    def _ready(self) -> None:
        missed_one = False
        while self._paced and (self._slot is None or clock.ticks() - self._slot > limits.LATE):
            # The first may have gone stale while the function worked. After that, the machine is slow.
            late = clock.ticks() - self._slot if missed_one and self._slot else 0
            ask = partial(
                limits.extra_permit, self.provider, self.job.lane, self.job.deadline, self._slot, late
            )
            try:
                self._slot, missed_one = self.job.on_database(ask), True
            except DatabaseError:
                self._slot = None
            if self._slot is None:
                self.held_back = True
                self._stop(HeldBack("No permit of the rate limit was to be had in time."))
            self.wait_for_slot()
        if self.time_left() <= 0:
            self.held_back = self._began is None  # Later, it is the function that was slow.
            self._stop(HeldBack("The deadline passed before the request could leave."))

    def _stop(self, error: ReconcileError) -> NoReturn:
        self.failed = True
        self._last = error, Retry(reason=f"Not sent: {error}")
        raise error

    def _admit(self) -> None:
        self._last_write_is_open = False
        try:
            database.refuse_transaction("A call to a provider")
        except ReconcileError as error:
            self._stop(error)
        if self._requests >= self.job.max_requests:
            message = f"This attempt may make {self.job.max_requests} requests (max_requests, max_calls)."
            self._stop(LimitExceeded(message, "max_requests"))
        self._ready()
        self._slot = None
        self._requests += 1

    # The HTTP client calls the next three around each request.

    def before_request(self) -> None:
        self._admit()

    def answered(self, request: httpx.Request, response: httpx.Response) -> None:
        """Raises unless the status is 2xx."""
        status, headers = response.status_code, response.headers
        self.request_id = next(
            (headers[name] for name in self.provider.request_id_headers if name in headers), ""
        )
        self._healthy = None if status == 429 else status < 500
        meaning = None if response.is_success else replies.meaning_of(status, headers)
        if request.method not in replies.READS and not isinstance(meaning, Retry | Rejected):
            self._writes += 1
            self._last_write_is_open = meaning is not None
        if meaning is not None:
            self.failed = self.failed or status not in (404, 410)
            self._heed(meaning)
            error = httpx.HTTPStatusError(
                f"The provider answered {status}.", request=request, response=response
            )
            self._last = error, meaning
            raise error

    def broke(self, request: httpx.Request, error: Exception, left: bool) -> None:
        self.failed, self._healthy = True, False
        if left and request.method not in replies.READS:
            self.in_doubt = True
            self._writes += 1
        reason = replies.describe(error)
        self._last = error, Unknown(reason) if left else Retry(reason=f"Not sent: {reason}")

    def _heed(self, outcome: Outcome) -> None:
        asked = asked_wait(outcome)
        if isinstance(outcome, Retry) and outcome.throttled:
            asked = min(self.provider.backoff, 1) if asked is None else asked
        elif not isinstance(outcome, Unknown):
            return
        self._hold = max(self._hold, min(asked or 0, self.provider.max_retry_after))

    def meaning_of(self, error: BaseException) -> Outcome | None:
        """Definite only if the adapter or our own client says so, and no write went before."""
        last_error, last_meaning = self._last
        ours = error is last_error
        try:
            declared = self.provider.classify(error) if isinstance(error, Exception) else None
        except Exception:
            declared = None
        meaning = declared or (last_meaning if ours else None)
        if meaning is not None:
            self._heed(meaning)
        # The adapter speaks only for the request that raised.
        earlier_writes = self._writes - (declared is not None and self._last_write_is_open)
        if isinstance(meaning, Retry | Rejected) and (earlier_writes > 0 or self.in_doubt):
            return Unknown(f"An earlier request of this attempt was sent. Then: {meaning.reason}")
        if isinstance(meaning, Unknown) and not meaning.reason:
            return replace(meaning, reason=type(error).__name__)
        return meaning

    def close(self) -> None:
        if self._session is not None:
            self._session.give_back()

    def sum_up(self, result: Result) -> None:
        outcome = result.outcomes[0][1]
        self._heed(outcome)
        result.hold = self._hold
        result.free = result.free or self.held_back
        if self._began is None:
            return
        result.requests = max(self._requests, 1)
        result.took_ms = round((clock.ticks() - self._began) * 1000)
        if self._session is not None:
            result.healthy = self._healthy
        elif isinstance(outcome, Retry):
            result.healthy = None if outcome.throttled or outcome.after is not None else False
        else:
            result.healthy = not isinstance(outcome, Unknown) or not self._failed_outright(outcome)

    def _failed_outright(self, outcome: Unknown) -> bool:
        """A lookup that ran and could not tell is no sign of an outage."""
        return self.job.step == Step.SEND or outcome.reason.startswith("The lookup failed")
