"""The floor: the least that commits a marker before each call. It has no queue, and no recovery.

It is asyncpg and aiohttp on uvloop. Three calls need four writes: a marker before the first, then each
result together with the next marker. One commit carries every write that is waiting.
"""

import asyncio
import time
from typing import Any

import asyncpg
import psycopg
import uvloop

from benchmarks.contenders.tables import rows
from benchmarks.workload import async_performer, setup

WRITE = """
UPDATE operation SET stage = new.stage, done = new.stage IS NULL
FROM unnest($1::text[], $2::text[]) new(key, stage) WHERE operation.key = new.key AND operation.key = ANY($1)
"""


def prepare() -> None:
    with psycopg.connect(setup().database_url) as connection:
        connection.execute("CREATE TABLE operation (key text PRIMARY KEY, stage text, done bool NOT NULL)")


def enqueue(keys: list[str]) -> float:
    with psycopg.connect(setup().database_url) as connection:
        connection.execute("INSERT INTO operation SELECT unnest(%s::text[]), NULL, false", [keys])
    return time.time()


def work() -> None:
    uvloop.run(_work())


async def _work() -> None:
    options, perform = setup().options, async_performer()
    reader, writer = [await asyncpg.connect(setup().database_url) for _ in range(2)]
    waiting: asyncio.Queue[tuple[str, str | None, asyncio.Event]] = asyncio.Queue()

    async def write() -> None:
        while True:
            batch = [await waiting.get(), *(waiting.get_nowait() for _ in range(waiting.qsize()))]
            keys, stages, events = zip(*batch, strict=True)
            await writer.execute(WRITE, keys, stages)
            for committed in events:
                committed.set()

    async def commit(key: str, stage: str | None) -> None:
        waiting.put_nowait((key, stage, committed := asyncio.Event()))
        await committed.wait()

    async def run(keys: list[str]) -> None:
        while keys:
            key = keys.pop()
            for stage in setup().stages:
                await commit(key, stage)
                await perform(key, stage)
            await commit(key, None)

    async def read() -> None:
        share = f"abs(hashtext(key) % {options['workers']}) = {setup().slot}"
        while True:
            keys = [
                key for (key,) in await reader.fetch(f"SELECT key FROM operation WHERE NOT done AND {share}")
            ]
            await asyncio.gather(*(run(keys) for _ in range(min(options["tasks"], len(keys)))))
            await asyncio.sleep(0.01)

    await asyncio.gather(write(), read())


def pending() -> int:
    return rows("SELECT count(*) FROM operation WHERE NOT done")[0][0]


def standing() -> dict[str, Any]:
    return {"scheduled": []}
