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

MAX_FIGURES = 6  # Columns among which a running balance is looked for.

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
    cells = list(map(_stripped, row))
    others = [cell for cell in cells if not _DATE.fullmatch(cell)]
    return len(cells) > max(2, len(others)) and any(map(_is_amount, others))


def of_columns(rows: Rows) -> dict[str, list[int]]:
    """For each field, the columns that could hold it."""
    found = defaultdict(list)
    columns = [list(map(_stripped, column)) for column in zip_longest(*rows, fillvalue="")]
    for index, column in enumerate(columns):
        if cells := list(filter(None, column)):
            field = next(field for field, fits in _SHAPES.items() if all(map(fits, cells)))
            is_account = field == "reference" and len(cells) > 1 and len(set(cells)) == 1
            found["text" if is_account else field].append(index)
    amounts = found.pop("amount", [])
    return found | (_by_balance({index: columns[index] for index in amounts}) or {"amount": amounts})


def _by_balance(columns: dict[int, list[str]]) -> dict[str, list[int]]:
    """The amount, or the debit and credit, of which another column is the running balance."""
    if len(columns) > MAX_FIGURES:
        return {}
    try:
        values = {index: list(map(_cents, cells)) for index, cells in columns.items()}
    except Unreadable:
        return {}
    for balance, amount in permutations(values, 2):
        if _moves(values[amount], values[balance]):
            return {"amount": [amount]}
    for balance, debit, credit in permutations(values, 3):
        changes = [came - abs(went) for went, came in zip(values[debit], values[credit], strict=True)]
        if _moves(changes, values[balance]):
            return {"debit": [debit], "credit": [credit]}
    return {}


def _cents(cell: str) -> int:
    figures = cell if isinstance(cell, Number) else re.sub(r"[^-+().,\d]", "", cell)
    return Amounts().parse(figures, "EUR")[0] or 0


def _moves(changes: list[int], balances: list[int]) -> bool:
    """The oldest row may be the first or the last. One step alone could fit by chance."""
    steps = [later - earlier for earlier, later in pairwise(balances)]
    fits = steps in (changes[1:], [-change for change in changes[:-1]])
    return fits and sum(map(bool, steps)) > 1


def _stripped(cell: str) -> str:
    return cell if isinstance(cell, Number) else cell.strip()
