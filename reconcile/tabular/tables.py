"""Opens a file as one or more tables of text, whatever its name says that it is."""

import csv
import io
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol

from reconcile.core.reasons import _
from reconcile.tabular import encodings
from reconcile.tabular.options import Limits, Options
from reconcile.tabular.problems import Unreadable

BLOCK = 2**20
BATCH_ROWS = 5000
TOP_ROWS = 100
SEPARATORS = ",;\t|"

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": _("an old Excel file (.xls), or a workbook with a password"),
    b"%PDF": _("a PDF"),
    b"\x1f\x8b": _("compressed with gzip"),
    b"\x89PNG": _("a picture"),
    b"\xff\xd8\xff": _("a picture"),
}
_NOT_TEXT = _("The file is not text. Export the statement as CSV, TSV or XLSX.")
Rows = list[list[str]]


class Table(Protocol):
    """A candidate for the table: a sheet of a workbook, or text split at one separator."""

    sheet: str
    separator: str
    encoding: encodings.Encoding
    size: int  # About how many rows it has, for showing progress. 0 if that is not known.

    def top(self) -> Rows:
        """The first rows, among which the header is."""

    def batches(self) -> Generator[Rows, None, None]:
        """Every row from the first, blank ones too, so that row numbers are a spreadsheet's."""


def open_tables(path: Path, options: Options, limits: Limits) -> list[Table]:
    try:
        check_size(path.stat().st_size, limits)
        start = next(_blocks(path), b"")
    except OSError as error:
        raise Unreadable(_("Cannot open %(path)s: %(error)s.", path=path, error=error.strerror)) from None
    if not start.strip(b" \t\r\n\x00\xef\xbb\xbf\xff\xfe"):
        raise Unreadable(_("The file is empty."))
    if start.startswith(b"PK\x03\x04"):
        from reconcile.tabular.workbooks import open_sheets

        return list(open_sheets(path, options.sheet, limits))
    for signature, kind in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise Unreadable(_("The file is %(kind)s. Save it as CSV, TSV or XLSX.", kind=kind))
    encoding = encodings.detect(path, options.encoding)
    if encoding is None:
        raise Unreadable(_NOT_TEXT, option="encoding")
    try:
        with encoding.open(path, "replace") as file:
            head = file.read(2**18).lstrip("\ufeff")
    except UnicodeError:
        cause = _("The file is not %(encoding)s text.", encoding=encoding.name)
        raise Unreadable(cause, option="encoding") from None
    if re.match(r'\s*(<[!?a-zA-Z]|\{\s*"|\[\s*\{)', head):
        raise Unreadable(_("The file is a web page, XML or JSON. Export the statement as CSV, TSV or XLSX."))
    if len(re.findall(r"[\x01-\x08\x0e-\x1a]", head[:2000])) > 40:
        raise Unreadable(_NOT_TEXT)
    declared = re.match(r'"?sep=([^\r\n"])', head, re.IGNORECASE)
    lines = _count_lines(path)
    return [Text(path, encoding, mark, head, lines) for mark in (declared[1] if declared else SEPARATORS)]


def check_size(size: int, limits: Limits) -> None:
    if size > limits.max_bytes:
        sizes = {"size": f"{size:,}", "limit": f"{limits.max_bytes:,}"}
        cause = _(
            "The file has %(size)s bytes, and the limit is %(limit)s. Export a shorter period.", **sizes
        )
        raise Unreadable(cause)


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(BLOCK):
            yield block


def _count_lines(path: Path) -> int:
    lines = 0
    for block in _blocks(path):
        count = block.count(b"\n") or block.count(b"\r")
        if not count and len(block) == BLOCK:
            raise Unreadable(_("The file has a line of more than 1 MiB, so it is not a table."))
        lines += count
    return lines


@dataclass
class Text:
    path: Path
    encoding: encodings.Encoding
    separator: str
    head: str
    size: int
    sheet: str = ""

    def top(self) -> Rows:
        rows: Rows = []
        head = io.StringIO(self.head, newline="")
        with suppress(csv.Error):  # The wrong separator, or a fault that `batches` reports with its row.
            rows.extend(islice(csv.reader(head, delimiter=self.separator, skipinitialspace=True), TOP_ROWS))
        return rows

    def batches(self) -> Generator[Rows, None, None]:
        with self.encoding.open(self.path) as file:
            # Strict, because a stray quote would otherwise swallow the rows that follow it.
            reader = csv.reader(file, delimiter=self.separator, skipinitialspace=True, strict=True)
            done = 0
            while rows := _next_batch(reader, done, self.encoding.name):
                done += len(rows)
                yield rows


def _next_batch(reader: Iterator[list[str]], done: int, encoding: str) -> Rows:
    rows: Rows = []
    try:
        rows.extend(islice(reader, BATCH_ROWS))
    except csv.Error as error:
        cause = _("A quotation mark is not closed, or a cell is too long (%(error)s).", error=error)
        raise Unreadable(cause).at(done + len(rows) + 1) from None
    except UnicodeError:
        cause = _("The file is not %(encoding)s throughout, or is cut short.", encoding=encoding)
        raise Unreadable(cause, option="encoding") from None
    return rows
