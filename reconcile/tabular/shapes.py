"""Tells what a column holds by the look of its cells, for a file with no header."""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise, permutations, zip_longest

from reconcile.money import is_currency
from reconcile.tabular.amounts import Amounts
from reconcile.tabular.categories import DIRECTIONS
from reconcile.tabular.cells import Number, word
from reconcile.tabular.problems import Unreadable
from reconcile.tabular.statuses import MEANINGS
from reconcile.tabular.tables import Rows

_DATE = re.compile(
    r"(?:\d{1,4}([-/.])\d\d?\1\d{2,4}|\d\d?[ -][^\W\d]{3,9}[ -]\d{2,4}|20\d\d[01]\d[0-3]\d)(?:[ T]\d.*)?"
)
_AMOUNT = re.compile(r"[-+(]?[^\w\s]? ?-?\d[\d., ']*[.,]\d\d?\)?-?(?: ?[^\w\s]| [A-Z]{3})?")
_FIGURE = re.compile(r"[-+]?\d{1,6}")


def _is_amount(cell: str) -> bool:
    return isinstance(cell, Number) or bool(_AMOUNT.fullmatch(cell) or _FIGURE.fullmatch(cell))


# The first that fits all of a column's cells is its field.
_SHAPES: dict[str, Callable[[str], object]] = {
    "date": _DATE.fullmatch,
    "time": re.compile(r"\d\d?:\d\d(?::\d\d)?(?: ?[AP]M)?").fullmatch,
    "amount": _is_amount,
    "currency": lambda cell: is_currency(cell.upper()),
    "status": lambda cell: word(cell) in MEANINGS,
    "direction": lambda cell: DIRECTIONS.get(word(cell)),
    "reference": re.compile(r"(?=.*\d)[\w.:#/-]+").fullmatch,
    "text": lambda cell: True,
}


def is_data(row: list[str]) -> bool:
    """Whether it has a date and an amount, as no header has."""
    cells = [cell if isinstance(cell, Number) else cell.strip() for cell in row]
    others = [cell for cell in cells if not _DATE.fullmatch(cell)]
    return len(cells) > max(2, len(others)) and any(map(_is_amount, others))


def of_columns(rows: Rows) -> dict[str, list[int]]:
    """For each field, the columns that could hold it."""
    found = defaultdict(list)
    for index, column in enumerate(zip_longest(*rows, fillvalue="")):
        if cells := [cell if isinstance(cell, Number) else cell.strip() for cell in column if cell.strip()]:
            found[next(field for field, fits in _SHAPES.items() if all(map(fits, cells)))].append(index)
    if len(found["amount"]) == 2:
        pairs = permutations(found["amount"])
        found["amount"] = next(([one] for one, other in pairs if _moves(rows, one, other)), found["amount"])
    return {field: places for field, places in found.items() if places}


def _moves(rows: Rows, amount: int, balance: int) -> bool:
    """Whether one column is the running balance of the other, with the oldest row first or last."""
    try:
        changes, sums = (
            [Amounts().parse(row[at], "EUR")[0] or 0 for row in rows] for at in (amount, balance)
        )
    except (Unreadable, IndexError):
        return False
    steps = [later - earlier for earlier, later in pairwise(sums)]
    return any(steps) and (steps == changes[1:] or steps == [-change for change in changes[:-1]])
