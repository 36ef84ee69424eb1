"""Amounts as people write them, to signed integer minor units. Never through a float."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from reconcile.core.reasons import _
from reconcile.money import digits
from reconcile.tabular.cells import Number, convert
from reconcile.tabular.currencies import currencies_of
from reconcile.tabular.options import DECIMAL_MARKS
from reconcile.tabular.problems import Convention, Notes, Unreadable, quoted

MAX_AMOUNT = 2**63 - 1

_TIDY = str.maketrans("−–—‒’‘٫٬", "----''.,", "\u200b\u200e\u200f\u061c\ufeff\x00")
_PARTS = re.compile(r"(\D*?)((?:\d[\d.,' ]*|(?<![^\W\d])[.,])?\d)(?:[eE]([+-]?\d{1,2}))?(\D*)")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,' ])\d{3})(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3}")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = re.compile(r"(-?\d{1,14})(?:([.,])(\d\d?))?")
_ALL_CENTS = {
    ".": re.compile(r"(?:-?(?:\d{1,15}+|[1-9]\d{0,2}(?:,\d{3}){1,4})\.\d\d\n)++", re.ASCII),
    ",": re.compile(r"(?:-?(?:\d{1,15}+|[1-9]\d{0,2}(?:\.\d{3}){1,4}),\d\d\n)++", re.ASCII),
}
_MARKS = {".": "point", ",": "comma"}
_ASSUMED = {
    "point": _("No amount shows the decimal mark for certain. It was read as a point."),
    "comma": _("No amount shows the decimal mark for certain. It was read as a comma."),
}


class Written(NamedTuple):
    """An amount taken apart, before its decimal mark and currency are known."""

    negative: bool
    figures: str
    exponent: int
    unit: str


def take_apart(text: str) -> Written | None:
    """None for an empty cell, or the dash that accountants leave in one."""
    tidy = unicodedata.normalize("NFKC", text).translate(_TIDY).strip().lstrip("'")
    if not tidy.strip("-"):
        return None
    parts = _PARTS.fullmatch(tidy) if len(tidy) < 60 else None
    if not parts:
        raise Unreadable(_("%(cell)s is not an amount.", cell=quoted(text)))
    before, after = parts[1].upper(), re.sub(r"^[.,]-+", "", parts[4].upper())  # 12,- is twelve
    side = re.search(r"\b(CR|DR)$", after)
    around = f"{before} {after[: side.start()] if side else after}"
    bracketed = before.count("(") == 1 == after.count(")")
    if bracketed:
        around = around.replace("(", " ", 1).replace(")", " ", 1)
    signs = around.count("-") + around.count("+") + bracketed + bool(side)
    units = around.replace("-", " ").replace("+", " ").split()
    if signs > 1 or len(units) > 2 or not all(map(currencies_of, units)):
        raise Unreadable(_("%(cell)s is not an amount.", cell=quoted(text)))
    units.sort(key=lambda unit: len(currencies_of(unit)))
    if len(units) == 2 and currencies_of(units[0])[0] not in currencies_of(units[1]):
        raise Unreadable(_("%(cell)s names two currencies.", cell=quoted(text)))
    negative = bracketed or "-" in around or bool(side and side[1] == "DR")
    return Written(negative, parts[2], int(parts[3] or 0), units[0] if units else "")


def revealed_mark(figures: str) -> str:
    """The decimal mark that these figures imply. Empty if they have no mark, or if it could be either."""
    last = max(figures.rfind("."), figures.rfind(","))
    if last < 0 or _EITHER.fullmatch(figures):
        return ""
    if figures.count(figures[last]) > 1:
        return "comma" if figures[last] == "." else "point"
    return _MARKS[figures[last]]


class Amounts:
    """Parses the amounts of one file, which share a decimal mark."""

    def __init__(
        self,
        *,
        decimal_mark: str = "",
        currency: str = "",
        usual_currency: str = "",
        minor_units: bool = False,
        hundredths: bool = False,
        rounded: bool = False,
        separator: str = "",
        survey: Callable[[], Iterable[str]] = tuple,
        notes: Notes | None = None,
    ) -> None:
        self.currency = currency.upper()
        self.usual_currency = usual_currency.upper()
        self.minor_units = minor_units and not hundredths
        self.hundredths = hundredths  # Of any currency, even one that has none.
        self.rounded = rounded
        self.has_any = self._has_whole = self._has_fraction = False
        self.separator = separator
        self.notes = notes or Notes()
        self.mark = Convention("decimal_mark", decimal_mark, lambda: _clues(survey()))

    @property
    def are_all_whole(self) -> bool:
        """Whether the amounts so far could as well be in minor units."""
        return self._has_whole and not self._has_fraction and not self.minor_units

    def column(self, cells: list[str], currencies: list[str]) -> tuple[list[int | None], list[str]]:
        """Each cell's amount and currency. A column of plain cents, the usual case, is read in one go."""
        is_major = not self.minor_units and not self.hundredths
        if is_major and all(code and digits(code) == 2 for code in set(currencies)):
            joined = "\n".join(cells) + "\n"
            for mark, pattern in _ALL_CENTS.items():
                if not self.mark.chosen and pattern.fullmatch(joined) and joined.count("\n") == len(cells):
                    if self.separator:
                        self.mark.shown(_MARKS[mark], cells[0])
                    self.has_any = self._has_fraction = True
                    return list(map(int, joined.replace(".", "").replace(",", "").split())), currencies
        parsed = convert(self.parse, cells, currencies)
        return [amount for amount, _ in parsed], [code for _, code in parsed]

    def parse(self, text: str, currency: str = "") -> tuple[int | None, str]:
        if currency and (plain := _PLAIN.fullmatch(text)):
            whole, mark, fraction = plain.groups("")
            if mark and not isinstance(text, Number):
                self.mark.shown(_MARKS[mark], text)
            return self._scale(text, int(whole + fraction), -len(fraction), currency), currency
        written = take_apart(text)
        if written is None:
            return None, currency
        self.has_any = True
        if not (currency or written.unit or self.currency or written.figures.strip("0.,")):
            return 0, self.usual_currency  # Nothing is the same in every currency.
        currency = self._currency(text, written.unit, currency)
        mark = "." if self._mark(text, written, currency) == "point" else ","
        whole, _mark, fraction = written.figures.partition(mark)
        is_well_grouped = whole.isdecimal() or not whole or _GROUPED.fullmatch(whole)
        if not is_well_grouped or not f"{fraction}0".isdecimal():
            cause = _("%(cell)s is not an amount: its marks are in the wrong places.", cell=quoted(text))
            raise Unreadable(cause)
        if written.exponent > 10 and not isinstance(text, Number):
            cause = _("%(cell)s has lost digits in a spreadsheet. Use the original file.", cell=quoted(text))
            raise Unreadable(cause)
        value = int(re.sub(r"\D", "", whole) + fraction)
        value = self._scale(text, value, written.exponent - len(fraction), currency)
        return -value if written.negative else value, currency

    def _scale(self, text: str, value: int, exponent: int, currency: str) -> int:
        self.has_any = True
        self._has_fraction |= exponent < 0
        self._has_whole |= bool(value and digits(currency))
        exponent += 0 if self.minor_units else digits(currency) - 2 * self.hundredths
        if exponent >= 0:
            value *= 10**exponent
        elif self.rounded and value % 10**-exponent:
            self.notes.add(_("Some amounts have fractions of a minor unit. They were rounded."))
            value = round(value, exponent) // 10**-exponent
        else:
            value, rest = divmod(value, 10**-exponent)
            if rest:
                about = {"cell": quoted(text), "currency": currency}
                cause = _("%(cell)s is not a whole number of the minor units of %(currency)s.", **about)
                raise Unreadable(cause)
        if abs(value) > MAX_AMOUNT:
            raise Unreadable(_("%(cell)s is too large for an amount.", cell=quoted(text)))
        return value

    def _currency(self, text: str, unit: str, stated: str) -> str:
        possible = currencies_of(unit)
        if stated and (not possible or stated in possible):
            return stated
        if stated:
            cell = quoted(text)
            cause = _("%(cell)s is not in %(currency)s, the currency of its row.", cell=cell, currency=stated)
            raise Unreadable(cause)
        if len(possible) == 1:
            return possible[0]
        if self.currency and (not possible or self.currency in possible):
            return self.currency
        usual = "" if self.currency else self.usual_currency
        if usual and (not possible or usual in possible):
            note = _("Amounts that name no currency were read as %(currency)s.", currency=usual)
            self.notes.add(note)
            return usual
        cell = quoted(text)
        cause = _("The file does not say which currency %(cell)s is in. Choose the currency.", cell=cell)
        raise Unreadable(cause, option="currency", choices=possible[:3])

    def _mark(self, text: str, written: Written, currency: str) -> str:
        figures = written.figures
        if isinstance(text, Number):
            return "point"
        if revealed := revealed_mark(figures):
            self.mark.shown(revealed, text)
            return revealed
        if not _EITHER.fullmatch(figures):
            return "point"
        if written.exponent:
            return _MARKS[figures[-4]]
        if mark := self.mark.needed():
            return mark
        places = 0 if self.minor_units or self.hundredths else 3 if self.rounded else digits(currency)
        if usual := self._usual_mark(figures, places):
            self.notes.add(_ASSUMED[usual])
            return usual
        whole, fraction = figures[:-4], figures[-3:]
        cause = _(
            "%(cell)s could be %(thousands)s %(currency)s or %(whole)s and %(fraction)s "
            "thousandths, and no other amount tells which. Choose the decimal mark.",
            cell=quoted(text),
            thousands=whole + fraction,
            currency=currency,
            whole=whole,
            fraction=fraction,
        )
        raise Unreadable(cause, option="decimal_mark", choices=DECIMAL_MARKS)

    def _usual_mark(self, figures: str, places: int) -> str:
        """Decides 1,234 only where both the currency and the file's separator point the same way."""
        with_comma = figures[-4] == ","
        if places >= 3:
            return "point" if not with_comma and self.separator == "," else ""
        only_thousands = places == 0 or not figures.endswith("0")
        if with_comma:
            return "point" if only_thousands or self.separator != ";" else ""
        return "comma" if only_thousands and self.separator == ";" else ""


def _clues(cells: Iterable[str]) -> Iterator[tuple[str, str]]:
    for text in cells:
        if isinstance(text, Number) or _EITHER.fullmatch(text):
            continue
        try:
            written = take_apart(text)
        except Unreadable:
            continue  # It is reported, with its row, when its turn comes.
        if written and (mark := revealed_mark(written.figures)):
            yield mark, text
