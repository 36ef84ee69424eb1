import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from datetime import UTC, datetime

from django.contrib.auth import get_user_model
from django.core.management.base import OutputWrapper
from django.db.models import QuerySet

from reconcile.cases import reports
from reconcile.core import registry
from reconcile.core.states import State, Status
from reconcile.db import clock
from reconcile.models import OperationRecord, Stage
from reconcile.models.cases import Case
from reconcile.search import finding

MOST_FOUND = 200
_LINE = "{:<20} {:<16} {:<28} {:<10} {}"


def moment(text: str) -> datetime:
    try:
        given = datetime.fromisoformat(text)
        return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ArgumentTypeError(f"{text!r} is not a date or time such as 2026-03-01T09:00") from None


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    parser.add_argument("--search", metavar="TEXT", help="found by this text, as in the console")
    parser.add_argument("--operation", help="only this operation")
    parser.add_argument("--tenant", help="only this tenant")
    parser.add_argument("--batch", help="only this batch")
    parser.add_argument("--status", action="append", choices=[*map(str, Status)], help="may be repeated")
    parser.add_argument(
        "--state", action="append", choices=[*map(str, State)], help="with a stage in this state"
    )
    parser.add_argument("--provider", help="with a stage at this provider")
    parser.add_argument("--scheduled", action="store_true", help="whose run_at has not come")
    parser.add_argument("--cases", action="store_true", help="with an open case")
    parser.add_argument("--reason", help="with an open case for this reason")
    parser.add_argument("--team", help="with an open case of this team")
    parser.add_argument("--owner", help="with an open case of this user")
    parser.add_argument("--since", type=moment, help="started at or after this time, in UTC unless it says")
    parser.add_argument("--limit", type=_count, help="at most this many")


def _given(**conditions: object) -> dict[str, object]:
    return {name: value for name, value in conditions.items() if value is not None}


def _chosen(options: Namespace) -> QuerySet[OperationRecord]:
    found = OperationRecord.objects.filter(
        **_given(name=options.operation, tenant=options.tenant, batch=options.batch),
        **_given(status__in=options.status, created_at__gte=options.since),
    )
    if options.scheduled:
        found = found.scheduled(clock.now())
    if options.operation is None:
        found = found.exclude(name__in=registry.internal_names())
    if of_a_stage := _given(state__in=options.state, provider=options.provider):
        found = found.filter(id__in=Stage.objects.filter(**of_a_stage).values("operation_id"))
    owner = {f"owner__{get_user_model().USERNAME_FIELD}": options.owner}
    if (of_a_case := _given(reason=options.reason, team=options.team, **owner)) or options.cases:
        found = found.filter(id__in=Case.objects.open().filter(**of_a_case).values("operation_id"))
    return found


def run(options: Namespace, out: OutputWrapper) -> None:
    found = reports.stream(_chosen(options), options.limit) if options.search is None else _searched(options)
    (_as_json if options.json else _as_table)(iter(found), out)


def _searched(options: Namespace) -> list[reports.Report]:
    """Best match first."""
    most = MOST_FOUND if options.limit is None else options.limit
    found = finding.find(options.search, _chosen(options), finding.narrowed(None, options.tenant), most)
    if found.more:
        print("More may match. Give more of the text, --tenant or a higher --limit.", file=sys.stderr)
    if found.is_behind:
        print("The index is catching up, so some work is found only by a whole key or id.", file=sys.stderr)
    records = OperationRecord.objects.in_bulk(found.matches)
    described = reports.describe([records[pk] for pk in found.matches])
    matches = found.matches.values()
    return [report | {"matched": match.dump()} for report, match in zip(described, matches, strict=True)]


def _as_json(found: Iterator[reports.Report], out: OutputWrapper) -> None:
    out.write("[", ending="")
    for number, report in enumerate(found):
        out.write(f"{',' if number else ''}\n{json.dumps(report)}", ending="")
    out.write("\n]")


def _as_table(found: Iterator[reports.Report], out: OutputWrapper) -> None:
    number = 0
    for number, report in enumerate(found, 1):
        if number == 1:
            out.write(_LINE.format("OPERATION", "TENANT", "KEY", "STATUS", "STAGES"))
        stages = [
            f"{name}={stage['state']}" + (f" (case: {stage['case']['reason']})" if stage["case"] else "")
            for name, stage in report["stages"].items()
        ]
        names = [reports.printable(report[key] or "-") for key in ("operation", "tenant", "key", "status")]
        why = "  (matched: {field}, {how})".format(**report["matched"]) if "matched" in report else ""
        out.write(_LINE.format(*names, ", ".join(stages) + why))
    if not number:
        out.write("No operation matches.")
