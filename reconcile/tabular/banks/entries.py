"""What each bank format is read into. Amounts are signed, with a decimal point, and dates are ISO 8601."""

from typing import NamedTuple

from reconcile.core.reasons import _

CUT_SHORT = _("The statement has no end, so the file may be cut short.")


class Entry(NamedTuple):
    reference: str
    second_reference: str
    provider_ref: str
    amount: str
    currency: str
    date: str
    kind: str  # "reversal", "fee", or else the bank's own code.
    text: str
    status: str = "booked"
    own_amount: str = ""
    own_currency: str = ""


class Balance(NamedTuple):
    """An opening one comes before its statement's entries, and a closing one after them."""

    is_opening: bool
    amount: str
    currency: str


def given(reference: str | None) -> str:
    """Empty if the bank wrote a placeholder, which must not match anything."""
    text = (reference or "").strip()
    return "" if text.upper().replace(" ", "").strip("0") in ("", "NONREF", "NOTPROVIDED") else text
