from argparse import ArgumentParser, Namespace

from django.core.management.base import OutputWrapper

from reconcile.commands.list import moment
from reconcile.conf.queues import QUEUES
from reconcile.watching.backfill import backfill


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("queue", metavar="QUEUE", choices=QUEUES, help=f"one of {', '.join(QUEUES)}")
    parser.add_argument("--since", type=moment, help="only failures from this time on, in UTC unless it says")
    parser.add_argument("--dry-run", action="store_true", help="count them, and change nothing")


def run(options: Namespace, out: OutputWrapper) -> None:
    since = options.since.timestamp() if options.since else 0
    counts = backfill(options.queue, since, keep=not options.dry_run)
    took = "Would take" if options.dry_run else "Took"
    out.write(f"{took} in {counts['new']:,} failed job{'' if counts['new'] == 1 else 's'}.")
    for kind, label in (("known", "Known already"), ("ignored", "Ignored"), ("older", "Before --since")):
        if counts[kind]:
            out.write(f"{label}: {counts[kind]:,}.")
