"""Run everything on loopback and SQLite, with real faults injected. Prints the URL and sign-ins."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError

CHECKS = False


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=int, metavar="N", help="default: 8000, or any free one if that is taken"
    )
    parser.add_argument(
        "--data", default=".data/demo", metavar="DIR", help="kept between runs (default: %(default)s)"
    )


def run(options: Namespace, out: Any) -> None:
    if settings.configured:  # A host project's. The demo must not touch its database or its providers.
        port = [] if options.port is None else [f"--port={options.port}"]
        os.execv(
            sys.executable, [sys.executable, "-m", "reconcile.site", "demo", f"--data={options.data}", *port]
        )
    from reconcile.site.demo import launch

    try:
        launch.run(Path(options.data).expanduser().resolve(), options.port)
    except CommandError as error:
        sys.exit(f"reconcile: {error}")
