"""A host's tasks, and what tests call in the host's processes."""

import os
import signal
import time
from pathlib import Path

import httpx
from django.contrib.auth.models import Group
from django.db import transaction

from reconcile import Provider, at_most_once
from tests.queues.client import QUEUE, job

RETRYING = {"autoretry_for": (Exception,), "max_retries": 2, "default_retry_delay": 0}
REDELIVERED = {"acks_late": True, "reject_on_worker_lost": True}


def _follow(script, url="", ref="r"):
    """`script` is a file with one word for each run. The last goes on applying. Each run logs its pid."""
    with open(f"{script}.runs", "a") as runs:
        print(os.getpid(), file=runs)
    words = Path(script).read_text().split()
    word = words[min(len(runs_of(script)), len(words)) - 1]
    if word == "raise":
        raise ValueError("The stock is gone")
    if word == "post":
        httpx.post(f"{url}/charges?key=in-the-query", json={"ref": ref}, timeout=120).raise_for_status()
    if word == "impatient":
        httpx.post(f"{url}/charges", json={"ref": ref}, timeout=1)
    if word == "die":
        httpx.post(f"{url}/charges", json={"ref": ref})
        os.kill(os.getpid(), signal.SIGKILL)
    while word == "wait" and not Path(f"{script}.go").exists():
        time.sleep(0.05)


def runs_of(script):
    runs = Path(f"{script}.runs")
    return [int(pid) for pid in runs.read_text().split()] if runs.exists() else []


@job
def plain(script, url="", ref="r"):
    _follow(script, url, ref)


@job(**RETRYING)
def retrying(script, url="", ref="r"):
    _follow(script, url, ref)


@job(**REDELIVERED)
def redelivered(script, url="", ref="r"):
    _follow(script, url, ref)


@job(**RETRYING, **REDELIVERED)
def persistent(script, url, ref):
    _follow(script, url, ref)


@job
def odd(script, shop, card, password, *more, **options):
    with open(f"{script}.arguments", "a") as seen:
        print(ascii([shop, card, password, more, sorted(options.items())]), file=seen)
    options.clear()
    try:
        _follow(script)
    except ValueError as error:
        unstorable = "" if QUEUE == "tasks" else "\0\ud800"  # That would end django-tasks-db's own worker.
        raise RuntimeError(f"Cannot charge {card} with {password} <b>{unstorable}") from error


@job
def rolls_back(script, url):
    with transaction.atomic():
        Group.objects.create(name="never")
        _follow(script, url)
        raise ValueError("After the call")


if QUEUE:  # The test's own process must not keep the declaration.

    @job(**RETRYING, **REDELIVERED)
    @at_most_once(key="{ref}", provider=Provider("cards", dedupes_for=None, deadline=100), wait=0)
    def protected(script, url, ref):
        _follow(script, url, ref)


def queue_chain(queue, first, second):
    if queue == "celery":
        return (plain.si(first) | plain.si(second)).delay().parent.id
    from django_q.tasks import async_task

    path = "tests.watching.jobs.plain"
    return async_task(path, first, chain=[(path, (second,))], group="g", cached=False, sync=False)


def queue_after_protected(queue, arguments, second):
    if queue == "celery":
        return (protected.si(*arguments) | plain.si(second)).delay().parent.id
    import django_rq

    first = django_rq.enqueue(protected, *arguments)
    django_rq.enqueue(plain, second, depends_on=first)
    return first.id


def queue_unregistered(script):
    from celery import current_app

    return current_app.send_task("tests.watching.jobs.plain", [script], queue="other").id


def queue_odd(script, queue):
    """In the client's process, since these arguments do not fit through JSON."""
    import datetime
    import decimal

    from tests.queues.client import enqueue

    more = ["x" * 50_000, list(range(1000)), {"deep": [[[[[[[[[[1]]]]]]]]]]}, "ü😀", 2**62]
    if queue != "tasks":
        more += [decimal.Decimal("1.10"), datetime.date(2030, 1, 2), b"\xff\0", "\0", float("inf"), 10**40]
    if queue in ("django_q", "rq"):
        more += [{1, 2}, {(1, 2): 3}, range(3), "\ud800"]
    arguments = [script, "acme", "4242424242424242", "hunter2-hunter2", *more]
    return enqueue("tests.watching.jobs.odd", arguments, {"note": None}, {})


def make_ready_again(task_id):
    """django-tasks-db never delivers twice by itself. This is how people free a task whose worker died."""
    from django_tasks_db.models import DBTaskResult

    DBTaskResult.objects.filter(id=task_id).update(status="READY")


def waiting(queue):
    """How many messages the queue still has to deliver or to have acknowledged."""
    if queue == "django_q":
        from django_q.models import OrmQ

        return OrmQ.objects.count()
    if queue == "tasks":
        from django_tasks_db.models import DBTaskResult

        return DBTaskResult.objects.filter(status="READY").count()
    import redis

    server = redis.Redis.from_url(os.environ["TEST_REDIS"])
    if queue == "rq":
        return server.llen("rq:queue:default") + server.llen("rq:queue:other")
    return server.llen("celery") + server.llen("other") + server.hlen("unacked")


def waiting_on_other(queue):
    if queue == "tasks":
        from django_tasks_db.models import DBTaskResult

        return DBTaskResult.objects.filter(status="READY", queue_name="other").count()
    import redis

    return redis.Redis.from_url(os.environ["TEST_REDIS"]).llen("rq:queue:other" if queue == "rq" else "other")


def lock_of_message():
    from django_q.models import OrmQ

    return str(OrmQ.objects.get().lock)


def rq_has(job_id):
    import django_rq

    found = django_rq.get_queue().fetch_job(job_id)
    return found and found.get_status()


def sweep_and_die_after_queueing(queue):
    from reconcile.queues.jobs import module_for
    from reconcile.worker import lane

    enqueue_again = module_for(queue).enqueue_again
    module_for(queue).enqueue_again = lambda message: (enqueue_again(message), os._exit(1))
    lane.one_round(30)
