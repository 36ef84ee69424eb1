"""Cells are text, and are converted a column at a time."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

from reconcile.tabular.problems import Unreadable

T = TypeVar("T")


class Number(str):
    """A workbook's numeric cell: its point is a decimal point in every locale."""


def convert(parse: Callable[..., T], *columns: Sequence[object]) -> list[T]:
    """Parses each cell. A failure's `row` is the cell's place in the column, which the reader corrects."""
    results: list[T] = []
    try:
        results.extend(map(parse, *columns))
    except Unreadable as problem:
        raise problem.at(len(results)) from None
    return results


def convert_repeating(parse: Callable[[str], T], cells: list[str]) -> list[T]:
    """As `convert`, for a column with few different values."""
    parsed = {}
    for text in dict.fromkeys(cells):
        try:
            parsed[text] = parse(text)
        except Unreadable as problem:
            raise problem.at(cells.index(text)) from None
    if all(text == value for text, value in parsed.items()):
        return cells  # type: ignore[return-value]
    return list(map(parsed.__getitem__, cells))


def word(text: str) -> str:
    """A header or status without its case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", text).casefold())


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\x00", "")).strip().strip("\u200b\u200e\u200f\ufeff")


@cache
def wildcards(listed: str) -> re.Pattern[str]:
    """For "refund|*fee", a pattern that fits "refund" and all that ends in "fee", as `word` leaves them."""
    choices = [".*".join(map(word, choice.split("*"))) for choice in listed.split("|") if choice]
    return re.compile("|".join(choices) or "(?!)")
