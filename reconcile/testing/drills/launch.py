"""Running the drills in a process of their own, which alone is pointed at the throwaway database."""

import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from django.db import connection, connections

from reconcile import Operation, conf
from reconcile.core import registry
from reconcile.db import clock
from reconcile.errors import InvalidInput, ReconcileError, Refused
from reconcile.review import coverage
from reconcile.review.coverage import FAILED, NAMES, NOT_APPLICABLE, Finding, Result
from reconcile.testing.drills import instrumentation, judging, provider_drills, throwaway, work_drills
from reconcile.testing.drills.harness import Harness, Journal
from reconcile.testing.drills.processes import ForkServer, fork
from reconcile.testing.drills.proxy import DrillProxy
from reconcile.testing.drills.results import NotApplicable, Report
from reconcile.testing.drills.worker import SharedClock
from reconcile.testing.keys import refuse_live

Drill = Callable[[Harness], Iterator[Finding]]

_DRILLS: dict[str, Drill] = {
    "duplicate-start": work_drills.duplicate_start,
    "crash": work_drills.crash,
    "late-webhook": work_drills.late_webhook,
    "out-of-retries": work_drills.out_of_retries,
    "size-limit": work_drills.size_limit,
    "slow-provider": provider_drills.slow_provider,
    "bulk-load": provider_drills.bulk_load,
}


def run(operations: Iterable[Operation | str] = (), tests: Iterable[str] = ()) -> Report:
    """Drills these operations, or all, with these tests, or all. A dict gives each operation its own tests.

    A test is given by its name, such as "crash", or by its id, such as "JOB-T2".
    """
    _refuse_the_real_thing()
    own, shared = operations if isinstance(operations, Mapping) else {}, _ids_of(tests)
    chosen = {
        operation: _ids_of(named) if (named := own.get(operation) or own.get(operation.name)) else shared
        for operation in _chosen(list(operations))
    }
    with (
        tempfile.TemporaryDirectory(prefix="reconcile-drill-") as path,
        throwaway.databases(Path(path)) as made,
    ):
        folder = Path(path)
        sys.stdout.flush()
        pid = fork(_run_in_child, chosen, made, folder)
        try:
            os.waitpid(pid, 0)
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)  # Ends its workers too.
            os.waitpid(pid, 0)
            raise
        if not (folder / "results").exists():
            log = (folder / "log").read_text(errors="replace")[-3000:]
            raise ReconcileError(f"The drill could not run.\n{log}")
        return Report(connection.display_name, pickle.loads((folder / "results").read_bytes()))


def _refuse_the_real_thing() -> None:
    if conf.options().production:
        raise Refused(
            'The drill makes real calls, so it never runs in production. RECONCILE["ENVIRONMENT"] is '
            '"production" unless you set it: use settings that name another, with test credentials.'
        )
    refuse_live(registry.providers.values())


def _ids_of(tests: Iterable[str]) -> list[str]:
    """In the order in which the drills run."""
    names = [NAMES.get(test.upper(), test) for test in tests]
    if unknown := [name for name in names if name not in _DRILLS]:
        raise InvalidInput(f"There is no test {unknown[0]!r}. Choose from {', '.join(_DRILLS)}.")
    return [test for test, name in NAMES.items() if name in names or not names]


def _chosen(asked: list[Operation | str]) -> list[Any]:
    declared = coverage.host_operations()
    for wanted in asked:
        if not any(wanted in (operation, operation.name) for operation in declared):
            names = ", ".join(dict.fromkeys(operation.name for operation in declared)) or "none"
            raise InvalidInput(f"There is no operation {wanted!r}. This project declares: {names}.")
    return [operation for operation in declared if not asked or operation in asked or operation.name in asked]


def _run_in_child(operations: dict[Operation, list[str]], made: throwaway.Databases, folder: Path) -> None:
    os.setsid()
    # What a stage prints must not end up in the report.
    sys.stdout = sys.stderr = log = open(folder / "log", "a", buffering=1)  # noqa: SIM115
    for stream in (1, 2):
        os.dup2(log.fileno(), stream)
    clock.override = SharedClock()
    throwaway.switch_to(made, folder)
    fingerprints = {operation: coverage.fingerprint(operation) for operation in operations}
    proxy, journal = DrillProxy(), Journal(folder / "journal")
    instrumentation.disable_alerts_and_breakers()
    stages = list(set(registry.handlers.values()))
    instrumentation.install(stages, journal.path, proxy.host, proxy.port, proxy.header)
    processes = ForkServer()
    proxy.kill = processes.kill
    results = []
    with closing(processes), proxy:
        for operation, fingerprint in fingerprints.items():
            harness = Harness(operation, processes, proxy, journal, folder / "log")
            for test, findings in _drill(harness, operations[operation]):
                results.append(Result(operation.name, operation.version, fingerprint, test, findings))
    connections.close_all()
    (folder / "results").write_bytes(pickle.dumps(results))


def _drill(harness: Harness, tests: list[str]) -> Iterator[tuple[str, list[Finding]]]:
    obstacles = _collect(_rehearsal, harness)
    for test in tests:
        findings = obstacles or _collect(_DRILLS[NAMES[test]], harness)
        if not obstacles and any(finding.status != NOT_APPLICABLE for finding in findings):
            findings += _collect(judging.own_checks, harness)
        if not obstacles:
            findings += list(judging.unseen_stages(harness, test, findings))
        yield test, findings


def _rehearsal(harness: Harness) -> Iterator[Finding]:
    """Yields nothing if the operation can be drilled."""
    if why := coverage.why_not_drilled(harness.operation):
        raise NotApplicable(why)
    harness.rehearse()
    yield from (finding for finding in judging.own_checks(harness) if finding.status == FAILED)


def _collect(drill: Drill, harness: Harness) -> list[Finding]:
    """A test that could not be finished has not passed."""
    findings = []
    try:
        for finding in drill(harness):
            findings.append(finding)
    except NotApplicable as reason:
        findings.append(Finding("", NOT_APPLICABLE, str(reason)))
    except Exception as error:
        kind = "" if isinstance(error, ReconcileError) else f"{type(error).__name__}: "
        findings.append(Finding("", FAILED, f"The test could not be run. {kind}{error}".strip()))
    return findings
