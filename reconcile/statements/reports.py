"""Rows with their stages' names, for pages, JSON and the CSV report."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from reconcile.models import Stage
from reconcile.money import to_major
from reconcile.spreadsheet import csv_lines
from reconcile.statements.finder import COLUMNS, values_where
from reconcile.statements.verdicts import TITLES, VERDICTS, MatchedRow, StageSummary
from reconcile.tabular.dates import to_datetime, to_iso

HEADER = (
    *("group", "finding", "row", "reference", "provider_ref", "status", "amount", "currency", "at", "type"),
    *("operation", "tenant", "key", "stage", "our_reference", "our_provider_ref", "our_state"),
    *("our_amount", "our_currency", "lookalikes"),
)
_NAMES = ("operation_id", "operation__name", "tenant", "operation__key", "name")


class Named(NamedTuple):
    operation_id: int
    operation: str
    tenant: str
    key: str
    stage: str

    def as_json(self) -> dict[str, Any]:
        tenant = self.tenant or None
        return {"operation": self.operation, "tenant": tenant, "key": self.key, "stage": self.stage}


@dataclass(frozen=True)
class Described:
    row: MatchedRow
    stage: Named | None
    lookalikes: list[Named]

    @property
    def finding(self) -> str:
        return str(VERDICTS[self.row.verdict].text)

    @property
    def at(self) -> datetime | None:
        return None if self.row.at is None else to_datetime(self.row.at)

    def as_json(self) -> dict[str, Any]:
        row = self.row
        ours = self.stage and {
            **self.stage.as_json(),
            "reference": row.our_reference,
            "provider_ref": row.our_provider_ref or None,
            "state": row.our_state,
            "amount": row.our_amount,
            "currency": row.our_currency or None,
        }
        return {
            "verdict": row.verdict,
            "finding": self.finding,
            "row": row.row,
            "reference": row.reference or None,
            "provider_ref": row.provider_ref or None,
            "status": row.status or None,
            "amount": row.amount,
            "currency": row.currency or None,
            "at": to_iso(row.at),
            "ours": ours,
            "lookalikes": [stage.as_json() for stage in self.lookalikes],
        }


def describe(rows: Iterable[MatchedRow]) -> Iterator[Described]:
    remaining = iter(rows)
    while some := list(islice(remaining, 1000)):
        ids = {stage_id for row in some for stage_id in (row.stage, *row.lookalikes)}
        found = values_where(Stage.objects.all(), "id", ids, "id", *_NAMES)
        names = {stage_id: Named(*columns) for stage_id, *columns in found}
        # The first release stored only the stage's id for a row that agreed in everything.
        bare = {row.stage for row in some if not row.our_state}
        found = values_where(Stage.objects.all(), "id", bare, *COLUMNS)
        summaries = {stage.id: stage for stage in map(StageSummary._make, found)}
        for row in some:
            if row.stage and not row.our_state and row.stage in summaries:
                row = row.beside(summaries[row.stage])._replace(our_state=row.meaning)
            alike = [names[stage_id] for stage_id in row.lookalikes if stage_id in names]
            yield Described(row, names.get(row.stage), alike)


def not_expected(summary: dict[str, Any]) -> list[tuple[Named, str]]:
    """The unknown stages that a file says nothing of, each with its key in `WHY_NOT_EXPECTED`."""
    why = {each["stage"]: each["why"] for each in summary.get("not_expected", {}).get("stages", ())}
    found = sorted(values_where(Stage.objects.all(), "id", why, "id", *_NAMES))
    return [(Named(*columns), why[stage_id]) for stage_id, *columns in found]


def report(rows: Iterable[MatchedRow]) -> Iterator[bytes]:
    """Amounts are in major units, so that a spreadsheet can add them up."""
    texts = {name: (str(TITLES[verdict.group]), str(verdict.text)) for name, verdict in VERDICTS.items()}
    return csv_lines(HEADER, ((*texts[shown.row.verdict], *_cells(shown)) for shown in describe(rows)))


def _cells(described: Described) -> tuple[object, ...]:
    row, stage = described.row, described.stage
    return (
        *(row.row, row.reference, row.provider_ref, row.status),
        None if row.amount is None else to_major(row.amount, row.currency),
        *(row.currency, described.at, row.kind),
        *([stage.operation, stage.tenant, stage.key, stage.stage] if stage else [""] * 4),
        *(row.our_reference, row.our_provider_ref, row.our_state),
        None if row.our_amount is None else to_major(row.our_amount, row.our_currency),
        row.our_currency,
        "; ".join(f"{alike.operation} {alike.key}" for alike in described.lookalikes),
    )
