"""Lines with their stages' names, for pages, JSON and the CSV report."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from reconcile.models import Stage
from reconcile.money import to_major
from reconcile.spreadsheet import csv_lines
from reconcile.statements.finder import COLUMNS
from reconcile.statements.sets import among
from reconcile.statements.verdicts import TITLES, VERDICTS, MatchedRow
from reconcile.tabular.dates import to_datetime, to_iso

HEADER = (
    *("group", "finding", "row", "reference", "provider_ref", "status", "amount", "currency", "at", "type"),
    *("operation", "tenant", "key", "stage", "our_reference", "our_provider_ref", "our_state"),
    *("our_amount", "our_currency", "lookalikes"),
)


class Named(NamedTuple):
    operation_id: int
    operation: str
    tenant: str
    key: str
    stage: str

    def as_json(self) -> dict[str, Any]:
        return {
            "operation": self.operation,
            "tenant": self.tenant or None,
            "key": self.key,
            "stage": self.stage,
        }


@dataclass(frozen=True)
class Described:
    line: MatchedRow
    stage: Named | None
    lookalikes: list[Named]

    @property
    def finding(self) -> str:
        return str(VERDICTS[self.line.verdict].text)

    @property
    def at(self) -> datetime | None:
        return None if self.line.at is None else to_datetime(self.line.at)

    def as_json(self) -> dict[str, Any]:
        line = self.line
        ours = self.stage and {
            **self.stage.as_json(),
            "reference": line.our_reference,
            "provider_ref": line.our_provider_ref or None,
            "state": line.our_state,
            "amount": line.our_amount,
            "currency": line.our_currency or None,
        }
        return {
            "verdict": line.verdict,
            "finding": self.finding,
            "row": line.row,
            "reference": line.reference or None,
            "provider_ref": line.provider_ref or None,
            "status": line.status or None,
            "amount": line.amount,
            "currency": line.currency or None,
            "at": to_iso(line.at),
            "ours": ours,
            "lookalikes": [each.as_json() for each in self.lookalikes],
        }


def describe(lines: Iterable[MatchedRow]) -> Iterator[Described]:
    remaining = iter(lines)
    columns = ("id", "operation_id", "operation__name", "tenant", "operation__key", "name", *COLUMNS)
    while some := list(islice(remaining, 1000)):
        ids = {id for line in some for id in (line.stage, *line.lookalikes) if id}
        found = Stage.objects.filter(id__in=among(ids, "bigint")).values_list(*columns)
        names = {row[0]: Named._make(row[1:6]) for row in found}
        ours = {row[0]: row[6:] for row in found}
        for line in some:
            if not line.our_state and line.stage in ours:  # An agreed line: its state was the file's.
                line = line.beside(ours[line.stage])._replace(our_state=line.meaning)
            yield Described(
                line, names.get(line.stage or 0), [names[id] for id in line.lookalikes if id in names]
            )


def report(lines: Iterable[MatchedRow]) -> Iterator[bytes]:
    """Amounts are in major units, so that a spreadsheet can add them up."""
    texts = {name: (str(TITLES[verdict.group]), str(verdict.text)) for name, verdict in VERDICTS.items()}
    return csv_lines(HEADER, ((*texts[each.line.verdict], *_cells(each)) for each in describe(lines)))


def _cells(described: Described) -> tuple[object, ...]:
    line = described.line
    return (
        *(line.row, line.reference, line.provider_ref, line.status),
        None if line.amount is None else to_major(line.amount, line.currency),
        *(line.currency, described.at, line.kind),
        *(described.stage[1:] if described.stage else [""] * 4),
        *(line.our_reference, line.our_provider_ref, line.our_state),
        None if line.our_amount is None else to_major(line.our_amount, line.our_currency),
        line.our_currency,
        "; ".join(f"{each.operation} {each.key}" for each in described.lookalikes),
    )
