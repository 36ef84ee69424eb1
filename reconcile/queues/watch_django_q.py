"""Watching django-q2. `jobs.py` says what each name is for."""

import pydoc
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any

from django.apps import apps
from django.utils import timezone
from django_q import models, signals
from django_q.brokers import get_broker
from django_q.conf import Conf
from django_q.exceptions import TimeoutException
from django_q.signing import PickleSerializer, SignedPackage

from reconcile.core.attempt_logs import last_error
from reconcile.queues.jobs import Failure, Job, PastFailure, Success, Watcher

if not apps.is_installed("django_q"):
    raise ImportError('"django_q" is not in INSTALLED_APPS.')

TIMEOUTS = (TimeoutException,)

_TIMEOUT = "reconcile_timeout"
_HEADING = "Traceback (most recent call last):"
_SAVED_WITHIN = 30  # Another process saves the result, and a copy may begin before it has.
_SOON = 120  # If the next delivery is further off than this, a person hears of the first failure.


def listen(watcher: Watcher) -> None:
    def before(func: Any, task: dict[str, Any], **_: Any) -> None:
        watcher.begin(partial(_running, func, task))

    def after(task: dict[str, Any], **_: Any) -> None:
        watcher.end(task.get("id", ""), partial(_ending, task))

    signals.pre_enqueue.connect(_copy_timeout)
    signals.pre_execute.connect(before, weak=False, dispatch_uid=__name__)
    signals.post_execute_in_worker.connect(after, weak=False, dispatch_uid=__name__)


def _copy_timeout(task: dict[str, Any], **_: Any) -> None:
    """A worker takes the task's own timeout out before it sends `pre_execute`."""
    if "timeout" in task:
        task[_TIMEOUT] = task["timeout"]


def _running(function: Any, task: dict[str, Any]) -> Job | None:
    if task.get("sync"):
        return None
    job = _job(task, function)
    if _may_have_a_copy(task):
        job.succeeded_before = models.Success.objects.filter(id=task["id"]).exists()
    return job


def _may_have_a_copy(task: dict[str, Any]) -> bool:
    """A message is delivered again only once it is as old as `retry`, so most jobs need no check."""
    return bool(task.get("ack_id")) and timezone.now() - task["started"] >= timedelta(seconds=Conf.RETRY)


def _job(task: dict[str, Any], function: Any) -> Job:
    pack = partial(PickleSerializer.dumps, task)
    return Job(_name(task["func"]), task["id"], task["args"], task["kwargs"], function, pack=pack)


def _name(function: Any) -> str:
    if isinstance(function, str):
        return function
    function = function.func if isinstance(function, partial) else function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}.{named.__qualname__}"


def _ending(task: dict[str, Any]) -> Success | Failure:
    if task["success"]:
        return Success(_SAVED_WITHIN if _may_have_a_copy(task) else None)
    failure = _from_result(task["result"])
    if task.get("ack_id") and not task.get("ack_failure"):
        failure.retry_in = Conf.RETRY
        failure.patience = Conf.MAX_ATTEMPTS or (2 if Conf.RETRY <= _SOON else 1)
    return failure


def _from_result(result: Any) -> Failure:
    """The result of a failed task is its message, and then its traceback."""
    text = str(result)
    traceback = text[max(text.find(_HEADING), 0) :]
    return Failure(traceback, timed_out=last_error(traceback)[0].endswith(TimeoutException.__name__))


def enqueue_again(message: bytes) -> Job:
    task = PickleSerializer.loads(message)
    broker = get_broker(task.get("cluster"))
    if _TIMEOUT in task:
        task["timeout"] = task[_TIMEOUT]
    if models.Task.objects.filter(id=task["id"]).exists():
        task.pop("chain", None)  # The rest of a chain was queued when the failure was saved.
    ack_id = task.pop("ack_id", None)
    package = SignedPackage.dumps({**task, "ack_failure": True, "started": timezone.now()})
    # The old message goes first. A crash in between then leaves no copy, rather than two.
    for old in [ack_id] if ack_id else _still_queued(task["id"]):
        broker.acknowledge(old)
    broker.enqueue(package)
    return _job(task, None)


def _still_queued(task_id: str) -> list[int]:
    """A saved failure does not say which message it came from."""
    waiting = models.OrmQ.objects.using(Conf.ORM).iterator() if Conf.ORM else ()
    return [message.pk for message in waiting if message.task_id() == task_id]


def failures() -> Iterator[PastFailure]:
    for task_id in list(models.Failure.objects.order_by("stopped").values_list("id", flat=True)):
        found = models.Failure.objects.filter(id=task_id)
        if (task := found.values("id", "name", "func", "hook", "group", "cluster").first()) is None:
            continue
        result, stopped = found.values_list("result", "stopped").get()
        try:
            args, kwargs = found.values_list("args", "kwargs").get()
            function = pydoc.locate(task["func"])
        except Exception:  # Unpickling and importing run the host's code, which may have changed.
            function = None
        job = Job(task["func"], task_id)
        if callable(function):
            job = _job({**task, "args": args or (), "kwargs": kwargs or {}}, function)
        yield PastFailure(job, _from_result(result), stopped)
