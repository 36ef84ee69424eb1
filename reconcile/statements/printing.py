"""A match as text for a terminal."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

from reconcile.models.statements import Statement
from reconcile.money import to_major
from reconcile.statements import reports, withdrawing
from reconcile.statements.matching import WHY_NOT_EXPECTED
from reconcile.statements.reports import Described
from reconcile.statements.undoing import Forecast
from reconcile.statements.verdicts import TITLES, Group


def as_text(summary: dict[str, Any], shown: dict[Group, list[Described]]) -> Iterator[str]:
    for warning in summary["warnings"]:
        yield " ".join(filter(None, ["Warning:", warning["text"], _advice(warning["fix"])]))
    yield f"{summary['layout']}, {summary['rows']:,} rows."
    if period := summary["period"]:
        yield f'"Only here" counts from {period["from"]} to {period["to"]}.'
    yield from (f"Note: {note}" for note in summary["notes"])
    yield ""
    yield from _table(summary)
    for group, rows in shown.items():
        if rows and group != Group.AGREED:
            yield ""
            yield f"{TITLES[group]}:"
            yield from ("  " + "".join(filter(str.isprintable, _row(described))) for described in rows)
            if more := summary["counts"][group] - len(rows):
                yield f"  ... and {more:,} more. --report FILE writes them all."
    if unknown := reports.not_expected(summary):
        yield ""
        yield f"Unknown stages that this file says nothing of ({summary['not_expected']['count']:,}):"
        for stage, why in unknown:
            line = f"  {stage.operation} {stage.key}/{stage.stage}: {WHY_NOT_EXPECTED[why]}"
            yield "".join(filter(str.isprintable, line))


def _advice(fix: dict[str, Any]) -> str:
    for name, value in fix.items():
        flag = {"columns": "--column", "statuses": "--status"}.get(name, "--" + name.replace("_", "-"))
        if value is False:
            return f"Leave out {flag}, and give --no-mapping if it was saved."
        values = [f"{left}={right}" for left, right in value.items()] if isinstance(value, dict) else [value]
        return (
            "Use "
            + " ".join(flag if each is True else f"{flag} {shlex.quote(each)}" for each in values)
            + "."
        )
    return ""


def forecast(found: Forecast) -> Iterator[str]:
    yield from (f"Warning: {sentence}" for sentence in found.warnings())
    for stage, *_rest in found.named:
        yield "".join(filter(str.isprintable, f"  {stage.operation}/{stage.name}"))
    yield from withdrawing.effects(found)


def withdrawn(statement: Statement, proposal_id: int) -> str:
    if statement.state == Statement.State.APPLIED:
        return f"Nothing has changed yet. Proposal {proposal_id} needs approval in the console."
    if statement.state == Statement.State.WITHDRAWING:
        return f"Statement {statement.id} is being withdrawn by the workers."
    counts = Counter(statement.withdrawn)
    return (
        f"Statement {statement.id} is withdrawn. Evidence withdrawn: {counts['evidence']:,}. "
        f"Findings closed: {counts['findings']:,}. Cases opened: {counts['cases']:,}."
    )


def ending(outcome: dict[str, Any]) -> str:
    applied = outcome.get("applied", {"state": "preview"})
    return {
        "preview": "This is a preview, and changed nothing. Add --apply to apply it.",
        "nothing_new": "Nothing in it is new, so nothing was changed.",
        "proposed": "Nothing has changed yet. Proposal {proposal} needs approval in the console.",
        "applying": "Statement {statement} is being applied by the workers.",
        "applied": "Applied as statement {statement}. Evidence added: {evidence:,}. Findings opened: "
        "{findings:,}. Left out because the stage had changed or is not declared: {left_out:,}.",
    }[applied["state"]].format(**applied)


def _table(summary: dict[str, Any]) -> Iterator[str]:
    totals = summary["totals"]

    def row(title: object, count: int, name: str) -> list[str]:
        return [str(title), f"{count:,}", *(f"{to_major(totals[code][name], code):,}" for code in totals)]

    groups = [row(TITLES[group], summary["counts"][group], group) for group in Group]
    rows = [["", "Rows", *totals], *groups[:-1], row("In the file", summary["rows"], "file"), groups[-1]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for title, *cells in rows:
        yield "  ".join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
    for code in totals:
        if not totals[code]["ties_out"]:
            yield f"The total in {code} does not tie out to the file."


def _row(described: Described) -> str:
    row, stage = described.row, described.stage
    theirs = _words(row.provider_ref or row.reference, row.status, row.amount, row.currency)
    sides = [f"Row {row.row} {theirs}"] if row.row else []
    if stage:
        name = f"{stage.operation} {stage.key}/{stage.stage}"
        sides.append("ours " + _words(name, row.our_state, row.our_amount, row.our_currency))
    alike = ", ".join(f"{other.operation} {other.key}" for other in described.lookalikes)
    return f"{'; '.join(sides)}: {described.finding}" + (f" It looks like {alike}." if alike else "")


def _words(name: str, status: str, amount: int | None, currency: str) -> str:
    money = "" if amount is None else f"{to_major(amount, currency)} {currency}"
    return " ".join(filter(None, [name, status, money]))
