"""Matches a stored statement, and keeps the result as its preview."""

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import F

from reconcile import conf
from reconcile.db import clock
from reconcile.models.statements import Statement
from reconcile.statements import approval, mappings, plans, row_findings, storage, unapplied
from reconcile.statements.finder import Scope
from reconcile.statements.matching import Match, Period, matched
from reconcile.statements.verdicts import VERDICTS, Group, MatchedRow
from reconcile.tabular import Options, Reader, Unreadable
from reconcile.tabular.columns import suggest_columns
from reconcile.tabular.problems import Notes

State = Statement.State
SAMPLE_ROWS = 3


class Overtaken(Exception):
    """The statement was deleted, or is being matched again by someone else."""


def scope_of(statement: Statement) -> Scope:
    return Scope(statement.provider, statement.tenant, statement.operation, statement.account)


def match(statement_id: int, check: Callable[[], None] = lambda: None) -> None:
    """Safe to run twice, even at once: the later run wins. `check` may raise to end it."""
    with transaction.atomic():
        matching = Statement.objects.filter(id=statement_id, state=State.MATCHING)
        if not matching.update(run=F("run") + 1, done=0):
            return
        statement = Statement.objects.get(id=statement_id)
    with suppress(Overtaken), storage.file_of(statement) as path:
        readers: list[Reader] = []

        def read(options: Options) -> Reader:
            # What a person chose for this file is complete, so an unticked box overrules a saved tick.
            saved_for = scope_of(statement) if statement.save_options is None else None
            readers.append(mappings.open_reader(path, options, saved_for))
            return readers[-1]

        try:
            _match(statement, read, check)
        except Unreadable as problem:
            text = storage.dump_reason(problem.message)
            details = {"text": text, "option": problem.option, "choices": problem.choices}
            header = _header_of(readers[-1]) if readers else {}
            _update(statement, state=State.STOPPED, problem=details, header=header)


def _match(statement: Statement, read: Callable[[Options], Reader], check: Callable[[], None]) -> None:
    def progress(reader: Reader, stored: int = 0) -> None:
        """Reading is the first half of the bar, and storing is the second."""
        check()
        size = max(reader.table.size, 1)
        _update(statement, done=min(reader.rows, size) + min(stored, size), total=2 * size)

    period = Period.between(statement.period_start, statement.period_end, conf.statements().edge)
    options, scope = Options(**statement.options), scope_of(statement)
    # The provider may really have moved 100 times too much, and nobody reads a fetched file's notes.
    is_open = statement.save_options is None and not statement.day
    with matched(read, options, scope, period, progress, may_choose_units=is_open) as found:
        keep(statement, found, partial(progress, found.reader))
    summary = statement.summary
    if not (summary["plan"]["parts"] or summary["warnings"]):  # All agrees, so it will not be applied.
        mappings.save_choices_of(statement)
        if all(total["ties_out"] for total in summary["totals"].values()):
            with transaction.atomic():
                approval.close_case_of(statement)


def keep(statement: Statement, found: Match, progress: Callable[[int], None] = lambda rows: None) -> None:
    """Stores each group's rows, and apart from them the plan: the rows that applying would act on."""
    digest = hashlib.sha256(f"{statement.provider}\0{statement.tenant or statement.account}".encode())
    numbers: Counter[str] = Counter()
    planned: Counter[str] = Counter()
    money: Counter[str] = Counter()
    waiting: defaultdict[str, list[MatchedRow]] = defaultdict(list)
    listed = array("q")

    def put(kind: str, number: int, data: bytes) -> None:
        with transaction.atomic():
            _update(statement, problem={})  # Locks the statement, so that it is not deleted meanwhile.
            storage.put(statement, kind, number, data)

    def flush(kind: str) -> None:
        rows = waiting.pop(kind)
        if kind == storage.PLAN and not (rows := plans.news(statement, rows)):
            return
        data = storage.encode(rows)
        if kind == storage.PLAN:
            digest.update(data)
            listed.extend(unapplied.stages_in(rows))
            for row in rows:
                planned[row.group] += 1
                money[row.currency] += abs(row.amount or 0)
        put(kind, numbers[kind], data)
        numbers[kind] += 1

    kinds = {
        name: (verdict.group, storage.PLAN) if verdict.acts else (verdict.group,)
        for name, verdict in VERDICTS.items()
    }
    for number, row in enumerate(row_findings.numbered(found.rows), 1):
        for kind in kinds[row.verdict]:
            waiting[kind].append(row)
            if len(waiting[kind]) == storage.PART_ROWS:
                flush(kind)
        if number % 10_000 == 0:
            progress(number)
    for kind in list(waiting):
        flush(kind)
    for number, data in unapplied.encode(listed):
        put(storage.LISTED, number, data)
    by_group = {group: planned[group] for group in Group}
    plan = {"parts": numbers[storage.PLAN], "lines": by_group, "totals": +money}
    summary = found.summary()
    layout, *notes = map(storage.dump_reason, [summary["layout"], *summary["notes"]])
    warnings = [warning | {"text": storage.dump_reason(warning["text"])} for warning in summary["warnings"]]
    mapping = {"signature": found.reader.header.signature, "options": mappings.lasting(found.reader.options)}
    summary |= {"plan": plan, "layout": layout, "notes": notes, "warnings": warnings, "mapping": mapping}
    summary |= {"differing_days": found.differing_days(), "matched_at": clock.time_now()}
    summary["dates_alone"] = not found.reader.dates.has_times
    header = _header_of(found.reader)
    _update(
        statement, state=State.PREVIEW, summary=summary, digest=digest.hexdigest(), header=header, problem={}
    )
    statement.parts.exclude(kind=storage.FILE).filter(run__lt=statement.run).delete()


def _update(statement: Statement, **changes: Any) -> None:
    this_run = Statement.objects.filter(id=statement.id, run=statement.run, state=State.MATCHING)
    if not this_run.update(**changes):
        raise Overtaken
    for name, value in changes.items():
        setattr(statement, name, value)


def _header_of(reader: Reader) -> dict[str, Any]:
    """What the mapping step shows: the columns, a few rows, and the choices now in force."""
    header = reader.header
    labels = [header.label(index) for index in range(len(header.names))]
    columns = reader.columns or suggest_columns(header, Notes())
    sample = [row for row in header.below if any(row)][:SAMPLE_ROWS]
    return {
        "signature": header.signature,
        "labels": labels,
        "sample": [[cell[:40].replace("\0", "") for cell in row[: len(labels)]] for row in sample],
        "columns": {field: labels[index] for field, index in columns.items()},
        "options": reader.options.chosen(),
        "unclear": sorted(reader.unclear)[:20],
    }
