"""One task, on whichever queue the settings name. `serve` queues what standard input asks for."""

import json
import sys
import time
import urllib.request
from importlib import import_module
from pathlib import Path
from typing import Any

import django
from django.conf import settings

PATH = "benchmarks.queue_host.jobs.task"
QUEUE = settings.QUEUE  # type: ignore[misc]


def task(kind: str, log: str, url: str) -> None:
    while kind == "gate" and not Path(f"{log}.open").exists():
        time.sleep(0.02)
    with open(log, "a") as starts:
        print(time.monotonic(), file=starts)
    if kind == "50 ms":
        time.sleep(0.05)
    if kind == "one POST":
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b'{"ref": "r"}').close()


declared: Any = task
if QUEUE == "celery":
    app = import_module("celery").Celery("benchmark")
    app.config_from_object("django.conf:settings", namespace="CELERY")
    declared = app.task(task, name=PATH)
elif QUEUE == "tasks":
    declared = task = import_module("django.tasks" if django.VERSION >= (6,) else "django_tasks").task(task)


def enqueue(*arguments: str) -> None:
    if QUEUE == "django_q":
        import_module("django_q.tasks").async_task(PATH, *arguments)
    elif QUEUE == "rq":
        import_module("django_rq").enqueue(PATH, *arguments)
    else:
        (declared.delay if QUEUE == "celery" else declared.enqueue)(*arguments)


def serve() -> None:
    """The gate holds the worker until the whole backlog is there."""
    for line in sys.stdin:
        kind, count, log, url = json.loads(line)
        for each in ["gate", *[kind] * count]:
            enqueue(each, log, url)
        Path(f"{log}.open").touch()
