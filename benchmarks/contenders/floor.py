"""The floor: bare psycopg and httpx in threads, with no queue and no recovery.

Three calls need four commits: a marker before the first, then each result together with the next marker.
"""

import queue
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg

from benchmarks.contenders.tables import rows
from benchmarks.workload import perform, setup

CONNECTIONS = 8


def prepare() -> None:
    with psycopg.connect(setup().database_url) as connection:
        connection.execute("CREATE TABLE operation (key text PRIMARY KEY, stage text, done bool NOT NULL)")


def enqueue(keys: list[str]) -> float:
    with psycopg.connect(setup().database_url) as connection:
        connection.execute("INSERT INTO operation SELECT unnest(%s::text[]), NULL, false", [keys])
    return time.time()


def work() -> None:
    options = setup().options
    pool: queue.SimpleQueue[psycopg.Connection[Any]] = queue.SimpleQueue()
    for _ in range(CONNECTIONS):
        pool.put(psycopg.connect(setup().database_url, autocommit=True))

    def commit(key: str, stage: str | None) -> None:
        connection = pool.get()
        connection.execute(
            "UPDATE operation SET stage = %s, done = %s WHERE key = %s", [stage, not stage, key]
        )
        pool.put(connection)

    def run(key: str) -> None:
        for stage in setup().stages:
            commit(key, stage)
            perform(key, stage)
        commit(key, None)

    share = f"abs(hashtext(key) % {options['workers']}) = {setup().slot}"
    with ThreadPoolExecutor(options["threads"]) as threads:
        while True:
            reader = pool.get()
            keys = [key for (key,) in reader.execute(f"SELECT key FROM operation WHERE NOT done AND {share}")]
            pool.put(reader)
            if not list(threads.map(run, keys)):
                time.sleep(0.01)


def pending() -> int:
    return rows("SELECT count(*) FROM operation WHERE NOT done")[0][0]


def standing() -> dict[str, Any]:
    return {"scheduled": []}
