"""What the reader yields."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from reconcile.tabular.dates import to_iso


@dataclass
class Batch:
    """Some rows, as one list for each field. Text that the file lacks is empty, and numbers are None."""

    row: Sequence[int]
    reference: list[str]
    provider_ref: list[str]
    status: list[str]
    amount: list[int | None]
    currency: list[str]
    at: list[float | None]
    meaning: list[str]
    kind: list[str]
    second_reference: list[str]

    def only(self, places: list[int]) -> "Batch":
        return Batch(*(list(map(column.__getitem__, places)) for column in vars(self).values()))

    def records(self) -> Iterator[dict[str, Any]]:
        columns = self.reference, self.provider_ref, self.status, self.amount, self.currency, self.at
        for reference, provider_ref, status, amount, currency, at in zip(*columns, strict=True):
            yield {
                "reference": reference or None,
                "provider_ref": provider_ref or None,
                "status": status or None,
                "amount": amount,
                "currency": currency or None,
                "at": to_iso(at),
            }
