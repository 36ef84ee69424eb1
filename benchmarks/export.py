"""Peak memory of a large export against one a tenth of its size. Run: python -m benchmarks.export

Each export runs all four stages and is then downloaded, in a process of its own. DATABASE_URL selects an
empty PostgreSQL database in place of SQLite.
"""

import argparse
import hashlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import django

from benchmarks import report
from reconcile.testing.sandbox import Sandbox

TARGET = 1.2


def fill(rows: int) -> dict[str, Any]:
    from django.contrib.auth.models import User
    from django.core.management import call_command

    from operations.export import orders
    from operations.merchants import Merchant

    call_command("migrate", verbosity=0)
    merchant = Merchant.objects.create(slug=f"shop-{rows}", name="Shop")
    merchant.members.add(User.objects.create_user(merchant.slug, "merchant@example.com"))
    first, same = datetime(2025, 1, 1, tzinfo=UTC), {"status": "paid", "currency": "EUR"}
    orders.save(
        merchant,
        (
            {
                "number": n,
                "placed_at": first + timedelta(seconds=n),
                "customer": f"{n}@example.com",
                "amount": n,
            }
            | same
            for n in range(rows)
        ),
    )
    return {}


def export(rows: int) -> dict[str, Any]:
    from django.test import Client
    from django.urls import reverse

    from operations.export.requests import request_export
    from operations.export.stages import export as operation
    from operations.merchants import Merchant

    merchant, began = Merchant.objects.get(slug=f"shop-{rows}"), time.perf_counter()
    user = merchant.members.get()
    made = request_export(merchant, user, {}, key="E-1")
    record = operation.records().get(tenant=merchant.slug)
    status = operation.run("E-1", record.input, merchant.slug, wait=60).status
    seconds = time.perf_counter() - began

    client, digest, lines = Client(headers={"Host": "localhost"}), hashlib.sha256(), 0
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    for piece in client.get(reverse("operations:download", args=[made.link])):
        digest.update(piece)
        lines += piece.count(b"\n")
    made.refresh_from_db()
    if (status, lines - 1, digest.hexdigest()) != ("done", rows, made.file.get("sha256")):
        sys.exit(f"The export of {rows:,} rows is {status}, and its download has {lines - 1:,}.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"rows": rows, "file_mb": made.file["bytes"] / 1e6, "seconds": seconds, "peak_mb": peak / 1e6}


def measure(sizes: list[int]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as data, Sandbox(Path(data) / "sandbox") as sandbox:
        options = {"MAIL": {"base_url": sandbox.account("mail").url}, "EXPORT_MAX_ROWS": max(sizes)}
        environment = {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "reconcile.site.settings",
            "RECONCILE_DATA": data,
            "RECONCILE_LOG_LEVEL": "warning",
            "OPERATIONS": json.dumps(options),
        }

        def in_a_process(step: str, rows: int) -> dict[str, Any]:
            report.progress(f"{step}: {rows:,} rows")
            command = [sys.executable, "-m", "benchmarks.export", "--step", step, "--rows", str(rows)]
            return json.loads(subprocess.check_output(command, env=environment))

        return [in_a_process("fill", rows) | in_a_process("export", rows) for rows in sizes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=report.positive, default=1_000_000, help="in the larger export")
    parser.add_argument("--step", choices=["fill", "export"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        django.setup()
        print(json.dumps({"fill": fill, "export": export}[options.step](options.rows)))
        return
    small, large = measure([options.rows // 10, options.rows])
    lines = [
        (f"{each['rows']:,}", *(f"{each[name]:.1f}" for name in ("file_mb", "seconds", "peak_mb")))
        for each in (small, large)
    ]
    print(report.table(["Rows", "File, MB", "Request to notice, s", "Peak memory, MB"], lines))
    ratio = large["peak_mb"] / small["peak_mb"]
    print(f"\nPeak memory is {ratio:.2f}x. The target is at most {TARGET}x.")
    sys.exit(ratio > TARGET)


if __name__ == "__main__":
    main()
