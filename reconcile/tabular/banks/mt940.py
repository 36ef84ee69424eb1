"""SWIFT MT940 and MT942. The library is given one entry at a time, so that memory does not grow."""

import re
from collections.abc import Iterator
from typing import IO, Any

from reconcile.core.reasons import _
from reconcile.tabular.banks.entries import CUT_SHORT, Balance, Entry, given
from reconcile.tabular.markup import TOO_LARGE
from reconcile.tabular.problems import Unreadable, quoted

MAX_LINE, MAX_LINES = 10_000, 500
MAX_GAP = 20_000  # Lines from one entry to the next. A day with no entries takes five or so.
_STARTS_A_PART = re.compile(r":(?:2[0158][A-Z]?|13D?|34F|6[01245][FM]?|90[CD]):")
# The library would stop reading an amount at a point, and take the start of NONREF for a kind.
_POINT = re.compile(r"^(:61:[\d ]+[A-Za-z]{1,3} ?\d+|:6[02][FM]?:[CD]\d{6}[A-Z]{3}\d+)\.")
_NO_KIND = re.compile(r"^(:61:[\d ]+[A-Za-z]{1,3} ?[\d,]+)(?=NONREF)")
_END_TO_END = re.compile(r"/EREF/([^/]+)|EREF[+:] ?(.{1,36}?)(?= ?(?:[A-Z]{4}|BIC)[+:]|\?|$)")
# German banks begin the text with a code, of which these are for money sent back. Dutch ones give a reason.
_RETURNED = re.compile(r"^(?:108|109|159|181|184)\?|/RTRN/")


def parse(file: IO[str]) -> Iterator[Entry | Balance]:
    import mt940

    currency, is_open, last_entry = "", False, 0
    long_references = mt940.tags.StatementGLS()  # Many banks go past SWIFT's 16 characters.
    for number, lines in _parts(file):
        tag = lines[0][1:3]
        if number - last_entry > MAX_GAP:
            raise Unreadable(TOO_LARGE)
        if tag not in ("34", "60", "61", "62"):
            continue
        first = _NO_KIND.sub(r"\1NMSC", _POINT.sub(r"\1,", lines[0]))
        # The structured text differs from bank to bank, so it is kept as it is.
        part = mt940.models.Transactions(
            {"post_transaction_details": []},
            {long_references.id: long_references},
            options=mt940.Options.all(),
        )
        try:
            entries = part.parse("\n".join([first, *lines[1:]]) if tag == "61" else first)
        except (RuntimeError, ValueError, ArithmeticError):
            raise _invalid(number, lines) from None
        if entries:
            last_entry = number
            yield _entry(entries[0].data, currency)
            continue
        currency = part.currency or currency
        if tag == "61" or not currency.isalpha():
            raise _invalid(number, lines)
        if tag != "34":
            (balance,), is_open = part.data.values(), tag == "60"
            yield Balance(is_open, f"{balance.amount.amount:f}", balance.amount.currency or currency)
    if is_open:
        raise Unreadable(CUT_SHORT)


def _invalid(number: int, lines: list[str]) -> Unreadable:
    return Unreadable(_("Line %(line)s is not valid MT940: %(cell)s.", line=number, cell=quoted(lines[0])))


def _parts(file: IO[str]) -> Iterator[tuple[int, list[str]]]:
    """The lines of each field, with the number of the first. An entry keeps the text that follows it."""
    first, lines = 0, list[str]()
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE or number - first > MAX_LINES:
            raise Unreadable(TOO_LARGE)
        if _STARTS_A_PART.match(line.lstrip()):
            yield from [(first, lines)] if lines else []
            first, lines = number, [line.strip()]
        elif lines and line.strip():
            lines.append(line.rstrip("\n"))
    yield from [(first, lines)] if lines else []


def _entry(data: dict[str, Any], currency: str) -> Entry:
    wrapped = data.get("transaction_details") or ""
    # A line or a numbered subfield may end within a reference, or between two words.
    unwrapped = re.sub(r"\?(?:2[1-9]|6[0-3])", "", wrapped.replace("\n", ""))
    joined = " ".join(re.sub(r"\?[0-9]{2}", " ", unwrapped).split())
    spaced = " ".join(re.sub(r"\?[0-9]{2}", " ", wrapped).split())
    ours, _padding, name = (data.get("customer_reference") or "").replace("\xa0", " ").partition("  ")
    extra = f"{name} {data.get('extra_details') or ''}".strip()
    end_to_end = _END_TO_END.search(unwrapped)
    is_reversal = (
        data["status"].upper().startswith("R") or data["id"] == "NRTI" or _RETURNED.search(unwrapped)
    )
    return Entry(
        reference=given(end_to_end and (end_to_end[1] or end_to_end[2])),
        second_reference="" if ours.strip() in ("EREF", "KREF+", "PREF", "MARF") else given(ours),
        provider_ref=given(data.get("bank_reference")),
        amount=f"{data['amount'].amount:f}",
        currency=currency,
        date=(data.get("entry_date") or data["date"]).isoformat(),
        kind="reversal" if is_reversal else "fee" if data.get("id") in ("NCHG", "FCHG") else data["id"] or "",
        text=" ".join(filter(None, dict.fromkeys([joined, spaced, extra]))),
    )
