"""`call.http`: httpx, held to a provider's deadline and caps, with each request noted in a record."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any, Generic, Protocol, TypeVar

import httpx

from reconcile import logs
from reconcile.core.definitions import Account, Provider
from reconcile.core.reasons import not_sent
from reconcile.errors import ReconcileError
from reconcile.outcomes import KeyRefused, Outcome, Rejected, Retry, Unknown
from reconcile.providers import addresses, other_errors
from reconcile.providers.http import bodies, network, replies
from reconcile.providers.http.exchanges import Asked, Exchange, Record

logs.hush("httpx", *(f"httpcore.{name}" for name in ("connection", "http11", "http2", "proxy", "socks")))

Result = TypeVar("Result")

_EFFECT = "reconcile_effect"  # The extension of a request that holds its `effect=`.


class Watcher(Protocol):
    provider: Provider
    account: Account
    record: Record
    idempotency_key: str

    def time_left(self) -> float: ...

    def turn(self, exchange: Exchange) -> AbstractContextManager[None]:
        """Notes the request in the record and waits until it may go. It raises if it may not."""


@dataclass
class _Flow:
    """One request of the stage's, with all that auth and redirects make of it."""

    asked: httpx.Request
    exchanges: list[Exchange] = field(default_factory=list)
    others: list[Exchange] = field(default_factory=list)  # Those that were not the stage's own request.
    of_auth: Exchange | None = None  # The last request that the auth made with a client of its own.

    def begin(self, request: httpx.Request) -> Exchange:
        """Fetching a token is no write. Where it is not plain that a request does so, it counts as one."""
        is_own = self.is_own(request)
        if self.exchanges:
            self.exchanges[-1].handled = True
        if is_own:
            for other in self.others:
                other.is_write = other.is_write and other.failure is not None
        reads = not _has_effect(self.asked) or (request.method in replies.READS and not is_own)
        exchange = Exchange(is_write=not reads and not self.asks_for_token(request))
        exchange.asked = Asked.of(request)
        self.exchanges.append(exchange)
        if not is_own:
            self.others.append(exchange)
        return exchange

    def is_own(self, request: httpx.Request) -> bool:
        """An auth flow may send a copy, or sign the query."""
        asked = self.asked
        return request is asked or (request.method, request.url.path) == (asked.method, asked.url.path)

    def asks_for_token(self, request: httpx.Request) -> bool:
        """As OAuth 2 does."""
        is_aside = self.has_no_effect or not (self.is_own(request) or self.is_moved(request))
        return is_aside and b"grant_type" in _body(request)

    @property
    def under_way(self) -> Exchange | None:
        return self.exchanges[-1] if self.exchanges and not self.exchanges[-1].finished else None

    @property
    def has_no_effect(self) -> bool:
        """As the stage has declared."""
        return self.asked.extensions.get(_EFFECT) is False

    def is_moved(self, request: httpx.Request) -> bool:
        """The same body, sent to another path."""
        return request.stream is self.asked.stream or _body(request) == _body(self.asked)


def _has_effect(request: httpx.Request) -> bool:
    return request.extensions.get(_EFFECT, request.method not in replies.READS)


def _body(request: httpx.Request) -> bytes:
    return b"".join(request.stream) if isinstance(request.stream, httpx.ByteStream) else b""


_flow: ContextVar[_Flow | None] = ContextVar("reconcile_http_flow", default=None)


def is_sending() -> bool:
    """Whether the request under way in this context is one of `call.http`."""
    return _flow.get() is not None


def is_write(method: str) -> bool:
    """Of the request under way in this context, by its `effect` and its part in an auth flow."""
    if (flow := _flow.get()) is None:
        return method not in replies.READS
    return bool(flow.under_way and flow.under_way.is_write)


def note_request_of_auth() -> Exchange | None:
    """An auth may fetch its token with a client of its own. None if this request is our transport's."""
    flow = _flow.get()
    if flow is None or flow.under_way:
        return None
    flow.of_auth = Exchange(is_write=False)
    return flow.of_auth


class Verbs(Generic[Result]):
    """httpx's methods, which here also take `effect`. False says that the request is no write."""

    def get(self, url: httpx.URL | str, **options: Any) -> Result:
        return self.request("GET", url, **options)

    def head(self, url: httpx.URL | str, **options: Any) -> Result:
        return self.request("HEAD", url, **options)

    def options(self, url: httpx.URL | str, **options: Any) -> Result:
        return self.request("OPTIONS", url, **options)

    def post(self, url: httpx.URL | str, **options: Any) -> Result:
        return self.request("POST", url, **options)

    def put(self, url: httpx.URL | str, **options: Any) -> Result:
        return self.request("PUT", url, **options)

    def patch(self, url: httpx.URL | str, **options: Any) -> Result:
        return self.request("PATCH", url, **options)

    def delete(self, url: httpx.URL | str, **options: Any) -> Result:
        return self.request("DELETE", url, **options)

    def request(self, method: str, url: httpx.URL | str, **options: Any) -> Result:
        return super().request(method, url, **_with_effect(**options))  # type: ignore[misc]

    def stream(self, method: str, url: httpx.URL | str, **options: Any) -> Any:
        return super().stream(method, url, **_with_effect(**options))  # type: ignore[misc]

    def build_request(self, method: str, url: httpx.URL | str, **options: Any) -> httpx.Request:
        return super().build_request(method, url, **_with_effect(**options))  # type: ignore[misc]


def _with_effect(effect: bool | None = None, **options: Any) -> dict[str, Any]:
    if effect is None:
        return options
    if not isinstance(effect, bool):
        raise TypeError(f"effect is True or False, not {effect!r}.")
    return {**options, "extensions": {**(options.get("extensions") or {}), _EFFECT: effect}}


class Client(Verbs[httpx.Response], httpx.Client):  # type: ignore[misc]
    """Each attempt has its own, so no header or cookie passes to the next. Connections are shared."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        super().__init__(**options_for(watcher), transport=Watched(watcher))

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        with following(request, self._watcher) as checked:
            return checked(super().send(request, **options))


@lru_cache
def _base_url(text: str) -> httpx.URL:
    """Each attempt's client would parse it, and again to add the slash."""
    return httpx.URL(text.removesuffix("/") + "/" if text else "")


def options_for(watcher: Watcher) -> dict[str, Any]:
    provider, account = watcher.provider, watcher.account
    return {
        "base_url": _base_url(account.base_url),
        "headers": {"Accept-Encoding": "identity", **account.headers},
        "auth": account.auth,
        "timeout": httpx.Timeout(provider.read_timeout, connect=provider.connect_timeout),
        "trust_env": False,
    }


@contextmanager
def following(
    request: httpx.Request, watcher: Watcher
) -> Iterator[Callable[[httpx.Response], httpx.Response]]:
    """Yields what raises unless the last status, after any auth flow or redirect, is 2xx."""

    def checked(response: httpx.Response) -> httpx.Response:
        if response.is_closed:
            response.stream = httpx.ByteStream(b"")  # httpx's own makes a cycle, which is slow to free.
        if response.is_success:
            return response
        noted = flow.exchanges[-1].error if flow.exchanges else None
        raise noted or _status_error(response)

    _add_key(request, watcher)  # Before an auth flow signs or copies the request.
    token = _flow.set(flow := _Flow(request))
    try:
        yield checked
    except Exception as error:
        _note(error, flow, watcher)
        raise
    finally:
        _flow.reset(token)


def _note(error: Exception, flow: _Flow, watcher: Watcher) -> None:
    """An auth flow or an event hook may raise an error of its own."""
    last = flow.exchanges[-1] if flow.exchanges else None
    if isinstance(error, ReconcileError) or (last and last.error is error):
        return
    declared = replies.declared(watcher.provider, error, last.status if last else None)
    if last and last.failure:
        last.fail(error, last.failure, declared or (last.failure if last.classified else None))
    elif flow.exchanges == flow.others:
        why, status = replies.describe(error), flow.of_auth and flow.of_auth.status
        meaning = replies.meaning_of(status, {}) if status and status >= 400 else Unknown(why)
        watcher.record.add_stopped(error, why).fail(error, _of_token(meaning), declared)


def _of_token(meaning: Outcome) -> Outcome:
    """What the failure of a request for a token means for the stage."""
    return KeyRefused(reason=meaning.reason) if isinstance(meaning, Rejected) else _of_no_write(meaning)


def _of_no_write(meaning: Outcome) -> Outcome:
    return Retry(meaning.after, not_sent(meaning.reason)) if isinstance(meaning, Unknown) else meaning


def _add_key(request: httpx.Request, watcher: Watcher) -> None:
    if watcher.idempotency_key and _has_effect(request):
        request.headers.setdefault(watcher.provider.idempotency_header, watcher.idempotency_key)


def _key_of(request: httpx.Request, watcher: Watcher) -> str:
    key = request.headers.get(watcher.provider.idempotency_header, "")
    return "" if key == watcher.idempotency_key else hashlib.sha256(key.encode()).hexdigest()[:16]


def _status_error(response: httpx.Response) -> httpx.HTTPStatusError:
    message = replies.answered(response.status_code)
    return httpx.HTTPStatusError(message, request=response.request, response=response)


class Watched(httpx.BaseTransport):
    """Closing it closes nothing, since the transport beneath is shared."""

    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        provider = self.watcher.provider
        trip = Trip(request, self.watcher, is_ours=provider.transport is None)
        with self.watcher.turn(trip.exchange), trip.under_way(trip.progress.trace):
            if provider.transport is not None:
                return self._send(provider.transport, trip)
            with network.borrowed(provider, request.url, trip.progress) as transport:
                return self._send(transport, trip)

    def _send(self, transport: httpx.BaseTransport, trip: "Trip") -> httpx.Response:
        trip.hand_over()
        with closing(transport.handle_request(trip.request)) as response:
            trip.heard(response)
            body = bodies.read(response, self.watcher.provider.max_response_bytes, trip.time_left)
        return trip.reply(response, body)


class Trip:
    """One request, from the transport's side: all that is noted and judged of it, and none of its I/O."""

    def __init__(self, request: httpx.Request, watcher: Watcher, *, is_ours: bool) -> None:
        """`is_ours` is false for the host's transport, whose bytes cannot be seen."""
        self.request, self._provider, self._is_ours = request, watcher.provider, is_ours
        flow = _flow.get() or _Flow(request)
        self.exchange = exchange = flow.begin(request)
        if not flow.has_no_effect and (flow.is_own(request) or (_body(request) and flow.is_moved(request))):
            _add_key(request, watcher)
            exchange.key = (
                _key_of(request, watcher) if exchange.is_write and watcher.idempotency_key else None
            )
        self._for_token, self._has_no_effect = flow.asks_for_token(request), flow.has_no_effect
        self.progress = network.Progress(
            watcher.time_left, partial(watcher.record.let_leave, exchange), request.extensions.get("trace")
        )
        self.progress.public_only = addresses.must_be_public(watcher.provider, watcher.account)
        # Our own sockets keep the deadline, and do not throw away a reply that has arrived.
        self.time_left = None if is_ours else watcher.time_left
        self._began = 0.0

    @contextmanager
    def under_way(self, trace: Callable[..., Any]) -> Iterator[None]:
        request, exchange, extensions = self.request, self.exchange, self.request.extensions
        request.extensions, self._began = {**extensions, "trace": trace}, time.perf_counter()
        try:
            yield
        except BaseException as error:
            exchange.left = exchange.status is not None or self._may_have_left(error)
            self._fail(error, replies.meaning_of_break(error, exchange.left, self.progress.tunnel_status))
            raise
        finally:
            request.extensions = extensions

    def hand_over(self) -> None:
        if not self._is_ours:
            timeouts = self.request.extensions.get("timeout", {})
            self.request.extensions["timeout"] = {
                name: self.progress.within(timeouts.get(name), httpx.ConnectTimeout)
                for name in ("connect", "read", "write", "pool")
            }
            self.progress.before_first_byte()
        self.progress.handed_over = True

    def heard(self, response: httpx.Response) -> None:
        if self.progress.wrote and not self.progress.heard:  # httpcore kept it from an earlier reply's end.
            raise httpx.RemoteProtocolError("The reply was sent before the request.")
        exchange, names = self.exchange, self._provider.request_id_headers
        exchange.left, exchange.status = True, response.status_code
        exchange.request_id = next(filter(None, map(response.headers.get, names)), "")

    def reply(self, response: httpx.Response, body: bytes) -> bodies.Reply:
        request, exchange = self.request, self.exchange
        exchange.answered = True
        if response.is_success and request.method != "HEAD":
            unasked_part = response.status_code == 206 and "range" not in request.headers
            exchange.may_be_partial = unasked_part or (
                self.progress.traced and not bodies.shows_its_end(response, body)
            )
        reply = bodies.Reply(
            response.status_code,
            headers=response.headers,
            stream=httpx.ByteStream(body),
            request=request,
            extensions={
                name: value for name, value in response.extensions.items() if name != "network_stream"
            },
        )
        reply.cap, reply.on_error = self._provider.max_response_bytes, self._unreadable
        reply.elapsed = timedelta(seconds=time.perf_counter() - self._began)
        if not reply.is_success:
            reply.read()
            self._fail(_status_error(reply), replies.meaning_of(reply.status_code, reply.headers))
        return reply

    def _may_have_left(self, error: BaseException) -> bool:
        progress = self.progress
        if not progress.handed_over or (self._is_ours and progress.traced):
            return progress.wrote
        # A mock or the host's transport hides the bytes. The latter may also have tried more than once.
        is_before_sending = isinstance(error, replies.BEFORE_SENDING) and other_errors.never_left(error)
        return progress.writing or not is_before_sending

    def _unreadable(self, error: Exception) -> None:
        self.exchange.answered = False
        self._fail(error, Unknown(replies.describe(error)))

    def _fail(self, error: BaseException, meaning: Outcome) -> None:
        if self._for_token:
            return self.exchange.fail(error, _of_token(meaning))
        meaning = _of_no_write(meaning) if self._has_no_effect else meaning
        self.exchange.fail(error, meaning, replies.declared(self._provider, error, self.exchange.status))
