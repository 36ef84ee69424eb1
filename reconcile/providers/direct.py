"""Asking a provider outside any stage, as a check of your own books does. It can only read."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import httpx

from reconcile import logs
from reconcile.core import redaction
from reconcile.core.calls import Call
from reconcile.core.definitions import Account, Provider
from reconcile.errors import ReconcileError
from reconcile.providers.http import client
from reconcile.providers.http.exchanges import Exchange, Record


class _ReadOnlyLine:
    idempotency_key = ""

    def __init__(self, provider: Provider, account: Account) -> None:
        self.account = account
        self.provider, self.record, self._ends = provider, Record(), 0.0
        self._one_at_a_time = threading.RLock()
        self._client = client.Client(self)

    def client(self) -> httpx.Client:
        return self._client

    def permit(self) -> NoReturn:
        raise ReconcileError("Outside a stage only call.http may be used, since an SDK could write.")

    def time_left(self) -> float:
        return self._ends - time.monotonic()

    @contextmanager
    def turn(self, exchange: Exchange) -> Iterator[None]:
        if exchange.is_write:
            raise ReconcileError("Only a stage may change anything at a provider.")
        with self._one_at_a_time:
            if rate := self.provider.rate:  # Workers do not see these requests, so they take a tenth at most.
                time.sleep(10 * rate.period / rate.count)
            self._ends = time.monotonic() + self.provider.deadline
            yield


@contextmanager
def asking(
    provider: Provider, reference: str = "", *, tenant: str | None = None, account: Account | None = None
) -> Iterator[Call]:
    """A `Call` for an adapter's lookup. What it finds is returned to you, and is not kept as evidence.

    Where the provider has `accounts`, it asks the tenant's present one, or the one that is given.
    """
    if provider.accounts and tenant is None and account is None:
        raise ReconcileError(
            f"Each tenant has an account at {provider.name}, so name the tenant to ask about."
        )
    with redaction.scoped([]):
        accounts = [account] if account else provider.accounts_of(tenant or "")
    if not accounts:
        raise ReconcileError(f"Tenant {tenant!r} has no account at {provider.name}.")
    line, token = _ReadOnlyLine(provider, accounts[0]), logs.calling.set(True)
    try:
        yield Call(
            operation="",
            operation_id=0,
            tenant=tenant or "",
            key="",
            version=0,
            input={},
            stage="",
            reference=reference,
            line=line,
        )
    finally:
        logs.calling.reset(token)
        line.record.end()
