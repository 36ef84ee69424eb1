"""Runs Reconcile, its peers and the floor on one PostgreSQL, one provider and the same cores.

An operation is three POSTs in order. Each contender first tries its configurations. Then all take turns,
round after round, each in its best. A figure is the median of the rounds, with their range.
"""

import argparse
import json
import signal
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.lineup import LINEUP, Contender, Options, add_choice
from benchmarks.measures import KIND, Bench
from benchmarks.processes import ContenderFailed, Desk
from benchmarks.workload import Setup
from reconcile.testing.postgres import Postgres
from reconcile.testing.sandbox import Sandbox

Run = dict[str, Any]
Results = dict[str, dict[str, Any]]  # By contender, then by measure: a run for each round.
MEASURES = ["instant", "slow", "idle", "drops"]
LATENCY = {"instant": 0.0, "slow": 0.2}
SPEED = "operations_a_second"
YARDSTICKS = ["pgqueuer-httpx", "pgqueuer-aiohttp", "floor"]


def throughput(bench: Bench, measure: str, operations: int, options: Options) -> Run:
    run = bench.throughput(options, operations, LATENCY[measure])
    report.progress(
        f"{bench.contender.title}, {measure}, {describe(options)}: {run[SPEED]:.0f} ops/s, "
        f"{run['worker_cpu_ms']:.1f} ms of worker CPU and {run['database_cpu_ms']:.1f} of the database's each"
    )
    return run


def prepared(bench: Bench, measure: str, arguments: argparse.Namespace) -> Callable[[], Run] | None:
    """What to run in each round, or None if the measure is not for this contender."""
    contender = bench.contender
    if measure in LATENCY:
        run = partial(throughput, bench, measure, arguments.operations)
        first, *others = tried = (arguments.options or getattr(contender, measure))[
            : arguments.configurations
        ]
        return partial(run, max(tried, key=lambda options: run(options)[SPEED]) if others else first)
    if contender.idle is None:
        return None
    if measure == "idle":
        return partial(bench.idle, contender.idle, arguments.samples, arguments.quiet)
    return partial(bench.dropped_replies, contender.instant[0], arguments.drops * 7, arguments.drops)


def compete(benches: list[Bench], arguments: argparse.Namespace) -> Results:
    results: Results = {
        each.contender.name: {"title": each.contender.title, "version": each.contender.version}
        for each in benches
    }
    for measure in arguments.measures:
        runs = {bench.contender.name: prepared(bench, measure, arguments) for bench in benches}
        order = [(name, run) for name, run in runs.items() if run]
        for _ in range(1 if measure == "drops" else arguments.rounds):
            for name, run in order:
                results[name].setdefault(measure, []).append(run())
            order.reverse()  # So that a drift in the machine's speed favours nobody.
    return results


def describe(options: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in options.items())


def spread(values: Iterable[float], digits: int = 0) -> str:
    ordered = sorted(values)
    median, low, high = (
        f"{each:.{digits}f}" for each in (statistics.median(ordered), ordered[0], ordered[-1])
    )
    return f"{median} ({low} to {high})" if len(ordered) > 1 else median


def speed_table(results: Results, measure: str) -> str:
    yardsticks = [results[name] for name in YARDSTICKS if name in results]
    costs = {
        "Worker CPU, ms each": ("worker_cpu_ms", 1),
        "Database CPU, ms each": ("database_cpu_ms", 1),
        "WAL, bytes each": ("wal_bytes", 0),
        "PSS, MB": ("megabytes", 0),
    }
    rows = []
    for result in results.values():
        runs = result[measure]
        pairs = (zip(runs, other[measure], strict=True) for other in yardsticks)
        ratios = [spread((ours[SPEED] / theirs[SPEED] for ours, theirs in rounds), 2) for rounds in pairs]
        medians = [f"{statistics.median(run[name] for run in runs):.{n}f}" for name, n in costs.values()]
        speed = spread(run[SPEED] for run in runs)
        rows.append([result["title"], speed, *ratios, *medians, describe(runs[0]["options"])])
    title = (
        f"Provider takes {LATENCY[measure] * 1000:.0f} ms" if LATENCY[measure] else "Provider answers at once"
    )
    against = [f"Against {other['title']}" for other in yardsticks]
    return report.table([title, "Operations/s", *against, *costs, "Best with"], rows)


def table(results: Results, measure: str) -> str:
    if measure in LATENCY:
        return speed_table(results, measure)
    if measure == "idle":
        headings = ["Idle worker", "Commit to call, p50 ms", "p95 ms", "Statements/s", "PSS, MB"]
        fields, digits = ["p50_ms", "p95_ms", "queries_a_second", "megabytes"], 1
    else:
        headings = ["Lost replies", "Operations", "Replies lost", "Duplicates", "Lost work", "With a person"]
        fields, digits = ["operations", "dropped", "duplicates", "lost", "with_a_person"], 0
    rows = [
        [result["title"], *(spread((run[name] for run in result[measure]), digits) for name in fields)]
        for result in results.values()
        if measure in result
    ]
    return report.table(headings, rows)


@contextmanager
def bench_for(contender: Contender, postgres: Postgres) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as scratch, Sandbox(scratch) as sandbox:
        setup = Setup(postgres.create_database(contender.name.replace("-", "_")), sandbox.url)
        log = Path(scratch, "contender.log")
        with Desk(contender, setup, log) as desk:
            desk.ask("prepare")
            yield Bench(contender, postgres, sandbox.account(KIND, lookup=False), setup, desk, log)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    add_choice(parser, LINEUP)
    add("--measures", nargs="+", choices=MEASURES, default=MEASURES)
    add("--rounds", type=report.positive, default=5)
    add("--operations", type=report.positive, default=1000, help="the backlog for each speed run")
    add("--configurations", type=report.positive, help="try only the first so many of each contender's")
    add("--options", nargs="+", type=json.loads, metavar="JSON", help="try these configurations instead")
    add("--samples", type=report.positive, default=100, help="operations committed to an idle worker")
    add("--quiet", type=report.positive, default=3, help="seconds over which idle statements are counted")
    add("--drops", type=report.positive, default=30, help="replies to lose, among 7 times as many operations")
    add("--json", type=Path, default=Path(".data/benchmarks/peers.json"), help="where to write the results")
    arguments = parser.parse_args(argv)
    with Postgres(settings={"max_connections": 500}) as postgres, ExitStack() as stack:
        machine = report.machine()
        try:
            benches = [stack.enter_context(bench_for(each, postgres)) for each in arguments.only]
            results = compete(benches, arguments)
        except ContenderFailed as failure:
            report.progress(str(failure))
            return 1
    sizes = {name: getattr(arguments, name) for name in ("rounds", "operations", "samples", "quiet", "drops")}
    report.save(arguments.json, {"machine": machine, "sizes": sizes, "results": results})
    print(*(table(results, measure) for measure in arguments.measures), describe(machine | sizes), sep="\n\n")
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is stopped
    sys.exit(main())
