"""Search and charts as the database grows, and what keeping their tables costs the sweep.

The history is that of `scale`. Each search is made in both databases in turn. Processor time is that
of this process and its PostgreSQL connection together, so a busy machine changes it little.
"""

import argparse
import hashlib
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from django.db import connection
from django.test import Client

from benchmarks import host, report
from benchmarks.copies import FIRST_ID, TENANTS, grow, models_to_copy

Searches = dict[str, tuple[bool, str, dict[str, str], str]]


def searches(number: int) -> Searches:
    """For each: whether its user is limited to one tenant, the page, its query, and what must be found."""

    def md5(prefix: str) -> str:
        return hashlib.md5(f"{prefix}{number}".encode()).hexdigest()

    its_page = f"/operations/{FIRST_ID + number}/"
    texts = {
        "A whole key in capitals": (f"ORDER-{number}", its_page),
        "The start of every key": ("order-", "More may match"),
        "The start of a reference": ("rc" + md5("r")[:10], its_page),
        "The middle of a provider's id": (md5("p")[9:19], its_page),
        "An emailed link": (f"https://shop.example/download/{md5('l')}?utm_source=mail", its_page),
        "A file's name": (f"export-order-{number}.csv", its_page),
        "Nothing": ("nowhere@example.com", "Nothing was found"),
    }
    return {
        **{name: (False, "/search/", {"q": text}, shown) for name, (text, shown) in texts.items()},
        "The start of every key, in one tenant": (True, "/search/", {"q": "order-"}, "order-"),
        "Providers, for a week": (False, "/providers/", {"period": "week"}, "Mean latency"),
        "Trends, for a week": (False, "/trends/", {}, "Commonest causes"),
    }


def _one(sql: str) -> Any:
    with connection.cursor() as cursor:
        return cursor.execute(sql).fetchone()[0]


def cost(work: Callable[[], object]) -> tuple[float, float]:
    """Processor time and elapsed time, in milliseconds. Only Linux counts another process's finely enough."""
    counter = Path(f"/proc/{_one('SELECT pg_backend_pid()')}/schedstat")

    def clocks() -> tuple[float, float]:
        return time.process_time() + int(counter.read_text().split()[0]) / 1e9, time.perf_counter()

    before = clocks()
    work()
    processor, elapsed = (1000 * (after - began) for began, after in zip(before, clocks(), strict=True))
    return processor, elapsed


def clients(tenant: str) -> dict[bool, Client]:
    from django.contrib.auth.models import User

    from reconcile.access import roles

    everyone, limited = User.objects.create_superuser("all"), User.objects.create_user("limited")
    roles.set_tenants(everyone, roles.give(limited, "read-only"), [tenant])
    made = {False: Client(), True: Client()}
    made[False].force_login(everyone)
    made[True].force_login(limited)
    return made


def upkeep(label: str, count: int) -> dict[str, list[float]]:
    """For each real operation of one stage: milliseconds of processor time, and bytes of WAL."""
    from reconcile.db import clock
    from reconcile.search import index
    from reconcile.trends import counting

    def to_the_end(task: Callable[[Any], bool]) -> None:
        while task(clock.now()):
            pass

    def run_some() -> None:
        for number in range(count):
            host.operation("one").run(f"new-{label}-{number}", tenant=f"tenant-{number % TENANTS}")

    parts = {
        "Running it with run()": run_some,
        "The index": lambda: to_the_end(index.catch_up),
        "The tallies": lambda: to_the_end(counting.catch_up),
    }
    found = {}
    for name, work in parts.items():
        before = _one("SELECT pg_current_wal_insert_lsn()::text")
        processor, _ = cost(work)
        found[name] = [
            processor / count,
            int(_one(f"SELECT pg_current_wal_insert_lsn() - '{before}'")) / count,
        ]
    return found


def measure(sizes: argparse.Namespace) -> dict[str, Any]:
    with host.project() as sandbox:
        tenth, models = sizes.stored // 10, models_to_copy(sandbox.account("plain"))
        number = tenth * 2 // 3 | 1
        users, asked = clients(f"tenant-{number % TENANTS}"), searches(number)
        grow(models, range(1, tenth + 1))
        host.copy_database("tenth")
        grow(models, range(tenth + 1, sizes.stored + 1))
        costs: dict[str, Any] = {name: {"tenth": [], "host": []} for name in asked}
        for _ in range(sizes.rounds):
            for database in ("tenth", "host"):
                host.use_database(database)
                for name, (is_limited, page, query, shown) in asked.items():
                    reply = users[is_limited].get(page, query)  # It also warms the connection up.
                    if shown not in reply.text + reply.get("Location", ""):
                        raise SystemExit(f"{name}: {shown!r} is not in the answer from {database}.")
                    costs[name][database].append(cost(lambda: users[is_limited].get(page, query)))  # noqa: B023
        size = _one("SELECT pg_total_relation_size('reconcile_searchterm')") / sizes.stored
        upkeeps = {"on": upkeep("a", sizes.operations)}
        # The first change to a page after a checkpoint writes all of it, which is most of the WAL above.
        with connection.cursor() as cursor:
            for statement in ("ALTER SYSTEM SET full_page_writes = off", "SELECT pg_reload_conf()"):
                cursor.execute(statement)
        host.wait_for(lambda: _one("SHOW full_page_writes") == "off")
        upkeeps["off"] = upkeep("b", sizes.operations)
        return {"costs": costs, "index_bytes": size, "upkeep": upkeeps}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--stored", type=report.positive, default=1_000_000)
    parser.add_argument("--operations", type=report.positive, default=600, help="to measure the sweep on")
    parser.add_argument("--rounds", type=report.positive, default=9)
    parser.add_argument("--json", type=Path, default=Path(".data/benchmarks/search.json"))
    sizes = parser.parse_args()
    results = measure(sizes)
    report.save(sizes.json, {"machine": report.machine(), **results})
    rows = []
    for name, runs in results["costs"].items():
        small, large = ([statistics.median(each) for each in zip(*run, strict=True)] for run in runs.values())
        ratios = [f"{after / before:.2f}x" for before, after in zip(small, large, strict=True)]
        rows.append([name, f"{small[0]:.1f}", f"{large[0]:.1f}", *ratios])
    headings = [f"Processor ms at {stored:,}" for stored in (sizes.stored // 10, sizes.stored)]
    print(report.table(["Page", *headings, "Ratio", "Ratio of elapsed time"], rows))
    print(f"\nThe index holds {results['index_bytes']:,.0f} bytes for each operation.")
    with_pages, without = results["upkeep"].values()
    rows = [
        [name, f"{without[name][0]:.2f}", *(f"{each[name][1]:,.0f}" for each in (without, with_pages))]
        for name in without
    ]
    print(report.table(["For each new operation", "Processor ms", "Bytes of WAL", "With whole pages"], rows))


if __name__ == "__main__":
    main()
