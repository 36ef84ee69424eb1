"""CSV downloads that a spreadsheet opens without running or rewriting anyone's text."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from decimal import Decimal

CHUNK_SIZE = 64 * 1024

_WOULD_CHANGE = re.compile(
    r"""
      [\t\r\n'] | [\s\x00-\x1f\ufeff]*[=+\-@＝＋－＠]    # a formula, or the marker itself
    | \s*(?: \d{12,}                                    # shown as 1.2E+11, and cut after 15 digits
           | 0\d+ | \d*\.\d*0                           # loses its zeros
           | \d+(?:\.\d+)?[eE][+-]?\d+                  # read as an exponent
           | \d{1,2}[-/]\d{1,4}(?:[-/]\d{1,4})?         # read as a date
      )\s*\Z
    """,
    re.VERBOSE,
)


def text_cell(value: object) -> str:
    """The value as text, behind an apostrophe where a spreadsheet would run it or turn it into a number."""
    text = "" if value is None else str(value)
    return f"'{text}" if _WOULD_CHANGE.match(text) else text


def csv_lines(header: Iterable[object], rows: Iterable[Iterable[object]]) -> Iterator[bytes]:
    """A CSV file in pieces of whole lines: UTF-8 with the byte-order mark that Excel needs.

    Numbers stay numbers, times are ISO 8601 in UTC, None is empty, and all else passes through `text_cell`.
    """
    buffer = io.StringIO()
    writer = csv.writer(buffer)

    def drain() -> bytes:
        text = buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()
        return text.encode(errors="replace")

    writer.writerow(map(text_cell, header))
    yield codecs.BOM_UTF8 + drain()
    for row in rows:
        writer.writerow(map(_cell, row))
        if buffer.tell() >= CHUNK_SIZE:
            yield drain()
    if buffer.tell():
        yield drain()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return text_cell(value)
    if isinstance(value, int | float):
        return value
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    if isinstance(value, date):
        return value.isoformat()
    return text_cell(value)
