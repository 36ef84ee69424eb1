"""Throughput and console pages as the database grows.

The history is copies of operations that were really run, each with its stage, marker and evidence. One in
a thousand is unknown with an open case, so the queue grows with it.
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
from reconcile.testing.sandbox import Account

FIRST_ID = 10**9  # Copies take ids from here, the same in every table, so that they point at one another.
ONE_IN = 1000

_AGO = "now() - (1 + n %% 8760) * interval '1 hour' - (n %% 3600) * interval '1 second'"
_OWN = {
    "identity": "md5(n::text)",
    "key": "'order-' || n",
    "tenant": "'tenant-' || n %% 499",
    "reference": "'rc' || md5('r' || n)",
    "provider_ref": "CASE WHEN t.provider_ref = '' THEN '' ELSE md5('p' || n) END",
    "request_id": "CASE WHEN t.request_id = '' THEN '' ELSE md5('q' || n) END",
    "operation_id": f"{FIRST_ID} + n",
    "stage_id": f"{FIRST_ID} + n",
    "id": f"{FIRST_ID} + n",
    **dict.fromkeys(("created_at", "changed_at", "started_at", "opened_at", "at"), _AGO),
    "settled_at": f"CASE WHEN t.settled_at IS NOT NULL THEN {_AGO} END",
}


def copy(row: Any, numbers: range, which: str) -> None:
    table, columns = row._meta.db_table, [field.column for field in row._meta.fields]
    names = ", ".join(f'"{column}"' for column in columns)
    values = ", ".join(_OWN.get(column, f't."{column}"') for column in columns)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({names}) SELECT {values} FROM {table} t, generate_series(%s, %s) n "
            f"WHERE t.id = %s AND n %% {ONE_IN} {which}",
            [numbers.start, numbers.stop - 1, row.id],
        )


def grow(models: dict[str, list[Any]], numbers: range) -> None:
    with connection.cursor() as cursor:
        cursor.execute(
            "SET session_replication_role = replica"
        )  # The copies' keys are right by construction.
        for which, rows in models.items():
            for row in rows:
                copy(row, numbers, which)
        for statement in ("RESET session_replication_role", "VACUUM ANALYZE", "CHECKPOINT"):
            cursor.execute(statement)


def models_to_copy(account: Account) -> dict[str, list[Any]]:
    def rows_of(key: str) -> list[Any]:
        record = host.operation("one").run(key)
        stage = record.stages.get()
        return [record, stage, stage.attempts.get(), stage.evidence.earliest("id"), *stage.cases.all()]

    done = rows_of("done")
    account.script("drop_request")
    account.script("fail", on="lookup")
    return {"<> 0": done, "= 0": rows_of("unknown")}


def throughput(account: Account, label: str, count: int, rounds: int) -> float:
    """The median of some rounds of three-stage operations, after one to warm up."""
    operation, speeds = host.operation("three"), []
    with host.workers(1, "--lane", "interactive", "--processes", "2"):
        for number in range(rounds + 1):
            account.reset()
            operation.pause()
            operation.start_many(
                ({"key": f"{label}-{number}-{key}"} for key in range(count)), lane="interactive"
            )
            operation.resume()
            host.wait_for(lambda: account.counts()["effects"] >= 3 * count)
            counts = account.counts()
            speeds.append(count / (counts["last"] - counts["first"]))
    return statistics.median(speeds[1:])


def pages(client: Client) -> dict[str, dict[str, float]]:
    addresses = {
        "overview": "/",
        "queue": "/queue/",
        "search": f"/search/?q=order-{ONE_IN}",
        "operation": f"/operations/{FIRST_ID + ONE_IN}/",
        "metrics": "/metrics",
    }
    figures = {}
    for name, address in addresses.items():
        times = []
        for _ in range(31):
            began = time.perf_counter()
            status = client.get(address).status_code
            times.append(time.perf_counter() - began)
            if status not in (200, 302) or (status == 302 and name != "search"):
                raise SystemExit(f"{address} answered {status}.")
        with CaptureQueriesContext(connection) as queries:
            client.get(address)
        figures[name] = {"ms": round(1000 * statistics.median(times), 1), "queries": len(queries)}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--stored", type=report.positive, default=1_000_000)
    parser.add_argument("--operations", type=report.positive, default=1000, help="in each timed round")
    parser.add_argument("--rounds", type=report.positive, default=5)
    parser.add_argument("--json", type=Path, default=Path(".data/benchmarks/scale.json"))
    sizes = parser.parse_args()
    results: dict[str, Any] = {"machine": report.machine()}
    with host.project() as sandbox:
        from django.contrib.auth.models import User

        account, client = sandbox.account("plain"), Client(headers={"Authorization": f"Bearer {host.TOKEN}"})
        client.force_login(User.objects.create_superuser("benchmark"))
        models = models_to_copy(account)
        results["empty"] = {
            "operations_a_second": throughput(account, "empty", sizes.operations, sizes.rounds)
        }
        tenth = sizes.stored // 10
        grow(models, range(1, tenth + 1))
        results["tenth"] = pages(client)
        grow(models, range(tenth + 1, sizes.stored + 1))
        results["full"] = pages(client)
        results["full"]["operations_a_second"] = throughput(account, "full", sizes.operations, sizes.rounds)
    report.save(sizes.json, results)
    empty, full = (results[size]["operations_a_second"] for size in ("empty", "full"))
    print(f"Operations/s: {empty:.0f} when empty, {full:.0f} with {sizes.stored:,} ({full / empty:.0%}).\n")
    rows = [
        [
            name,
            small["ms"],
            large["ms"],
            f"{large['ms'] / small['ms']:.2f}x",
            f"{small['queries']}, {large['queries']}",
        ]
        for name, small in results["tenth"].items()
        for large in [results["full"][name]]
    ]
    print(report.table(["Page", f"ms at {tenth:,}", f"ms at {sizes.stored:,}", "Ratio", "Queries"], rows))


if __name__ == "__main__":
    main()
