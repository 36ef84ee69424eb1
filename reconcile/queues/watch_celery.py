"""Watching Celery. `jobs.py` says what each name is for."""

import base64
import inspect
import sys
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from celery import current_app, signals, states
from celery.backends.redis import RedisBackend
from celery.exceptions import Reject, Retry, SoftTimeLimitExceeded
from django.apps import apps
from django.utils.module_loading import import_string
from kombu import serialization
from kombu.exceptions import EncodeError
from kombu.utils import json

from reconcile.errors import ReconcileError
from reconcile.queues.jobs import Failure, Job, NotQueued, PastFailure, Success, Watcher

TIMEOUTS = (SoftTimeLimitExceeded,)

UNNAMED = "celery.unnamed"
_ENDLESS_PATIENCE = 10
# A chord has already counted the failure, and the rerun must not expire with the first run.
_NOT_AGAIN = ("chord", "group_id", "group_index", "expires", "redelivered")
_LOST = ("WorkerLostError", "Terminated")


def listen(watcher: Watcher) -> None:
    def before(task: Any, **_: Any) -> None:
        watcher.begin(partial(_running, task))

    def failed(sender: Any, task_id: str, exception: BaseException, **_: Any) -> None:
        watcher.end(task_id, partial(_failure, sender, exception))

    def retried(sender: Any, request: Any, reason: BaseException, **_: Any) -> None:
        watcher.end(request.id, partial(_failure, sender, reason))

    def after(task: Any, task_id: str, state: str | None, retval: Any, **_: Any) -> None:
        """The two above come first, while the exception still has its traceback."""
        if state in (states.SUCCESS, states.IGNORED):
            watcher.end(task_id, Success)
        else:
            watcher.end(task_id, partial(_failure, task, retval if state else sys.exception()))

    def unknown(sender: Any, name: str, id: str, message: Any, **_: Any) -> None:
        """No worker code has this task, so Celery drops the job."""
        watcher.begin(partial(_unregistered, sender.app, name, id, message))
        watcher.end(id, lambda: Failure(f"NotRegistered: {name}"))

    signals.task_unknown.connect(unknown, weak=False, dispatch_uid=__name__)
    signals.task_prerun.connect(before, weak=False, dispatch_uid=__name__)
    signals.task_failure.connect(failed, weak=False, dispatch_uid=__name__)
    signals.task_retry.connect(retried, weak=False, dispatch_uid=__name__)
    signals.task_postrun.connect(after, weak=False, dispatch_uid=__name__)


def _running(task: Any) -> Job | None:
    request = task.request
    if request.is_eager or task.name.startswith("celery."):
        return None
    is_redelivered = bool((request.delivery_info or {}).get("redelivered"))
    return Job(
        task.name,
        request.id,
        request.args or (),
        request.kwargs or {},
        _function(task),
        pack=lambda: _pack(task.app, task.signature_from_request(request), task.serializer),
        key_may_be_reused=not is_redelivered,
        has_followers=lambda: bool(request.chain or request.callbacks or request.chord),
    )


def _function(task: Any) -> Any:
    """`autoretry_for` wraps a bound method in a function, which may inherit a signature that has `self`."""
    inner = getattr(task.run, "__wrapped__", None)
    return inner if inspect.ismethod(inner) else task.run


def _unregistered(app: Any, name: str, task_id: str, message: Any) -> Job:
    args, kwargs, embedded = message.decode()
    route = {part: message.delivery_info.get(part) for part in ("exchange", "routing_key")}
    links = {"chain": embedded.get("chain"), "link": embedded.get("callbacks")}
    options = {
        "task_id": task_id,
        **links,
        **(route if route["exchange"] else {"queue": route["routing_key"]}),
    }
    signature = {"task": name, "args": args, "kwargs": kwargs, "options": options}
    return Job(name, task_id, args, kwargs, pack=partial(_pack, app, signature, app.conf.task_serializer))


def _pack(app: Any, signature: dict[str, Any], serializer: str) -> bytes:
    options = {name: value for name, value in signature["options"].items() if name not in _NOT_AGAIN}
    call = [signature["task"], signature["args"], signature["kwargs"], options]
    try:
        content_type, encoding, body = serialization.dumps(call, serializer)
    except EncodeError:  # It was sent with a serializer of its own. Only pickle holds more than the others.
        serializer = "pickle"
        content_type, encoding, body = serialization.dumps(call, serializer)
    body = base64.b64encode(body.encode(encoding) if isinstance(body, str) else body).decode()
    return json.dumps([app.main, serializer, content_type, encoding, body]).encode()


def _failure(task: Any, error: Any) -> Failure:
    cause = (error.exc if isinstance(error, Retry) else None) or error
    text = "".join(traceback.format_exception(cause)) if isinstance(cause, BaseException) else ""
    was_stopped = not isinstance(error, Exception)  # By SystemExit, as when a worker is terminated.
    failure = Failure(text, timed_out=isinstance(cause, TIMEOUTS), lost=was_stopped)
    if isinstance(error, Retry):
        when = error.when or 0
        failure.retry_in = (
            when.timestamp() - datetime.now().timestamp() if isinstance(when, datetime) else when
        )
        failure.patience = _ENDLESS_PATIENCE if task.max_retries is None and error.exc else None
    elif isinstance(error, Reject) and error.requeue and task.acks_late:
        failure.retry_in, failure.patience = 0, _ENDLESS_PATIENCE
    return failure


def enqueue_again(message: bytes) -> Job:
    main, serializer, content_type, encoding, body = json.loads(message)
    if current_app.main != main:
        raise NotQueued(
            f"The Celery app {main!r} is not loaded here. Import it in your project's __init__.py."
        )
    accepted = serialization.prepare_accept_content(current_app.conf.accept_content)
    if content_type not in accepted:
        raise NotQueued(f"Its arguments need {serializer}, which accept_content does not allow.")
    name, args, kwargs, options = serialization.loads(
        base64.b64decode(body), content_type, encoding, accepted
    )
    # Publishing again after a lost reply could queue it twice.
    current_app.send_task(name, args, kwargs, **{**options, "serializer": serializer, "retry": False})
    return Job(name, options["task_id"])


def failures() -> Iterator[PastFailure]:
    current_app.loader.import_default_modules()  # As a worker does. The tasks name their arguments.
    backend = current_app.backend
    if isinstance(backend, RedisBackend):
        prefix = backend.task_keyprefix
        ids = (key.removeprefix(prefix).decode() for key in backend.client.scan_iter(prefix + b"*", 1000))
        found = ((task_id, backend.get_task_meta(task_id, cache=False)) for task_id in ids)
        return (_past(task_id, meta) for task_id, meta in found if meta["status"] == states.FAILURE)
    if apps.is_installed("django_celery_results"):
        rows = import_string("django_celery_results.models.TaskResult").objects.filter(status=states.FAILURE)
        return map(_past_row, rows.order_by("id").iterator())
    raise ReconcileError(
        "Celery's failures can be listed only if its result backend is Redis or django-celery-results."
    )


def _past(task_id: str, meta: dict[str, Any]) -> PastFailure:
    """Without `result_extended`, a result has no name and no arguments."""
    job = Job(meta.get("name") or UNNAMED, task_id, meta.get("args") or (), meta.get("kwargs") or {})
    if task := current_app.tasks.get(job.task):
        job.function = _function(task)
    if meta.get("name") and meta.get("queue"):
        options = {"task_id": task_id, "queue": meta["queue"], "retries": meta.get("retries") or 0}
        signature = {"task": job.task, "args": job.args, "kwargs": job.kwargs, "options": options}
        job.pack = partial(_pack, current_app, signature, (task or current_app.Task).serializer or "json")
    text = meta.get("traceback") or "".join(traceback.format_exception_only(meta["result"]))
    done = meta.get("date_done")
    at = datetime.fromisoformat(done) if isinstance(done, str) else done
    return PastFailure(job, _stored_failure(text), at and at.replace(tzinfo=at.tzinfo or UTC))


def _past_row(row: Any) -> PastFailure:
    """That table has arguments only as Celery prints them, cut short, so the job cannot be run again."""
    printed = [text for text in (row.task_args, row.task_kwargs) if text]
    job = Job(row.task_name or UNNAMED, row.task_id, printed)
    return PastFailure(job, _stored_failure(row.traceback or row.result or ""), row.date_done)


def _stored_failure(text: str) -> Failure:
    return Failure(text, timed_out="TimeLimitExceeded" in text, lost=any(name in text for name in _LOST))
