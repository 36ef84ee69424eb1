"""`reconcile demo`. It makes settings of its own, so this module does not need Django to be set up."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError

import reconcile
from reconcile.site.demo import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=int, metavar="N", help="default: 8000, or any free one if that is taken"
    )
    parser.add_argument(
        "--data", default=".data/demo", metavar="DIR", help="kept between runs (default: %(default)s)"
    )


def run(options: Namespace, out: Any) -> None:
    if settings.configured:
        # A host project's settings are loaded. Start afresh, away from its database and its providers.
        port = [] if options.port is None else [f"--port={options.port}"]
        os.execv(
            sys.executable, [sys.executable, "-m", "reconcile.site", "demo", f"--data={options.data}", *port]
        )
    # The demo runs the `operations` that is installed beside us, even if a host has a package of that name.
    sys.path.insert(0, str(Path(reconcile.__file__).parent.parent))
    try:
        launch.run(Path(options.data).expanduser().resolve(), options.port)
    except CommandError as error:
        sys.exit(f"reconcile: {error}")
