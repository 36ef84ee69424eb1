"""The requests that a step makes with clients of its own, and what an error of such a client means."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from reconcile.core.attempt_logs import RequestLog
from reconcile.outcomes import Outcome, Rejected, Retry, Unknown
from reconcile.providers import other_clients, other_errors
from reconcile.providers.http import client, replies
from reconcile.providers.http.exchanges import Exchange

_current: ContextVar["Noticed | None"] = ContextVar("reconcile_noticing", default=None)


class Noticed:
    """An error speaks of a library's last try. Only this shows the retries and redirects before it."""

    def __init__(self, base_url: str) -> None:
        self.requests: list[Exchange] = []
        self.host = urlsplit(base_url).hostname
        self.is_open = self._function_has_ended = False
        self._gaps = 0

    @contextmanager
    def in_use(self) -> Iterator[None]:
        _notes.install()
        self.is_open, self._gaps, token = True, _notes.gaps, _current.set(self)
        try:
            yield
        finally:
            self.is_open = False
            _current.reset(token)

    def add(self, request: Exchange) -> None:
        if self.requests and self.requests[-1].status in replies.KEY_REFUSALS:
            self.requests[-1].handled = True  # The client logs in, and asks again.
        request.outlived = self._function_has_ended
        self.requests.append(request)

    def end_function(self) -> None:
        """What its tasks go on to ask or hear, the function cannot have known."""
        self._function_has_ended = True
        for request in self.requests:
            request.outlived = not request.finished

    def meaning_of(self, error: BaseException, declared: Outcome | None, *, permit: bool) -> Outcome | None:
        """Of the request that raised. `judging.judge_noticed` weighs those that came before it."""
        last = self.requests[-1] if self.requests else None
        meaning = (
            self._as_declared(error, declared, last, permit) if declared else self._proven(error, permit)
        )
        if meaning and last and last.request_id and not meaning.request_id:
            return replace(meaning, request_id=last.request_id)
        return meaning

    def _as_declared(
        self, error: BaseException, declared: Outcome, last: Exchange | None, permit: bool
    ) -> Outcome | None:
        # A connection that could not be made may not be among the requests, so `last` is an earlier one.
        if last is None or last.status is None or any(map(other_errors.is_of_network, _causes(error))):
            return (
                None if isinstance(declared, Retry | Rejected) and self._may_have_missed_one() else declared
            )
        is_waiting = isinstance(declared, Retry) and last.status in replies.TAKEN
        if last.status >= 400 or (permit and last.status < 300 and not is_waiting):
            last.fail(error, Unknown(), declared)
        if last.status == 429 and type(declared) is Retry and declared.after is None:
            return replace(
                declared, after=replies.retry_after(other_errors.headers_of(error)), throttled=True
            )
        return declared

    def _proven(self, error: BaseException, permit: bool) -> Outcome | None:
        meaning = other_errors.meaning_of(error)
        if not isinstance(meaning, Retry | Rejected):
            return meaning
        # A permit may have been for a client that cannot be seen, and this error of a side call after it.
        is_aside = permit and self.host is not None and other_errors.host_of(error) != self.host
        return None if is_aside or self._may_have_missed_one() else meaning

    def _may_have_missed_one(self) -> bool:
        _notes.install()
        return _notes.gaps != self._gaps


def _causes(error: BaseException) -> list[BaseException]:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) is not None and cause not in causes:
        causes.append(cause)
    return causes


class _Notes:
    gaps = 0  # It rises whenever a step may have made a write that is not among its requests.

    def install(self) -> None:
        if other_clients.install(self):  # The library may have been used before it was wrapped.
            self.gaps += 1

    def sending(self, describe: Callable[[], tuple[str, str, bool]]) -> Exchange | None:
        if client.is_sending():
            return client.note_request_of_auth()
        method, host, is_write = "", "", True  # A request that cannot be described still counts.
        with suppress(AttributeError, OSError, ValueError):
            method, host, is_write = describe()
        noticed = _current.get()
        if noticed is None or not noticed.is_open:
            self.gaps += is_write  # A thread that a stage starts has no context, so it may be anybody's.
            return None
        elsewhere = noticed.host not in (None, host.lower())
        request = Exchange(is_write=is_write, left=True, elsewhere=elsewhere, failure=Unknown())
        request.described = RequestLog(method, host, may_have_effect=is_write)
        noticed.add(request)
        return request

    def ended(self, request: Exchange | None, describe: Callable[[], dict[str, Any]]) -> None:
        if request is None:
            return
        told = describe()
        request.status, request.answered = told.get("status"), "status" in told
        request.request_id, request.finished = told.get("request_id", ""), True
        if request.described:
            vars(request.described).update(told, took_ms=round((time.perf_counter() - request.began) * 1000))
        if not told.get("may_have_effect", True):
            request.failure = (
                Retry() if request.status in (None, 429, *replies.KEY_REFUSALS) else Rejected("")
            )
        elif request.status and request.status < 400:
            request.failure = None


_notes = _Notes()
