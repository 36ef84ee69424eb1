"""The command line's way to give a file, and the choices about it."""

import sys
import tempfile
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from reconcile import conf
from reconcile.tabular import FIELDS, Options, Unreadable
from reconcile.tabular.options import DATE_ORDERS, DECIMAL_MARKS, MEANINGS

_FLAGS = {
    "columns": ("--column", "FIELD=HEADER"),
    "statuses": ("--status", "WORD=MEANING"),
    "timezone": ("--timezone", "ZONE"),
    "currency": ("--currency", "CODE"),
    "encoding": ("--encoding", "NAME"),
    "sheet": ("--sheet", "NAME"),
    "header_row": ("--header-row", "NUMBER"),
    "date_order": ("--date-order", "ORDER"),
    "decimal_mark": ("--decimal-mark", "MARK"),
    "exact_ids": ("--exact-ids", ""),
}


def add_file(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a table or a bank statement, or - for standard input")
    choices = parser.add_argument_group("choices, for what the file leaves open")

    def add(name: str, help: str, **more: object) -> None:
        flag, metavar = _FLAGS[name]
        choices.add_argument(flag, dest=name, metavar=metavar, help=help, **more)  # type: ignore[arg-type]

    add("columns", f"FIELD is one of {', '.join(FIELDS)}", action="append", type=_pair)
    add("statuses", f"MEANING is one of {', '.join(MEANINGS)}", action="append", type=_pair)
    add("date_order", ", ".join(DATE_ORDERS), choices=DATE_ORDERS)
    add("decimal_mark", " or ".join(DECIMAL_MARKS), choices=DECIMAL_MARKS)
    add("timezone", "of times that name none, such as Europe/Berlin (default UTC)")
    add("currency", "of amounts that name none")
    add("encoding", "such as cp1251")
    add("sheet", "of a workbook with several")
    add("header_row", "the row of column names, counted from 1", type=int)
    choices.add_argument("--minor-units", action="store_true", help="1250 means 12.50")
    choices.add_argument("--reverse-signs", action="store_true", help="money that left is positive")
    choices.add_argument("--exact-ids", action="store_true", help="ids that look rounded are not")


def options_of(given: Namespace) -> Options:
    chosen: dict[str, Any] = {option.name: getattr(given, option.name) for option in fields(Options)}
    chosen |= {name: dict(chosen[name] or ()) for name in ("columns", "statuses")}
    return Options(**{name: value for name, value in chosen.items() if value})


def advice(problem: Unreadable) -> str:
    """The problem, with the option that resolves it."""
    if not problem.option:
        return str(problem)
    flag, metavar = _FLAGS[problem.option]
    ways = " or ".join(f"{flag} {choice}".strip() for choice in problem.choices or [metavar])
    fields = f", where FIELD is one of {', '.join(FIELDS)}" if problem.option == "columns" else ""
    return f"{problem} Use {ways}{fields}."


def moment(text: str) -> datetime:
    try:
        found = datetime.fromisoformat(text)
    except ValueError:
        problem = f"{text!r} is not a time such as 2026-03-04 or 2026-03-04T10:00+01:00"
        raise ArgumentTypeError(problem) from None
    return found if found.tzinfo else found.replace(tzinfo=UTC)


@contextmanager
def path_of(name: str) -> Iterator[Path]:
    """A pipe is copied to a file first, because the reader may need to look ahead."""
    if name != "-" and not Path(name).is_fifo():
        yield Path(name)
        return
    source = sys.stdin.fileno() if name == "-" else name
    with tempfile.NamedTemporaryFile() as copy, open(source, "rb") as pipe:
        while copy.tell() <= conf.statements().max_bytes and (block := pipe.read(2**20)):
            copy.write(block)
        copy.flush()
        yield Path(copy.name)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} has no = in it")
    return name.strip(), value.strip()
