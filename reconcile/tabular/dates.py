"""Dates and times as people write them, to seconds since 1970 in UTC."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from itertools import repeat
from operator import sub

from reconcile.core.reasons import _
from reconcile.tabular.cells import convert, word
from reconcile.tabular.problems import Convention, Notes, Unreadable, quoted
from reconcile.tabular.zones import ABBREVIATIONS, AMBIGUOUS, parse_zone

DAY = 86400
EPOCH = datetime(1970, 1, 1)
LANGUAGES = ("en", "de", "fr", "es", "it", "nl", "pt", "sv", "da")
_FIRST, _LAST = 0, 7258118400  # 1970 to 2200
_SERIAL_1970 = 25569

_CLOCK = re.compile(
    r"(?:(?<=\d)T|(?<![\d:]))(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?(?![\d:])"
    r"(?: ?([AaPp])\.? ?[Mm]\b\.?)?(?: Uhr)?"
    r" ?((?:UTC|GMT)? ?[+-]\d\d?(?::?\d\d)?|[A-Za-z]+/[A-Za-z_/-]+|[A-Z]{1,5}\b|z|utc)?(?: \([\w ]+\)| UTC)?"
)
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)T?(\d\d)(\d\d)(\d\d)(Z?)")
_NUMERIC = re.compile(r"(\d{1,4}) ?([-/. ]) ?(\d\d?) ?\2 ?(\d{1,4})\.?")
_FILLER = frozenset(re.findall(r"\S+", "st nd rd th er of at de den le feira um a 年 月 日 년 월 일"))
_SHAPE = bytes.maketrans(b"0123456789T", b"0000000000 ")
_ISO_SHAPE = re.compile(rb"0000-00-00 00:00(?::00(?:\.0{1,6})?)?(Z|[+-]00:00)?\n")
_SERIALS = _("Dates are spreadsheet serial numbers. They were counted from 1900.")
_AS_UTC = _("Dates without a time zone were read as UTC.")
_MONTHS = (
    *(_("January"), _("February"), _("March"), _("April"), _("May"), _("June")),
    *(_("July"), _("August"), _("September"), _("October"), _("November"), _("December")),
)


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def to_iso(seconds: float | None) -> str | None:
    return None if seconds is None else (EPOCH + timedelta(seconds=seconds)).isoformat() + "Z"


class Dates:
    """Parses the dates of one file, which share an order of day and month.

    A cell's own zone comes first, then its row's, then the header's (`stated_zone`), then the chosen one.
    """

    def __init__(
        self,
        *,
        date_order: str = "",
        usual_order: str = "",
        timezone: str = "",
        usual_zone: str = "",
        stated_zone: str = "",
        survey: Callable[[], Iterable[str]] = tuple,
        notes: Notes | None = None,
    ) -> None:
        self.chosen_zone = parse_zone(timezone) if timezone else None
        self.usual_zone = usual_zone  # A guess, for want of any other.
        self.stated_zone = stated_zone.upper()
        self.notes = notes or Notes()
        self.order = Convention("date_order", date_order, lambda: _clues(survey()))
        self.usual_order = usual_order
        self.has_times = False
        self._day = lru_cache(maxsize=4096)(self._parse_day)
        self._offset = lru_cache(maxsize=4096)(self._find_offset)

    def column(self, cells: list[str], zones: list[str] | None = None) -> list[float | None]:
        try:
            quick = self._iso_column(cells, zones)
        except ValueError:
            quick = None  # Reading cell by cell will meet the same fault, and can name its row.
        return quick or convert(self.parse, cells, zones or [""] * len(cells))

    def _iso_column(self, cells: list[str], zones: list[str] | None) -> list[float | None] | None:
        """A column in which every cell has the same ISO shape, the usual case, is read in one go."""
        shapes = ("\n".join(cells) + "\n").encode().translate(_SHAPE)
        shape = _ISO_SHAPE.match(shapes)
        if not shape or shapes != shape[0] * len(cells):
            return None
        epoch = EPOCH.replace(tzinfo=UTC) if shape[1] else EPOCH
        spans = map(sub, map(datetime.fromisoformat, cells), repeat(epoch))
        seconds = list(map(timedelta.total_seconds, spans))
        if min(seconds) < _FIRST + DAY or max(seconds) > _LAST - DAY:
            return None
        self.has_times = True
        if shape[1] or (not zones and self._zone("") is UTC):
            return list(seconds)
        return [at - self._offset(zone, at // 900) for at, zone in zip(seconds, zones or repeat(""))]  # noqa: B905

    def parse(self, text: str, zone: str = "") -> float | None:
        plain = (text if text.isascii() else unicodedata.normalize("NFKC", text)).strip(" \t'\x00")
        if not plain:
            return None
        if compact := _COMPACT.fullmatch(plain):
            plain = "{}-{}-{} {}:{}:{}{}".format(*compact.groups())
        try:
            if clock := _CLOCK.search(plain):
                local = self._day(f"{plain[: clock.start()]} {plain[clock.end() :]}") + _seconds(clock)
                zone = clock[6] or zone
                self.has_times = True
            elif re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", plain):
                local, zone = float(plain) / (1000 if plain[10:].isdecimal() else 1), "UTC"
                self.has_times = True
            elif re.fullmatch(r"[3-7]\d{4}([.,]\d+)?", plain):
                local = round((float(plain.replace(",", ".")) - _SERIAL_1970) * DAY)
                self.has_times |= bool(local % DAY)
                self.notes.add(_SERIALS)
            else:
                local = self._day(plain)
            if not _FIRST <= local <= _LAST:
                raise ValueError
        except Unreadable:
            raise
        except (ValueError, OverflowError):
            raise Unreadable(_("%(cell)s is not a date.", cell=quoted(text))) from None
        return float(local - self._offset(zone, local // 900))

    def _parse_day(self, text: str) -> int:
        text = text.strip(" ,")
        if re.fullmatch(r"[3-7]\d{4}", text):  # Its time was in another column.
            self.notes.add(_SERIALS)
            return (int(text) - _SERIAL_1970) * DAY
        if re.fullmatch(r"\d{8}", text):
            year, month, day = int(text[:4]), int(text[4:6]), int(text[6:])
        elif numeric := _NUMERIC.fullmatch(text):
            year, month, day = self._numeric(numeric)
        else:
            year, month, day = _worded(text)
        if year < 100:
            year += 2000 if year < 70 else 1900
        return (date(year, month, day) - EPOCH.date()).days * DAY

    def _numeric(self, parts: re.Match[str]) -> tuple[int, int, int]:
        first, second, last = int(parts[1]), int(parts[3]), int(parts[4])
        if len(parts[1]) == 4 or ((self.order.chosen or self.usual_order) == "ymd" and len(parts[4]) <= 2):
            return first, second, last
        if len(parts[4]) not in (2, 4) or min(first, second) > 12 or not 0 < max(first, second) <= 31:
            raise ValueError
        if len(parts[4]) == 2 and not self.order.chosen and not self.usual_order:
            if parts[2] == "-" and second <= 12 and 0 < last <= 31:
                raise _which_year(parts[0])
            self.notes.add(_("Years have two digits. They were read as the last part of each date."))
        if order := _revealed_order(first, second):
            self.order.shown(order, parts[0])
        elif first != second:
            order = self.order.needed() or self.usual_order
            if not order and parts[2] == ".":
                self.notes.add(_("Dates with points were read as day.month.year."))
            elif order not in ("dmy", "mdy"):
                self.order.check_chosen(parts[0], "dmy", "mdy")
                raise _which_month(parts[0], first, second)
        return (last, first, second) if order == "mdy" else (last, second, first)

    def _zone(self, name: str) -> tzinfo:
        label = name.strip().upper() or self.stated_zone
        if not label and self.chosen_zone:
            return self.chosen_zone
        if not label:
            usual = _("Dates without a time zone were read as %(zone)s.", zone=self.usual_zone)
            self.notes.add(usual if self.usual_zone else _AS_UTC)
            return parse_zone(self.usual_zone or "UTC") or UTC
        # In a header, "CET" often means the region's time, summer included. A choice settles that.
        loose = not name.strip() and label in ABBREVIATIONS
        if zone := (self.chosen_zone if loose else None) or parse_zone(label):
            return zone
        if zone := self.chosen_zone:
            self.notes.add(_("The time zone %(name)s was read as %(zone)s.", name=quoted(label), zone=zone))
            return zone
        if label in AMBIGUOUS:
            cause = _("%(zone)s is the name of several time zones. Choose the time zone.", zone=quoted(label))
        else:
            cause = _("%(zone)s is not a known time zone. Choose the time zone.", zone=quoted(label))
        raise Unreadable(cause, option="timezone", choices=AMBIGUOUS.get(label, ()))

    def _find_offset(self, name: str, quarter_hour: float) -> float:
        local = EPOCH + timedelta(minutes=15 * quarter_hour)
        zone = self._zone(name)
        offset = zone.utcoffset(local) or timedelta()
        if offset != zone.utcoffset(local.replace(fold=1)):
            note = _("The clocks change on %(day)s. Times in that hour may be an hour off.", day=local.date())
            self.notes.add(note)
        if not name.strip() and not self.chosen_zone and self.stated_zone in ABBREVIATIONS:
            region = ABBREVIATIONS[self.stated_zone][1]
            if local.replace(tzinfo=parse_zone(region)).utcoffset() != offset:
                raise _zone_out_of_season(self.stated_zone, region, local.date())
        return offset.total_seconds()


def _seconds(clock: re.Match[str]) -> float:
    hour, minute, second = int(clock[1]), int(clock[2]), int(clock[3] or 0)
    if hour > (12 if clock[5] else 23) or minute > 59 or second > 60:
        raise ValueError
    if clock[5]:
        hour = hour % 12 + (12 if clock[5] in "Pp" else 0)
    return hour * 3600 + minute * 60 + second + (float(f"0.{clock[4][:6]}") if clock[4] else 0)


def _revealed_order(first: int, second: int) -> str:
    return "dmy" if second <= 12 < first <= 31 else "mdy" if first <= 12 < second <= 31 else ""


def _clues(cells: Iterable[str]) -> Iterator[tuple[str, str]]:
    for text in cells:
        parts = _NUMERIC.match(text.strip(" '"))
        if parts and len(parts[1]) <= 2 and (order := _revealed_order(int(parts[1]), int(parts[3]))):
            yield order, parts[0]


def _worded(text: str) -> tuple[int, int, int]:
    """Reads "Wed, 4 Mar 2026", "March 4th, 2026", "4. März 2026" and "2026年3月4日"."""
    months, weekdays = _names()
    numbers = re.findall(r"\d+", text)
    words = [name for name in map(word, re.findall(r"[^\W\d_]+", text)) if name not in _FILLER]
    if len(words) > 1 and words[0] in weekdays:
        del words[0]
    if len(numbers) == 3 and len(numbers[0]) == 4 and set(words) <= weekdays:
        return int(numbers[0]), int(numbers[1]), int(numbers[2])
    if len(numbers) != 2 or len(words) != 1 or words[0] not in months:
        raise ValueError
    day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
    if len(year) not in (2, 4):
        raise ValueError
    return int(year), months[words[0]], int(day)


@cache
def _names() -> tuple[dict[str, int], set[str]]:
    from babel.dates import get_day_names, get_month_names

    months, weekdays = {"sept": 9, "mrz": 3}, set()
    for language in LANGUAGES:
        for width in ("wide", "abbreviated"):
            months |= {word(name): n for n, name in get_month_names(width, locale=language).items()}
            weekdays |= {word(name.split("-")[0]) for name in get_day_names(width, locale=language).values()}
    return months, weekdays


def _which_year(text: str) -> Unreadable:
    cause = _("%(cell)s could begin or end with its year. Choose the date order.", cell=quoted(text))
    return Unreadable(cause, option="date_order", choices=("dmy", "mdy", "ymd"))


def _which_month(text: str, first: int, second: int) -> Unreadable:
    if not first or not second:
        raise ValueError  # It is not a date either way.
    cause = _(
        "%(cell)s could be %(day)s %(month)s or %(other_day)s %(other_month)s, "
        "and no other date tells which. Choose the date order.",
        cell=quoted(text),
        day=first,
        month=_MONTHS[second - 1],
        other_day=second,
        other_month=_MONTHS[first - 1],
    )
    return Unreadable(cause, option="date_order", choices=("dmy", "mdy"))


def _zone_out_of_season(zone: str, region: str, day: date) -> Unreadable:
    cause = _(
        "The header says %(zone)s, which %(region)s does not use on %(day)s. Choose the time zone.",
        zone=zone,
        region=region,
        day=day,
    )
    return Unreadable(cause, option="timezone", choices=[region, zone])
