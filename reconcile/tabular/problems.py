"""What the reader says when it cannot go on, and what it says when it had to assume."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from reconcile.core.reasons import _

MAX_NOTES = 30


class Unreadable(ValueError):
    """The file cannot be read without guessing. `option` names the choice that resolves it, if any does."""

    def __init__(self, cause: str, *, option: str = "", choices: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.cause = cause
        self.option = option
        self.choices = tuple(choices)
        self.row: int | None = None
        self.column = ""

    def at(self, row: int, column: str = "") -> "Unreadable":
        self.row, self.column = row, column
        return self

    @property
    def message(self) -> str:
        if self.row is None:
            return self.cause
        if not self.column:
            return _("Row %(row)s: %(cause)s", row=self.row, cause=self.cause)
        column = quoted(self.column)
        return _("Row %(row)s, column %(column)s: %(cause)s", row=self.row, column=column, cause=self.cause)

    def __str__(self) -> str:
        return str(self.message)


def quoted(value: str) -> str:
    """A cell as a message shows it: short, and with nothing that a terminal would act on."""
    text = "".join(char if char.isprintable() else " " for char in value[:60]).strip()
    return f'"{text}{"..." if len(value) > 60 else ""}"'


class Notes:
    """Every assumption made and every row left out, each said once."""

    def __init__(self) -> None:
        self._said: dict[str, None] = {}
        self._left_out = 0

    def add(self, text: str) -> None:
        self._said[text] = None

    def about_row(self, text: str) -> None:
        """A note of which a long file may have thousands. Past a limit they are only counted."""
        if len(self._said) < MAX_NOTES:
            self.add(text)
        else:
            self._left_out += 1

    def all(self) -> list[str]:
        more = _("There are %(count)s more notes about single rows.", count=self._left_out)
        return [*self._said, more] if self._left_out else [*self._said]


class Convention:
    """A habit of a whole column, such as its decimal mark, that only some of its cells reveal.

    A cell that could be read in two ways follows the others. If those disagree, it cannot be read.
    """

    def __init__(self, option: str, chosen: str, survey: Callable[[], Iterable[tuple[str, str]]]) -> None:
        self.option = option
        self.chosen = chosen
        self._name = _("date order") if option == "date_order" else _("decimal mark")
        self._survey = survey
        self._surveyed = False
        self._relied_on = False
        self._examples: dict[str, str] = {}

    def check_chosen(self, example: str, *fitting: str) -> None:
        if self.chosen and self.chosen not in fitting:
            cause = _(
                "%(cell)s does not fit the %(habit)s, which was given as %(chosen)s.",
                cell=quoted(example),
                habit=self._name,
                chosen=repr(self.chosen),
            )
            raise Unreadable(cause, option=self.option, choices=fitting)

    def shown(self, habit: str, example: str) -> None:
        """Notes a cell, `example`, that can be read only with this habit."""
        if self.chosen:
            self.check_chosen(example, habit)
        if habit not in self._examples:
            self._examples[habit] = example
            self._check()

    def needed(self) -> str:
        """The column's habit, looking ahead in the file if need be. Empty if no cell reveals it."""
        if self.chosen:
            return self.chosen
        if not self._examples and not self._surveyed:
            self._surveyed = True
            self._examples.update(islice(self._survey(), 1))
        self._relied_on = True
        self._check()
        return next(iter(self._examples), "")

    def _check(self) -> None:
        if self._relied_on and len(self._examples) > 1:
            first, second = map(quoted, list(self._examples.values())[:2])
            cause = _(
                "The column has no single %(habit)s: it holds both %(first)s and %(second)s, and "
                "cells that could be either. Export the file again, or write them all one way.",
                habit=self._name,
                first=first,
                second=second,
            )
            raise Unreadable(cause)
