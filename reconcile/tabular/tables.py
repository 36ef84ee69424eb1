"""What a table is, and text with separators as one."""

import csv
import io
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import IO, Protocol

from reconcile.core.reasons import _
from reconcile.tabular.encodings import Encoding, Source
from reconcile.tabular.problems import Unreadable

BLOCK = 2**20
BATCH_ROWS = 900  # Larger batches are slower, to read and to match.
TOP_ROWS = 100
SEPARATORS = ",;\t|"

Rows = list[list[str]]


class Table(Protocol):
    """A candidate for the table: a sheet of a workbook, or text split at one separator."""

    sheet: str
    separator: str
    encoding: Encoding
    size: int  # About how many rows it has, for showing progress. 0 if that is not known.

    def top(self) -> Rows:
        """The first rows, among which the header is."""

    def batches(self) -> Generator[Rows, None, None]:
        """Every row from the first, blank ones too, so that row numbers are a spreadsheet's."""


def text_tables(source: Source, encoding: Encoding, head: str, name: str = "") -> Iterator["Text"]:
    declared = re.match(r'"?sep=([^\r\n"])', head, re.IGNORECASE)
    lines = _count_lines(source)
    for mark in declared[1] if declared else SEPARATORS:
        rows: Rows = []
        with suppress(csv.Error):  # The wrong separator, or a fault that `batches` reports with its row.
            rows.extend(islice(_split(io.StringIO(head, newline=""), mark), TOP_ROWS))
        yield Text(source, encoding, mark, rows, lines, name)


def _count_lines(source: Source) -> int:
    lines = 0
    with source.open("rb") as file:
        while block := file.read(BLOCK):
            count = block.count(b"\n") or block.count(b"\r")
            if not count and len(block) == BLOCK:
                raise Unreadable(_("The file has a line of more than 1 MiB, so it is not a table."))
            lines += count
    return lines


@dataclass
class Text:
    source: Source
    encoding: Encoding
    separator: str
    first_rows: Rows
    size: int
    sheet: str = ""

    def top(self) -> Rows:
        return self.first_rows

    def batches(self) -> Generator[Rows, None, None]:
        with self.encoding.open(self.source) as file:
            # Strict, because a stray quote would otherwise swallow the rows that follow it.
            reader = _split(file, self.separator, strict=True)
            done = 0
            while rows := _next_batch(reader, done, self.encoding.name):
                done += len(rows)
                yield rows


def _split(file: IO[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    """Some exports pad a cell outside its quotation marks, which `csv` takes for a mark left open."""
    mark, pad = re.escape(separator), " " if separator == "\t" else "[ \t]"
    padded = re.compile(rf'(?:^|(?<={mark})){pad}*+("(?:[^"]++|"")*+"){pad}*+(?={mark}|[\r\n]|$)')
    signs = ('" ',) if separator == "\t" else ('" ', '"\t', '\t"')

    def tightened(lines: list[str]) -> Iterable[str]:
        text = "".join(lines)
        is_padded = '"' in text and any(sign in text for sign in signs)
        return map(partial(padded.sub, r"\1"), lines) if is_padded else lines

    lines = chain.from_iterable(map(tightened, iter(partial(file.readlines, 2**16), [])))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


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
