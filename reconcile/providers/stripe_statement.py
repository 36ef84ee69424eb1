"""Stripe's balance transactions, written as its itemised balance report is."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any

from reconcile.money import to_major

REFERENCE = "reconcile_ref"  # The key in an object's metadata.
# Stripe's units in one ISO 4217 minor unit, where they differ.
SCALE = {"ISK": Fraction(100), "UGX": Fraction(100), "MGA": Fraction(1, 100)}

_HEADER = (
    *("balance_transaction_id", "created_utc", "reporting_category", "source_id", "gross", "currency"),
    *("customer_facing_amount", "customer_facing_currency"),
    *(f"payment_metadata[{REFERENCE}]", f"refund_metadata[{REFERENCE}]"),
)


def report(transactions: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Lines of CSV. Each transaction has its `source` expanded. Nothing about a customer is copied."""
    yield _line(_HEADER)
    for transaction in transactions:
        source = transaction.get("source") or {}
        source = {"id": source} if isinstance(source, str) else source
        kind, reference = source.get("object"), (source.get("metadata") or {}).get(REFERENCE, "")
        yield _line(
            [
                transaction["id"],
                f"{datetime.fromtimestamp(transaction['created'], UTC):%Y-%m-%d %H:%M:%S}",
                transaction["reporting_category"],
                source.get("id", ""),
                *_money(transaction),
                *(_money(source) if kind in ("charge", "refund") else ("", "")),
                reference if kind != "refund" else "",
                reference if kind == "refund" else "",
            ]
        )


def _money(thing: Mapping[str, Any]) -> tuple[Decimal, str]:
    currency = thing["currency"].upper()
    minor_units = round(thing["amount"] / SCALE.get(currency, Fraction(1)))
    return to_major(minor_units, currency), currency


def _line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()
