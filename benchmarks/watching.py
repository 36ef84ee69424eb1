"""What watching adds to a job, on each queue.

Two workers, one watched and one not, each take one job at a time from a backlog of their own. They take
turns. A job's time is the gap between the starts of two jobs, so it includes the queue's own work. On a busy
machine the median is mostly waiting for a core, and the 10th percentile is nearer to an idle one's. CPU time
is the worker's and PostgreSQL's. The broker is Redis, except for django.tasks.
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

import psutil

from benchmarks import report
from benchmarks.host import wait_for
from benchmarks.processes import ROOT, cpu_seconds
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


class Project:
    """One worker, and the process that queues its jobs."""

    def __init__(self, stack: ExitStack, queue: str, watched: bool, postgres: Postgres, redis: str) -> None:
        database = postgres.create_database(f"{queue}_{int(watched)}")
        env = os.environ | {
            "DJANGO_SETTINGS_MODULE": "benchmarks.queue_host.settings",
            "BENCHMARK_QUEUE": json.dumps([queue, watched, database, f"{redis}/{int(watched)}"]),
        }
        python = [sys.executable, "-m"]
        subprocess.run([*python, "django", "migrate", "-v0"], cwd=ROOT, env=env, check=True)
        worker = stack.enter_context(_process([*python, *WORKERS[queue].split()], env=env))
        serve = [sys.executable, "-c", f"import django; django.setup(); import {JOBS}; {JOBS}.serve()"]
        self._client = stack.enter_context(_process(serve, env=env, stdin=subprocess.PIPE))
        assert postgres.process
        self._roots = [psutil.Process(worker.pid), psutil.Process(postgres.process.pid)]

    def round(self, kind: str, count: int, log: Path, url: str) -> tuple[list[float], float]:
        """The gaps between its jobs, and the CPU time of its worker and the database for each, in ms."""
        before = self._cpu()
        print(json.dumps([kind, count, str(log), url]), file=self._client.stdin, flush=True)
        wait_for(lambda: log.exists() and log.read_text().count("\n") > count)
        starts = map(float, log.read_text().split()[1:])
        gaps = [(later - earlier) * 1000 for earlier, later in pairwise(starts)]
        return gaps, (self._cpu() - before) * 1000 / (count + 1)

    def _cpu(self) -> float:
        return cpu_seconds([each for root in self._roots for each in (root, *root.children(recursive=True))])


def measure(queue: str, postgres: Postgres, url: str, rounds: int, count: int) -> dict[str, Any]:
    """For each kind of job, its milliseconds unwatched and watched, on the clock and in CPU time."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = _start_redis(stack, folder)
        projects = [Project(stack, queue, watched, postgres, redis) for watched in (False, True)]
        for number, project in enumerate(projects):
            project.round("one POST", 2, folder / f"warm {number}", url)
        results = {}
        for kind in KINDS:
            taken = [
                projects[n % 2].round(kind, count, folder / f"{kind} {n}", url) for n in range(2 * rounds)
            ]
            sides = (taken[::2], taken[1::2])
            deciles = [
                statistics.quantiles([gap for gaps, _ in side for gap in gaps], n=10) for side in sides
            ]
            results[kind] = {
                "median": [round(side[4], 2) for side in deciles],
                "fastest": [round(side[0], 2) for side in deciles],
                "cpu": [round(statistics.fmean(cpu for _, cpu in side), 2) for side in sides],
            }
            report.progress(f"{queue}, {kind}: {results[kind]}")
        return results


def _table(results: dict[str, Any]) -> str:
    def added(plain: float, watched: float) -> str:
        return f"{plain:.1f} + {watched - plain:.1f} ({watched / max(plain, 0.01) - 1:.0%})"

    rows = [
        [queue, kind, *(added(*times[measure]) for measure in ("median", "fastest", "cpu"))]
        for queue, kinds in results.items()
        for kind, times in kinds.items()
    ]
    return report.table(["Queue", "Job", "Median: ms", "10th percentile: ms", "CPU: ms"], rows)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKERS, default=list(WORKERS))
    parser.add_argument("--rounds", type=report.positive, default=4)
    parser.add_argument("--jobs", type=report.positive, default=50, help="in each round, besides the first")
    parser.add_argument("--json", type=Path, default=ROOT / ".data/benchmarks/watching.json")
    options, machine = parser.parse_args(arguments), report.machine()
    with Postgres() as postgres, tempfile.TemporaryDirectory() as scratch, Sandbox(scratch) as sandbox:
        url = f"{sandbox.account('payments').url}/charges"
        results = {
            queue: measure(queue, postgres, url, options.rounds, options.jobs + 1) for queue in options.only
        }
    print(_table(results))
    report.save(options.json, {"machine": machine, "results": results})
    return 0


if __name__ == "__main__":
    sys.exit(main())
