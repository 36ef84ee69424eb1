"""The part of watching that runs inside a queue's worker. Whatever goes wrong here, the job goes on."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from functools import cache, wraps
from typing import Any, TypeVar, cast

from django.db import transaction

from reconcile import conf, db, logs
from reconcile.core.attempt_logs import RequestLog
from reconcile.core.redaction import scrub
from reconcile.db import clock, django_internals
from reconcile.engine.listeners import StageChange
from reconcile.providers import other_clients
from reconcile.queues import jobs
from reconcile.queues.jobs import Failure, Job, Success
from reconcile.watching import journal
from reconcile.watching.relay import Relay
from reconcile.watching.runs import RunRecord, is_wanted

Function = TypeVar("Function", bound=Callable[..., Any])


_timeouts: set[type[BaseException]] = set()
_current: ContextVar["_Running | None"] = ContextVar("reconcile_run", default=None)
_in_main_thread: list["_Running"] = []
_relays: list[Relay] = []


def harmless(function: Function) -> Function:
    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if isinstance(error, tuple(_timeouts)):
                raise
            with suppress(Exception):
                logs.failure("watching_failed", error)
            return None

    return cast(Function, guarded)


@cache
def listen(queue: str) -> None:
    module = jobs.module_for(queue)
    _timeouts.update(module.TIMEOUTS)
    module.listen(QueueWatcher(queue))


class _Running:
    def __init__(self, record: RunRecord) -> None:
        self.record, self.pid, self._noting = record, os.getpid(), threading.RLock()
        self.outer = _current.get()  # A job may run a worker of its own.

    @property
    def is_live(self) -> bool:
        return self.pid == os.getpid() and not self.record.columns["ending"]

    def note(self, wait: bool) -> None:
        # On SQLite the job's open transaction may hold the one lock that the write needs.
        wait = wait and (db.dialect().HAS_SERVER or not django_internals.is_in_atomic())
        with self._noting:  # Or another thread's older note could follow the last one.
            row = self.record.row()
            if not (_relays and _relays[-1].pass_on(row, wait)):
                journal.of_this_process().note(row, wait)


def _running() -> _Running | None:
    """A thread that a job starts has no context. Daemon threads are seldom the job's, so are left out."""
    found = _current.get()
    if found is None and _in_main_thread and not threading.current_thread().daemon:
        found = _in_main_thread[-1]
    return found if found and found.is_live else None


class QueueWatcher:
    def __init__(self, queue: str) -> None:
        self.queue = queue

    @harmless
    def begin(self, describe: Callable[[], Job | None]) -> None:
        if self.queue not in conf.watching().watch or (job := describe()) is None:
            return
        task = conf.watching().task(job.task)
        if not is_wanted(job, task) or journal.is_full():
            return
        _watch_requests()
        running = _Running(RunRecord(self.queue, job, task, clock.ticks(), tuple(_timeouts)))
        _current.set(running)
        if threading.current_thread() is threading.main_thread():
            _in_main_thread[:] = [running]
        running.note(wait=True)

    @harmless
    def end(self, key: str, describe: Callable[[], Success | Failure]) -> None:
        running = _current.get()
        if running is None or running.record.key != key or not running.is_live:
            return
        _current.set(running.outer)
        try:
            running.record.end(describe(), clock.ticks())
        finally:
            if running.is_live:  # Its ending could not be read. It must not seem to run for ever.
                running.record.end(Failure("", lost=True), clock.ticks())
            running.note(wait=True)

    @contextmanager
    def forking(self) -> Iterator[None]:
        self._open_relay()
        try:
            yield
        finally:
            self._close_relay()

    @harmless
    def _open_relay(self) -> None:
        if self.queue in conf.watching().watch:
            _watch_requests()
            _relays.append(Relay())

    @harmless
    def _close_relay(self) -> None:
        if _relays:
            _relays.pop().close()


class _RequestNotes:
    @harmless
    def sending(self, describe: Callable[[], tuple[str, str, bool]]) -> Any:
        # The requests of one of our own stages are that stage's to judge.
        if logs.calling.get() or (running := _running()) is None:
            return None
        method, host, is_write = describe()
        is_write = is_write and not running.record.is_harmless(host)
        request = RequestLog(scrub(method)[:20], scrub(host)[:100], may_have_effect=is_write)
        running.record.log.add(request)
        # A write is on record before it leaves, in case the process is killed while it waits.
        running.note(wait=is_write)
        return running, request, clock.ticks()

    @harmless
    def ended(self, noted: Any, describe: Callable[[], dict[str, Any]]) -> None:
        if noted is None:
            return
        running, request, began = noted
        vars(request).update(describe(), took_ms=round((clock.ticks() - began) * 1000))
        request.request_id = scrub(str(request.request_id))[:100]
        if running.is_live:
            running.note(wait=False)


@cache
def _watch_requests() -> None:
    """Only a process that runs jobs has its libraries wrapped."""
    other_clients.install(_RequestNotes())


def note_own_operation(changes: list[StageChange], now: datetime) -> None:
    """Once a protected task has its marker, its own operation answers for a crash."""
    running = _running()
    own = running.record.own_operation if running else None
    if running and own and any(change.stage.operation.definition is own for change in changes):
        transaction.on_commit(lambda: _has_own_operation(running))


@harmless
def _has_own_operation(running: _Running) -> None:
    if running.is_live and not running.record.columns["has_own_operation"]:
        running.record.columns["has_own_operation"] = True
        running.note(wait=True)
