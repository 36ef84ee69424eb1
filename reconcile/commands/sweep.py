"""Do one round of lookups and due work, then exit. For hosts that have cron and no worker."""

from argparse import ArgumentParser, Namespace

from django.core.management.base import OutputWrapper

from reconcile.engine import service


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--seconds", type=float, default=50, help="claim nothing more after this long (default 50)"
    )


def run(options: Namespace, out: OutputWrapper) -> None:
    steps = service.one_round(options.seconds)
    out.write(f"Took {steps} step{'' if steps == 1 else 's'}.")
