"""Separates the data from what surrounds it: blank rows, totals, balances, footers and repeated headers."""

import re
from collections.abc import Sequence
from operator import itemgetter

from reconcile.core.reasons import _
from reconcile.tabular.cells import word
from reconcile.tabular.columns import TEXT_FIELDS
from reconcile.tabular.headers import Header
from reconcile.tabular.layouts import words
from reconcile.tabular.problems import Notes, Unreadable, quoted
from reconcile.tabular.tables import Rows

_LABELS = (
    "total totals subtotal sum summe gesamt gesamtsumme zwischensumme totaal totale totaux итого"
    " 合計 合计 总计 小计"
)
_LABEL = rf"(?i:(?:grand |sub-|net |[一-龥]{{1,6}}(?=[合总小]计))?(?:{'|'.join(_LABELS.split())}))"
_TOTAL = re.compile(rf"\W*(?:[A-Z]{{3}} )?{_LABEL}(?:[ :(].*|\W*)")
_COUNT = re.compile(r"\(?(?:[^\W\d]+: )?\d[\d,.]*(?: [^\W\d]+)?\)?")  # "2 rows", "Count: 2"
_QUALIFIED = re.compile(rf"(?:[A-Z]{{3}} )?{_LABEL}(?::? (?:[A-Z]{{3}}|\(.*\)))?:?")  # "Total EUR"
_BALANCE = re.compile(
    r"\W*(?:(?:opening|closing|starting|beginning|ending|previous|new|account|ancien|nouveau) )?"
    r"(?:balance|(?:anfangs|end|begin|eind)?saldo|solde|(?:alter |neuer )?kontostand|(?:期初|期末)?余额)"
    r"(?: (?:at|as|on|brought|carried|forward|au|am|vom|per|inicial|final|initial|anterior)\b.*|[\W\d]*)",
    re.IGNORECASE,
)
_SPELLINGS = frozenset(
    case(label) + end
    for label in (*_LABELS.split(), "grand total")
    for case in (str.lower, str.upper, str.title, str.capitalize)
    for end in ("", ":")
)


def _is_unit(cell: str) -> bool:
    return bool(re.fullmatch(r"[^\w]{1,3}|[A-Z]{3}|[(\[]\D*[)\]]", cell.strip()))


class RowFilter:
    def __init__(self, header: Header, columns: dict[str, int], notes: Notes) -> None:
        self.header = header
        self.notes = notes
        self.width = len(header.names)
        vital = [index for field, index in columns.items() if field not in TEXT_FIELDS]
        self.needed = max(vital or columns.values()) + 1
        self.date = columns.get("date")
        self.ids = [columns[field] for field in ("reference", "provider_ref") if field in columns]
        self.amounts = {columns[field] for field in ("amount", "debit", "credit") if field in columns}
        self.status = columns.get("status")
        self.fields = len(columns)
        self.read = set(columns.values())
        self.text = columns.get("text") if header.layout.is_plain else None
        only = {word(name): value for name, value in header.layout.only.items()}
        self.only = {index: only[name] for index, name in enumerate(header.words) if name in only}
        self.totals: list[tuple[int, list[str]]] = []
        self.summary: tuple[int, str, str] | None = None  # Its row's number, credit and debit.
        self._summary_header: list[str] = []

    def data(self, rows: Rows, first: int) -> tuple[Rows, Sequence[int]]:
        """The rows that hold data, with their numbers in the file."""
        if self.header.is_from_bank or self._all_data(rows):
            return rows, range(first, first + len(rows))
        kept = [(number, row) for number, row in enumerate(rows, first) if self._keep(row, number)]
        return [row for _, row in kept], [number for number, _ in kept]

    def _all_data(self, rows: Rows) -> bool:
        """The usual batch, in which every row is whole and dated, needs no look at each row."""
        if self.date is None or set(map(len, rows)) != {self.width}:
            return False
        if self._summary_header or any(row[at] != value for at, value in self.only.items() for row in rows):
            return False
        if self.text is not None:
            unnamed = (row for row in rows if not self.ids or not row[self.ids[-1]])
            if any(_BALANCE.fullmatch(row[self.text].strip()) for row in unnamed):
                return False
        dates = list(map(itemgetter(self.date), rows))
        dated = min(dates)[:1].isdecimal() and max(dates)[:1] <= "9"
        return dated and _SPELLINGS.isdisjoint(map(itemgetter(0), rows))

    def _keep(self, row: list[str], number: int) -> bool:
        filled = [cell for cell in row if cell.strip(" \t\xa0\x00\x1a")]
        if not filled:
            return False
        count = len(row)
        row.extend([""] * (self.width - count))
        if self._is_footer(row, filled):
            note = _("Row %(row)s is a balance or a summary, so it was not read as data.", row=number)
            self.notes.about_row(note)
            self._read_summary(row, number)
            return False
        if _TOTAL.fullmatch(filled[0]) and self._is_total(row, filled[0]):
            self.notes.about_row(_("Row %(row)s is a total, so it was not read as data.", row=number))
            self.totals = [*self.totals[-50:], (number, row)]
            return False
        names = self.header.names
        if word(row[self.needed - 1]) == word(names[self.needed - 1]) and self._is_header(row):
            self.notes.about_row(_("Row %(row)s repeats the header, so it was not read as data.", row=number))
            return False
        if self._is_remark(row, filled, count):
            cell = quoted(filled[0])
            note = _("Row %(row)s holds only %(cell)s, so it was not read as data.", row=number, cell=cell)
            if len(filled) > 1:
                note = _("Row %(row)s, which begins %(cell)s, was taken for a remark.", row=number, cell=cell)
            self.notes.about_row(note)
            return False
        if number == self.header.row + 1 and self.date is not None and all(map(_is_unit, filled)):
            self.notes.about_row(_("Row %(row)s holds only units, so it was not read as data.", row=number))
            return False
        if not self.header.table.separator:
            return True  # The cells of a sheet cannot slip into the next column.
        sizes = {"count": count, "width": self.width}
        if any(cell.strip() for cell in row[self.width :]):
            cause = _(
                "The row has %(count)s cells and the header has %(width)s. A cell that holds "
                "%(separator)s must be in quotation marks.",
                **sizes,
                separator=repr(self.header.table.separator),
            )
            raise Unreadable(cause).at(number)
        if count < self.needed:
            cause = _("The row ends after %(count)s of %(width)s cells. The file may be cut short.", **sizes)
            raise Unreadable(cause).at(number, names[count])
        if any(names[count:]):
            note = _("Row %(row)s ends after %(count)s of %(width)s cells.", row=number, **sizes)
            self.notes.about_row(note)
        return True

    def _is_remark(self, row: list[str], filled: list[str], count: int) -> bool:
        if self.fields <= 2:
            return False
        if len(filled) == 1 and re.match(r"``|#|[-=_]{3}|[^\W\d]{2,}:? \S", filled[0]):
            return True
        if count < self.needed:  # Its commas have split a comment.
            return bool(re.match(r"#[^\W\d]+[:：]", row[0]))
        return not any(row[index].strip() for index in self.read)

    def _is_footer(self, row: list[str], filled: list[str]) -> bool:
        if self.only:
            return any(word(row[index]) != word(value) for index, value in self.only.items())
        if self._summary_header or self._names_a_summary(row):
            return True
        ids = [cell for index in self.ids if (cell := row[index].strip())]
        if any(not _BALANCE.fullmatch(cell) or " " not in cell for cell in ids):  # "balance-12" is an id.
            return False
        labels = [filled[0], *(row[index] for index in (self.date, self.text) if index is not None)]
        return any(_BALANCE.fullmatch(label.strip()) for label in labels)

    def _names_a_summary(self, row: list[str]) -> bool:
        listed = "|".join(self.header.layout.summary.values())
        is_named = bool(listed) and not row[0][:1].isdecimal() and not self._is_header(row)
        return is_named and not set(words(listed)).isdisjoint(map(word, row))

    def _read_summary(self, row: list[str], number: int) -> None:
        """The summary is a row of names and a row of figures."""
        if not self._summary_header:
            self._summary_header = list(map(word, row)) if self._names_a_summary(row) else []
            return
        figures, self._summary_header = dict(zip(self._summary_header, row, strict=False)), []
        sides = (words(self.header.layout.summary.get(side, "")) for side in ("credit", "debit"))
        credit, debit = (next((figures[name] for name in names if name in figures), "") for names in sides)
        self.summary = number, credit, debit

    def _is_header(self, row: list[str]) -> bool:
        return list(map(word, row[: self.width])) == list(map(word, self.header.names))

    def _is_total(self, row: list[str], label: str) -> bool:
        """A customer may be called Total, so the row must also lack what data has."""
        status = "" if self.status is None or row[self.status] == label else row[self.status].strip()
        ids = [row[index].strip() for index in self.ids if row[index] != label]
        if self.date is not None and (row[self.date] == label or not row[self.date].strip()):
            words = [cell for cell in (status, *ids) if re.search(r"[^\W\d]", cell)]
            return all(map(_COUNT.fullmatch, words))
        others = [cell for cell in (status, *ids) if cell and not (" " in cell and _COUNT.fullmatch(cell))]
        return bool(_QUALIFIED.fullmatch(label.strip())) and not others

    def is_bare_amount(self, row: list[str]) -> bool:
        """Whether the row has figures and nothing else, as a total without a label has."""
        named = [index for index in (*self.ids, self.date, self.status) if index is not None]
        return not any(row[index].strip() for index in named) and any(row[index] for index in self.amounts)
