"""Direct reads of a contender's tables, for its desk."""

from typing import Any

import psycopg

from benchmarks.workload import setup


def rows(query: str) -> list[tuple[Any, ...]]:
    # A new connection each time, because the soak restarts the database.
    with psycopg.connect(setup().database_url) as connection:
        return connection.execute(query.encode()).fetchall()
