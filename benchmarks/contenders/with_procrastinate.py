"""Procrastinate: a task for each stage, which defers the next.

A periodic task retries the jobs of workers whose heartbeat has stopped.
"""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from procrastinate import App, PsycopgConnector, RetryStrategy, SyncPsycopgConnector

from benchmarks.contenders.tables import rows
from benchmarks.workload import ATTEMPTS, RETRY_WAIT, perform, perform_async, setup

RETRY = RetryStrategy(max_attempts=ATTEMPTS, wait=RETRY_WAIT)
JOBS = "FROM procrastinate_jobs WHERE args ? 'key'"

logging.getLogger("procrastinate").setLevel(logging.ERROR)
app = App(connector=PsycopgConnector(conninfo=setup().database_url, min_size=8, max_size=8))


async def run_async(key: str, stage: str) -> None:
    await perform_async(key, stage)
    if following := setup().after(stage):
        await task.defer_async(key=key, stage=following)


async def run_in_thread(key: str, stage: str) -> None:
    await asyncio.to_thread(perform, key, stage)
    if following := setup().after(stage):
        await task.defer_async(key=key, stage=following)


task = app.task(name="stage", retry=RETRY)(run_in_thread if "threads" in setup().options else run_async)


async def retry_stalled(timestamp: int) -> None:
    for job in await app.job_manager.get_stalled_jobs(
        task_name="stage", seconds_since_heartbeat=setup().lease
    ):
        await app.job_manager.retry_job(job)


# A sixth cron field is seconds. The priority keeps recovery from waiting behind the backlog.
app.periodic(cron="* * * * * */5")(
    app.task(name="retry_stalled", queueing_lock="stalled", priority=1)(retry_stalled)
)


@cache
def client() -> App:
    return App(connector=SyncPsycopgConnector(conninfo=setup().database_url, min_size=1)).open()


def prepare() -> None:
    client().schema_manager.apply_schema()


def enqueue(keys: list[str]) -> float:
    jobs: list[dict[str, Any]] = [{"key": key, "stage": setup().stages[0]} for key in keys]
    client().configure_task("stage").batch_defer(*jobs)
    return time.time()


def work() -> None:
    options = setup().options
    concurrency = options.get("threads") or options["tasks"]

    async def run() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(concurrency))
        async with app.open_async():
            await app.run_worker_async(
                concurrency=concurrency,
                fetch_job_polling_interval=RETRY_WAIT,
                update_heartbeat_interval=setup().lease / 3,
                stalled_worker_timeout=setup().lease,
            )

    asyncio.run(run())


def pending() -> int:
    return rows(f"SELECT count(*) {JOBS} AND status IN ('todo', 'doing')")[0][0]


def standing() -> dict[str, Any]:
    return {
        "scheduled": [key for (key,) in rows(f"SELECT args->>'key' {JOBS} AND status IN ('todo', 'doing')")],
        "done": rows(f"SELECT args->>'key', args->>'stage' {JOBS} AND status = 'succeeded'"),
    }
