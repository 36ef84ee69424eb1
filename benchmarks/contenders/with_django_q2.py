"""Plain django-q2 on the ORM broker: a task for each stage, which enqueues the next.

A task that fails or is lost with its worker is not acknowledged, and comes back after `retry`.
"""

import time
from typing import Any

import dj_database_url
import django
from django.conf import settings
from django.core.management import call_command
from django.db import transaction

from benchmarks.contenders.tables import rows
from benchmarks.workload import perform, setup

PROCESSES = setup().options.get("processes", 1)
settings.configure(
    SECRET_KEY="benchmark",
    USE_TZ=True,
    INSTALLED_APPS=["django_q"],
    DATABASES={"default": dj_database_url.parse(setup().database_url, conn_max_age=None)},
    Q_CLUSTER={
        "orm": "default",
        "workers": PROCESSES,
        "timeout": int(setup().lease) - 1,
        "retry": int(setup().lease),
        "bulk": max(PROCESSES, 10),
        "queue_limit": 2 * PROCESSES,  # a message's lock runs while it waits in this queue
        "poll": setup().options.get("poll", 0.01),
        "save_limit": -1,  # keeps no record of a success, which is the fastest
        "recycle": 1_000_000,
        "scheduler": False,
        "log_level": "ERROR",
    },
)
django.setup()

from django_q.signing import SignedPackage  # noqa: E402
from django_q.tasks import async_task  # noqa: E402


def run_stage(key: str, stage: str) -> None:
    perform(key, stage)
    if following := setup().after(stage):
        async_task(run_stage, key, following)


def prepare() -> None:
    call_command("migrate", verbosity=0)


def enqueue(keys: list[str]) -> float:
    with transaction.atomic():
        for key in keys:
            async_task(run_stage, key, setup().stages[0])
    return time.time()


def work() -> None:
    call_command("qcluster")


def pending() -> int:
    return rows("SELECT count(*) FROM django_q_ormq")[0][0]


def standing() -> dict[str, Any]:
    payloads = rows("SELECT payload FROM django_q_ormq")
    return {"scheduled": [SignedPackage.loads(payload)["args"][0] for (payload,) in payloads]}
