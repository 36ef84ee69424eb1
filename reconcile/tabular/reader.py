"""Streams a statement as batches of rows, and checks them against the file's own totals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any

from reconcile.core.reasons import _
from reconcile.money import to_major
from reconcile.tabular.banks import BankTable
from reconcile.tabular.cells import word
from reconcile.tabular.columns import choose_columns
from reconcile.tabular.currencies import parse_currency
from reconcile.tabular.files import open_statement
from reconcile.tabular.headers import find_header
from reconcile.tabular.layouts import Layout
from reconcile.tabular.options import Limits, Options
from reconcile.tabular.problems import Notes, Unreadable, quoted
from reconcile.tabular.row_filter import RowFilter
from reconcile.tabular.rows import Row, RowParser
from reconcile.tabular.tables import TOP_ROWS, Rows

MAX_TOTALS = 50
MAX_LINES_TO_A_ROW = 4  # On average, counting blank ones.


class Reader:
    """Finds the header at once, and reads the rows when iterated, once. Either may raise `Unreadable`.

    `saved` gives the choices that were made earlier for a header's signature. `layouts` are the host's own.
    """

    def __init__(
        self,
        path: Path,
        options: Options | None = None,
        limits: Limits | None = None,
        saved: Callable[[str], dict[str, Any]] | None = None,
        layouts: Sequence[Layout] = (),
    ) -> None:
        self.options, self.limits, self.notes = options or Options(), limits or Limits(), Notes()
        self.header = find_header(open_statement(path, self.options, self.limits), self.options, layouts)
        if saved and (merged := self.options.over(saved(self.header.signature))) != self.options:
            self.options = merged
            self.notes.add(_("The choices saved for files with these headers were used."))
        self.table = self.header.table
        self.layout = self.header.layout
        self.columns: dict[str, int] = {}
        self.rows = 0
        self.unclear: set[str] = set()  # Some of the statuses whose meaning is not known.
        self.totals: Counter[str] = Counter()
        self.stated_totals: dict[str, int] = {}  # What the file's own totals or balances say.
        self.may_be_minor_units = False  # Every amount is a whole number, and nothing says of which unit.

    @property
    def title(self) -> str:
        return _("Mapped columns") if self.is_plain and self.options.columns else self.layout.title

    @property
    def is_plain(self) -> bool:
        return self.layout.is_plain

    @property
    def can_be_matched(self) -> bool:
        return bool(self.ids) or "text" in self.columns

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
        if self.layout.uses_refund_columns(kind) and self._parser.sets_refunds_apart("reference"):
            return True
        heading = self.heading("reference")
        return True if heading.startswith("refund") else False if heading.startswith("payment") else None

    def __iter__(self) -> Iterator[list[Row]]:
        self._prepare()
        # The count of lines is only a hint, but it lets a file that is far too long fail before any work.
        if self.table.separator and self.table.size > self.limits.max_rows + TOP_ROWS:
            self._check_rows(self.table.size // MAX_LINES_TO_A_ROW - TOP_ROWS)
            for count in accumulate(sum(map(any, rows)) for rows, _first in self._raw()):
                self._check_rows(count - TOP_ROWS)
        for raw, first in self._raw():
            rows, numbers = self.row_filter.data(raw, first)
            # A file in several currencies ends with a total for each.
            totals = takewhile(self.row_filter.is_bare_amount, reversed(rows[-MAX_TOTALS:]))
            end = len(rows) - len(list(totals))
            if end:
                yield self._counted(self._parser.parse(rows[:end], numbers[:end]))
            for total, number in zip(rows[end:], numbers[end:], strict=True):
                yield from self._unless_total(self._parser.parse([total], [number])[0])
        self._note_doubtful_amounts()
        self._compare_stated_totals()
        if isinstance(self.table, BankTable):
            self._compare_balances(self.table)

    def _prepare(self) -> None:
        notes, encoding = self.notes, self.table.encoding
        self.columns = choose_columns(self.header, self.options, notes)
        self.row_filter = RowFilter(self.header, self.columns, notes)
        self._parser = parser = RowParser(self.header, self.columns, self.options, notes, self._survey)
        self.amounts, self.dates, self.ids = parser.amounts, parser.dates, parser.ids
        self.unclear = parser.unclear
        if encoding.guessed:
            notes.add(_("The file is not UTF-8. It was read as %(encoding)s.", encoding=encoding.name))
        if self.header.has_names and any(cell.strip() for row in self.header.above for cell in row):
            number = self.header.row
            notes.add(_("The header is in row %(row)s. What is above it was not read as data.", row=number))

    def _raw(self) -> Iterator[tuple[Rows, int]]:
        """The rows below the header, with the number of each batch's first."""
        first = 1
        with closing(self.table.batches()) as batches:
            for rows in batches:
                skip = max(0, self.header.row + 1 - first)
                if len(rows) > skip:
                    yield self.header.without_backticks(rows[skip:]), first + skip
                first += len(rows)

    def _survey(self, *fields: str) -> Iterator[str]:
        indexes = [self.columns[field] for field in fields if field in self.columns]
        for rows, _first in self._raw():
            yield from dict.fromkeys(row[index] for row in rows for index in indexes if index < len(row))

    def _counted(self, rows: list[Row]) -> list[Row]:
        self.rows += len(rows)
        self._check_rows(self.rows)
        totals: defaultdict[str, int] = defaultdict(int)  # It is quicker than a Counter.
        for row in rows:
            totals[row.currency] += row.amount or 0
        self.totals.update({currency: total for currency, total in totals.items() if currency})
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

    def _note_doubtful_amounts(self) -> None:
        if self.is_plain and self.rows and "amount" in self.columns and not self.amounts.has_any:
            name = quoted(self.header.names[self.columns["amount"]])
            self.notes.add(_("The column %(name)s was read as the amount, but it is empty.", name=name))
        self.may_be_minor_units = self.is_plain and self.amounts.are_all_whole
        if self.may_be_minor_units:
            note = _(
                "Every amount is a whole number, so 1250 was read as 1,250.00. "
                "If it means 12.50, choose minor units."
            )
            self.notes.add(note)

    def _compare_stated_totals(self) -> None:
        """A total at the foot of the file shows whether rows were lost after it was made."""
        for currency, (number, stated) in dict(self._totals_at_foot()).items():
            self.stated_totals[currency] = -stated if self.options.reverse_signs else stated
            if self.stated_totals[currency] != self.totals[currency]:
                note = _(
                    "Row %(row)s gives a total of %(stated)s %(currency)s, but the rows add up to "
                    "%(sum)s. Rows may be missing.",
                    row=number,
                    stated=to_major(self.stated_totals[currency], currency),
                    currency=currency,
                    sum=to_major(self.totals[currency], currency),
                )
                self.notes.add(note)

    def _totals_at_foot(self) -> Iterator[tuple[str, tuple[int, int]]]:
        """Each total's currency, with its row's number and its amount."""
        only = next(iter(self.totals)) if len(self.totals) == 1 else ""
        for number, row in self.row_filter.totals if "amount" in self.columns else ():
            with suppress(Unreadable):  # A sum across currencies, or a count: nothing to compare with.
                currency = parse_currency(row[self.columns["currency"]]) if "currency" in self.columns else ""
                stated, currency = self.amounts.parse(row[self.columns["amount"]], currency or only)
                if stated is not None and not any(word(cell).startswith(("sub", "zwischen")) for cell in row):
                    yield currency, (number, stated)
        if summary := self.row_filter.summary:
            number, *sides = summary
            currency = only or self.layout.currency
            credit, debit = (self.amounts.parse(cell, currency)[0] for cell in sides)
            yield currency, (number, (credit or 0) - abs(debit or 0))

    def _compare_balances(self, table: BankTable) -> None:
        for currency, gap in table.unexplained().items():
            self.stated_totals[currency] = self.totals[currency] + gap
            note = _(
                "The rows do not lead from the opening balance to the closing one. They are out by "
                "%(amount)s %(currency)s, so rows may be missing.",
                amount=to_major(abs(gap), currency),
                currency=currency,
            )
            self.notes.add(note)
