"""What watching adds to a job, on each queue.

Two workers, one watched and one not, each take one job at a time from a backlog of their own. They take
turns. A job's time is the median gap between the starts of two jobs, so it includes the queue's own
work. Reconcile's tables are in PostgreSQL. The broker is Redis, except for django.tasks.
"""

import argparse
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.host import wait_for
from benchmarks.processes import ROOT
from reconcile.testing.postgres import Postgres
from reconcile.testing.sandbox import Sandbox

JOBS = "benchmarks.queue_host.jobs"
WORKERS = {
    "django_q": "django qcluster",
    "celery": f"celery -A {JOBS} worker -c 1 --without-mingle --without-gossip --without-heartbeat",
    "rq": "django rqworker",
    "tasks": "django db_worker --interval 0.2 --no-startup-delay --no-reload",
}
KINDS = ("empty", "one POST", "50 ms")
MOST_ADDED_MS, MOST_ADDED_SHARE = 3.0, 0.10


@contextmanager
def _process(command: Sequence[Any], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=ROOT, text=True, start_new_session=True, **quiet | options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _start_redis(stack: ExitStack, folder: Path) -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
    stack.enter_context(_process(["redis-server", *options]))
    return f"redis://127.0.0.1:{port}"


def _start_project(stack: ExitStack, queue: str, watched: bool, database: str, redis: str) -> Any:
    """Returns the process that queues its jobs."""
    described = json.dumps([queue, watched, database, f"{redis}/{int(watched)}"])
    env = os.environ | {
        "DJANGO_SETTINGS_MODULE": "benchmarks.queue_host.settings",
        "BENCHMARK_QUEUE": described,
    }
    python = [sys.executable, "-m"]
    subprocess.run([*python, "django", "migrate", "-v0"], cwd=ROOT, env=env, check=True)
    stack.enter_context(_process([*python, *WORKERS[queue].split()], env=env))
    serve = f"import django; django.setup(); import {JOBS}; {JOBS}.serve()"
    return stack.enter_context(_process([sys.executable, "-c", serve], env=env, stdin=subprocess.PIPE))


def _gaps(client: Any, kind: str, count: int, log: Path, url: str) -> list[float]:
    print(json.dumps([kind, count, str(log), url]), file=client.stdin, flush=True)
    wait_for(lambda: log.exists() and log.read_text().count("\n") > count)
    return [(later - earlier) * 1000 for earlier, later in pairwise(map(float, log.read_text().split()[1:]))]


def measure(queue: str, postgres: Postgres, url: str, rounds: int, count: int) -> dict[str, list[float]]:
    """For each kind of job, its milliseconds unwatched and watched."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = _start_redis(stack, folder)
        clients = [
            _start_project(stack, queue, watched, postgres.create_database(f"{queue}_{int(watched)}"), redis)
            for watched in (False, True)
        ]
        results = {}
        for kind in KINDS:
            gaps: list[list[float]] = [[], []]
            for turn in range(2 * rounds):
                gaps[turn % 2] += _gaps(clients[turn % 2], kind, count, folder / f"{kind} {turn}", url)
            results[kind] = [round(statistics.median(side), 2) for side in gaps]
            report.progress(f"{queue}, {kind}: {results[kind]}")
        return results


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKERS, default=list(WORKERS))
    parser.add_argument("--rounds", type=report.positive, default=8)
    parser.add_argument("--jobs", type=report.positive, default=25, help="in each round, besides the first")
    parser.add_argument("--json", type=Path, default=ROOT / ".data/benchmarks/watching.json")
    options, machine = parser.parse_args(arguments), report.machine()
    with Postgres() as postgres, tempfile.TemporaryDirectory() as scratch, Sandbox(scratch) as sandbox:
        url = f"{sandbox.account('payments').url}/charges"
        results = {
            queue: measure(queue, postgres, url, options.rounds, options.jobs + 1) for queue in options.only
        }
    rows, missed = [], []
    for queue, times in results.items():
        added = {kind: watched - plain for kind, (plain, watched) in times.items()}
        share = added["50 ms"] / times["50 ms"][0]
        rows.append([queue, *(f"{times[kind][0]:.1f} {added[kind]:+.1f}" for kind in KINDS), f"{share:+.1%}"])
        if added["empty"] >= MOST_ADDED_MS or share >= MOST_ADDED_SHARE:
            missed.append(queue)
    print(report.table(["Queue", *(f"{kind}: ms, and added" for kind in KINDS), "50 ms: share added"], rows))
    if missed:
        print(f"\nOver {MOST_ADDED_MS:g} ms on an empty job, or {MOST_ADDED_SHARE:.0%}: {', '.join(missed)}.")
    report.save(options.json, {"machine": machine, "results": results})
    return 0


if __name__ == "__main__":
    sys.exit(main())
