"""Watching django.tasks, or the django-tasks backport. `jobs.py` says what each name is for."""

import json
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.utils.module_loading import import_string

from reconcile.errors import ReconcileError
from reconcile.queues.jobs import Failure, Job, NotQueued, PastFailure, Success, Watcher

TIMEOUTS = ()

_PACKAGES = [name for name in ("django.tasks", "django_tasks") if find_spec(name)]
if not _PACKAGES:
    raise ImportError("Before Django 6.0, tasks need the django-tasks package.")


def listen(watcher: Watcher) -> None:
    def before(task_result: Any, **_: Any) -> None:
        watcher.begin(partial(_running, task_result))

    def after(task_result: Any, **_: Any) -> None:
        watcher.end(task_result.id, partial(_ending, task_result))

    for package in _PACKAGES:
        signals = import_module(f"{package}.signals")
        signals.task_started.connect(before, weak=False, dispatch_uid=__name__)
        signals.task_finished.connect(after, weak=False, dispatch_uid=__name__)


def _running(result: Any) -> Job | None:
    is_immediate = any(kind.__name__ == "ImmediateBackend" for kind in type(result.task.get_backend()).mro())
    return None if is_immediate else _job(result)


def _job(result: Any) -> Job:
    task = result.task
    options = {"priority": task.priority, "queue_name": task.queue_name, "backend": result.backend}
    return Job(
        task.module_path,
        str(result.id),
        result.args,
        result.kwargs,
        task.func,
        takes_first=task.takes_context,
        pack=lambda: json.dumps([task.module_path, result.args, result.kwargs, options]).encode(),
    )


def _ending(result: Any) -> Success | Failure:
    if result.status != "FAILED":
        return Success()
    error = result.errors[-1]
    # A worker that is told twice to stop raises this inside the task.
    return Failure(error.traceback, lost=error.exception_class_path == "builtins.SystemExit")


def enqueue_again(message: bytes) -> Job:
    path, args, kwargs, options = json.loads(message)
    try:
        task = import_string(path).using(**options)
    except Exception as error:
        raise NotQueued(f"The task {path} cannot be loaded: {type(error).__name__}.") from error
    return _job(task.enqueue(*args, **kwargs))


def failures() -> Iterator[PastFailure]:
    if not apps.is_installed("django_tasks_db"):
        raise ReconcileError("Of the backends of django.tasks, only django-tasks-db can list its failures.")
    rows = import_string("django_tasks_db.models.DBTaskResult").objects
    for row in rows.filter(status="FAILED").order_by("finished_at").iterator():
        try:
            job = _job(row.task_result)
        except Exception:  # The task, its queue or its backend is gone.
            job = Job(row.task_path, str(row.id), **row.args_kwargs)
        yield PastFailure(job, Failure(row.traceback), row.finished_at)
