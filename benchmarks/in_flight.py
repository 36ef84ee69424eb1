"""Async calls to a provider that takes 5 s, from one worker process, with each HTTP library in turn.

Calls in flight are counted from the provider's own log. They cannot exceed five times the calls that the
process can begin in a second, so the figure to compare is its processor time for an operation.
"""

import argparse
import os
from bisect import bisect_left
from pathlib import Path
from typing import Any

import psutil

from benchmarks import host, report
from reconcile.testing.sandbox import Account

LATENCY = 5


def measure(account: Account, library: str, count: int) -> dict[str, Any]:
    from reconcile.models import Evidence

    os.environ[host.ASYNC_HTTP] = library
    account.reset()
    operation = host.operation("slow")
    with host.workers(1):
        processes = [each for each in psutil.Process().children(True) if "benchmarks.host" in each.cmdline()]
        before = sum(sum(each.cpu_times()[:2]) for each in processes)
        operation.start_many(({"key": f"{library}-{n}"} for n in range(count)), lane="interactive")
        host.wait_for(lambda: not operation.records().filter(settled_at=None).exists(), every=1)
        seconds = sum(sum(each.cpu_times()[:2]) for each in processes) - before
    times, counts = sorted(request["at"] for request in account.requests()), account.counts()
    doubts = Evidence.objects.filter(
        stage__operation__key__startswith=library, kind__in=["lapsed", "unknown"]
    )
    return {
        "cpu_ms_each": round(1000 * seconds / count, 2),
        "most_in_flight": max(bisect_left(times, at + LATENCY) - index for index, at in enumerate(times)),
        "lapsed_or_unknown": doubts.count(),
        "effects": counts["effects"],
        "duplicates": counts["duplicates"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.in_flight", description=__doc__)
    parser.add_argument("--operations", type=report.positive, default=5000)
    parser.add_argument("--json", type=Path, default=Path(".data/benchmarks/in_flight.json"))
    options = parser.parse_args()
    with host.project() as sandbox:
        account = sandbox.account("slow", latency=LATENCY)
        results = {name: measure(account, name, options.operations) for name in ("httpcore", "aiohttp")}
    print(results)
    report.save(options.json, {"machine": report.machine(), **results})


if __name__ == "__main__":
    main()
