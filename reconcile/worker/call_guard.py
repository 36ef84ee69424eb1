"""Holds every request of one step to the provider's permits, the caps on requests, and the lease."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import httpx
from django.db import Error as DatabaseError

from reconcile.core.reasons import _
from reconcile.core.states import Step
from reconcile.db import clock, transactions
from reconcile.engine.capacity import limits
from reconcile.engine.steps import ClaimedStep
from reconcile.errors import DefinitionError, LimitExceeded, ReconcileError
from reconcile.outcomes import Outcome
from reconcile.providers.http import client, replies
from reconcile.providers.http.exchanges import Exchange, Record
from reconcile.providers.other_errors import status_of
from reconcile.worker import waiting
from reconcile.worker.noticing import Noticed

# The guard of the step that this thread runs. The host's code lies between, so it cannot be an argument. It
# is no context variable, because the threads of a host's pool would inherit that and keep it.
_this_thread = threading.local()
_KEPT_TOO_LONG = _("call.http or call.permit() belongs to another attempt. Do not keep them.")


class HeldBack(ReconcileError):
    """Our own lease or limits stopped a request before it left."""


class CallGuard:
    def __init__(self, claimed: ClaimedStep, record: Record | None = None) -> None:
        assert claimed.definition.provider is not None
        self.claimed, self.provider = claimed, claimed.definition.provider
        assert claimed.account or claimed.account_id is None
        self.account = claimed.account or self.provider.default_account
        self.idempotency_key = (
            claimed.call.reference if claimed.step == Step.SEND and self.provider.dedupes_for else ""
        )
        self.record = record or Record()
        self.noticed = Noticed(self.account.base_url)
        self.reported: tuple[list[Exchange], str] = ([], "")  # A callback's own requests and traceback.
        self.held_back = False
        self.began: float | None = None
        self._one_at_a_time = threading.RLock()  # The provider's `concurrency` counts attempts.
        self._slot: float | None = claimed.slot  # The permit in hand.
        self._paced = limits.is_paced(self.provider, claimed.lane)
        self._requests = 0
        self._client: httpx.Client | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around the stage's function."""
        with self._as_running(), self.noticed.in_use():
            yield
        self._client = None  # It refers to the guard, and a cycle is slow to free.

    @contextmanager
    def _as_running(self) -> Iterator[None]:
        outer, _this_thread.guard = self._running(), self
        try:
            yield
        finally:
            _this_thread.guard = outer

    def _running(self) -> "CallGuard | None":
        return getattr(_this_thread, "guard", None)

    async def answer(self, returned: Any) -> Any:
        """Of the stage's function, given what calling it returned."""
        return returned

    async def end(self) -> None:
        """Once this has returned, no write of `call.http` is under way."""
        self.record.end()

    def client(self) -> Any:
        if self._client is None or self._client.is_closed:
            self._client = client.Client(self)
        return self._client

    def time_left(self) -> float:
        return self.claimed.deadline - clock.ticks()

    async def wait_for_slot(self) -> None:
        if self._slot is not None:
            await waiting.sleep(self._slot - clock.ticks())

    async def begin(self) -> None:
        """The last checks before the function runs, for one that calls an SDK and asks for no permit."""
        await self._ready()
        self.began = clock.ticks()
        if self.claimed.on_begin:
            self.claimed.on_begin(self.claimed)

    def permit(self) -> Any:
        with self.turn(exchange := Exchange.of_permit()):
            self.record.let_leave(exchange)
        return exchange.described

    @contextmanager
    def turn(self, exchange: Exchange) -> Iterator[None]:
        with self._noted(exchange), self._one_at_a_time:
            waiting.now(self._admit(exchange))
            yield

    @contextmanager
    def _noted(self, exchange: Exchange) -> Iterator[None]:
        self._refuse_other_attempts()
        self.record.add(exchange)
        try:
            yield
        finally:
            self.record.finish(exchange)

    def _refuse_other_attempts(self) -> None:
        """The request would leave under this attempt's key, and be missing from its own attempt's record."""
        running = self._running()
        if running is not None and running is not self:
            error = ReconcileError(_KEPT_TOO_LONG)
            running.record.add_stopped(error, str(error))
            raise error

    async def _admit(self, exchange: Exchange) -> None:
        try:
            self._check(exchange)
            await self._ready()
        except ReconcileError as error:
            exchange.stop(error, str(error))
            raise
        self._slot = None
        self._requests += 1

    def _check(self, exchange: Exchange) -> None:
        transactions.refuse_open("A call to a provider")
        keys = self.claimed.allowed_keys
        if keys is not None and exchange.key not in (None, *keys):
            raise ReconcileError(_("A repeat must carry the idempotency key of the first send."))
        if self._requests >= (limit := self.claimed.max_requests):
            message = _("This attempt may make %(limit)s requests (max_requests, max_calls).", limit=limit)
            raise LimitExceeded(message, "max_requests")

    async def _ready(self) -> None:
        missed_one = False
        while self._paced and (self._slot is None or clock.ticks() - self._slot > limits.LATE):
            # The first may have gone stale while the function worked. After that, the machine is slow.
            late = clock.ticks() - self._slot if missed_one and self._slot else 0
            ask = partial(limits.extra_permit, self.claimed, self._slot, late)
            try:
                self._slot, missed_one = await waiting.blocking(self.claimed.on_database, ask), True
            except DatabaseError:
                self._slot = None
            if self._slot is None:
                self.held_back = True
                raise HeldBack(_("No permit of the rate limit was to be had in time."))
            await self.wait_for_slot()
        if self.time_left() <= 0:
            self.held_back = self.began is None  # Later, it is the function that was slow.
            raise HeldBack(_("The deadline passed before the request could leave."))

    def meaning_of(self, error: BaseException) -> Outcome | None:
        """The outcome of the request that raised, if its client or the provider's declaration can tell."""
        failed = {id(exchange.error): exchange for exchange in self.record.exchanges if exchange.failure}
        if id(error) in failed:
            return failed[id(error)].failure
        # An SDK that is built on `call.http` wraps its errors.
        wrapped = failed.get(id(error.__cause__ or error.__context__))
        last = wrapped or next(reversed(self.noticed.requests), None)
        declared = replies.declared(self.provider, error, status_of(error) or (last.status if last else None))
        if declared and wrapped and wrapped.failure:
            wrapped.fail(error, wrapped.failure, declared)
            return declared
        permit = any(exchange.by_sdk for exchange in self.record.exchanges)
        return self.noticed.meaning_of(error, declared, permit=permit)


@dataclass
class LocalLimits:
    """For a stage with `atomic=False`, which has a deadline and no provider."""

    claimed: ClaimedStep

    def time_left(self) -> float:
        return self.claimed.deadline - clock.ticks()

    def client(self) -> NoReturn:
        stage = self.claimed.call.stage
        raise DefinitionError(f"Stage {stage!r} is local, so it cannot call out. Give it a provider.")

    permit = client

    @property
    def account(self) -> NoReturn:
        self.client()
