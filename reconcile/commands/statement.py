import json
import os
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, OutputWrapper

from reconcile import conf
from reconcile.access import audit_trail, permissions
from reconcile.cases import routing
from reconcile.models.statements import Statement
from reconcile.statements import arguments, daily, jobs, mappings, printing, reports, service, undoing
from reconcile.statements.finder import Scope
from reconcile.statements.matching import Match, Period, matched
from reconcile.statements.verdicts import Group, verdicts_in
from reconcile.tabular import Reader, Unreadable
from reconcile.worker import inline


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    read = actions.add_parser("read", help="print each row as a line of JSON")
    arguments.add_file(read)
    read.add_argument("--provider", help="use the choices saved for this provider's files")
    match = actions.add_parser("match", help="preview a match against our records, or apply it")
    arguments.add_file(match)
    match.add_argument("--provider", required=True, help="whose statement it is")
    match.add_argument("--tenant", default="", help="match only this tenant's stages")
    match.add_argument("--operation", default="", help='count only this operation\'s stages as "only here"')
    match.add_argument("--from", dest="start", type=arguments.moment, help="when the file's period begins")
    match.add_argument("--to", dest="end", type=arguments.moment, help="when it ends")
    match.add_argument("--json", action="store_true", help="print one JSON object")
    match.add_argument("--limit", type=int, help="lines to print of each group (default 10; 100 as JSON)")
    match.add_argument("--report", type=Path, metavar="FILE", help="write every line to this CSV file")
    match.add_argument("--save-mapping", action="store_true", help="keep the choices for files like this one")
    match.add_argument("--apply", action="store_true", help="apply it; in production, propose to")
    match.add_argument("--as", dest="user", metavar="USERNAME", help="who applies or proposes it")
    match.add_argument("--no-mapping", action="store_true", help="ignore the choices that were saved")
    withdraw = actions.add_parser(
        "withdraw", help="take back an applied statement; in production, propose to"
    )
    withdraw.add_argument("id", type=int, metavar="ID", help="the statement's number")
    withdraw.add_argument("--reason", default="", help="what was wrong with it")
    withdraw.add_argument("--dry-run", action="store_true", help="only show what it would do")
    withdraw.add_argument("--as", dest="user", metavar="USERNAME", help="who withdraws or proposes it")
    fetch = actions.add_parser("fetch", help="fetch and match one day's statement now")
    fetch.add_argument("--provider", required=True, help="whose statement it is")
    fetch.add_argument("--day", required=True, type=date.fromisoformat, help="in UTC, such as 2026-03-04")
    fetch.add_argument("--account", default="", help="its id, if each tenant has an account")


def run(options: Namespace, out: OutputWrapper) -> None:
    if options.action in ("withdraw", "fetch"):
        (_withdraw if options.action == "withdraw" else _fetch)(options, out)
        return
    try:
        with arguments.path_of(options.file) as path:
            (_read if options.action == "read" else _match)(path, options, out)
    except Unreadable as problem:
        raise CommandError(arguments.advice(problem)) from None
    except BrokenPipeError:  # As after `| head`. Python would complain again as it flushed on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(1) from None


def _read(path: Path, options: Namespace, out: OutputWrapper) -> None:
    scope = Scope(options.provider).checked(to_match=False) if options.provider else None
    reader = mappings.open_reader(path, arguments.options_of(options), scope)
    # Nothing is printed until all of it has been read, so that no pipeline takes a part for the whole.
    with tempfile.TemporaryFile("w+") as held:
        for rows in reader:
            held.writelines(f"{json.dumps(row.as_json())}\n" for row in rows)
        held.seek(0)
        while lines := held.readlines(2**16):
            out.write("".join(lines))
    for note in reader.notes.all() if reader.rows else ["The file has a header and no rows."]:
        print(f"Note: {note}", file=sys.stderr)


def _match(path: Path, options: Namespace, out: OutputWrapper) -> None:
    scope = Scope(options.provider, options.tenant, options.operation).checked()
    user = _user(options.user)
    period = Period.between(options.start, options.end, conf.statements().edge)
    read = partial(mappings.open_reader, path, scope=None if options.no_mapping else scope)
    limit = max(0, (100 if options.json else 10) if options.limit is None else options.limit)
    with matched(read, arguments.options_of(options), scope, period, _progress) as match:
        summary, reader = match.summary(), match.reader
        shown = {
            group: list(reports.describe(match.rows(*verdicts_in(group), limit=limit))) for group in Group
        }
        if options.report:
            _write_report(match, options.report, path)
        if options.save_mapping:
            mappings.save(scope, reader.header.signature, reader.options, audit_trail.actor_name(user))
        outcome = _apply(match, user, Path(options.file).name) if options.apply else {}
    if options.json:
        groups = {group: [row.as_json() for row in rows] for group, rows in shown.items()}
        out.write(json.dumps({"provider": scope.provider, **summary, "groups": groups, **outcome}, indent=2))
    else:
        saved = ["The choices were saved, though."] if options.save_mapping and not outcome else []
        text = "\n".join([*printing.as_text(summary, shown), "", printing.ending(outcome), *saved])
        encoding = getattr(out, "encoding", None) or "utf-8"
        out.write(text.encode(encoding, "backslashreplace").decode(encoding))


def _user(name: str | None) -> permissions.User | str:
    if not name:
        return audit_trail.COMMAND_LINE
    if user := routing.user_named(name):
        return user
    raise CommandError(f"No user is named {name!r}.")


def _apply(match: Match, user: permissions.User | str, name: str) -> dict[str, Any]:
    statement, proposal = service.apply_match(user, name, match)
    if statement:
        _work_on(statement)
    state, counts = (statement.state, statement.applied) if statement else ("nothing_new", {})
    about = {"statement": statement and statement.id, "proposal": proposal and proposal.id}
    about |= {name: counts.get(name, 0) for name in ("evidence", "findings", "left_out")}
    return {"applied": {"state": "proposed" if state == "preview" else state, **about}}


def _work_on(statement: Statement) -> None:
    """A long plan is queued, so that it survives this process. It need not wait for a worker."""
    while statement.state in (Statement.State.APPLYING, Statement.State.WITHDRAWING):
        queued = jobs.operation.get(statement.job, statement.tenant or None)
        if not queued or not inline.run_due(queued.id):
            break
        statement.refresh_from_db()


def _withdraw(options: Namespace, out: OutputWrapper) -> None:
    user, statement = _user(options.user), Statement.objects.filter(id=options.id).first()
    if statement is None:
        raise CommandError(f"No statement has the number {options.id}.")
    permissions.require(service.why_not_withdraw(user, statement))
    out.write("\n".join(printing.forecast(undoing.forecast(statement))))
    if options.dry_run:
        out.write("This is a preview, and changed nothing.")
        return
    proposal = service.withdraw(user, statement, options.reason)
    statement.refresh_from_db()
    _work_on(statement)
    out.write(printing.withdrawn(statement, proposal.id))


def _fetch(options: Namespace, out: OutputWrapper) -> None:
    try:
        statement = daily.fetch(options.provider, options.day, account_id=options.account)
    except daily.NotFetched as error:
        raise CommandError(f"The statement could not be fetched: {error}") from None
    ending = (
        "brings nothing new"
        if statement.state == Statement.State.AGREED
        else "needs a person, and has a case"
    )
    out.write(f"Statement {statement.id} {ending}.")


def _progress(reader: Reader) -> None:
    if reader.table.size > 50_000 and sys.stderr.isatty():
        print(f"{reader.rows:,} of about {reader.table.size:,} rows", end="\r", file=sys.stderr)


def _write_report(match: Match, target: Path, source: Path) -> None:
    if target.exists() and target.samefile(source):
        raise CommandError("The report would overwrite the statement. Give it another name.")
    try:
        with target.open("wb") as file:
            file.writelines(reports.report(match.rows()))
    except OSError as error:
        raise CommandError(f"Cannot write {target}: {error.strerror}.") from None
