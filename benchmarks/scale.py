"""Throughput and console pages as the database grows.

The history is copies of operations that were really run, each with its stage, marker and evidence. One in
a thousand is unknown with an open case, so the queue grows with it. The sizes are separate databases that
take turns, so that a machine whose speed drifts favours none. Each figure is the median of its turns.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from benchmarks import host, report
from benchmarks.copies import FIRST_ID, ONE_IN, grow, models_to_copy
from reconcile.testing.sandbox import Account, Sandbox

PAGES = {
    "overview": "/",
    "queue": "/queue/",
    "providers": "/providers/?period=week",
    "operation": f"/operations/{FIRST_ID + ONE_IN}/",
    "metrics": "/metrics",
}


def throughput(account: Account, label: str, count: int) -> float:
    """Three-stage operations a second, after a round to warm the workers up."""
    operation = host.operation("three")
    with host.workers(1, "--lane", "interactive", "--processes", "2"):
        for name in ("warm", "timed"):
            account.reset()
            operation.pause()
            operation.start_many(
                ({"key": f"{label}-{name}-{key}"} for key in range(count)), lane="interactive"
            )
            operation.resume()
            host.wait_for(lambda: account.counts()["effects"] >= 3 * count)
    counts = account.counts()
    return count / (counts["last"] - counts["first"])


def page(client: Client, address: str) -> tuple[float, int]:
    """The median of a few requests in milliseconds, and how many queries one makes."""
    with CaptureQueriesContext(connection) as queries:
        response = client.get(address)
    count, times = len(queries), []
    if response.status_code != 200:
        raise SystemExit(f"{address} answered {response.status_code}.")
    for _ in range(7):
        began = time.perf_counter()
        client.get(address)
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times), count


def measure(sandbox: Sandbox, sizes: argparse.Namespace) -> dict[str, Any]:
    from django.contrib.auth.models import User

    account, client = sandbox.account("plain"), Client(headers={"Authorization": f"Bearer {host.TOKEN}"})
    client.force_login(User.objects.create_superuser("benchmark"))
    models, tenth = models_to_copy(account), sizes.stored // 10
    host.copy_database("fresh")
    grow(models, range(1, tenth + 1))
    host.copy_database("tenth")
    grow(models, range(tenth + 1, sizes.stored + 1))

    pages: dict[str, Any] = {name: {"tenth": [], "host": []} for name in PAGES}
    speeds: dict[str, list[float]] = {"empty": [], "host": []}
    for _ in range(sizes.rounds):
        for name, address in PAGES.items():
            for database, figures in pages[name].items():
                host.use_database(database)
                figures.append(page(client, address))
    for number in range(sizes.rounds):
        host.use_database("fresh")
        host.copy_database("empty")
        for database, figures in speeds.items():
            host.use_database(database)
            figures.append(throughput(account, str(number), sizes.operations))
    return {"pages": pages, "speeds": speeds}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--stored", type=report.positive, default=1_000_000)
    parser.add_argument("--operations", type=report.positive, default=3000, help="in each timed round")
    parser.add_argument("--rounds", type=report.positive, default=5)
    parser.add_argument("--json", type=Path, default=Path(".data/benchmarks/scale.json"))
    sizes = parser.parse_args()
    with host.project() as sandbox:
        results = measure(sandbox, sizes)
    report.save(sizes.json, {"machine": report.machine(), **results})
    empty, full = map(statistics.median, results["speeds"].values())
    print(f"Operations/s: {empty:.0f} when empty, {full:.0f} with {sizes.stored:,} ({full / empty:.0%}).\n")
    rows = []
    for name, runs in results["pages"].items():
        small, large = (statistics.median(ms for ms, _ in each) for each in runs.values())
        queries = ", ".join(str(each[-1][1]) for each in runs.values())
        rows.append([name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}x", queries])
    headings = ["Page", f"ms at {sizes.stored // 10:,}", f"ms at {sizes.stored:,}", "Ratio", "Queries"]
    print(report.table(headings, rows))


if __name__ == "__main__":
    main()
