"""PgQueuer on asyncpg and uvloop: a job for each stage, which enqueues the next. It takes them in batches."""

import json
import logging
import time
from datetime import timedelta
from functools import cache, partial
from typing import Any

import asyncpg
import uvloop
from pgqueuer import AsyncpgPoolDriver, DatabaseRetryEntrypointExecutor, Job, Queries, QueueManager

from benchmarks.contenders.tables import rows
from benchmarks.workload import ATTEMPTS, RETRY_WAIT, async_performer, setup

RETRYING = partial(
    DatabaseRetryEntrypointExecutor, max_attempts=ATTEMPTS, max_delay=timedelta(seconds=RETRY_WAIT)
)

logging.getLogger("pgqueuer").setLevel(logging.ERROR)
loop = uvloop.new_event_loop()


@cache
def queries() -> Queries:
    size = setup().options.get("connections", 4)
    pool = asyncpg.create_pool(setup().database_url, min_size=size, max_size=size, loop=loop)
    return Queries(AsyncpgPoolDriver(loop.run_until_complete(pool)))


def payload(key: str, stage: str) -> bytes:
    return json.dumps([key, stage]).encode()


def prepare() -> None:
    loop.run_until_complete(queries().install())


def enqueue(keys: list[str]) -> float:
    payloads: list[bytes | None] = [payload(key, setup().stages[0]) for key in keys]
    loop.run_until_complete(queries().enqueue(["stage"] * len(keys), payloads, [0] * len(keys)))
    return time.time()


def work() -> None:
    options, manager, perform = setup().options, QueueManager(queries()), async_performer()

    @manager.entrypoint("stage", executor_factory=RETRYING)
    async def run(job: Job) -> None:
        key, stage = json.loads(job.payload or b"")
        await perform(key, stage)
        if following := setup().after(stage):
            await queries().enqueue("stage", payload(key, following))

    running = manager.run(
        dequeue_timeout=timedelta(seconds=RETRY_WAIT),
        batch_size=options["batch"],
        max_concurrent_tasks=options.get("tasks"),
        heartbeat_timeout=timedelta(seconds=setup().lease),
    )
    loop.run_until_complete(running)


def pending() -> int:
    return rows("SELECT count(*) FROM pgqueuer")[0][0]


def standing() -> dict[str, Any]:
    return {"scheduled": [json.loads(data)[0] for (data,) in rows("SELECT payload FROM pgqueuer")]}
