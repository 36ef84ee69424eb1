import json
from argparse import ArgumentParser, Namespace

from django.core.management.base import CommandError, OutputWrapper

from reconcile.access import permissions
from reconcile.cases import reports, routing
from reconcile.cases.reports import printable
from reconcile.core.identity import checked_text
from reconcile.models import OperationRecord

_MAX_TENANTS = 10


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("operation", metavar="OPERATION")
    parser.add_argument("key", metavar="KEY")
    parser.add_argument("--tenant", help="needed only if several tenants have this key")
    parser.add_argument("--as", dest="user", metavar="USERNAME", help="show only what this user may see")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--logs", action="store_true", help="with --json, add tracebacks and requests")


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


def _may_see_logs(username: str | None, record: OperationRecord) -> bool:
    """Whoever runs a command can read the database, so only `--as` limits what is shown."""
    if username is None:
        return True
    if (user := routing.user_named(username)) is None:
        raise CommandError(f"There is no user {username!r}.")
    permissions.require(permissions.why_not_in(user, "view", record.tenant))
    return permissions.can(user, "view_logs")


def _write_log(step: reports.Report, out: OutputWrapper) -> None:
    lines = []
    for request in step.get("requests", ()):
        if request["method"]:
            reply = request["status"] or ("no reply" if request["sent"] else "not sent")
            asked = f"{request['method']} {request['host']}{request['path']}"
            lines.append(f"{asked}: {reply} {request['request_id']}".strip())
            lines += [f"  {line}" for line in request["body"].splitlines()]
    for line in [*lines, *(step.get("traceback") or "").splitlines()]:
        out.write(f"    {printable(line.expandtabs())}")


def run(options: Namespace, out: OutputWrapper) -> None:
    record = _find(options.operation, options.key, options.tenant)
    whole = _may_see_logs(options.user, record)
    (report,) = reports.describe([record], logs=options.logs or not options.json, whole=whole)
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
            _write_log(attempt, out)
        if lookup := stage.get("last_lookup"):
            error = f". {printable(lookup['error'])}" if lookup["error"] else ""
            out.write(f"  last lookup at {lookup['at'][:19]}Z: {lookup['outcome']}{error}")
            _write_log(lookup, out)
        if children := stage.get("children"):
            out.write(f"  children: {', '.join(f'{count:,} {status}' for status, count in children.items())}")
        if case := stage["case"]:
            owner = printable(case["owner"])
            out.write(f"  case: {case['reason']}, with {owner} in {printable(case['team'])}")
            out.write(f"  next: {case['next_action']}")
