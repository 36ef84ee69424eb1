"""Inside a drill's worker: requests go by way of the proxy, and each run of a function is noted."""

import json
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from django.core.mail.backends import dummy
from django.db import connections

from reconcile import Call, Outcome, Retry, logs
from reconcile.core import registry
from reconcile.core.calls import Work
from reconcile.core.definitions import StageDefinition
from reconcile.core.definitions.stages import is_async
from reconcile.db import clock, django_internals
from reconcile.providers.http import async_network, client, network

SHORT_TIMEOUT = 0.5  # In place of the read timeout, for the one request that is never answered.

KILL_BEFORE_RECORDING = "kill_before_recording"
NEVER_SENT = "never_sent"
EVERY_ATTEMPT = "429_at_once"


@dataclass(frozen=True)
class Faults:
    """`send` hits write number `write` of the first attempt. `lookup` hits every request of a lookup."""

    send: str = ""
    lookup: str = ""
    write: int = 1


@dataclass
class Run:
    """One run of a stage's function or of its lookup."""

    definition: StageDefinition
    call: Call
    step: str
    planned: Faults
    writes: int = 0
    faults: list[str] = field(default_factory=list)
    databases: Sequence[Any] = field(default_factory=connections.all)  # Its own thread's connections.

    def fault_for(self, is_write: bool) -> str:
        if self.step == "lookup":
            return self.planned.lookup
        self.writes += is_write
        chosen = is_write and self.writes == self.planned.write and self.call.attempt == 1
        if self.planned.send == KILL_BEFORE_RECORDING or not (chosen or self.planned.send == EVERY_ATTEMPT):
            return ""
        return self.planned.send


plan: dict[tuple[int, str], Faults] = {}  # By operation id and stage.

# A stage may make its requests with any client, so only the context can say whose a request is.
_run: ContextVar[Run | None] = ContextVar("reconcile_drill_run", default=None)
_in_transaction: ContextVar[tuple[Work, str] | None] = ContextVar("reconcile_drill_local", default=None)
_run_by_guard: dict[object, Run] = {}
_journal = -1
_proxy = ("", 0, "")


def note(**entry: Any) -> None:
    """Adds to the journal in one write, so that the entry is whole even if the process is killed next."""
    os.write(_journal, json.dumps(entry).encode() + b"\n")


def install(stages: list[StageDefinition], journal: Path, host: str, port: int, header: str) -> None:
    global _journal, _proxy
    _journal, _proxy = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT), (host, port, header)
    for stage in stages:
        stage.send = _journalled(stage, stage.send, "send")
        stage.lookup_function = stage.lookup_function and _journalled(stage, stage.lookup_function, "lookup")
        if stage.on_change_function:
            stage.on_change_function = _mark_transaction(stage.on_change_function, "Its on_change function")
        if stage.atomic:
            stage.send = _mark_transaction(stage.send, "It")
    client.Watched.handle_request = _in_any_thread(client.Watched.handle_request)  # type: ignore[method-assign]
    httpx.HTTPTransport.handle_request = _by_way_of_the_proxy(httpx.HTTPTransport.handle_request)  # type: ignore[method-assign]
    httpx.AsyncHTTPTransport.handle_async_request = _by_way_of_the_proxy(  # type: ignore[method-assign]
        httpx.AsyncHTTPTransport.handle_async_request
    )
    if find_spec("requests"):
        _divert_requests()
    sys.addaudithook(_watch_sockets)
    logs.logger.disabled = True  # The faults are on purpose, and must alarm nobody.


def _mark_transaction(function: Callable[..., Any], who: str) -> Callable[..., Any]:
    """Wraps a function that runs inside a transaction, where a rollback cannot undo a call."""

    @contextmanager
    def marked(work: Work) -> Iterator[list[Any]]:
        token = _in_transaction.set(_in_transaction.get() or (work, who))
        try:
            yield []
        finally:
            _in_transaction.reset(token)

    return _around(function, marked)


def _around(
    function: Callable[..., Any], block: Callable[[Any], AbstractContextManager[list[Any]]]
) -> Callable[..., Any]:
    """A function of the same kind. The block yields a list for the answer, and may have filled it itself."""

    def run(work: Work) -> Any:
        with block(work) as answers:
            answers += [] if answers else [function(work)]
        return answers[0]

    async def run_async(work: Work) -> Any:
        with block(work) as answers:
            answers += [] if answers else [await function(work)]
        return answers[0]

    return run_async if is_async(function) else run


def _note_about(work: Work, step: str, **entry: Any) -> None:
    note(operation_id=work.operation_id, stage=work.stage, step=step, **entry)


def _note_if_in_transaction(what: str, *, is_write: bool) -> None:
    inside, run = _in_transaction.get(), _run.get()
    if inside and is_write:
        _note_about(inside[0], "call_out", who=inside[1], what=what)
    elif run and run.definition.provider:
        databases = [*run.databases, *connections.all(initialized_only=True)]
        if any(map(django_internals.is_in_real_transaction, databases)):
            _note_about(run.call, "in_atomic", who="Its lookup" if run.step == "lookup" else "It", what=what)


def _watch_sockets(event: str, arguments: tuple[Any, ...]) -> None:
    """Notes each connection that goes round the proxy, whichever library makes it."""
    if event != "socket.connect" or arguments[0].family not in (socket.AF_INET, socket.AF_INET6):
        return
    host, port = arguments[1][:2]
    if (host, port) == _proxy[:2]:
        return
    what, inside, run = f"a connection to {host}:{port}", _in_transaction.get(), _run.get()
    _note_if_in_transaction(what, is_write=False)
    # A thread that a stage began has no context, so it may belong to any stage that is running.
    suspects = [run] if run else list(_run_by_guard.values())
    for work in [inside[0]] if inside else [suspect.call for suspect in suspects]:
        _note_unseen(work, what)


def _note_unseen(work: Work, what: str) -> None:
    _note_about(work, "unseen", operation=work.operation, version=work.version, what=what)


class Mail(dummy.EmailBackend):
    def send_messages(self, email_messages: Any) -> int:
        _note_if_in_transaction("an email", is_write=True)
        if run := _run.get():
            _note_unseen(run.call, "an email")
        return super().send_messages(email_messages)


def _journalled(stage: StageDefinition, function: Callable[..., Any], step: str) -> Callable[..., Any]:
    @contextmanager
    def noted(call: Call) -> Iterator[list[Any]]:
        if call.stage != stage.name or _run.get():  # One stage is calling another as a plain function.
            yield []
            return
        current = Run(stage, call, step, plan.get((call.operation_id, call.stage), Faults()))
        if step == "send" and current.planned.send == NEVER_SENT:
            yield [Retry(reason="Not sent: the drill refused this attempt.")]
            return
        answers: list[Any] = []
        token, raised = _run.set(current), ""
        _run_by_guard[call.line] = current
        try:
            yield answers
        except Exception as error:
            raised = type(error).__name__
            raise
        finally:
            _run.reset(token)
            _run_by_guard.pop(call.line, None)
            answer = answers[0] if answers else None
            found = answer if isinstance(answer, list | tuple) else [answer]
            outcomes = [item for item in found if isinstance(item, Outcome)]
            note(
                operation_id=call.operation_id,
                stage=call.stage,
                step=step,
                faults=current.faults,
                gave=raised or type(answer).__name__,
                kinds=[outcome.kind for outcome in outcomes],
                ids=[str(outcome.provider_ref) for outcome in outcomes if outcome.provider_ref],
            )
        if step == "send" and current.planned.send == KILL_BEFORE_RECORDING and call.attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    return _around(function, noted)


def _in_any_thread(handle: Callable[..., Any]) -> Callable[..., Any]:
    """A stage may hand `call.http` to a thread of its own, which has none of its context."""

    def handled(transport: client.Watched, request: httpx.Request) -> Any:
        token = _run.set(_run.get() or _run_by_guard.get(transport.watcher))
        try:
            return handle(transport, request)
        finally:
            _run.reset(token)

    return handled


def _label(method: str, url: str, timeout: float | None) -> tuple[dict[str, str], float | None] | None:
    """The headers and read timeout to use, for a request that an external stage is making."""
    run, parts = _run.get(), urlsplit(url)
    provider, is_write = run and run.definition.provider, client.is_write(method)
    _note_if_in_transaction(f"{method} {parts.path}", is_write=is_write)
    if not run or not provider or parts.scheme not in ("http", "https"):
        return None
    if provider.transport or provider.async_transport or network.proxy_for(provider, httpx.URL(url)):
        return None  # Only the host's own route may reach the provider.
    fault, host = run.fault_for(is_write), parts.netloc.rpartition("@")[2]
    run.faults += filter(None, [fault])
    label = {
        "operation_id": run.call.operation_id,
        "stage": run.call.stage,
        "step": run.step,
        "attempt": run.call.attempt,
        "provider": provider.name,
        "origin": f"{parts.scheme}://{host}",
        "at": clock.time_now(),
        "pid": os.getpid(),
        "fault": fault,
        "timeout": timeout,
        "has_effect": is_write,
    }
    return {_proxy[2]: json.dumps(label), "Host": host}, SHORT_TIMEOUT if fault == "slow" else timeout


def _by_way_of_the_proxy(send: Callable[..., Any]) -> Callable[..., Any]:
    def diverted(transport: Any, request: httpx.Request) -> Any:
        timeouts, run = request.extensions.get("timeout", {}), _run.get()
        timeout = timeouts.get("read")
        if run and timeout is None and isinstance(transport, network.Transport | async_network.Transport):
            timeout = run.definition.policy.deadline  # Our own client stops there in any case.
        if not (labelled := _label(request.method, str(request.url), timeout)):
            return send(transport, request)
        headers = httpx.Headers(labelled[0])
        headers.update(request.headers)
        copy = httpx.Request(
            request.method,
            request.url.copy_with(scheme="http", host=_proxy[0], port=_proxy[1]),
            headers=headers,
            stream=request.stream,
            extensions={**request.extensions, "timeout": {**timeouts, "read": labelled[1]}},
        )
        return send(transport, copy)

    return diverted


def _divert_requests() -> None:
    """Many SDKs are built on the requests library."""
    from requests.adapters import HTTPAdapter

    send = HTTPAdapter.send

    def diverted(adapter: Any, request: Any, **options: Any) -> Any:
        timeout = options.get("timeout")
        read = timeout[1] if isinstance(timeout, tuple) else getattr(timeout, "_read", timeout)
        seconds = read if isinstance(read, int | float) else None
        if not (labelled := _label(request.method, request.url, seconds)):
            return send(adapter, request, **options)
        copy = request.copy()
        copy.url = urlsplit(request.url)._replace(scheme="http", netloc=f"{_proxy[0]}:{_proxy[1]}").geturl()
        copy.headers = type(request.headers)({**labelled[0], **request.headers})
        response = send(adapter, copy, **{**options, "timeout": labelled[1], "proxies": {}})
        response.url, response.request = request.url, request
        return response

    HTTPAdapter.send = diverted  # type: ignore[method-assign,assignment]


def disable_alerts_and_breakers() -> None:
    """No drill may page anyone. And a batch of faults is no outage, so no breaker opens."""
    for handler in [name for name, stage in registry.handlers.items() if stage.operation.internal]:
        del registry.handlers[handler]
    for provider in registry.providers.values():
        provider.trip_after = None
