import json
from argparse import ArgumentParser, Namespace

from django.core.management.base import CommandError, OutputWrapper

from reconcile.review import printing, releases, report, saved
from reconcile.review.risks import SEVERITIES


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, which --baseline reads")
    parser.add_argument(
        "--baseline",
        metavar="FILE",
        help="the last release's JSON; fail if either release cannot read the other's work",
    )
    parser.add_argument("--drill", metavar="FILE", help="the JSON of `reconcile drill`, for coverage")
    parser.add_argument("--no-data", action="store_true", help="review the code alone, with no database")
    parser.add_argument("--fail-on", choices=SEVERITIES, help="fail on a risk this severe or worse")


def run(options: Namespace, out: OutputWrapper) -> None:
    baseline = saved.read(options.baseline, "audit", saved.Baseline)
    drill = saved.read(options.drill, "drill", saved.Drill)
    review = report.review(baseline=baseline, drill=drill, data=not options.no_data)
    out.write(json.dumps(review.as_json(), indent=2) if options.json else printing.as_text(review))
    severe = SEVERITIES[: SEVERITIES.index(options.fail_on) + 1] if options.fail_on else ()
    always = {*releases.CODES, "data_unread"}
    if failing := [risk for risk in review.risks if risk.code in always or risk.severity in severe]:
        raise CommandError(f"Failed on: {', '.join(dict.fromkeys(risk.code for risk in failing))}.")
