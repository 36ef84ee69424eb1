"""The writes that a protected function makes with clients of its own.

Some clients cannot be seen, so what is noticed here can only add doubt. It never proves anything.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, cast
from urllib.parse import urlsplit

from reconcile.core.calls import Call
from reconcile.outcomes import Rejected, Retry
from reconcile.providers import other_clients
from reconcile.providers.http import client, replies
from reconcile.providers.http.exchanges import Exchange
from reconcile.worker.call_guard import CallGuard

_TURNED_AWAY = (None, 429, *replies.KEY_REFUSALS)
_guard: ContextVar[CallGuard | None] = ContextVar("reconcile_noticing", default=None)


@contextmanager
def writes_of(call: Call) -> Iterator[None]:
    _install()
    token = _guard.set(cast(CallGuard, call.line))
    try:
        yield
    finally:
        _guard.reset(token)


@cache
def _install() -> None:
    other_clients.install(_Notes())


class _Notes:
    def sending(self, describe: Callable[[], tuple[str, str, bool]]) -> Exchange | None:
        guard, host, is_write = _guard.get(), "", True
        if guard is None or client.is_sending():
            return None
        with suppress(
            AttributeError, OSError, ValueError
        ):  # A request that cannot be described still counts.
            _method, host, is_write = describe()
        if not is_write:
            return None
        elsewhere = host.lower() != urlsplit(guard.provider.base_url).hostname
        guard.noticed.append(write := Exchange(is_write=True, left=True, elsewhere=elsewhere))
        return write

    def ended(self, write: Exchange | None, describe: Callable[[], dict[str, Any]]) -> None:
        if write is None:
            return
        told = describe()
        write.status, write.answered = told.get("status"), "status" in told
        if not told.get("may_have_effect", True):
            write.failure = Retry() if write.status in _TURNED_AWAY else Rejected("")
