"""References and provider ids, and the marks that a spreadsheet leaves on them."""

import re
import string
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice

from reconcile.core.reasons import _
from reconcile.tabular.cells import Number, convert, tidy
from reconcile.tabular.problems import Notes, Unreadable, quoted

MAX_LENGTH = 500
SPREADSHEET_DIGITS = 15

_ORDINARY = (string.ascii_letters + string.digits + "_-:/").encode()
_EXPONENT = re.compile(r"\d(?:[.,]\d+[eE]\+?|[eE]\+)\d+")
_AS_AMOUNT = re.compile(r"\d{1,3}([, \xa0\u202f])\d{3}(?:\1\d{3})+(?:[.,]0+)?|\d{1,3}(?:\.\d{3}){4,}")
# 1234.1 with a decimal comma or marks for thousands, or anything with the wide digits of a Chinese keyboard.
_RETYPED = re.compile(r"\d+,\d+|\d{1,3}(?:[,. \xa0\u202f]\d{3})+(?:[.,]\d+)?|.*[０-９].*")
_WITH_FRACTION = re.compile(r"\d+\.\d+")
_POINT_ZERO = re.compile(r"(\d+)[.,]0+")
_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|#+)")
_ADVICE = _("Use the provider's original file, or import the column as text.")
_AS_NUMBERS = _("Some ids were saved as numbers, such as 12.0. They were read without the .0.")


class Identifiers:
    """Reads one column of ids."""

    def __init__(
        self,
        *,
        exact: bool = False,
        keep_points: bool = False,
        survey: Callable[[], Iterable[str]] = tuple,
        unsure_encoding: str = "",
        notes: Notes | None = None,
    ) -> None:
        self.exact = exact
        self.keep_points = keep_points
        self.survey = survey
        self.unsure_encoding = unsure_encoding
        self.notes = notes or Notes()
        self._whole = exact
        self._has_doubted = False

    def column(self, cells: list[str]) -> list[str]:
        odd = "".join(cells).encode(errors="replace").translate(None, _ORDINARY)
        if odd or max(map(len, cells)) > MAX_LENGTH:
            cells = convert(self.parse, cells)
        if b"." in odd and not self.exact and any(map(_WITH_FRACTION.fullmatch, cells)):
            for whole in islice(filter(str.isdecimal, cells), 1):  # Beside 12.1, it may have been 12.0.
                self._doubt(whole)
        if not self._whole:
            self._check_last_digits(cells)
        return cells

    def parse(self, text: str) -> str:
        value = tidy(text)
        if value.startswith('="') and value.endswith('"'):
            value = value[2:-1]
        value = value.removeprefix("'")
        if len(value) > MAX_LENGTH:
            cause = _(
                "%(cell)s is too long for an id. The limit is %(limit)s characters.",
                cell=quoted(value),
                limit=MAX_LENGTH,
            )
            raise Unreadable(cause)
        if _ERROR.fullmatch(value):
            cell = quoted(value)
            cause = _("%(cell)s is a spreadsheet's error, not an id. %(advice)s", cell=cell, advice=_ADVICE)
            raise Unreadable(cause)
        if not self.exact and (_EXPONENT.fullmatch(value) or _AS_AMOUNT.fullmatch(value)):
            about = {"cell": quoted(value), "advice": _ADVICE}
            cause = _("A spreadsheet has turned this id into the number %(cell)s. %(advice)s", **about)
            raise Unreadable(cause)
        if not self.exact and (whole := _POINT_ZERO.fullmatch(value)) and self._are_numbers:
            if len(whole[1]) > SPREADSHEET_DIGITS:
                about = {"cell": quoted(value), "advice": _ADVICE}
                raise Unreadable(_("%(cell)s was saved as a number and may be rounded. %(advice)s", **about))
            self.notes.add(_AS_NUMBERS)
            value = whole[1]
        if not self.exact and _RETYPED.fullmatch(value):
            self._doubt(value)
        if self.unsure_encoding and not value.isascii():
            cause = _(
                "The file is not UTF-8, and %(cell)s is a guess at this id. Choose the encoding.",
                cell=quoted(value),
            )
            raise Unreadable(cause, option="encoding", choices=[self.unsure_encoding])
        return Number(value) if isinstance(text, Number) else value

    def _doubt(self, value: str) -> None:
        if not self._has_doubted:
            note = _("A spreadsheet may have changed ids such as %(cell)s. Check them.", cell=quoted(value))
            self.notes.add(note)
        self._has_doubted = True

    @cached_property
    def _are_numbers(self) -> bool:
        """A program that takes ids for numbers gives them all a .0. Beside 12.1, it is part of the id."""
        if self.keep_points:
            self.notes.add(_("Some ids end in .0. They were read as they are."))
            return False
        return not any(re.fullmatch(r"\d+[.,]0*[1-9]\d*", tidy(text)) for text in self.survey())

    def _check_last_digits(self, cells: list[str]) -> None:
        """A spreadsheet keeps 15 digits and writes zeros for the rest.

        If any long id in a column of text ends otherwise, the column was not rounded.
        """
        long = [text for text in filter(str.isdecimal, cells) if len(text) > SPREADSHEET_DIGITS]
        zeroed = [text for text in long if not text[SPREADSHEET_DIGITS:].strip("0")]
        numeric = [text for text in zeroed if isinstance(text, Number)]
        if numeric or (len(zeroed) == len(long) and len(set(zeroed)) >= 4):
            example = (numeric or zeroed)[0]
            cause = _(
                "%(cell)s seems to have lost its last digits: a spreadsheet keeps only 15 of a "
                "number. %(advice)s If the ids do end in zeros, confirm that they are exact.",
                cell=quoted(example),
                advice=_ADVICE,
            )
            raise Unreadable(cause, option="exact_ids").at(cells.index(example))
        if len(zeroed) < len(long):
            self._whole = not any(isinstance(text, Number) for text in long)
        elif zeroed:
            self.notes.add(_("Some long numeric ids end in 0. A spreadsheet may have rounded them."))
