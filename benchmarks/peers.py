"""Runs Reconcile, three peers and the floor on one PostgreSQL, one provider and the same cores.

An operation is three POSTs in order. Each contender is tried in several configurations, and the best counts.
"""

import argparse
import json
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.lineup import LINEUP, Contender, add_choice
from benchmarks.measures import KIND, Bench
from benchmarks.processes import ContenderFailed, Desk
from benchmarks.workload import Setup
from reconcile.testing.postgres import Postgres
from reconcile.testing.sandbox import Sandbox

Results = dict[str, dict[str, Any]]
MEASURES = ["instant", "slow", "idle", "drops"]
LATENCY = {"instant": 0.0, "slow": 0.2}


def measure(bench: Bench, arguments: argparse.Namespace) -> dict[str, Any]:
    contender, chosen = bench.contender, arguments.measures
    result: dict[str, Any] = {"title": contender.title, "version": contender.version}
    for name, latency in LATENCY.items():
        if name not in chosen:
            continue
        runs = []
        for options in (arguments.options or getattr(contender, name))[: arguments.configurations]:
            runs.append(run := bench.throughput(options, arguments.operations, latency))
            report.progress(
                f"{contender.title}, {name}, {describe(options)}: {run['operations_a_second']:.0f} ops/s, "
                f"{run['worker_cpu_ms_an_operation']:.1f} ms of worker CPU each, {run['megabytes']:.0f} MB"
            )
        result[name] = max(runs, key=lambda run: run["operations_a_second"]) | {"tried": runs}
    if contender.idle and "idle" in chosen:
        result["idle"] = bench.idle(contender.idle, arguments.samples, arguments.quiet)
    if contender.idle and "drops" in chosen:
        result["drops"] = bench.dropped_replies(contender.instant[0], arguments.drops * 7, arguments.drops)
    return result


def describe(options: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in options.items())


def speed_table(results: Results, name: str) -> str:
    def ratio(speed: float, other: str, style: str) -> str | None:
        return style.format(speed / results[other][name]["operations_a_second"]) if other in results else None

    rows = []
    for result in results.values():
        best, speed = result[name], result[name]["operations_a_second"]
        ratios = ratio(speed, "floor", "{:.0%}"), ratio(speed, "dbos", "{:.2f}x")
        costs = f"{best['worker_cpu_ms_an_operation']:.1f}", f"{best['megabytes']:.0f}"
        rows.append([result["title"], f"{speed:.0f}", *ratios, *costs, describe(best["options"])])
    title = f"Provider takes {LATENCY[name] * 1000:.0f} ms" if LATENCY[name] else "Provider answers at once"
    headings = ["Operations/s", "Of the floor", "Against DBOS", "Worker CPU, ms each", "PSS, MB", "Best with"]
    return report.table([title, *headings], rows)


def tables(results: Results, measures: list[str]) -> list[str]:
    made = [speed_table(results, name) for name in LATENCY if name in measures]
    queues = [result for result in results.values() if "idle" in result or "drops" in result]
    if "idle" in measures and queues:
        headings = ["Idle worker", "Commit to call, p50 ms", "p95 ms", "Statements/s", "PSS, MB"]
        fields = ["p50_ms", "p95_ms", "queries_a_second", "megabytes"]
        rows = [[result["title"], *(f"{result['idle'][name]:.1f}" for name in fields)] for result in queues]
        made.append(report.table(headings, rows))
    if "drops" in measures and queues:
        headings = ["Lost replies", "Operations", "Replies lost", "Duplicates", "Lost work", "With a person"]
        fields = ["operations", "dropped", "duplicates", "lost", "with_a_person"]
        made.append(
            report.table(headings, ([r["title"], *(r["drops"][name] for name in fields)] for r in queues))
        )
    return made


def compete(contender: Contender, postgres: Postgres, arguments: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, Sandbox(scratch) as sandbox:
        setup = Setup(postgres.create_database("contender"), sandbox.url)
        log = Path(scratch, "contender.log")
        with Desk(contender, setup, log) as desk:
            desk.ask("prepare")
            account = sandbox.account(KIND, lookup=False)
            return measure(Bench(contender, postgres, account, setup, desk, log), arguments)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    add_choice(parser, LINEUP)
    add("--measures", nargs="+", choices=MEASURES, default=MEASURES)
    add("--operations", type=report.positive, default=1000, help="the backlog for each speed run")
    add("--configurations", type=report.positive, help="try only the first so many of each contender's")
    add("--options", nargs="+", type=json.loads, metavar="JSON", help="try these configurations instead")
    add("--samples", type=report.positive, default=200, help="operations committed to an idle worker")
    add("--quiet", type=report.positive, default=3, help="seconds over which idle statements are counted")
    add("--drops", type=report.positive, default=30, help="replies to lose, among 7 times as many operations")
    add("--json", type=Path, default=Path(".data/benchmarks/peers.json"), help="where to write the results")
    arguments = parser.parse_args(argv)
    results: Results = {}
    failures = {}
    with Postgres(settings={"max_connections": 500}) as postgres:
        machine = report.machine()
        for contender in arguments.only:
            try:
                results[contender.name] = compete(contender, postgres, arguments)
            except ContenderFailed as failure:
                failures[contender.name] = str(failure)
                report.progress(str(failure))
    sizes = {name: getattr(arguments, name) for name in ("operations", "samples", "quiet", "drops")}
    report.save(
        arguments.json, {"machine": machine, "sizes": sizes, "results": results, "failures": failures}
    )
    print(*tables(results, arguments.measures), describe(machine | sizes), sep="\n\n")
    return 1 if failures else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is stopped
    sys.exit(main())
