from argparse import ArgumentParser, Namespace

from django.core.management.base import CommandError, OutputWrapper

from reconcile.worker import lane


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--seconds", type=float, default=50, help="claim nothing more after this long (default 50)"
    )


def run(options: Namespace, out: OutputWrapper) -> None:
    if not options.seconds > 0:
        raise CommandError("--seconds must be more than 0, or nothing would be done.")
    steps = lane.one_round(options.seconds)
    out.write(f"Took {steps} step{'' if steps == 1 else 's'}.")
