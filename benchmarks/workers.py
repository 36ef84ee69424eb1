"""What each operation costs the database as worker processes are added.

Every count of processes drains the same backlog, with the same number of calls in flight in all. A lock
wait is one of over a millisecond, from the server's log. Each figure is the median of the rounds.
"""

import argparse
import signal
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.lineup import LINEUP
from benchmarks.peers import SPEED, Run, bench_for, spread
from reconcile.testing.postgres import Postgres

IN_FLIGHT = 128
SERVER = {"max_connections": 500, "log_lock_waits": "on", "deadlock_timeout": "1ms"}
COLUMNS = {
    "Operations/s": (SPEED, 0),
    "Database CPU, ms each": ("database_cpu_ms", 2),
    "WAL, bytes each": ("wal_bytes", 0),
    "Lock waits for each": ("lock_waits", 3),
    "Waited, ms each": ("lock_wait_ms", 3),
}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workers", description=__doc__)
    add = parser.add_argument
    add("--processes", type=report.positive, nargs="+", default=[1, 2, 4, 8, 16])
    add("--operations", type=report.positive, default=2000)
    add("--rounds", type=report.positive, default=5)
    add("--json", type=Path, default=Path(".data/benchmarks/workers.json"), help="where to write the results")
    arguments = parser.parse_args(argv)
    reconcile = next(contender for contender in LINEUP if contender.name == "reconcile")
    results: dict[int, list[Run]] = {count: [] for count in arguments.processes}
    with Postgres(settings=SERVER) as postgres, bench_for(reconcile, postgres) as bench:
        for _ in range(arguments.rounds):
            for count, runs in results.items():
                options = {"workers": 1, "processes": count, "threads": max(IN_FLIGHT // count, 1)}
                runs.append(bench.throughput(options, arguments.operations, latency=0))
                report.progress(f"{count} processes: {runs[-1][SPEED]:.0f} ops/s")
    report.save(arguments.json, {"machine": report.machine(), "results": results})
    rows = [
        [count, *(spread((run[name] for run in runs), digits) for name, digits in COLUMNS.values())]
        for count, runs in results.items()
    ]
    print(report.table(["Processes", *COLUMNS], rows))
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is stopped
    sys.exit(main())
