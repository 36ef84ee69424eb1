"""ISO 20022 statements (camt.053), reports (camt.052) and notifications (camt.054), in any version."""

import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import IO
from xml.etree.ElementTree import Element
from xml.parsers.expat import ExpatError

from reconcile.core.reasons import _
from reconcile.tabular import markup
from reconcile.tabular.banks.entries import Balance, Entry, given
from reconcile.tabular.problems import Unreadable, quoted

_STATUSES = {"BOOK": "booked", "PDNG": "pending", "FUTR": "pending"}
_TEXTS = ("RmtInf/Ustrd", "RmtInf/Strd/CdtrRefInf/Ref", "RmtInf/Strd/AddtlRmtInf", "AddtlTxInf")


def parse(file: IO[str]) -> Iterator[Entry | Balance]:
    closing: list[Balance] = []  # The file gives it before the entries.
    try:
        for record in markup.records(file, ("Acct", "Bal", "Ntry")):
            code = _text(record, "Tp/CdOrPrtry/Cd")
            if record.tag == "Ntry":
                yield from _entries(record)
            elif record.tag == "Acct":  # The next statement begins.
                yield from closing
                closing = []
            elif code in ("OPBD", "PRCD"):
                yield Balance(True, *_money(record.find("Amt"), _side(record)))
            elif code == "CLBD":
                closing = [Balance(False, *_money(record.find("Amt"), _side(record)))]
    except ExpatError as error:
        raise Unreadable(_("The XML is damaged or cut short (%(error)s).", error=error)) from None
    yield from closing


def _entries(entry: Element) -> Iterator[Entry]:
    """A batch gives a row for each of its payments, provided that they add up to it."""
    whole, details = _money(entry.find("Amt"), _side(entry)), entry.findall("NtryDtls/TxDtls")
    if len(details) < 2:
        yield _entry(entry, details[0] if details else Element(""), whole)
        return
    parts = [_money(_amount_of(detail), _text(detail, "CdtDbtInd") or _side(entry)) for detail in details]
    if _add_up(parts, whole):
        shared = Element(entry.tag)  # Without what speaks of the whole batch.
        shared.extend(child for child in entry if child.tag not in ("NtryDtls", "AddtlNtryInf"))
        payments = [_entry(shared, detail, part) for detail, part in zip(details, parts, strict=True)]
        uses = Counter(payment.provider_ref for payment in payments)
        for payment in payments:  # With the batch's id, each would seem to repeat the others.
            yield payment._replace(provider_ref="") if uses[payment.provider_ref] > 1 else payment
    else:  # It is no one payment's amount, so it gets no one payment's reference.
        yield _entry(entry, Element(""), whole)


def _entry(entry: Element, detail: Element, money: tuple[str, str]) -> Entry:
    references = [given(_text(detail, f"Refs/{name}")) for name in ("EndToEndId", "InstrId")]
    texts = [found.text or "" for path in _TEXTS for found in detail.findall(path)]
    status = _text(entry, "Sts/Cd", "Sts")
    own_amount, own_currency = _money(detail.find("AmtDtls/InstdAmt/Amt"), "CRDT")
    date = _text(entry, "BookgDt/DtTm", "BookgDt/Dt", "ValDt/DtTm", "ValDt/Dt")
    return Entry(
        reference=references[0],
        second_reference=references[1],
        provider_ref=given(_text(detail, "Refs/AcctSvcrRef") or _text(entry, "AcctSvcrRef")),
        amount=money[0],
        currency=money[1],
        date=re.sub(r"^([\d-]{10})[Z+-].*", r"\1", date),  # A date alone may have a zone.
        kind=_kind(entry, detail),
        text=" ".join([*texts, _text(entry, "AddtlNtryInf")]),
        status=_STATUSES.get(status, status),
        own_amount=own_amount,
        own_currency=own_currency,
    )


def _kind(entry: Element, detail: Element) -> str:
    path = "BkTxCd/Domn/Fmly/SubFmlyCd"
    code = _text(detail, path) or _text(entry, path, "BkTxCd/Prtry/Cd")
    is_returned = detail.find("RtrInf/Rsn") is not None or code in ("RRTN", "UPDD", "ARET")
    if is_returned or _text(entry, "RvslInd").lower() in ("true", "1"):
        return "reversal"
    return "fee" if code in ("CHRG", "FEES", "COMM") else code


def _amount_of(detail: Element) -> Element | None:
    found = [*detail.findall("Amt"), *detail.findall("AmtDtls/TxAmt/Amt"), *detail.findall("AmtDtls/*/Amt")]
    return found[0] if found else None


def _add_up(parts: list[tuple[str, str]], whole: tuple[str, str]) -> bool:
    try:
        total = sum(Decimal(amount) for amount, currency in parts if currency == whole[1])
        return all(currency == whole[1] for _amount, currency in parts) and total == Decimal(whole[0])
    except InvalidOperation:
        return False


def _side(element: Element) -> str:
    side = _text(element, "CdtDbtInd")
    if side not in ("CRDT", "DBIT"):
        raise Unreadable(_("%(cell)s does not say whether the money came in or went out.", cell=quoted(side)))
    return side


def _money(amount: Element | None, side: str) -> tuple[str, str]:
    if amount is None:
        return "", ""
    return ("-" if side == "DBIT" else "") + (amount.text or "").strip(), amount.get("Ccy", "")


def _text(element: Element, *paths: str) -> str:
    return next(filter(None, (element.findtext(path, "").strip() for path in paths)), "")
