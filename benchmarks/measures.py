"""The measurements that benchmarks.peers takes of one contender. Times come from the provider's log."""

import math
import random
import re
import signal
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import psutil
import psycopg

from benchmarks.lineup import Contender, Options
from benchmarks.processes import ContenderFailed, Desk, Fleet, cpu_seconds
from benchmarks.verdict import Standing, judge, times_by_work
from benchmarks.workload import CALLS, Setup
from reconcile.testing.postgres import Postgres
from reconcile.testing.sandbox import Account

PATIENCE = 120  # seconds with no call to the provider before a run is given up
KIND = "neither"  # no keys and no lookups, so a contender has nothing to lean on


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


@dataclass
class Bench:
    contender: Contender
    postgres: Postgres
    account: Account
    setup: Setup
    desk: Desk
    log: Path
    made: int = 0

    def throughput(self, options: Options, operations: int, latency: float) -> dict[str, Any]:
        """Drains a backlog, timed from the first call's arrival to the last call's reply.

        The workers are warmed up, and stopped while the backlog is made, so start-up is not in the time.
        """
        with self._fleet(options, lease=max(60, operations / 20)) as fleet:
            self._warm_up(fleet, math.ceil(operations / 10), latency)
            self._freeze(fleet)
            keys = self._begin(operations, latency)
            self.desk.ask("enqueue", keys)
            self._sql("VACUUM ANALYZE", "CHECKPOINT")
            before = self._used(fleet)
            fleet.signal(signal.SIGCONT)
            self._wait(fleet, lambda: self.account.counts()["refs"] >= operations * len(CALLS))
            self._wait(fleet, lambda: not self.desk.ask("pending"))
            used = {name: (total - before[name]) / operations for name, total in self._used(fleet).items()}
            megabytes = fleet.megabytes()  # Reading it costs CPU, so it waits until the clock has stopped.
        requests = self.account.requests()
        seconds = max(request["ended"] for request in requests) - requests[0]["at"]
        return {
            "options": options,
            "operations_a_second": operations / seconds,
            "seconds": seconds,
            "megabytes": megabytes,
            **used,  # For each operation.
            "peak_in_flight": self.account.counts()["peak_in_flight"],
            "duplicates": self.account.counts()["duplicates"],
        }

    def idle(self, options: Options, samples: int, quiet_for: float) -> dict[str, Any]:
        """Commits single operations to a worker that is waiting for work."""
        with self._fleet(options) as fleet:
            self._warm_up(fleet, 10)
            keys = self._begin(samples)
            commits = self.desk.ask("trickle", keys, 0.1)
            self._wait(fleet, lambda: not self.desk.ask("pending"))
            queries = self._queries_a_second(quiet_for)
            megabytes = fleet.megabytes()
        times = times_by_work(self.account.effects())
        waits = [1000 * (times[key, CALLS[0]][0] - at) for key, at in zip(keys, commits, strict=True)]
        return {
            "options": options,
            "p50_ms": percentile(waits, 0.5),
            "p95_ms": percentile(waits, 0.95),
            "queries_a_second": queries,
            "megabytes": megabytes,
        }

    def dropped_replies(self, options: Options, operations: int, drops: int) -> dict[str, Any]:
        """Loses the reply to one call each of some operations, the same ones for every contender."""
        keys = self._begin(operations)
        for number, key in enumerate(random.Random(0).sample(keys, drops)):
            self.account.script("drop_reply", match=f'"{key}"', times=1, every=number % len(CALLS) + 1)
        self.desk.ask("enqueue", keys)
        with self._fleet(options, timeout=3, lease=5) as fleet:
            self._wait(fleet, lambda: not self.desk.ask("pending"), every=0.5)
        effects = times_by_work(self.account.effects())
        verdict = judge(keys, CALLS, effects, Standing(**self.desk.ask("standing")))
        dropped = sum(request["fault"] == "drop_reply" for request in self.account.requests())
        return {"options": options, "dropped": dropped, **asdict(verdict)}

    def _used(self, fleet: Fleet) -> dict[str, float]:
        """Totals so far. The log has lock waits only where the server is set to write them."""
        assert self.postgres.process
        server = psutil.Process(self.postgres.process.pid)
        [(wal_bytes,)] = self._sql("SELECT (pg_current_wal_insert_lsn() - '0/0')::float8")
        waits = re.findall(r"acquired .* after ([\d.]+) ms", self.postgres.log.read_text())
        return {
            "worker_cpu_ms": 1000 * fleet.cpu_seconds(),
            "database_cpu_ms": 1000 * cpu_seconds([server, *server.children()]),
            "wal_bytes": wal_bytes,
            "lock_waits": len(waits),
            "lock_wait_ms": sum(map(float, waits)),
        }

    def _begin(self, operations: int, latency: float = 0) -> list[str]:
        self.account.reset()
        self.account.configure(latency=latency)
        self.made += operations
        return [f"{KIND}-{number}" for number in range(self.made - operations, self.made)]

    def _fleet(self, options: Options, **changes: Any) -> Fleet:
        return Fleet(self.contender, replace(self.setup, options=options, **changes), self.log)

    def _warm_up(self, fleet: Fleet, operations: int, latency: float = 0) -> None:
        self.desk.ask("enqueue", self._begin(operations, latency))
        self._wait(fleet, lambda: not self.desk.ask("pending"))
        # One worker may have done it all while another is still starting, and so still busy.
        for _ in range(40):
            before = fleet.cpu_seconds()
            time.sleep(0.25)
            if fleet.cpu_seconds() - before < 0.1:
                return

    def _freeze(self, fleet: Fleet) -> None:
        """Stops the workers at a moment when none has uncommitted writes, which could block the backlog."""
        for _ in range(200):
            fleet.signal(signal.SIGSTOP)
            if not self._sql("SELECT FROM pg_stat_activity WHERE backend_xid IS NOT NULL").rowcount:
                return
            fleet.signal(signal.SIGCONT)
            time.sleep(0.05)
        raise ContenderFailed(f"{self.contender.title} always has uncommitted writes.", self.log)

    def _wait(self, fleet: Fleet, condition: Callable[[], bool], every: float = 0.1) -> None:
        since = time.time()
        while not condition():
            if not all(worker.running for worker in fleet.workers):
                raise ContenderFailed(f"A worker of {self.contender.title} exited.", self.log)
            if time.time() - max(since, self.account.counts()["last"] or 0) > PATIENCE:
                raise ContenderFailed(f"{self.contender.title} made no call for {PATIENCE} s.", self.log)
            time.sleep(every)

    def _sql(self, *statements: str) -> psycopg.Cursor[Any]:
        with psycopg.connect(self.setup.database_url, autocommit=True) as connection:
            return [connection.execute(statement.encode()) for statement in statements][-1]

    def _queries_a_second(self, seconds: float) -> float:
        """Counts every statement in the server's own log, BEGIN and COMMIT included."""
        self._sql("ALTER SYSTEM SET log_statement = 'all'", "SELECT pg_reload_conf()")
        time.sleep(1)
        start = self.postgres.log.stat().st_size
        time.sleep(seconds)
        logged = self.postgres.log.read_bytes()[start:]
        self._sql("ALTER SYSTEM RESET log_statement", "SELECT pg_reload_conf()")
        return len(re.findall(rb"LOG:  (statement|execute)", logged)) / seconds
