"""Streams a statement as batches of rows. Each batch is parsed a column at a time, which is quicker."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import takewhile
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from reconcile.core.reasons import _
from reconcile.money import to_major
from reconcile.tabular import categories, layouts, statuses
from reconcile.tabular.amounts import Amounts
from reconcile.tabular.categories import IN, OUT
from reconcile.tabular.cells import convert_repeating, tidy, word
from reconcile.tabular.columns import choose_columns, layout_of
from reconcile.tabular.currencies import parse_currency
from reconcile.tabular.dates import Dates, to_iso
from reconcile.tabular.headers import find_header, split_currency
from reconcile.tabular.identifiers import Identifiers
from reconcile.tabular.options import Limits, Options
from reconcile.tabular.problems import Notes, Unreadable, quoted
from reconcile.tabular.row_filter import RowFilter
from reconcile.tabular.tables import TOP_ROWS, Rows, open_tables

T = TypeVar("T")
MAX_TOTALS = 50
_IDS = ("reference", "provider_ref", "second_reference", "refund_reference", "refund_provider_ref")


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


class Reader:
    """Finds the header at once, and reads the rows when iterated, once. Either may raise `Unreadable`.

    `saved` gives the choices that were made earlier for a header's signature.
    """

    def __init__(
        self,
        path: Path,
        options: Options | None = None,
        limits: Limits | None = None,
        saved: Callable[[str], dict[str, Any]] | None = None,
    ) -> None:
        self.options, self.limits, self.notes = options or Options(), limits or Limits(), Notes()
        self.header = find_header(open_tables(path, self.options, self.limits), self.options)
        if saved and (merged := self.options.over(saved(self.header.signature))) != self.options:
            self.options = merged
            self.notes.add(_("The choices saved for files with these headers were used."))
        self.table = self.header.table
        self.layout = layout_of(self.header)
        self.columns: dict[str, int] = {}
        self.rows = 0
        self.unclear: set[str] = set()  # Some of the statuses whose meaning is not known.
        self.totals: Counter[str] = Counter()
        self.stated_totals: dict[str, int] = {}  # What the file's own total rows say.
        self.may_be_minor_units = False  # Every amount is a whole number, and nothing says of which unit.

    @property
    def title(self) -> str:
        return _("Mapped columns") if self.is_plain and self.options.columns else self.layout.title

    @property
    def is_plain(self) -> bool:
        return self.layout is layouts.PLAIN

    @property
    def has_amounts(self) -> bool:
        return bool(self.row_filter.amounts)

    @property
    def has_statuses(self) -> bool:
        """A provider's ledger has no such column, but tells a failure by the kind of its row."""
        return "status" in self.columns or ("kind" in self.columns and not self.is_plain)

    def heading(self, field: str) -> str:
        return self.header.words[self.columns[field]] if field in self.columns else ""

    def has_own_reference(self, kind: str) -> bool | None:
        """Whether a refund or dispute bears its own reference, or its payment's. None if that is open."""
        if self.layout.kind_is(self.layout.refunds, kind) and self._sets_refunds_apart("reference"):
            return True
        heading = self.heading("reference")
        return True if heading.startswith("refund") else False if heading.startswith("payment") else None

    def _sets_refunds_apart(self, field: str) -> bool:
        return f"refund_{field}" in self.columns or self.layout is layouts.ADYEN

    def __iter__(self) -> Iterator[list[Row]]:
        self._prepare()
        # The count of lines is only a hint, but it lets a file that is far too long fail before any work.
        if self.table.separator and self.table.size > self.limits.max_rows + TOP_ROWS:
            self._check_rows(sum(sum(map(any, rows)) for rows, _ in self._raw()) - TOP_ROWS)
        for raw, first in self._raw():
            rows, numbers = self.row_filter.data(raw, first)
            # A file in several currencies ends with a total for each.
            totals = takewhile(self.row_filter.is_bare_amount, reversed(rows[-MAX_TOTALS:]))
            end = len(rows) - len(list(totals))
            if end:
                yield self._counted(self._convert(rows[:end], numbers[:end]))
            for total, number in zip(rows[end:], numbers[end:], strict=True):
                yield from self._unless_total(self._convert([total], [number])[0])
        self._compare_stated_totals()

    def _prepare(self) -> None:
        options, notes, encoding = self.options, self.notes, self.table.encoding
        self.columns = choose_columns(self.header, options, notes)
        self.row_filter = RowFilter(self.header, self.columns, notes)
        money = [self.header.names[index] for index in sorted(self.row_filter.amounts)]
        self.amounts = Amounts(
            decimal_mark=options.decimal_mark,
            currency=next((split_currency(name)[1] for name in money), "") or options.currency,
            minor_units=options.minor_units or any(re.search("minor|cents", word(name)) for name in money),
            separator=self.table.separator,
            survey=lambda: self._survey("amount", "debit", "credit"),
            notes=notes,
        )
        self.dates = Dates(
            date_order=options.date_order,
            timezone=options.timezone,
            stated_zone=self.header.stated_zone(self.columns),
            survey=lambda: self._survey("date"),
            notes=notes,
        )
        unsure = encoding.name if encoding.doubtful else ""
        id_reader = partial(Identifiers, exact=options.exact_ids, unsure_encoding=unsure, notes=notes)
        self.ids = {field: id_reader() for field in _IDS if field in self.columns}
        self.meanings = statuses.MEANINGS | {word(name): to for name, to in options.statuses.items()}
        if encoding.guessed:
            notes.add(_("The file is not UTF-8. It was read as %(encoding)s.", encoding=encoding.name))
        if any(cell.strip() for row in self.header.above for cell in row):
            number = self.header.row
            notes.add(_("The header is in row %(row)s. What is above it was not read as data.", row=number))

    def _raw(self) -> Iterator[tuple[Rows, int]]:
        """The rows below the header, with the number of each batch's first."""
        first = 1
        with closing(self.table.batches()) as batches:
            for rows in batches:
                skip = max(0, self.header.row + 1 - first)
                if len(rows) > skip:
                    yield rows[skip:], first + skip
                first += len(rows)

    def _survey(self, *fields: str) -> Iterator[str]:
        indexes = [self.columns[field] for field in fields if field in self.columns]
        for rows, _first in self._raw():
            yield from dict.fromkeys(row[index] for row in rows for index in indexes if index < len(row))

    def _convert(self, rows: Rows, numbers: Sequence[int]) -> list[Row]:
        blank = [""] * len(rows)
        cells = {field: list(map(itemgetter(index), rows)) for field, index in self.columns.items()}

        def read(field: str, parse: Callable[[list[str]], T]) -> T:
            try:
                return parse(cells.get(field, blank))
            except Unreadable as problem:
                raise problem.at(numbers[problem.row or 0], self.header.names[self.columns[field]]) from None

        status, kind = (convert_repeating(_label, cells.get(field, blank)) for field in ("status", "kind"))
        currency = read("currency", lambda column: convert_repeating(parse_currency, column))
        amount: list[int | None] = [None] * len(rows)
        for field in ("amount", "credit", "debit"):
            if field in cells:
                values, currency = read(field, lambda column: self.amounts.column(column, currency))  # noqa: B023
                amount = values if field != "debit" else list(map(_less_debit, amount, values))
        if self.options.reverse_signs:
            amount = [value and -value for value in amount]
        at: list[float | None] = [None] * len(rows)
        if "date" in cells:
            if "time" in cells:
                cells["date"] = list(map(_with_time, cells["date"], cells["time"]))
            at = read("date", lambda column: self.dates.column(column, cells.get("timezone")))
        ids = {field: read(field, reader.column) for field, reader in self.ids.items()}
        reference, provider_ref = self._own_ids(ids, kind, blank)
        second = ids.get("second_reference", blank)
        meaning = self._meanings(status, kind)
        columns = (numbers, reference, provider_ref, status, amount, currency, at, meaning, kind, second)
        category = convert_repeating(self._category, kind)
        direction = [
            OUT if (value or 0) < 0 else "" if self.is_plain or not value else IN for value in amount
        ]
        return list(map(Row, *columns, category, direction))

    def _category(self, kind: str) -> str:
        layout = self.layout
        patterns = {
            categories.REVERSAL: layout.reversals or "revers",
            categories.DISPUTE: "dispute|chargeback",
            categories.REFUND: "refund",
            categories.FEE: "fee$",
            categories.TRANSFER: layout.bookkeeping,
        }
        known = (name for name, pattern in patterns.items() if layout.kind_is(pattern, kind))
        return next(known, "" if self.is_plain else categories.PAYMENT)

    def _own_ids(self, ids: dict[str, list[str]], kind: list[str], blank: list[str]) -> list[list[str]]:
        """A refund's row carries its payment's ids too, and must not be taken for the payment."""
        refunds = self._kinds(self.layout.refunds, kind)
        own = []
        for field in ("reference", "provider_ref"):
            column = ids.get(field, blank)
            if refunds and self._sets_refunds_apart(field):
                choices = zip(kind, ids.get(f"refund_{field}", blank), column, strict=True)
                column = [refund if name in refunds else payment for name, refund, payment in choices]
            if second := ids.get(f"second_{field}"):
                column = [one or other for one, other in zip(column, second, strict=True)]
            own.append(column if self.table.separator else list(map(str, column)))
        return own

    def _kinds(self, pattern: str, kind: list[str]) -> set[str]:
        return {name for name in set(kind) if self.layout.kind_is(pattern, name)}

    def _meanings(self, status: list[str], kind: list[str]) -> list[str]:
        if "status" in self.columns:
            meaning = convert_repeating(lambda name: self.meanings.get(word(name), statuses.UNCLEAR), status)
        else:
            meaning = [statuses.DONE] * len(status)  # A ledger lists only what happened.
        by_kind = dict.fromkeys(self._kinds(self.layout.bookkeeping, kind), statuses.OTHER)
        by_kind |= dict.fromkeys(self._kinds(self.layout.reversals, kind), statuses.FAILED)
        if by_kind:
            meaning = [by_kind.get(*pair) for pair in zip(kind, meaning, strict=True)]
        if len(self.unclear) < 20 and statuses.UNCLEAR in meaning:
            pairs = zip(status, meaning, strict=True)
            self.unclear |= {name for name, its in pairs if its == statuses.UNCLEAR and name}
        return meaning

    def _counted(self, rows: list[Row]) -> list[Row]:
        self.rows += len(rows)
        self._check_rows(self.rows)
        for row in rows:
            if row.currency:
                self.totals[row.currency] += row.amount or 0
        return rows

    def _check_rows(self, count: int) -> None:
        if count > self.limits.max_rows:
            limit = f"{self.limits.max_rows:,}"
            cause = _("The file has more than %(limit)s rows. Export a shorter period.", limit=limit)
            raise Unreadable(cause)

    def _unless_total(self, row: Row) -> Iterator[list[Row]]:
        if self.rows and row.amount == self.totals.get(row.currency):
            note = _("Row %(row)s is the sum of the rows above it, so it was not read as data.", row=row.row)
            self.notes.add(note)
        else:
            yield self._counted([row])

    def _compare_stated_totals(self) -> None:
        """A total at the foot of the file shows whether rows were lost after it was made."""
        last = {}
        only = next(iter(self.totals)) if len(self.totals) == 1 else ""
        for number, row in self.row_filter.totals if "amount" in self.columns else ():
            try:
                currency = parse_currency(row[self.columns["currency"]]) if "currency" in self.columns else ""
                stated, currency = self.amounts.parse(row[self.columns["amount"]], currency or only)
            except Unreadable:
                continue  # A sum across currencies, or a count: nothing to compare with.
            if stated is not None and not any(word(cell).startswith(("sub", "zwischen")) for cell in row):
                last[currency] = number, stated
        for currency, (number, stated) in last.items():
            self.stated_totals[currency] = stated
            if stated != self.totals[currency]:
                note = _(
                    "Row %(row)s gives a total of %(stated)s %(currency)s, but the rows add up to "
                    "%(sum)s. Rows may be missing.",
                    row=number,
                    stated=to_major(stated, currency),
                    currency=currency,
                    sum=to_major(self.totals[currency], currency),
                )
                self.notes.add(note)


def _label(text: str) -> str:
    return quoted(text) if len(text) > 200 else str(tidy(text))


def _less_debit(credit: int | None, debit: int | None) -> int | None:
    # Some exports write debits as negative numbers. They are debits all the same.
    return credit if debit is None else (credit or 0) - abs(debit)


def _with_time(day: str, time: str) -> str:
    if not time.strip():
        return day
    if ":" in day:  # A spreadsheet may write a date alone as its midnight.
        day = re.sub(r"[ T](?:0?0:00(?::00(?:\.0+)?)?|12:00(?::00)? AM)$", "", day.strip())
    return day if ":" in day else f"{day} {time}"
