"""A million operations with retention on, and a transaction that is held open for part of the run.

That transaction stops PostgreSQL from removing dead rows, so every claim must pass over more of them. The
run shows whether throughput recovers, and whether the indexes of open work stop growing.
"""

import argparse
import os
import signal
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks import host, report
from reconcile.db import django_internals, queries

BACKLOG, CHUNK = 4000, 1000
HELD_FROM = 0.25  # Of the operations.
OPEN_WORK = ["op_open", "stage_due", "stage_turn", "stage_lease", "stage_review", "stage_unsettled"]
# An operation has one row of evidence. Counting those would slow the run.
DONE = "SELECT coalesce(pg_sequence_last_value('reconcile_evidence_id_seq'), 0)"
STANDING = f"""SELECT ({DONE}),
    (SELECT count(*) FROM reconcile_stage),
    (SELECT ({DONE}) - coalesce(max(position), 0) FROM reconcile_bookmark WHERE name = 'search-evidence'),
    (SELECT sum(pg_relation_size('reconcile_' || name))::float8 / 1e6 FROM unnest(%s::text[]) name),
    pg_total_relation_size('reconcile_stage')::float8 / 1e6"""
HEADINGS = ["Seconds", "Held", "Operations/s", "Done", "Not purged", "Not indexed"]
HEADINGS += ["Indexes of open work, MB", "Stages' table, MB"]


def feed(count: int) -> Iterator[int]:
    """Keeps a backlog waiting until all are done. Yields how many are."""
    operation, started, done = host.operation("slow"), 0, 0
    while done < count:
        if started < min(done + BACKLOG, count):
            keys = range(started, started := min(started + CHUNK, count))
            operation.start_many(({"key": f"order-{key}"} for key in keys), lane="interactive")
        else:
            time.sleep(0.2)
        yield (done := queries.rows(DONE, None)[0][0])


def run(sizes: argparse.Namespace) -> Iterator[list[Any]]:
    """Yields a row for each interval."""
    began = sampled_at = time.monotonic()
    held_until, before = None, 0
    with closing(django_internals.second_connection()) as holder:
        for done in feed(sizes.operations):
            if (now := time.monotonic()) < sampled_at + sizes.every and done < sizes.operations:
                continue
            is_held = holder.connection is not None
            done, *rest = queries.rows(STANDING, [OPEN_WORK])[0]
            speed = (done - before) / (now - sampled_at)
            yield [round(now - began), "yes" if is_held else "", *map(round, [speed, done, *rest])]
            sampled_at, before = now, done
            if held_until is None and done >= HELD_FROM * sizes.operations:
                held_until = now + sizes.held_for
                holder.cursor().execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
            elif held_until is not None and now >= held_until:
                holder.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.long_run", description=__doc__)
    add = parser.add_argument
    add("--operations", type=report.positive, default=1_000_000)
    add("--held-for", type=report.positive, default=300, help="seconds")
    add("--purge-after", type=report.positive, default=120, help="seconds")
    add("--every", type=report.positive, default=60, help="seconds between samples")
    add("--json", type=Path, default=Path(".data/benchmarks/long_run.json"))
    sizes, rows = parser.parse_args(), []
    os.environ |= {host.PURGE_AFTER: str(sizes.purge_after), host.ASYNC_HTTP: "aiohttp"}
    with host.project() as sandbox:
        account = sandbox.account("slow")
        with host.workers(1, "--processes", "2"):
            for row in run(sizes):
                rows.append(row)
                report.progress(str(row))
        ledger = {name: account.counts()[name] for name in ("effects", "duplicates")}
    report.save(sizes.json, {"machine": report.machine(), "headings": HEADINGS, "rows": rows, **ledger})
    print(report.table(HEADINGS, rows), f"\nThe provider's ledger: {ledger}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is stopped
    main()
