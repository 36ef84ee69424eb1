"""`call.http`: httpx, held to a provider's deadline and caps, with each request noted in a record."""

import hashlib
import time
from contextlib import AbstractContextManager, closing
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, Protocol

import httpx

from reconcile import logs
from reconcile.core.definitions import Provider
from reconcile.core.reasons import not_sent
from reconcile.errors import ReconcileError
from reconcile.outcomes import KeyRefused, Outcome, Rejected, Retry, Unknown
from reconcile.providers.http import bodies, network, replies
from reconcile.providers.http.exchanges import Exchange, Record

logs.hush("httpx", *(f"httpcore.{name}" for name in ("connection", "http11", "http2", "proxy", "socks")))


class Watcher(Protocol):
    provider: Provider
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

    def begin(self, request: httpx.Request) -> Exchange:
        """Fetching a token is no write. Where it is not plain that a request does so, it counts as one."""
        is_own = self.is_own(request)
        if self.exchanges:
            self.exchanges[-1].handled = True
        if is_own:
            for other in self.others:
                other.is_write = other.is_write and other.failure is not None
        reads = request.method in replies.READS or self.asked.method in replies.READS
        exchange = Exchange(is_write=not reads and not self.asks_for_token(request))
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
        return not self.is_own(request) and b"grant_type" in _body(request) and not self.is_moved(request)

    def is_moved(self, request: httpx.Request) -> bool:
        """The same body, sent to another path."""
        return request.stream is self.asked.stream or _body(request) == _body(self.asked)


def _body(request: httpx.Request) -> bytes:
    return b"".join(request.stream) if isinstance(request.stream, httpx.ByteStream) else b""


_flow: ContextVar[_Flow | None] = ContextVar("reconcile_http_flow", default=None)


def is_sending() -> bool:
    """Whether the request under way in this context is one of `call.http`."""
    return _flow.get() is not None


class Client(httpx.Client):
    """Each attempt has its own, so no header or cookie passes to the next. Connections are shared."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher, provider = watcher, watcher.provider
        super().__init__(
            base_url=provider.base_url,
            headers={"Accept-Encoding": "identity", **provider.headers},
            auth=provider.auth,
            timeout=httpx.Timeout(provider.read_timeout, connect=provider.connect_timeout),
            transport=Watched(watcher),
            trust_env=False,
        )

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        """Raises unless the last status, after any auth flow or redirect, is 2xx."""
        _add_key(request, self._watcher)  # Before an auth flow signs or copies the request.
        token = _flow.set(flow := _Flow(request))
        try:
            response = super().send(request, **options)
        except Exception as error:
            self._note(error, flow)
            raise
        finally:
            _flow.reset(token)
        if response.is_success:
            return response
        noted = flow.exchanges[-1].error if flow.exchanges else None
        raise noted or _status_error(response)

    def _note(self, error: Exception, flow: _Flow) -> None:
        """An auth flow or an event hook may raise an error of its own."""
        last = flow.exchanges[-1] if flow.exchanges else None
        if isinstance(error, ReconcileError) or (last and last.error is error):
            return
        declared = replies.declared(self._watcher.provider, error)
        if last and last.failure:
            last.fail(error, last.failure, declared or (last.failure if last.classified else None))
        elif flow.exchanges == flow.others:
            why = replies.describe(error)
            self._watcher.record.add_stopped(error, why).fail(error, Retry(reason=not_sent(why)), declared)


def _add_key(request: httpx.Request, watcher: Watcher) -> None:
    if watcher.idempotency_key and request.method not in replies.READS:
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
        self.watcher, self._provider = watcher, watcher.provider

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        flow, watcher = _flow.get() or _Flow(request), self.watcher
        exchange = flow.begin(request)
        if flow.is_own(request) or (_body(request) and flow.is_moved(request)):
            _add_key(request, watcher)
            exchange.key = (
                _key_of(request, watcher) if exchange.is_write and watcher.idempotency_key else None
            )
        fail = partial(self._fail, exchange, flow.asks_for_token(request))
        extensions = request.extensions
        progress = network.Progress(
            watcher.time_left, partial(watcher.record.let_leave, exchange), extensions.get("trace")
        )
        with watcher.turn(exchange):
            request.extensions = {**extensions, "trace": progress.trace}
            try:
                began = time.perf_counter()
                response = self._send(request, exchange, progress)
                response.elapsed = timedelta(seconds=time.perf_counter() - began)
                response.on_error = partial(self._unreadable, exchange)
                if not response.is_success:
                    response.read()
                    fail(_status_error(response), replies.meaning_of(response.status_code, response.headers))
                return response
            except BaseException as error:
                exchange.left = exchange.status is not None or self._may_have_left(error, progress)
                fail(error, replies.meaning_of_break(error, exchange.left, progress.tunnel_status))
                raise
            finally:
                request.extensions = extensions

    def _send(self, request: httpx.Request, exchange: Exchange, progress: network.Progress) -> bodies.Reply:
        if (transport := self._provider.transport) is None:
            with network.borrowed(self._provider, request.url, progress) as transport:
                progress.handed_over = True
                return self._read(request, transport.handle_request(request), exchange, progress)
        timeouts = request.extensions.get("timeout", {})
        request.extensions["timeout"] = {
            name: progress.within(timeouts.get(name), httpx.ConnectTimeout)
            for name in ("connect", "read", "write", "pool")
        }
        progress.before_first_byte()
        progress.handed_over = True
        return self._read(request, transport.handle_request(request), exchange, progress)

    def _read(
        self, request: httpx.Request, response: httpx.Response, exchange: Exchange, progress: network.Progress
    ) -> bodies.Reply:
        provider, headers = self._provider, response.headers
        with closing(response):
            if progress.wrote and not progress.heard:  # httpcore kept it from the end of an earlier reply.
                raise httpx.RemoteProtocolError("The reply was sent before the request.")
            exchange.left, exchange.status = True, response.status_code
            exchange.request_id = next(filter(None, map(headers.get, provider.request_id_headers)), "")
            # Our own sockets keep the deadline, and do not throw away a reply that has arrived.
            time_left = None if provider.transport is None else progress.time_left
            body = bodies.read(response, provider.max_response_bytes, time_left)
        exchange.answered = True
        if response.is_success and request.method != "HEAD":
            unasked_part = response.status_code == 206 and "range" not in request.headers
            exchange.may_be_partial = unasked_part or (
                progress.traced and not bodies.shows_its_end(response, body)
            )
        reply = bodies.Reply(
            response.status_code,
            headers=headers,
            stream=httpx.ByteStream(body),
            request=request,
            extensions={
                name: value for name, value in response.extensions.items() if name != "network_stream"
            },
        )
        reply.cap = provider.max_response_bytes
        return reply

    def _may_have_left(self, error: BaseException, progress: network.Progress) -> bool:
        if not progress.handed_over or (self._provider.transport is None and progress.traced):
            return progress.wrote
        # A mock or the host's transport hides the bytes. The latter may also have tried more than once.
        return progress.writing or not isinstance(error, replies.BEFORE_SENDING)

    def _unreadable(self, exchange: Exchange, error: Exception) -> None:
        exchange.answered = False
        self._fail(exchange, False, error, Unknown(replies.describe(error)))

    def _fail(self, exchange: Exchange, for_token: bool, error: BaseException, meaning: Outcome) -> None:
        if for_token and isinstance(meaning, Rejected):
            meaning = KeyRefused(reason=meaning.reason)
        elif for_token and isinstance(meaning, Unknown):
            meaning = Retry(meaning.after, not_sent(meaning.reason))
        exchange.fail(error, meaning, None if for_token else replies.declared(self._provider, error))
