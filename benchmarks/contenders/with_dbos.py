"""DBOS: a queued workflow with a step for each stage.

Each worker keeps its executor id when restarted, so it recovers the workflows that it left pending.
"""

import threading
import time
from functools import cache
from typing import Any

from dbos import DBOS, DBOSClient, EnqueueOptions

from benchmarks.contenders.tables import rows
from benchmarks.workload import ATTEMPTS, RETRY_WAIT, perform, setup

QUEUE = "operations"
OPEN = "FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING', 'DELAYED')"


@DBOS.step(retries_allowed=True, max_attempts=ATTEMPTS, interval_seconds=RETRY_WAIT, backoff_rate=1)
def run_stage(key: str, stage: str) -> None:
    perform(key, stage)


@DBOS.workflow(name="operation")
def operation(key: str) -> None:
    for stage in setup().stages:
        run_stage(key, stage)


def launch() -> None:
    DBOS(
        config={
            "name": "benchmark",
            "system_database_url": setup().database_url,
            "application_version": "1",
            "executor_id": f"worker-{setup().slot}",
            "log_level": "ERROR",
        }
    )
    DBOS.launch()


def prepare() -> None:
    launch()
    DBOS.destroy()


@cache
def client() -> DBOSClient:
    return DBOSClient(system_database_url=setup().database_url, application_name="benchmark")


def enqueue(keys: list[str]) -> float:
    for key in keys:
        options: EnqueueOptions = {"queue_name": QUEUE, "workflow_name": "operation", "workflow_id": key}
        client().enqueue(options, key)
    return time.time()


def work() -> None:
    launch()
    options = setup().options
    DBOS.register_queue(
        QUEUE, worker_concurrency=options["threads"], polling_interval_sec=options.get("poll", 0.01)
    )
    threading.Event().wait()


def pending() -> int:
    return rows(f"SELECT count(*) {OPEN}")[0][0]


def standing() -> dict[str, Any]:
    done = rows("SELECT workflow_uuid FROM dbos.workflow_status WHERE status = 'SUCCESS'")
    return {
        "scheduled": [key for (key,) in rows(f"SELECT workflow_uuid {OPEN}")],
        "done": [(key, stage) for (key,) in done for stage in setup().stages],
    }
