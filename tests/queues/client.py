"""The host's side of a queue: declaring jobs, queueing them, and a process that calls a test's functions."""

import json
import os
import sys
import traceback
from functools import partial

import django
from django.utils.module_loading import import_string

QUEUE = os.environ.get("TEST_QUEUE")  # None in the test's own process.


def job(function=None, **celery_options):
    """Makes the function a task of this process's queue, named by its dotted path."""
    if function is None:
        return partial(job, **celery_options)
    if QUEUE == "celery":
        from celery import shared_task

        return shared_task(**celery_options)(function)
    if QUEUE == "tasks":
        return import_string("django.tasks.task" if django.VERSION >= (6,) else "django_tasks.task")(function)
    return function


def enqueue(path, args, kwargs, options):
    """Returns the queue's id for the job. `options` are in the library's own words."""
    if QUEUE == "django_q":
        from django_q.tasks import async_task

        return async_task(path, *args, **kwargs, q_options=options)
    if QUEUE == "celery":
        return import_string(path).apply_async(args, kwargs, **options).id
    if QUEUE == "rq":
        import django_rq
        from rq import Retry

        retry = Retry(options.pop("retry")) if "retry" in options else None
        queue = django_rq.get_queue(options.pop("queue", "default"))
        return queue.enqueue(path, args=args, kwargs=kwargs, retry=retry, **options).id
    return import_string(path).using(**options).enqueue(*args, **kwargs).id


def serve():
    replies, sys.stdout = sys.stdout, sys.stderr
    django.setup()
    for line in sys.stdin:
        path, args, kwargs = json.loads(line)
        try:
            reply = {"value": import_string(path)(*args, **kwargs)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply, default=str), file=replies, flush=True)


if __name__ == "__main__":
    serve()
