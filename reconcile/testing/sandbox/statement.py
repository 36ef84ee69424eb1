"""An account's ledger as the CSV statement that a provider would send."""

import csv
import io
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal

from reconcile.testing.sandbox.ledger import Record, status_of

# ISO 4217 currencies without two decimals. The sandbox keeps its own list so that it can judge ours.
UNUSUAL_DIGITS = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
    3: "BHD IQD JOD KWD LYD OMR TND",
    4: "CLF UYW",
}
DIGITS = {code: digits for digits, codes in UNUSUAL_DIGITS.items() for code in codes.split()}


def statement(effects: Iterable[Record]) -> str:
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(["reference", "provider_ref", "status", "amount", "currency", "date"])
    for effect in effects:
        amount, currency = effect["amount"], (effect["currency"] or "").upper()
        major = "" if amount is None else f"{Decimal(amount).scaleb(-DIGITS.get(currency, 2)):f}"
        date = f"{datetime.fromtimestamp(effect['at'], UTC):%Y-%m-%dT%H:%M:%SZ}"
        rows.writerow([effect["ref"], effect["id"], status_of(effect), major, currency, date])
    return text.getvalue()
