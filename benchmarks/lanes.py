"""Shared rate limits, interactive latency under bulk load and an outage, and settling unknowns.

Every figure comes from the provider's own log.
"""

import argparse
import random
import time
from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path
from typing import Any

from django.db import transaction

from benchmarks import host, report
from benchmarks.measures import percentile
from reconcile.testing.sandbox import Account, Sandbox

Figures = dict[str, Any]


def usage(account: Account, limit: int) -> Figures:
    times = sorted(request["at"] for request in account.requests())
    return {
        "requests": len(times),
        "limit": limit,
        "busiest_second": max(bisect_left(times, at + 1) - index for index, at in enumerate(times)),
        "share_of_limit": round((len(times) - 1) / (times[-1] - times[0]) / limit, 3),
    }


def rate(sandbox: Sandbox, sizes: argparse.Namespace) -> Figures:
    account = sandbox.account("limited")
    with host.workers(4):
        host.operation("limited").start_many(
            ({"key": key} for key in range(sizes.backlog)), lane="interactive"
        )
        host.wait_for(lambda: account.counts()["effects"] >= sizes.backlog)
    return usage(account, host.LIMITED_RATE)


def waits(account: Account, label: str, go_on: Callable[[int], bool]) -> Figures:
    """Commit single interactive operations at uneven times, and time each to its call."""
    gaps = random.Random(0)
    commits: dict[int, float] = {}
    while go_on(len(commits)):
        time.sleep(gaps.uniform(0.05, 0.15))
        committed: list[float] = []
        with transaction.atomic():
            transaction.on_commit(lambda: committed.append(time.time()))  # noqa: B023
            record = host.operation("code").start(f"{label}-{len(commits)}")
        commits[record.id] = committed[0]
    records = host.operation("code").records()
    host.wait_for(lambda: not records.filter(settled_at=None).exists())
    references = dict(records.values_list("id", "stages__reference"))
    arrived = {request["ref"]: request["at"] for request in account.requests()}
    found = [1000 * (arrived[references[each]] - at) for each, at in commits.items()]
    return {
        "samples": len(found),
        "p50_ms": round(percentile(found, 0.5), 1),
        "p95_ms": round(percentile(found, 0.95), 1),
    }


def latency(sandbox: Sandbox, sizes: argparse.Namespace) -> Figures:
    from operations.campaign.sending import launch
    from operations.merchants import Merchant

    mail, stuck = sandbox.account("mail"), sandbox.account("stuck")
    with host.workers(2):
        figures = {"idle": waits(mail, "idle", lambda taken: taken < sizes.samples)}
        mail.reset()
        merchant = Merchant.objects.create(slug="shop", name="Shop")
        launch(merchant, "sale", "Sale", "Text", (f"buyer-{n}@example.com" for n in range(sizes.recipients)))
        figures["campaign"] = waits(
            mail,
            "campaign",
            lambda taken: not taken or mail.counts()["effects"] < sizes.recipients + taken - 2,
        )
        figures["campaign"] |= usage(mail, host.MAIL_RATE)

        stuck.script("hang", times=None, on="any")
        host.operation("stuck").start_many(({"key": key} for key in range(sizes.backlog)), lane="interactive")
        stuck.wait_held(min(sizes.backlog, 64))
        figures["outage"] = waits(mail, "outage", lambda taken: taken < sizes.samples)
        host.operation("stuck").pause()
        stuck.clear_script()
        stuck.release()
    return figures


def settle(sandbox: Sandbox, sizes: argparse.Namespace) -> Figures:
    """Adopted stages, each unknown with its effect at the provider, wait until the clock starts."""
    from reconcile.engine.capacity import pauses

    account, operation = sandbox.account("settle"), host.operation("settle")
    pauses.pause("provider", "settle")
    for first in range(0, sizes.unknowns, 100):
        with transaction.atomic():
            for key in range(first, min(first + 100, sizes.unknowns)):
                account.plant("messages", f"old-{key}", status="delivered")
                operation.adopt(key, {}, {"a": f"old-{key}"})
    unknown = operation.records().filter(status="unknown", settled_at=None)
    before = unknown.count()
    with host.workers(2):
        began = time.time()
        pauses.resume("provider", "settle")
        host.wait_for(lambda: not unknown.exists())
        seconds = time.time() - began
    return {
        "unknown": before,
        "done": operation.records().filter(status="done").count(),
        "seconds": round(seconds, 1),
        "over_the_least_time": round(seconds / (before / host.SETTLE_RATE) - 1, 3),
        **usage(account, host.SETTLE_RATE),
    }


MEASURES = {"rate": rate, "latency": latency, "settle": settle}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lanes", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    for name, default in {"backlog": 1000, "samples": 150, "recipients": 20_000, "unknowns": 10_000}.items():
        parser.add_argument(f"--{name}", type=report.positive, default=default)
    parser.add_argument("--json", type=Path, default=Path(".data/benchmarks/lanes.json"))
    sizes = parser.parse_args()
    results = {"machine": report.machine()}
    with host.project() as sandbox:
        for name in sizes.only:
            results[name] = MEASURES[name](sandbox, sizes)
            print(name, results[name], flush=True)
    report.save(sizes.json, results)


if __name__ == "__main__":
    main()
