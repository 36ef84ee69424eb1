"""Matches a large statement and one a tenth of its size, beside Python's csv module just reading the file.

    python -m benchmarks.statements [--rows 1000000] [--database sqlite|postgres] [--layout plain|stripe]

Each size has a database of its own, with a stage for every row. One row in a hundred settles an unknown, and
one in a thousand each differs, is listed twice, is only at the provider, or is only here. The groups are
checked against what was planted. Each measurement is a fresh process that runs `reconcile statement match`,
timed from after Django has started.
"""

import argparse
import csv
import hashlib
import io
import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

START = 1_772_000_000
SPAN = 30 * 86400
HANDLER = "refund@1/refund:payments"
MARGIN = 0.1  # Nothing is left out of the file this near its ends.
TARGETS = {"time": 12.0, "memory": 1.5}  # For ten times the rows.
HEADERS = {
    "plain": "reference,provider_ref,status,amount,currency,date",
    "stripe": "balance_transaction_id,created_utc,available_on_utc,currency,gross,fee,net,reporting_category,"
    "source_id,description,refund_metadata[reference]",
}


def plan(rows: int) -> Iterator[dict[str, Any]]:
    for number in range(1, rows + 1):
        digest = hashlib.sha256(str(number).encode()).hexdigest()
        planted = {1: "differs", 2: "twice", 3: "only_provider", 4: "only_here"}.get(number % 1000, "agreed")
        if planted == "only_here" and not MARGIN < number / rows < 1 - MARGIN:
            planted = "agreed"
        yield {
            "id": number,
            "group": "settles" if number % 100 == 50 else planted,
            "reference": f"rc{digest[:28]}",
            "provider_ref": f"re_{digest[28:52]}",
            "amount": 100 + int(digest[52:58], 16) % 200_000,
            "currency": ("EUR", "USD", "GBP")[number % 3],
            "at": START + SPAN * number // rows,
        }


def write_file(path: Path, rows: int, layout: str, shuffled: bool) -> dict[str, int]:
    counts: Counter[str] = Counter()
    lines = []
    for item in plan(rows):
        group = item["group"]
        counts[group] += 2 if group == "twice" else 1
        at = f"{datetime.fromtimestamp(item['at'], UTC):%Y-%m-%d %H:%M:%S}"
        major = f"{(item['amount'] + (group == 'differs')) / 100:.2f}"
        for suffix in {"twice": ["", "b"], "only_here": []}.get(group, [""]):
            theirs, ours, code = item["provider_ref"] + suffix, item["reference"], item["currency"]
            lines.append(
                f"{ours},{theirs},succeeded,{major},{code},{at}"
                if layout == "plain"
                else f"txn{theirs[2:]},{at},{at},{code.lower()},-{major},0.00,-{major},"
                f"refund,{theirs},Refund,{ours}"
            )
    if shuffled:
        random.Random(1).shuffle(lines)
    path.write_text("\n".join([HEADERS[layout], *lines, ""]))
    return counts


def set_up_django(url: str) -> None:
    import dj_database_url
    import django
    from django.conf import settings

    apps = ["django.contrib.auth", "django.contrib.contenttypes", "django_tables2", "reconcile"]
    settings.configure(
        SECRET_KEY="benchmark",
        USE_TZ=True,
        INSTALLED_APPS=apps,
        DATABASES={"default": dj_database_url.parse(url)},
    )
    django.setup()
    from reconcile import Provider

    Provider("payments", dedupes_for=None)


def fill(url: str, count: int) -> None:
    """Writes the rows that the engine would have left, since running it for a million takes far longer."""
    set_up_django(url)
    from django.core.management import call_command
    from django.db import connection, transaction

    from reconcile.core.effects import DONE
    from reconcile.core.facts import AttemptResult, Facts, PossibleSend
    from reconcile.models import OperationRecord, Stage

    call_command("migrate", verbosity=0, skip_checks=True)
    if connection.vendor == "sqlite":
        connection.cursor().execute("PRAGMA cache_size = -400000")
    items = (item for item in plan(count) if item["group"] != "only_provider")
    with transaction.atomic():
        while some := list(islice(items, 5000)):
            operations, stages = [], []
            for item in some:
                id, at, done = item["id"], item["at"], item["group"] != "settles"
                moment, state = datetime.fromtimestamp(at, UTC), "done" if done else "unknown"
                facts = Facts(
                    sends=[
                        PossibleSend(at, at + 10, AttemptResult.EFFECT if done else AttemptResult.UNCLEAR)
                    ],
                    ended_at=at + 1,
                )
                if done:
                    facts.effects, facts.present_at = (
                        {item["reference"]: {item["provider_ref"]: DONE}},
                        at + 1,
                    )
                stored_at = connection.ops.adapt_datetimefield_value(moment)
                record = {"id": id, "identity": f"{id:040}", "key": f"order-{id}"}
                operations.append(record | {"status": state, "created_at": stored_at})
                stages.append(
                    {name: item[name] for name in ("id", "reference", "amount", "currency")}
                    | {"operation_id": id, "state": state, "provider_ref": item["provider_ref"] * done}
                    | {"known": json.dumps(facts.dump()), "changed_at": stored_at}
                )
            insert(OperationRecord(name="refund", version=1, input={}), operations)
            insert(Stage(name="refund", position=0, provider="payments", handler=HANDLER), stages)
    connection.cursor().execute("VACUUM ANALYZE" if connection.vendor == "postgresql" else "PRAGMA optimize")


def insert(like: Any, rows: list[dict[str, Any]]) -> None:
    """Each row gives the columns in which it differs from `like`, as the database takes them."""
    from django.db import connection

    shared = [field for field in like._meta.fields if field.attname not in rows[0]]
    values = [field.get_db_prep_save(getattr(like, field.attname), connection) for field in shared]
    given = {
        field.attname: value
        for field, value in zip(shared, values, strict=True)
        if not hasattr(value, "as_sql")
    }
    names = ", ".join(map(connection.ops.quote_name, [*given, *rows[0]]))
    places = ", ".join(["%s"] * (len(given) + len(rows[0])))
    query = f"INSERT INTO {like._meta.db_table} ({names}) VALUES ({places})"
    connection.cursor().executemany(query, [(*given.values(), *row.values()) for row in rows])


def measure(path: str, url: str = "") -> dict[str, Any]:
    """With no database, the baseline."""
    if url:
        set_up_django(url)
        from django.core.management import call_command

        import reconcile.commands.statement  # noqa: F401
    wall, cpu, found = time.perf_counter(), time.process_time(), {}
    if url:
        out = io.StringIO()
        call_command("reconcile", "statement", "match", path, "--provider", "payments", "--json", stdout=out)
        found = json.loads(out.getvalue())
    else:
        with open(path, newline="") as file:
            for _ in csv.reader(file):
                pass
    return {
        "wall": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
        "memory": peak_megabytes(),
        "counts": found.get("counts"),
        "ties_out": all(total["ties_out"] for total in found.get("totals", {}).values()),
    }


def peak_megabytes() -> float:
    # On Linux, getrusage would include the peak of the process that started this one.
    if sys.platform == "linux" and (
        peak := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    ):
        return int(peak[1]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_a_process(function: str, *arguments: Any) -> Any:
    call = f"import json, benchmarks.statements as b; print(json.dumps(b.{function}(*{arguments!r})))"
    environment = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    return json.loads(subprocess.check_output([sys.executable, "-c", call], env=environment))


def run_size(rows: int, options: argparse.Namespace) -> dict[str, Any]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url, path = f"sqlite:///{folder}/db.sqlite3", folder / "statement.csv"
        if options.database == "postgres":
            from reconcile.testing.postgres import Postgres

            url = f"postgres://postgres@127.0.0.1:{stack.enter_context(Postgres()).port}/postgres"
        planted = write_file(path, rows, options.layout, options.shuffled)
        in_a_process("fill", url, rows)
        runs = [
            (in_a_process("measure", str(path), url), in_a_process("measure", str(path)))
            for _ in range(options.repeat)
        ]
    for match, _ in runs:
        if Counter(match["counts"]) != planted or not match["ties_out"]:
            raise SystemExit(f"The match is wrong: planted {dict(planted)}, found {match['counts']}.")
    best = {name: min(match[name] for match, _ in runs) for name in ("wall", "cpu", "memory")}
    return best | {f"csv {name}": min(baseline[name] for _, baseline in runs) for name in ("wall", "cpu")}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the larger file")
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--layout", choices=list(HEADERS), default="plain")
    parser.add_argument("--shuffled", action="store_true", help="rows in random order, not by time")
    parser.add_argument("--repeat", type=int, default=3, help="the best of this many counts")
    options = parser.parse_args()
    small, large = results = [run_size(rows, options) for rows in (options.rows // 10, options.rows)]
    print(
        "| Rows | Match, wall | Match, CPU | Peak memory | csv, wall | csv, CPU |\n|---|---|---|---|---|---|"
    )
    for rows, result in zip((options.rows // 10, options.rows), results, strict=True):
        print(
            f"| {rows:,} | {result['wall']:.2f} s | {result['cpu']:.2f} s | {result['memory']:.0f} MB "
            f"| {result['csv wall']:.2f} s | {result['csv cpu']:.2f} s |"
        )
    ratios = {
        "time": (large["wall"] / small["wall"], large["cpu"] / small["cpu"]),
        "memory": (large["memory"] / small["memory"],),
        "against csv": (large["wall"] / large["csv wall"], large["cpu"] / large["csv cpu"]),
    }
    for name, (ratio, *by_cpu) in ratios.items():
        cpu = "".join(f" ({cpu_ratio:.1f}x by this process's CPU)" for cpu_ratio in by_cpu)
        limit = f", at most {TARGETS[name]:g}x" if name in TARGETS else ""
        print(f"{name}: {ratio:.2f}x{cpu}{limit}")
    return int(any(ratios[name][0] > TARGETS[name] for name in TARGETS))


if __name__ == "__main__":
    sys.exit(main())
