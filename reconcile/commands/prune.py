from argparse import ArgumentParser, Namespace

from django.core.management.base import OutputWrapper

from reconcile import conf
from reconcile.restores import recovery
from reconcile.retention import pruning


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="count, and change nothing")


def run(options: Namespace, out: OutputWrapper) -> None:
    counts = {what: rows.count() if options.dry_run else 0 for what, rows in pruning.due().items()}
    if options.dry_run:
        out.write("A dry run. Nothing is changed.")
    else:
        recovery.refuse_while_held()
        for what, count in pruning.batches():
            counts[what] += count
    for what, count in counts.items():
        out.write(f"{count:,} {what}")
    if not (conf.retention().erase_after or conf.retention().purge_after):
        out.write('Operations are kept for ever: RECONCILE["RETENTION"] has no ERASE_AFTER or PURGE_AFTER.')
