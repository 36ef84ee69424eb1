"""Watching RQ. `jobs.py` says what each name is for.

RQ has no hook for the start of a job, and its others are set worker by worker, so two methods are wrapped.
"""

import base64
import json
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import partial, wraps
from typing import Any

import rq
from django.apps import apps
from django.conf import settings
from rq.exceptions import DeserializationError, NoSuchJobError
from rq.job import Job as RqJob
from rq.job import JobStatus
from rq.registry import CanceledJobRegistry
from rq.timeouts import JobTimeoutException

from reconcile.core.attempt_logs import last_error
from reconcile.queues.jobs import Failure, Job, NotQueued, PastFailure, Success, Watcher

TIMEOUTS = (JobTimeoutException,)

_LOST = ("Work-horse terminated", "AbandonedJobError", "Job stopped by user")


def listen(watcher: Watcher) -> None:
    perform, execute_job = RqJob.perform, rq.Worker.execute_job

    @wraps(perform)
    def watched(job: RqJob) -> Any:
        if job.worker_name in (None, "sync"):  # No worker is running it.
            return perform(job)
        watcher.begin(partial(_job, job))
        try:
            result = perform(job)
        except BaseException as error:
            watcher.end(job.id, partial(_raised, job, error))
            raise
        watcher.end(job.id, partial(_returned, job, result))
        return result

    @wraps(execute_job)
    def forking(*args: Any, **kwargs: Any) -> Any:
        with watcher.forking():
            return execute_job(*args, **kwargs)

    RqJob.perform, rq.Worker.execute_job = watched, forking  # type: ignore[method-assign,assignment]


def _job(job: RqJob) -> Job:
    # People often choose an id themselves and use it again, and a repeating job keeps its id.
    instance = str(int(job.created_at.timestamp() * 1000))
    described = Job("rq.unreadable", job.id, instance=instance, key_may_be_reused=True)
    described.pack, described.has_followers = partial(_pack, job), lambda: bool(job.dependent_ids)
    with suppress(DeserializationError):
        described.task, described.args, described.kwargs = job.func_name or "", job.args, job.kwargs
        if job.instance is not None:
            owner = job.instance if isinstance(job.instance, type) else type(job.instance)
            described.task = f"{owner.__module__}.{owner.__qualname__}.{job.func_name}"
        with suppress(ImportError, AttributeError, ValueError):  # The job itself will fail with it.
            described.function = job.func
    return described


def _pack(job: RqJob) -> bytes:
    """Enough to make the job again, if Redis has let it expire."""
    return json.dumps([job.id, job.origin, job.timeout, base64.b64encode(job.data).decode()]).encode()


def _raised(job: RqJob, error: BaseException) -> Failure:
    text = "".join(traceback.format_exception(error))
    retry_in = job.get_retry_interval() if job.retries_left else None
    return Failure(text, timed_out=isinstance(error, TIMEOUTS), retry_in=retry_in)


def _returned(job: RqJob, result: Any) -> Success | Failure:
    if not isinstance(result, rq.Retry):
        return Success()
    has_more = (job.number_of_retries or 0) < result.max
    return Failure("rq.Retry", retry_in=max(result.intervals) if has_more else None)


def _queues() -> dict[str, Any]:
    if not apps.is_installed("django_rq"):
        raise NotQueued('Add "django_rq" to INSTALLED_APPS, so that RQ_QUEUES can say where Redis is.')
    import django_rq

    return {name: django_rq.get_queue(name) for name in getattr(settings, "RQ_QUEUES", {})}


def enqueue_again(message: bytes) -> Job:
    job_id, origin, timeout, data = json.loads(message)
    if (queue := _queues().get(origin)) is None:
        raise NotQueued(f"RQ_QUEUES has no queue {origin!r}.")
    try:
        job = queue.job_class.fetch(job_id, connection=queue.connection, serializer=queue.serializer)
    except NoSuchJobError:
        job = None
    if job is not None and job.data == base64.b64decode(data):
        return _job(_requeue(job, queue))
    # It has expired, or other work has taken its id.
    job = queue.job_class(None if job else job_id, connection=queue.connection, serializer=queue.serializer)
    job.data, job.timeout = base64.b64decode(data), timeout
    job.description = _job(job).task
    return _job(queue.enqueue_job(job))


def _requeue(job: RqJob, queue: Any) -> RqJob:
    status = job.get_status()
    if status == JobStatus.QUEUED:
        return job
    if status != JobStatus.CANCELED:
        job.cancel()  # That takes it out of whichever registry might otherwise run it again.
    return CanceledJobRegistry(queue=queue).requeue(job)


def failures() -> Iterator[PastFailure]:
    for queue in _queues().values():
        for job_id in queue.failed_job_registry.get_job_ids():
            if (job := queue.fetch_job(job_id)) is None:
                continue
            result = job.latest_result()
            text = (result.exc_string if result else None) or ""
            timed_out = last_error(text)[0].endswith(JobTimeoutException.__name__)
            failure = Failure(text, timed_out, lost=any(sign in text[:100] for sign in _LOST))
            yield PastFailure(_job(job), failure, job.ended_at)
