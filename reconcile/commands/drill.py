"""Run the seven named tests against your own operations, on a throwaway database."""

import json
import signal
import sys
import threading
from argparse import ArgumentParser, Namespace

from django.core.management.base import CommandError, OutputWrapper

from reconcile.review.coverage import TESTS
from reconcile.testing import drills

PREPARES = False  # The configured database is never opened.


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("operation", nargs="*", metavar="OPERATION", help="drill these only")
    parser.add_argument("--test", action="append", default=[], help=f"run this only: {', '.join(TESTS)}")
    parser.add_argument("--evidence", action="store_true", help="show the evidence for passes too")
    parser.add_argument("--json", action="store_true", help="print JSON, which `audit --drill` reads")


def run(options: Namespace, out: OutputWrapper) -> None:
    ours = threading.current_thread() is threading.main_thread()
    earlier = ours and signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that it cleans up.
    try:
        report = drills.run(options.operation, options.test)
    finally:
        if ours:
            signal.signal(signal.SIGTERM, earlier)
    out.write(
        json.dumps(report.as_json(), indent=2)
        if options.json
        else report.as_text(everything=options.evidence)
    )
    if report.failed:
        raise CommandError(f"Failed: {', '.join(f'{each.operation} {each.test}' for each in report.failed)}.")
    if not report.passed:
        raise CommandError("No test applied, so nothing was shown to be safe.")
