"""Turns cells into rows. A batch is parsed a column at a time, which is quicker."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from reconcile.core.reasons import _
from reconcile.tabular import statuses
from reconcile.tabular.amounts import Amounts
from reconcile.tabular.categories import DIRECTIONS, FEE, IN, OUT, PAYMENT, TRANSFER
from reconcile.tabular.cells import convert, convert_repeating, tidy, word
from reconcile.tabular.columns import ID_FIELDS, MONEY_FIELDS, TEXT_FIELDS
from reconcile.tabular.currencies import parse_currency
from reconcile.tabular.dates import Dates, to_iso
from reconcile.tabular.headers import Header, split_currency
from reconcile.tabular.identifiers import Identifiers
from reconcile.tabular.layouts import REFUND_FIELDS, is_among
from reconcile.tabular.options import Options
from reconcile.tabular.problems import Notes, Unreadable, quoted
from reconcile.tabular.tables import Rows

T = TypeVar("T")
MAX_TEXT = 1000


class Row(NamedTuple):
    """Text that the file lacks is empty, and numbers are None."""

    row: int  # Its number, as a spreadsheet shows it.
    reference: str
    provider_ref: str
    status: str
    amount: int | None
    currency: str
    at: float | None
    meaning: str
    kind: str  # The file's own word.
    second_reference: str
    category: str = ""  # One of `CATEGORIES`, if the file tells.
    direction: str = ""  # `IN` or `OUT` of the merchant's account, if the file tells.
    own_amount: int | None = None  # In the payment's own currency, where `amount` is what was settled.
    own_currency: str = ""
    text: str = ""  # Free text, in which a reference may sit.
    entry: str = ""  # The id of this line alone, which tells one part of an effect from another.

    def as_json(self) -> dict[str, Any]:
        return {
            "reference": self.reference or None,
            "provider_ref": self.provider_ref or None,
            "status": self.status or None,
            "amount": self.amount,
            "currency": self.currency or None,
            "at": to_iso(self.at),
        }


_as_row = partial(tuple.__new__, Row)  # As `Row._make`, in half the time.


class RowParser:
    """Parses the rows of one file. `survey` gives all cells of some fields, for what one leaves open."""

    def __init__(
        self,
        header: Header,
        columns: dict[str, int],
        options: Options,
        notes: Notes,
        survey: Callable[..., Iterator[str]],
    ) -> None:
        self.header, self.columns, self.options, self.layout = header, columns, options, header.layout
        layout, encoding, self.notes = header.layout, header.table.encoding, notes
        self.is_plain = layout.is_plain
        self.unclear: set[str] = set()  # Some of the statuses whose meaning is not known.
        money = [header.names[columns[field]] for field in MONEY_FIELDS if field in columns]
        says_minor = any(re.search("minor|cents|[(（]分", name.lower()) for name in money)
        self.amounts = Amounts(
            decimal_mark=options.decimal_mark,
            currency=next((split_currency(name)[1] for name in money), "") or options.currency,
            usual_currency=header.stated_currency() or layout.currency,
            minor_units=options.minor_units or says_minor or layout.units == "minor",
            hundredths=layout.units == "hundredths",
            rounded=layout.rounded,
            separator=header.table.separator,
            survey=lambda: survey(*MONEY_FIELDS),
            notes=notes,
        )
        self.dates = Dates(
            date_order=options.date_order,
            usual_order=layout.date_order,
            timezone=options.timezone or ("" if self.is_plain else layout.timezone),
            usual_zone=layout.timezone,
            stated_zone=header.stated_zone(columns),
            survey=lambda: survey("date"),
            notes=notes,
        )
        id_reader = partial(
            Identifiers,
            exact=options.exact_ids or header.is_from_bank,
            unsure_encoding=encoding.name if encoding.doubtful else "",
            notes=notes,
        )
        # A provider writes a reference such as 12.0 as it was given.
        as_given = () if self.is_plain else ("reference", "second_reference")
        self.ids = {
            field: id_reader(keep_points=field in as_given, survey=partial(survey, field))
            for field in ID_FIELDS
            if field in columns or f"refund_{field}" in columns
        }
        explained = layout.statuses | options.statuses
        self.meanings = statuses.MEANINGS | {word(name): to for name, to in explained.items()}

    def sets_refunds_apart(self, field: str) -> bool:
        return f"refund_{field}" in self.columns or f"refund_{field}" in self.layout.columns

    def parse(self, rows: Rows, numbers: Sequence[int]) -> list[Row]:
        cells = _Cells(rows, numbers, self.header, self.columns)
        kind = cells.read("kind", partial(convert_repeating, _label))
        self._use_refund_columns(cells, kind)
        status = cells.read("status", partial(convert_repeating, _label))
        amount, currency, direction = self._money(cells, kind)
        own = self._own_money(cells, amount)
        at = self._times(cells)
        reference, provider_ref, second = (self._ids(cells, field) for field in ID_FIELDS)
        if "second_reference" in cells:
            reference = [one or other for one, other in zip(reference, second, strict=True)]
        category = convert_repeating(self.layout.category, kind)
        if not self.is_plain and "status" not in cells and 0 in amount:  # It is listed only for its fee.
            pairs = zip(category, amount, strict=True)
            category = [FEE if name == PAYMENT and value == 0 else name for name, value in pairs]
        meaning = self._meanings(status, kind, category)
        entry = list(map(str.strip, cells["entry"])) if "entry" in cells else cells.blank
        first = (numbers, reference, provider_ref, status, amount, currency, at, meaning, kind, second)
        return list(map(_as_row, zip(*first, category, direction, *own, _texts(cells), entry, strict=True)))

    def _use_refund_columns(self, cells: "_Cells", kind: list[str]) -> None:
        """A refund's row carries its payment's ids too, and must not be taken for the payment."""
        refunds = set(filter(self.layout.uses_refund_columns, set(kind)))
        for field in REFUND_FIELDS if refunds else ():
            if (field in cells or f"refund_{field}" in cells) and self.sets_refunds_apart(field):
                choices = zip(kind, cells[f"refund_{field}"], cells[field], strict=True)
                cells[field] = [refund if name in refunds else payment for name, refund, payment in choices]
                cells.columns.setdefault(field, self.columns.get(f"refund_{field}", 0))

    def _ids(self, cells: "_Cells", field: str) -> list[str]:
        if field not in cells:
            return cells.blank
        ids = cells.read(field, self.ids[field].column)
        if self.layout.blank:
            ids = ["" if text == self.layout.blank else text for text in ids]
        return ids if self.header.table.separator else list(map(str, ids))

    def _money(self, cells: "_Cells", kind: list[str]) -> tuple[list[int | None], list[str], list[str]]:
        """Each row's signed amount, its currency and its direction."""
        currency = cells.read("currency", partial(convert_repeating, parse_currency))
        amount: list[int | None] = [None] * len(kind)
        for field in ("amount", "credit", "debit"):
            if field in cells:
                values, currency = cells.read(field, partial(self.amounts.column, currencies=currency))
                amount = values if field != "debit" else list(map(_less_debit, amount, values))
        is_signed = self.layout.signed or "debit" in cells or "credit" in cells
        stated = [IN if is_signed else ""] * len(kind)
        if "direction" in cells:
            stated = cells.read("direction", lambda column: convert(_direction, column, amount))
            amount = list(map(self._as_directed, amount, stated, cells.numbers))
        if outgoing := {name for name in set(kind) if is_among(name, self.layout.outgoing)}:
            stated = [OUT if name in outgoing else way for name, way in zip(kind, stated, strict=True)]
        if OUT in stated:
            pairs = zip(amount, stated, strict=True)
            amount = [-abs(value) if value and way == OUT else value for value, way in pairs]
        if self.options.reverse_signs:
            amount, stated = [value and -value for value in amount], [IN] * len(kind)
        pairs = zip(amount, stated, strict=True)
        return amount, currency, [(OUT if value < 0 else way) if value else "" for value, way in pairs]

    def _as_directed(self, amount: int | None, direction: str, number: int) -> int | None:
        """A card's statement gives money that came in as a negative credit."""
        if not amount or amount > 0 or direction != IN:
            return amount
        note = _("Row %(row)s is negative, but says that the money came in. It was read so.", row=number)
        self.notes.about_row(note)
        return -amount

    def _own_money(self, cells: "_Cells", settled: list[int | None]) -> tuple[list[int | None], list[str]]:
        if "own_amount" not in cells or "own_currency" not in cells:
            return [None] * len(settled), cells.blank
        currency = cells.read("own_currency", partial(convert_repeating, parse_currency))
        # A fee has a figure there with more decimals than money has, or with no currency.
        own = list(map(self._own_amount, cells["own_amount"], currency, settled))
        return own, [code if value is not None else "" for value, code in zip(own, currency, strict=True)]

    def _own_amount(self, text: str, currency: str, settled: int | None) -> int | None:
        try:
            value = self.amounts.parse(text, currency)[0] if currency else None
        except Unreadable:
            return None
        return value and (-abs(value) if (settled or 0) < 0 else abs(value))

    def _times(self, cells: "_Cells") -> list[float | None]:
        if "date" not in cells:
            return [None] * len(cells.blank)
        if "time" in cells:
            cells["date"] = list(map(_with_time, cells["date"], cells["time"]))
        return cells.read("date", lambda column: self.dates.column(column, cells.get("timezone")))

    def _meanings(self, status: list[str], kind: list[str], category: list[str]) -> list[str]:
        if "status" in self.columns:
            meaning = convert_repeating(lambda name: self.meanings.get(word(name), statuses.UNCLEAR), status)
        else:
            meaning = [statuses.DONE] * len(status)  # A ledger lists only what happened.
        if failures := {name for name in set(kind) if is_among(name, self.layout.failures)}:
            pairs = zip(kind, meaning, strict=True)
            meaning = [statuses.FAILED if name in failures else its for name, its in pairs]
        if not self.is_plain and not {FEE, TRANSFER}.isdisjoint(category):
            rows = zip(category, kind, meaning, strict=True)
            meaning = [
                statuses.OTHER if about in (FEE, TRANSFER) and name not in failures else its
                for about, name, its in rows
            ]
        if len(self.unclear) < 20 and statuses.UNCLEAR in meaning:
            pairs = zip(status, meaning, strict=True)
            self.unclear |= {name for name, its in pairs if its == statuses.UNCLEAR and name}
        return meaning


class _Cells(dict[str, list[str]]):
    """A batch's columns, by field. A field that the file lacks is blank."""

    def __init__(self, rows: Rows, numbers: Sequence[int], header: Header, columns: dict[str, int]) -> None:
        super().__init__({field: list(map(itemgetter(index), rows)) for field, index in columns.items()})
        self.numbers, self.header, self.columns = numbers, header, dict(columns)
        self.blank = [""] * len(rows)

    def __missing__(self, field: str) -> list[str]:
        return self.blank

    def read(self, field: str, parse: Callable[[list[str]], T]) -> T:
        try:
            return parse(self[field])
        except Unreadable as problem:
            raise problem.at(self.numbers[problem.row or 0], self.header.names[self.columns[field]]) from None


def _label(text: str) -> str:
    return quoted(text) if len(text) > 200 else str(tidy(text))


def _texts(cells: _Cells) -> list[str]:
    columns = [cells[field] for field in TEXT_FIELDS if field in cells]
    texts = map(" ".join, zip(*columns, strict=True))
    return [text.replace("\0", "").strip()[:MAX_TEXT] for text in texts] if columns else cells.blank


def _direction(text: str, amount: int | None) -> str:
    way = DIRECTIONS.get(word(text)) if text.strip() not in ("+", "-") else IN if "+" in text else OUT
    if way is None and (amount or 0) > 0:
        cause = _("%(cell)s does not say whether the money came in or went out.", cell=quoted(text))
        raise Unreadable(cause, option="columns")
    return way or ""


def _less_debit(credit: int | None, debit: int | None) -> int | None:
    # Some exports write debits as negative numbers. They are debits all the same.
    return credit if debit is None else (credit or 0) - abs(debit)


def _with_time(day: str, time: str) -> str:
    if time[2:3] == ":" and len(time) <= 11 and ":" not in day:  # The usual case.
        return f"{day} {time}"
    if not time.strip():
        return day
    if re.fullmatch(r"\d{5,6}", time := time.strip()):  # 091500, which a spreadsheet shortens.
        time = f"{time[:-4]}:{time[-4:-2]}:{time[-2:]}"
    if ":" in day:  # A spreadsheet may write a date alone as its midnight.
        day = re.sub(r"[ T](?:0?0:00(?::00(?:\.0+)?)?|12:00(?::00)? AM)$", "", day.strip())
    if re.search(r"\d{4}", time) and ":" in time and re.search("[-/年]", time[:5]):
        return time  # It has the date too.
    return day if ":" in day else f"{day} {time}"
