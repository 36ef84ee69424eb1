"""200 jobs that lose replies and workers, on each queue with its own retries, judged on the ledger."""

import os
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
import requests

from reconcile import Provider, at_most_once, current_call
from reconcile.models import OperationRecord, Stage
from tests.protection.conftest import find_charge
from tests.queues import client
from tests.support import wait_for

JOBS = range(200)
LOSE_THE_REPLY, DIE_AFTER, DIE_BEFORE = JOBS[1::5], JOBS[2::20], JOBS[3::40]
TRIES = 3
SHOP = {}


def charge(order_id):
    _die_once(order_id in DIE_BEFORE, order_id)
    reference = current_call().reference if SHOP["protected"] else f"order-{order_id}"
    reply = requests.post(
        f"{SHOP['url']}/charges", json={"ref": reference, "order": f"<{order_id}>"}, timeout=30
    )
    _die_once(order_id in DIE_AFTER, order_id)
    return reply.json()["id"]


def _die_once(applies, order_id):
    if applies and not (mark := Path(SHOP["folder"], f"died-{order_id}")).exists():
        mark.touch()
        # django-q2 may still be handing over the last result, under a lock that all its workers share.
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)


def declare_charge(body=charge, **shop):
    """Each queue finds its task by the name `charge` in this module."""
    SHOP.update(shop)
    if shop["protected"]:
        cards = Provider(
            "cards", shop["url"], dedupes_for=None, lookup_lag=1, lookup_after=[1, 2], deadline=5
        )
        body = at_most_once(key="order-{order_id}", provider=cards, lookup=find_charge, wait=0)(body)
    retries = {"autoretry_for": [Exception], "max_retries": TRIES - 1, "default_retry_delay": 0}
    globals()["charge"] = client.job(body, acks_late=True, reject_on_worker_lost=True, **retries)


def enqueue_all():
    options = {"retry": TRIES - 1} if client.QUEUE == "rq" else {}
    for order_id in JOBS:
        client.enqueue(f"{__name__}.charge", [order_id], {}, dict(options))


def jobs_left():
    if client.QUEUE == "django_q":
        from django_q.models import OrmQ

        return OrmQ.objects.count()
    if client.QUEUE == "rq":
        from django_rq import get_queue

        return get_queue().count + get_queue().started_job_registry.get_job_count(cleanup=False)
    if client.QUEUE == "celery":
        from redis import Redis

        with Redis.from_url(os.environ["TEST_REDIS"]).pipeline() as both:
            return sum(both.llen("celery").hlen("unacked").execute())
    from django_tasks_db.models import DBTaskResult

    return DBTaskResult.objects.filter(status="READY").count()


@pytest.fixture
def run_all(queue, new_account, declare, tmp_path):
    """Returns how often each order was charged."""

    def run(protected, deliveries):
        account = new_account()
        for order_id in LOSE_THE_REPLY:
            account.script("drop_reply", match=f"<{order_id}>")
        declare(declare_charge, url=account.url, folder=str(tmp_path), protected=protected)
        queue.q_cluster |= {"timeout": 10, "retry": 12, "max_attempts": TRIES, "queue_limit": 2}
        for _ in range(deliveries):
            queue.call(enqueue_all)
        workers = [queue.start()]

        def is_empty():
            if workers[-1].poll() is not None:  # django.tasks runs a job in the worker's own process.
                workers.append(queue.start())
            return not queue.call(jobs_left) and len(account.effects()) >= len(JOBS) - len(DIE_BEFORE)

        wait_for(is_empty, "the queue to empty", timeout=400)
        assert len(list(tmp_path.glob("died-*"))) == len(DIE_AFTER) + len(DIE_BEFORE)
        return lambda: Counter(int(effect["body"]["order"].strip("<>")) for effect in account.effects())

    return run


@pytest.mark.timeout(600)
def test_200_protected_jobs_make_no_second_effect(queue, run_all):
    charges = run_all(protected=True, deliveries=2)

    def is_at_rest():
        queue.manage("reconcile", "sweep", check=True)
        return not Stage.objects.exclude(state__in=["done", "missing"]).exists()

    wait_for(is_at_rest, "every doubt to be settled")
    assert charges() == {order_id: 1 for order_id in JOBS if order_id not in DIE_BEFORE}
    assert OperationRecord.objects.filter(status="done").count() == len(charges())
    unfinished = Stage.objects.filter(cases__closed_at=None, cases__reason="missing")
    assert sorted(stage.operation.input["order_id"] for stage in unfinished) == list(DIE_BEFORE)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("queue", ["django_q", "celery", "rq"], indirect=True)  # django.tasks never retries.
def test_the_same_jobs_without_the_decorator_charge_twice(queue, run_all):
    charges = run_all(protected=False, deliveries=1)
    # A job that Celery has just taken from Redis is in neither of the lists that `jobs_left` counts.
    wait_for(lambda: Counter(2 * [*DIE_AFTER]) <= charges(), "the killed jobs' second runs")
    assert {order_id for order_id, count in charges().items() if count > 1} == {*LOSE_THE_REPLY, *DIE_AFTER}
