"""Time zones as exports spell them: Europe/Berlin, UTC+2, -07:00, PDT, Pacific Time (US & Canada)."""

import re
import unicodedata
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

# Each abbreviation's hours east of UTC, and a region that uses it for part of the year.
ABBREVIATIONS: dict[str, tuple[float, str]] = {
    "WET": (0, "Europe/Lisbon"),
    "WEST": (1, "Europe/Lisbon"),
    "BST": (1, "Europe/London"),
    "CET": (1, "Europe/Berlin"),
    "CEST": (2, "Europe/Berlin"),
    "MEZ": (1, "Europe/Berlin"),
    "MESZ": (2, "Europe/Berlin"),
    "EET": (2, "Europe/Athens"),
    "EEST": (3, "Europe/Athens"),
    "MSK": (3, "Europe/Moscow"),
    "SAST": (2, "Africa/Johannesburg"),
    "SGT": (8, "Asia/Singapore"),
    "HKT": (8, "Asia/Hong_Kong"),
    "JST": (9, "Asia/Tokyo"),
    "KST": (9, "Asia/Seoul"),
    "AWST": (8, "Australia/Perth"),
    "ACST": (9.5, "Australia/Adelaide"),
    "ACDT": (10.5, "Australia/Adelaide"),
    "AEST": (10, "Australia/Sydney"),
    "AEDT": (11, "Australia/Sydney"),
    "NZST": (12, "Pacific/Auckland"),
    "NZDT": (13, "Pacific/Auckland"),
    "BRT": (-3, "America/Sao_Paulo"),
    "ADT": (-3, "America/Halifax"),
    "EST": (-5, "America/New_York"),
    "EDT": (-4, "America/New_York"),
    "CDT": (-5, "America/Chicago"),
    "MST": (-7, "America/Denver"),
    "MDT": (-6, "America/Denver"),
    "PST": (-8, "America/Los_Angeles"),
    "PDT": (-7, "America/Los_Angeles"),
    "AKST": (-9, "America/Anchorage"),
    "AKDT": (-8, "America/Anchorage"),
    "HST": (-10, "Pacific/Honolulu"),
}
AMBIGUOUS = {
    "CST": ("America/Chicago", "Asia/Shanghai"),
    "IST": ("Asia/Kolkata", "Europe/Dublin", "Asia/Jerusalem"),
    "AST": ("America/Halifax", "Asia/Riyadh"),
}
_REGIONS = {
    "PT": "America/Los_Angeles",
    "MT": "America/Denver",
    "CT": "America/Chicago",
    "ET": "America/New_York",
    "BEIJING": "Asia/Shanghai",
    "北京时间": "Asia/Shanghai",
    "中国标准时间": "Asia/Shanghai",
    "JAPAN TIME": "Asia/Tokyo",
    "MUMBAI": "Asia/Kolkata",
    "NEW DELHI": "Asia/Kolkata",
    "ARIZONA": "America/Phoenix",
    "ALASKA": "America/Anchorage",
    "HAWAII": "Pacific/Honolulu",
}
_CITY = r"(?:Africa|America|Asia|Australia|Europe|Pacific)/(?!(?:ACT|LHI|NSW|North|South|West)$)"
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?)(?::?([0-5]\d))?")


@lru_cache(maxsize=256)
def parse_zone(text: str) -> tzinfo | None:
    """The zone, or None if the text names none or several."""
    name = unicodedata.normalize("NFKC", text).strip().upper().replace("−", "-")
    if name in ("Z", "UTC", "GMT", "UT", "COORDINATED UNIVERSAL TIME", "GREENWICH MEAN TIME"):
        return UTC
    if name in ABBREVIATIONS:
        return timezone(timedelta(hours=ABBREVIATIONS[name][0]))
    if match := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset) if offset <= timedelta(hours=14) else None
    # Windows puts the winter's offset first, and lists cities: "(UTC+01:00) Amsterdam, Berlin, Rome".
    name = re.sub(r"^\((?:UTC|GMT)[^)]*\) *| \((?:US & )?CANADA\)$|,.*", "", name)
    key = _region_names().get(_without_season(name))
    return ZoneInfo(key) if key else None


def names_a_zone(text: str) -> bool:
    return text.strip().upper() in AMBIGUOUS or parse_zone(text) is not None


def split_zone(header: str) -> tuple[str, str]:
    """ "Created (Europe/Berlin)" is ("Created", "Europe/Berlin"). With no zone the second is empty."""
    header = unicodedata.normalize("NFKC", header).strip()
    if bracketed := re.fullmatch(r"(.*?)[(\[](?:in )?([^()\[\]]+)[)\]]", header):
        return (bracketed[1], bracketed[2].strip()) if names_a_zone(bracketed[2]) else (header, "")
    for gap in re.finditer(r"[ _]", header[:80]):
        if names_a_zone(header[gap.end() :]):
            return header[: gap.start()], header[gap.end() :]
    return header, ""


def _without_season(name: str) -> str:
    return re.sub(" (?:STANDARD|DAYLIGHT|SUMMER) TIME", " TIME", name.upper().replace("_", " "))


@cache
def _region_names() -> dict[str, str]:
    from babel.core import get_global

    keys = available_timezones()
    cities = {key.rpartition("/")[2]: key for key in sorted(keys) if re.match(_CITY, key)}
    windows = {name: key for name, key in get_global("windows_zone_mapping").items() if key in keys}
    names = cities | windows | {key: key for key in keys if "/" in key} | _REGIONS
    return {_without_season(name): key for name, key in names.items()}
