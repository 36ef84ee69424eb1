import json
import signal
import sys
import threading
from argparse import ArgumentParser, Namespace

from django.core.management.base import CommandError, OutputWrapper

from reconcile.review.coverage import NAMES
from reconcile.testing import drills


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("operation", nargs="*", metavar="OPERATION", help="drill these only")
    names = ", ".join(NAMES.values())
    parser.add_argument("--test", action="append", default=[], help=f"run this only: {names}")
    parser.add_argument("--evidence", action="store_true", help="show the evidence for passes too")
    parser.add_argument("--strict", action="store_true", help="fail if a drill is unverified")
    parser.add_argument("--json", action="store_true", help="print JSON, which `audit --drill` reads")


def run(options: Namespace, out: OutputWrapper) -> None:
    # SIGTERM becomes an exit, so that the drill cleans up. Only the main thread may set a handler.
    in_main_thread = threading.current_thread() is threading.main_thread()
    earlier = in_main_thread and signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        report = drills.run(options.operation, options.test)
    finally:
        if in_main_thread:
            signal.signal(signal.SIGTERM, earlier)
    text = report.as_text(everything=options.evidence)
    out.write(json.dumps(report.as_json(), indent=2) if options.json else text)
    if report.failed:
        raise CommandError(f"Failed: {_named(report.failed)}.")
    if report.unverified and options.strict:
        raise CommandError(f"Unverified: {_named(report.unverified)}.")
    if not report.passed and not report.unverified:
        raise CommandError("No test applied, so nothing was shown to be safe.")


def _named(results: list[drills.Result]) -> str:
    return ", ".join(f"{result.operation} {result.test_name}" for result in results)
