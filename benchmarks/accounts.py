"""What troubled accounts, and many accounts, cost a healthy one. One worker runs on PostgreSQL.

Three tenants have 2,000 operations each: one is throttled, one has an expired key, and one has an address
that never answers. A fourth sends 200 at the same provider, and 200 at a provider that it has to itself. That
is done nine times in turn, and the median ratio is taken. Then many accounts each send one operation,
against a tenth as many. Then all of them are throttled with two more each, and the fourth tenant and the idle
worker are measured again.
"""

import argparse
import itertools
import statistics
import time
from pathlib import Path
from typing import Any

import psutil
from django.db import connection

from benchmarks import host, report
from reconcile.testing.sandbox import Account

HEALTHY, BACKLOG, IDLE_FOR = 200, 2000, 15
_keys = itertools.count()


def start(tenants: list[str], name: str = "each") -> None:
    items = ({"key": next(_keys), "tenant": tenant} for tenant in tenants)
    host.operation(name).start_many(items, lane="interactive")


def family() -> list[psutil.Process]:
    return [one for one in psutil.Process().children(recursive=True) if "benchmarks.host" in one.cmdline()]


def processor_time() -> float:
    return sum(sum(process.cpu_times()[:2]) for process in family())


def send(ledger: Account, tenants: list[str], name: str = "each") -> dict[str, float]:
    """Seconds until the provider has one effect for each, and the worker's processor time for each."""
    ledger.reset()
    began, used = time.monotonic(), processor_time()
    start(tenants, name)
    host.wait_for(lambda: ledger.counts()["effects"] >= len(tenants), every=0.05)
    took = {"seconds": time.monotonic() - began, "ms_each": (processor_time() - used) * 1000 / len(tenants)}
    if len({effect["ref"] for effect in ledger.effects()}) != ledger.counts()["effects"]:
        raise SystemExit("Something was sent twice.")
    return {figure: round(value, 2) for figure, value in took.items()}


def healthy(ledger: Account) -> dict[str, float]:
    pairs = [[send(ledger, ["well"] * HEALTHY, name) for name in ("each", "calm")] for _ in range(9)]
    ratios = {"first": pairs[0][0]["seconds"] / pairs[0][1]["seconds"]}  # While backlogs are moved aside.
    for figure in ("seconds", "ms_each"):
        ratios[figure] = statistics.median(beside[figure] / alone[figure] for beside, alone in pairs)
    return {f"{figure} ratio": round(ratio, 2) for figure, ratio in ratios.items()}


def worker() -> dict[str, int]:
    megabytes = max(process.memory_info().rss for process in family()) // 10**6
    return {"megabytes": megabytes, "sockets": sum(len(process.net_connections()) for process in family())}


def idle() -> dict[str, float]:
    """For each second. PostgreSQL's counters may lag by ten."""

    def counters() -> list[int]:
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT xact_commit, tup_returned FROM pg_stat_database WHERE datname = current_database()"
            )
            return list(cursor.fetchone())

    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")  # Or the server's own would be counted.
    time.sleep(12)
    before = counters()
    time.sleep(IDLE_FOR)
    rates = [round((now - then) / IDLE_FOR, 1) for now, then in zip(counters(), before, strict=True)]
    return dict(zip(("transactions", "rows"), rates, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accounts", description=__doc__)
    parser.add_argument("--accounts", type=report.positive, default=10_000)
    parser.add_argument("--json", type=Path, default=Path(".data/benchmarks/accounts.json"))
    options = parser.parse_args()
    tenants = [f"many-{number}" for number in range(options.accounts)]
    results: dict[str, Any] = {}

    def note(name: str, figures: object) -> None:
        results[name] = figures
        report.progress(f"{name}: {figures}")

    with host.project() as sandbox, host.workers(1, "--lane", "interactive"):
        from reconcile.models import AccountGate, Stage
        from reconcile.models.cases import Incident

        well, many, busy, lapsed, dead = map(sandbox.account, ("well", "many", "busy", "lapsed", "dead"))
        busy.script("rate_limit", times=None, on="any", retry_after="3000")
        lapsed.script("reject", times=None, on="any", status=401)
        dead.script("hang", times=None, on="any", commit=False)
        send(well, ["well"] * 100)
        note("idle", idle())
        start(["busy", "lapsed", "dead"] * BACKLOG)
        note("beside three", healthy(well))
        host.wait_for(lambda: Incident.objects.count() == 3)
        note("incidents", list(Incident.objects.order_by("account").values_list("account", "reason")))

        note("a tenth of the accounts", send(many, tenants[::10]) | worker())
        note("all accounts", send(many, tenants) | worker())
        many.script("rate_limit", times=None, on="any", retry_after="3000")
        start(tenants * 2)
        held = AccountGate.objects.filter(told="account_throttled")
        waiting = Stage.objects.filter(lane="interactive", due_at__isnull=False, tenant__startswith="many")
        host.wait_for(lambda: held.count() > len(tenants), every=2)
        host.wait_for(lambda: not waiting.filter(known={}).exists(), every=2)
        note("beside all held", healthy(well) | worker() | {"incidents": Incident.objects.count()})
        note("idle with all held", idle())
    report.save(options.json, {"machine": report.machine(), **results})


if __name__ == "__main__":
    main()
