"""The sheets of an XLSX or XLS file, as rows of text."""

import io
import re
import warnings
import zipfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import openpyxl
import xlrd

from reconcile.core.reasons import _
from reconcile.tabular import markup
from reconcile.tabular.cells import Number
from reconcile.tabular.encodings import Encoding
from reconcile.tabular.problems import Unreadable, quoted
from reconcile.tabular.tables import BATCH_ROWS, TOP_ROWS, Rows

MAX_SHEET_ROWS = 2**20  # Excel's own limit
MAX_CELLS = 30_000_000  # Counting the empty ones to the left of each, which take no room in the file.


def open_sheets(path: Path, chosen: str) -> list["Sheet"]:
    _check_parts(path)
    with _opened(path) as book:
        _check_chosen(chosen, [sheet.title for sheet in book.worksheets])
        return [
            Sheet(path, sheet.title, sheet.max_row or 0, list(islice(_rows(sheet), TOP_ROWS)))
            for sheet in book.worksheets
            if (sheet.title == chosen if chosen else sheet.sheet_state == "visible")
        ]


def open_old_sheets(path: Path, chosen: str) -> list["OldSheet"]:
    """The format has at most 65,536 rows to a sheet, and its library reads them all at once."""
    with _damage_reported():
        book = xlrd.open_workbook(path, logfile=io.StringIO(), ragged_rows=True)
    _check_chosen(chosen, book.sheet_names())
    return [
        OldSheet(sheet, sheet.name, sheet.nrows)
        for sheet in book.sheets()
        if (sheet.name == chosen if chosen else not sheet.visibility)
    ]


def _check_chosen(chosen: str, names: list[str]) -> None:
    if chosen and chosen not in names:
        cause = _("There is no sheet named %(name)s.", name=quoted(chosen))
        raise Unreadable(cause, option="sheet", choices=names)


def _check_parts(path: Path) -> None:
    """openpyxl builds a tree of whatever is not a row or a text, however deep or wide it is."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            # It does not read the parts that are left out here, and reports damage to the others itself.
            if not re.search("calcChain|pivotCache|externalLink", name):
                with archive.open(name) as part, suppress(ExpatError):
                    markup.check(part, ("row", "si"))


@dataclass
class OldSheet:
    cells: Any
    sheet: str
    size: int
    separator: str = ""
    encoding: Encoding = Encoding("utf-8")  # noqa: RUF009

    def top(self) -> Rows:
        return next(self.batches(), [])[:TOP_ROWS]

    def batches(self) -> Generator[Rows, None, None]:
        rows = (_texts(map(self._value, row)) for row in self.cells.get_rows())
        with _damage_reported():
            while batch := list(islice(rows, BATCH_ROWS)):
                yield batch

    def _value(self, cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, self.cells.book.datemode)
            return moment.time() if cell.value < 1 else moment
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value


@dataclass
class Sheet:
    path: Path
    sheet: str
    size: int
    first_rows: Rows
    separator: str = ""
    encoding: Encoding = Encoding("utf-8")  # noqa: RUF009

    def top(self) -> Rows:
        return self.first_rows

    def batches(self) -> Generator[Rows, None, None]:
        with _opened(self.path) as book:
            rows = _rows(book[self.sheet])
            while batch := list(islice(rows, BATCH_ROWS)):
                yield batch


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:  # The libraries let through whatever their zip and XML readers raise.
        cause = _(
            "The workbook is damaged or cut short, or has a password (%(error)s).", error=type(error).__name__
        )
        raise Unreadable(cause) from error


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with _damage_reported(), path.open("rb") as file:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            yield book


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some writers state them wrongly, and openpyxl would stop early.
    cells = 0
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if (cells := cells + len(row)) > MAX_CELLS:
            raise Unreadable(markup.TOO_LARGE)
        if number > MAX_SHEET_ROWS:
            cause = _("The sheet has more than %(limit)s rows. Save it as CSV.", limit=f"{MAX_SHEET_ROWS:,}")
            raise Unreadable(cause)
        yield _texts(row)


def _texts(values: Iterable[object]) -> list[str]:
    cells = ["" if value is None else _text(value) for value in values]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return Number(value)
    if isinstance(value, float):
        return Number(f"{value:.15g}")  # A spreadsheet's precision, which hides binary noise.
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    if isinstance(value, timedelta):
        return (datetime.min + value % timedelta(days=1)).time().isoformat()
    return str(value)
