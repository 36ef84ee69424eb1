from argparse import ArgumentParser, Namespace

from django.core.management.base import CommandError, OutputWrapper

from reconcile.review.code import report
from reconcile.review.code.files import ReviewError
from reconcile.review.code.formats import FORMATS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", nargs="?", default=".", help="a folder or a file (default: .)"
    )
    parser.add_argument("--diff", metavar="REF", help="report only what was introduced since this git ref")
    parser.add_argument("--format", choices=FORMATS, default="text", help="what to print (default: text)")


def run(options: Namespace, out: OutputWrapper) -> None:
    try:
        found = report.review(options.path, options.diff)
    except ReviewError as error:
        raise CommandError(str(error), returncode=2) from None
    out.write(FORMATS[options.format](found))
    if found.findings:
        out.flush()
        raise CommandError(f"Failed on: {', '.join(sorted({each.rule for each in found.findings}))}.")
