"""Runs real workers under kills, pauses, database restarts, cut connections, lost replies and a full disk.

An operation is a POST, a stored file and another POST. Some of Reconcile's stages also hang, kill their
process or make two requests. The verdict comes from the provider's ledger and the files.
The exit status is 1 unless Reconcile has no duplicate and has lost nothing.
"""

import argparse
import random
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from benchmarks import havoc, mischief, report, workload
from benchmarks.disk import Disk
from benchmarks.lineup import LINEUP, Contender, add_choice
from benchmarks.processes import ContenderFailed, Desk, Fleet
from benchmarks.verdict import Standing, judge, times_by_work
from benchmarks.workload import CALLS_AND_FILE, PROVIDER_KINDS, Setup
from reconcile.testing.postgres import Postgres
from reconcile.testing.proxy import TcpProxy
from reconcile.testing.sandbox import Sandbox

TIMEOUT, LEASE, LATENCY = 3, 5, 0.1
BACKLOG = 800  # feeding waits above this, so that the faults are spread over all of the work
SAMPLE_EVERY = 2


class Soak:
    def __init__(self, contender: Contender, arguments: argparse.Namespace, stack: ExitStack) -> None:
        self.contender, self.arguments, self.stack = contender, arguments, stack
        ours = contender.name == "reconcile"
        size = arguments.operations if ours else min(arguments.operations, arguments.peer_operations)
        self.keys = [f"{PROVIDER_KINDS[number % len(PROVIDER_KINDS)]}-{number}" for number in range(size)]
        self.memory: list[dict[str, float]] = []
        self.log = arguments.json.with_name(f"soak-{contender.name}.log")
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.log.write_text("")

        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.disk = stack.enter_context(Disk(scratch / "disk", size, arguments.mount))
        postgres = stack.enter_context(
            Postgres(settings={"max_connections": 300, "track_commit_timestamp": "on"})
        )
        proxy = stack.enter_context(TcpProxy("127.0.0.1", postgres.port))
        sandbox = stack.enter_context(Sandbox(scratch / "sandbox"))
        self.accounts = []
        for number, kind in enumerate(PROVIDER_KINDS):
            window = workload.KEY_WINDOW if workload.dedupes(kind) else None
            account = sandbox.account(
                kind, window, workload.looks_up(kind), workload.LOOKUP_LAG, latency=LATENCY
            )
            havoc.script_provider(account, arguments.seed * 100 + number * 10, TIMEOUT)
            self.accounts.append(account)

        # The desk goes straight to the database, so there is never a doubt about what was enqueued.
        self.setup = Setup(
            postgres.url, sandbox.url, CALLS_AND_FILE, PROVIDER_KINDS, TIMEOUT, LEASE, str(self.disk.path)
        )
        self.desk = stack.enter_context(Desk(contender, self.setup, self.log))
        self.desk.ask("prepare")
        options = {"workers": arguments.workers, **(contender.soak or {})}
        options["mischief_every"] = arguments.mischief_every
        through_proxy = replace(
            self.setup, database_url=postgres.url_of("postgres", proxy.port), options=options
        )
        self.fleet = stack.enter_context(Fleet(contender, through_proxy, self.log))
        self.havoc = havoc.Havoc(
            self.fleet,
            postgres,
            proxy,
            self.disk,
            sandbox.port,
            LEASE,
            random.Random(arguments.seed),
            lambda: self._total("in_flight"),
        )
        self.began = time.monotonic()

    def run(self) -> dict[str, Any]:
        a = self.arguments
        faults = havoc.plan(a.seed, a.process_faults, a.restarts, a.cuts, a.full_disks)
        # One share more than there are faults: the first is done in peace, to let the workers start.
        bounds = [len(self.keys) * step // (len(faults) + 1) for step in range(len(faults) + 2)]
        self.desk.ask("enqueue", self.keys[: bounds[1]])
        self._work_down_to(0, patience=a.patience)
        for step, fault in enumerate(faults, 1):
            self._work_down_to(BACKLOG, patience=LEASE)
            self.desk.ask("enqueue", self.keys[bounds[step] : bounds[step + 1]])
            self.havoc.strike(fault)
            if fault in havoc.DATABASE_FAULTS:
                self.desk = self.stack.enter_context(Desk(self.contender, self.setup, self.log))
            if step % 25 == 0:
                seconds = time.monotonic() - self.began
                report.progress(
                    f"{self.contender.title}: {step} of {len(faults)} faults after {seconds:.0f} s"
                )
        self.havoc.calm()
        for _ in range(3):  # A thawed worker's late "not sent" can put work back on the schedule.
            self._work_down_to(0, patience=a.patience)
            time.sleep(TIMEOUT)
            if not self.desk.ask("pending"):
                break
        return self._judge()

    def _total(self, count: str) -> int:
        return sum(account.counts()[count] for account in self.accounts)

    def _work_down_to(self, backlog: int, patience: float) -> None:
        """Gives up when the backlog has not shrunk for `patience` seconds."""
        least, since = float("inf"), time.monotonic()
        while True:
            self.fleet.revive()
            self._sample_memory()
            if (pending := self.desk.ask("pending")) < least:
                least, since = pending, time.monotonic()
            if pending <= backlog or time.monotonic() - since > patience:
                return
            time.sleep(0.25)

    def _sample_memory(self) -> None:
        at, spared = time.monotonic() - self.began, self.fleet.workers[0]
        if not self.memory or at - self.memory[-1]["at"] >= SAMPLE_EVERY:
            sizes = {measure: spared.megabytes(measure) for measure in ("rss", "pss")}
            self.memory.append({"at": at, "restarts": spared.restarts, **sizes})

    def _judge(self) -> dict[str, Any]:
        seconds = time.monotonic() - self.began
        # Claims are read before effects, and markers after, so that a late call cannot look like a breach.
        standing = Standing(**self.desk.ask("standing"))
        effects = times_by_work(effect for account in self.accounts for effect in account.effects())
        effects |= self.disk.effects()
        standing.markers = self.desk.ask("standing").get("markers")
        groups = {
            kind: [key for key in self.keys if workload.kind_of(key) == kind] for kind in PROVIDER_KINDS
        }
        verdicts = {
            kind: judge(keys, CALLS_AND_FILE, effects, standing)
            for kind, keys in (groups | {"all": self.keys}).items()
        }
        at_provider = Counter(
            r["fault"] for account in self.accounts for r in account.requests() if r["fault"]
        )
        return {
            "title": self.contender.title,
            "version": self.contender.version,
            "options": self.contender.soak,
            "seconds": seconds,
            "clean": verdicts["all"].clean,
            "verdicts": {kind: asdict(verdict) for kind, verdict in verdicts.items()},
            "faults": dict(self.havoc.struck),
            "struck_mid_call": self.havoc.struck_mid_call,
            "provider_faults": dict(at_provider),
            "mischief": mischief.counts(self.setup.files),
            "disk": self.disk.description,
            "refused_writes": self.disk.refused_writes,
            "memory": self.memory,
        }


def verdict_table(results: dict[str, Any]) -> str:
    findings = (
        "operations duplicates lost done_without_effect effect_without_marker with_a_person still_scheduled"
    )
    headings = [name.replace("_", " ").capitalize() for name in findings.split()]
    rows = [
        [result["title"], kind, *(verdict[name] for name in findings.split())]
        for result in results.values()
        for kind, verdict in result["verdicts"].items()
    ]
    return report.table(["Contender", "Provider", *headings], rows)


def fault_row(result: dict[str, Any]) -> list[object]:
    groups = havoc.PROCESS_FAULTS, havoc.DATABASE_FAULTS, havoc.NETWORK_FAULTS
    faults = [sum(result["faults"].get(name, 0) for name in set(group)) for group in groups]
    sizes = [sample["pss"] for sample in result["memory"]]
    quarter = len(sizes) // 4
    memory = None
    if quarter:
        early, late = statistics.median(sizes[quarter : 2 * quarter]), statistics.median(sizes[-quarter:])
        memory = f"{early:.0f}, {late:.0f}"
    others = sum(result["provider_faults"].values()), result["refused_writes"], f"{result['seconds']:.0f}"
    return [result["title"], *faults, *others, memory, result["memory"][-1]["restarts"]]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    add, positive = parser.add_argument, report.positive
    add_choice(parser, [contender for contender in LINEUP if contender.soak])
    add("--operations", type=positive, default=20_000)
    add("--peer-operations", type=positive, default=5_000, help="the most that a peer is given")
    add("--process-faults", type=positive, default=200, help="SIGKILL, and SIGSTOP past the lease")
    add("--restarts", type=int, default=5, help="of the database: crashes and clean restarts in turn")
    add("--cuts", type=int, default=20, help="of the workers' connections to the database")
    add("--full-disks", type=int, default=3)
    add(
        "--mischief-every",
        type=int,
        default=250,
        metavar="N",
        help="1 operation in N has each kind of bad stage; 0 for none",
    )
    add("--workers", type=int, choices=range(2, 17), default=4, metavar="N")
    add("--seed", type=int, default=1, help="fixes the faults and their order; timing still varies")
    add("--patience", type=positive, default=45, help="seconds without progress before work counts as stuck")
    add("--no-mount", dest="mount", action="store_false", help="use /dev/full in place of a tmpfs")
    add("--json", type=Path, default=Path(".data/benchmarks/soak.json"), help="logs are written beside it")
    arguments = parser.parse_args(argv)
    results, failures = {}, {}
    machine = report.machine()
    for contender in arguments.only:
        try:
            with ExitStack() as stack:
                results[contender.name] = Soak(contender, arguments, stack).run()
        except ContenderFailed as failure:
            failures[contender.name] = str(failure)
            report.progress(str(failure))
        saved = {"machine": machine, "seed": arguments.seed, "results": results, "failures": failures}
        report.save(arguments.json, saved)
    headings = [
        "Contender",
        "Process faults",
        "Database restarts",
        "Cuts",
        "Provider faults",
        "Writes refused",
    ]
    headings += ["Seconds", "One worker's PSS in MB, second and last quarter", "Its own exits"]
    disks = {f"Full disk: {result['disk']}." for result in results.values()}
    bad = [f"Bad stages run: {result['mischief']}." for result in results.values() if result["mischief"]]
    faults = report.table(headings, map(fault_row, results.values()))
    print(verdict_table(results), faults, *disks, *bad, sep="\n\n")
    return 1 if failures or not results.get("reconcile", {"clean": True})["clean"] else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is stopped
    sys.exit(main())
