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
from reconcile.review.coverage import FAILED, NOT_APPLICABLE, TESTS
from reconcile.testing.drills import instrumentation, job_tests, provider_tests, throwaway
from reconcile.testing.drills.harness import Bench, Ground
from reconcile.testing.drills.processes import Crew, fork
from reconcile.testing.drills.proxy import Wire
from reconcile.testing.drills.results import Finding, NotApplicable, Report, Result
from reconcile.testing.drills.worker import SharedClock
from reconcile.testing.keys import refuse_live

_DRILLS: dict[str, Callable[[Bench], Iterator[Finding]]] = {
    "JOB-T1": job_tests.delivered_twice,
    "JOB-T2": job_tests.killed,
    "JOB-T3": job_tests.late_callbacks,
    "JOB-T4": job_tests.retries_used_up,
    "JOB-T5": job_tests.at_the_limit,
    "EXT-T1": provider_tests.misbehaving,
    "EXT-T2": provider_tests.beside_bulk,
}


def run(operations: Iterable[Operation | str] = (), tests: Iterable[str] = ()) -> Report:
    """Drill these operations, or all, with these tests, or all. A dict gives each operation its own tests."""
    _refuse_the_real_thing()
    own, shared = operations if isinstance(operations, Mapping) else {}, _checked(tests)
    chosen = {
        each: _checked(named) if (named := own.get(each) or own.get(each.name)) else shared
        for each in _chosen(list(operations))
    }
    with (
        tempfile.TemporaryDirectory(prefix="reconcile-drill-") as path,
        throwaway.databases(Path(path)) as made,
    ):
        folder = Path(path)
        sys.stdout.flush()
        pid = fork(_direct, chosen, made, folder)
        try:
            os.waitpid(pid, 0)
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)  # Its workers.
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


def _checked(tests: Iterable[str]) -> list[str]:
    names = [each.upper() for each in tests]
    if strange := [each for each in names if each not in TESTS]:
        raise InvalidInput(f"There is no test {strange[0]!r}. Choose from {', '.join(TESTS)}.")
    return [each for each in TESTS if each in names or not names]


def _chosen(asked: list[Operation | str]) -> list[Any]:
    known = coverage.host_operations()
    for each in asked:
        if not any(each in (operation, operation.name) for operation in known):
            names = ", ".join(dict.fromkeys(operation.name for operation in known)) or "none"
            raise InvalidInput(f"There is no operation {each!r}. This project declares: {names}.")
    return [each for each in known if not asked or each in asked or each.name in asked]


def _direct(operations: dict[Operation, list[str]], made: throwaway.Databases, folder: Path) -> None:
    os.setsid()
    # What a stage prints must not end up in the report.
    sys.stdout = sys.stderr = log = open(folder / "log", "a", buffering=1)  # noqa: SIM115
    for stream in (1, 2):
        os.dup2(log.fileno(), stream)
    clock.override = SharedClock()
    throwaway.move_in(made, folder)
    fingerprints = [coverage.fingerprint(each) for each in operations]
    wire, journal = Wire(), folder / "journal"
    instrumentation.leave_out_our_own()
    instrumentation.install(list(set(registry.handlers.values())), journal, wire.host, wire.port, wire.header)
    ground = Ground(Crew(), wire, journal, folder / "log")
    wire.kill = ground.crew.kill
    results = []
    with closing(ground.crew), wire:
        for operation, fingerprint in zip(operations, fingerprints, strict=True):
            for test, findings in _drill(Bench(operation, ground), operations[operation]):
                results.append(Result(operation.name, operation.version, fingerprint, test, findings))
    connections.close_all()
    (folder / "results").write_bytes(pickle.dumps(results))


def _drill(bench: Bench, tests: list[str]) -> Iterator[tuple[str, list[Finding]]]:
    obstacle = _collect(_rehearsal, bench)
    for test in tests:
        findings = obstacle or _collect(_DRILLS[test], bench)
        if not obstacle and any(each.status != NOT_APPLICABLE for each in findings):
            findings += _collect(Bench.check_the_books, bench)
        yield test, findings


def _rehearsal(bench: Bench) -> Iterator[Finding]:
    if why := coverage.why_not_drilled(bench.operation):
        raise NotApplicable(why)
    bench.rehearse()
    yield from (each for each in bench.check_the_books() if each.status == FAILED)


def _collect(drill: Callable[[Bench], Iterator[Finding]], bench: Bench) -> list[Finding]:
    """A test that could not be finished has not passed."""
    findings = []
    try:
        for finding in drill(bench):
            findings.append(finding)
    except NotApplicable as reason:
        findings.append(Finding("", NOT_APPLICABLE, str(reason)))
    except Exception as error:
        kind = "" if isinstance(error, ReconcileError) else f"{type(error).__name__}: "
        findings.append(Finding("", FAILED, f"The test could not be run. {kind}{error}".strip()))
    return findings
