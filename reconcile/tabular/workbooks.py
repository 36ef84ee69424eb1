"""The sheets of an XLSX file, streamed as rows of text."""

import warnings
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from reconcile.core.reasons import _
from reconcile.tabular.cells import Number
from reconcile.tabular.encodings import Encoding
from reconcile.tabular.options import Limits
from reconcile.tabular.problems import Unreadable, quoted
from reconcile.tabular.tables import BATCH_ROWS, TOP_ROWS, Rows

MAX_SHEET_ROWS = 2**20  # Excel's own limit


def open_sheets(path: Path, chosen: str, limits: Limits) -> list["Sheet"]:
    with _damage_reported(), zipfile.ZipFile(path) as archive:
        # zipfile stops at a member's declared size, so a false one cannot get past this check.
        unpacked = sum(member.file_size for member in archive.infolist())
        if not any(name.endswith("workbook.xml") for name in archive.namelist()):
            raise Unreadable(_("The file is an archive or a document, not a workbook. Use CSV, TSV or XLSX."))
    if unpacked > limits.max_unpacked_bytes:
        sizes = {"size": f"{unpacked:,}", "limit": f"{limits.max_unpacked_bytes:,}"}
        cause = _(
            "The workbook unpacks to %(size)s bytes, and the limit is %(limit)s. Save it as CSV.", **sizes
        )
        raise Unreadable(cause)
    with _opened(path) as book:
        names = [sheet.title for sheet in book.worksheets]
        if chosen and chosen not in names:
            cause = _("There is no sheet named %(name)s.", name=quoted(chosen))
            raise Unreadable(cause, option="sheet", choices=names)
        return [
            Sheet(path, sheet.title, sheet.max_row or 0, list(islice(_rows(sheet), TOP_ROWS)))
            for sheet in book.worksheets
            if (sheet.title == chosen if chosen else sheet.sheet_state == "visible")
        ]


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
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise.
        cause = _("The workbook is damaged or cut short (%(error)s).", error=type(error).__name__)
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
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > MAX_SHEET_ROWS:
            cause = _("The sheet has more than %(limit)s rows. Save it as CSV.", limit=f"{MAX_SHEET_ROWS:,}")
            raise Unreadable(cause)
        cells = list(map(_text, row))
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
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
