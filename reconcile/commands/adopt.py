from argparse import ArgumentParser, Namespace
from pathlib import Path

from django.core.management.base import CommandError, OutputWrapper

from reconcile.adoption import adopting
from reconcile.adoption.entries import Choices
from reconcile.core.states import WORKER_LANES, Lane
from reconcile.tabular import Options, Unreadable
from reconcile.tabular.options import DATE_ORDERS

_READING = ("timezone", "date_order", "encoding", "sheet", "exact_ids")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path)
    add("--operation", default="", help="for rows that name none")
    add("--tenant", default="", help="for rows that name none")
    add("--dry-run", action="store_true", help="check the file and count, but keep nothing")
    add("--column", action="append", default=[], metavar="HEADING=MEANING", help='such as "Order ID=key"')
    add("--ignore", action="append", default=[], metavar="HEADING", help="leave this column out")
    add("--lane", choices=[lane.value for lane in WORKER_LANES], default=Lane.BULK.value)
    add("--timezone", default="", help="of times that state none (default UTC)")
    add("--date-order", choices=DATE_ORDERS, default="", help="where the file does not show it")
    add("--encoding", default="", help="where the file does not show it")
    add("--sheet", default="", help="of a workbook")
    add("--exact-ids", action="store_true", help="take ids as they are, even if they look rounded")


def run(options: Namespace, out: OutputWrapper) -> None:
    choices = _choices(options)
    tally = adopting.adopt(options.file, choices, lane=options.lane, keep=False)
    _refuse(tally, "Nothing was adopted.")
    if not tally.counts:
        raise CommandError("The file has headings and no rows.")
    if not options.dry_run:
        tally = adopting.adopt(options.file, choices, lane=options.lane, keep=True)
        _refuse(
            tally, f"Adopted {tally.counts['new']:,}, and not the rest. Run it again once this is mended."
        )
    counts = tally.counts
    out.write(
        f"{'Would adopt' if options.dry_run else 'Adopted'} {counts['new']:,}. "
        f"Already known: {counts['known']:,}. Repeated in the file: {counts['repeated']:,}."
    )
    if counts["unreferenced"]:
        out.write(
            f"Without an original reference: {counts['unreferenced']:,}. Not finding these proves nothing."
        )
    for note in choices.notes.all():
        out.write(note)


def _choices(options: Namespace) -> Choices:
    if not all("=" in choice for choice in options.column):
        raise CommandError('--column takes HEADING=MEANING, such as "Order ID=key".')
    pairs = (choice.rsplit("=", 1) for choice in options.column)
    columns = {heading.strip(): meaning.strip() for heading, meaning in pairs}
    try:
        reading = Options(**{name: getattr(options, name) for name in _READING})
    except Unreadable as problem:
        raise CommandError(_advice(problem)) from None
    return Choices(options.operation, options.tenant, columns | dict.fromkeys(options.ignore, ""), reading)


def _advice(problem: Unreadable) -> str:
    return f"{problem} See --{problem.option.replace('_', '-')}." if problem.option else str(problem)


def _refuse(tally: adopting.Tally, outcome: str) -> None:
    if tally.problems:
        more = ["There may be more."] if len(tally.problems) == adopting.MAX_PROBLEMS else []
        raise CommandError("\n".join([outcome, *map(_advice, tally.problems), *more]))
