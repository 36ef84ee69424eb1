import json
from argparse import ArgumentParser, Namespace

from django.core.management.base import CommandError, OutputWrapper

from reconcile.cases import reports
from reconcile.cases.reports import printable
from reconcile.core.identity import checked_text
from reconcile.models import OperationRecord

_MAX_TENANTS = 10


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("operation", metavar="OPERATION")
    parser.add_argument("key", metavar="KEY")
    parser.add_argument("--tenant", help="needed only if several tenants have this key")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _find(name: str, key: str, tenant: str | None) -> OperationRecord:
    records, found = OperationRecord.objects, []
    if tenant is None:
        with_key = records.filter(name=name, key=checked_text(key, "key"))
        found = list(with_key.order_by("tenant")[:_MAX_TENANTS])
    found = found or list(records.identified(name, key, tenant))  # Erasure may have blanked the key.
    if not found:
        where = "" if tenant is None else f" in tenant {tenant!r}"
        raise CommandError(f"There is no {name!r} operation with the key {key!r}{where}.")
    if len(found) > 1:
        tenants = ", ".join(repr(record.tenant) for record in found)
        raise CommandError(f"Several tenants have that key. Choose one with --tenant, such as: {tenants}.")
    return found[0]


def run(options: Namespace, out: OutputWrapper) -> None:
    (report,) = reports.describe([_find(options.operation, options.key, options.tenant)])
    if options.json:
        out.write(json.dumps(report, indent=2))
        return
    tenant = f" of {printable(report['tenant'])}" if report["tenant"] else ""
    out.write(f"{report['operation']} {printable(report['key'])}{tenant}: {report['status']}")
    if "run_at" in report:
        out.write(f"scheduled for {report['run_at'][:19]}Z")
    if "amendments" in report:
        out.write(f"amendments to its input: {report['amendments']}")
    if "abandoned_at" in report:
        out.write(f"abandoned at {report['abandoned_at'][:19]}Z")
    if parent := report.get("parent"):
        out.write(f"child of {parent['operation']} {printable(parent['key'])}")
    for name, stage in report["stages"].items():
        out.write(f"\n{name}: {stage['state']}\n  reference {printable(stage['reference'])}")
        for attempt in stage["attempts"]:
            error = f". {printable(attempt['error'])}" if attempt["error"] else ""
            outcome = attempt["outcome"] or "no outcome yet"
            out.write(f"  attempt {attempt['number']} at {attempt['started_at'][:19]}Z: {outcome}{error}")
            for request in attempt.get("requests", ()):
                reply = request["status"] or ("no reply" if request["sent"] else "not sent")
                line = f"{request['method']} {request['host']}: {reply} {request['request_id']}"
                out.write(f"    {printable(line.strip())}")
        if children := stage.get("children"):
            out.write(f"  children: {', '.join(f'{count:,} {status}' for status, count in children.items())}")
        if case := stage["case"]:
            owner = printable(case["owner"])
            out.write(f"  case: {case['reason']}, with {owner} in {printable(case['team'])}")
            out.write(f"  next: {case['next_action']}")
