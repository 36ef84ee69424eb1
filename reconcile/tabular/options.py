"""The choices that a person can make about a file, and the limits on its size."""

import io
from dataclasses import asdict, dataclass, field
from typing import Any

from reconcile.core.reasons import _
from reconcile.money import is_currency
from reconcile.tabular.problems import Unreadable, quoted
from reconcile.tabular.zones import parse_zone

FIELDS = (
    *("reference", "provider_ref", "status", "amount", "debit", "credit"),
    *("currency", "date", "time", "timezone", "kind", "direction", "text"),
)
DATE_ORDERS = ("dmy", "mdy", "ymd")
DECIMAL_MARKS = ("point", "comma")
MEANINGS = ("done", "accepted", "failed")


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 512 * 2**20
    max_rows: int = 2_000_000
    max_unpacked_bytes: int = 256 * 2**20


@dataclass(frozen=True)
class Options:
    """Empty means "work it out from the file". A column is a header, "#3" for the third, or "" for none."""

    columns: dict[str, str] = field(default_factory=dict)
    statuses: dict[str, str] = field(default_factory=dict)
    date_order: str = ""
    decimal_mark: str = ""
    timezone: str = ""
    currency: str = ""
    minor_units: bool = False
    exact_ids: bool = False
    encoding: str = ""
    sheet: str = ""
    header_row: int = 0
    reverse_signs: bool = False

    def __post_init__(self) -> None:
        for name in self.columns:
            _one_of(name, FIELDS, "columns")
        for meaning in self.statuses.values():
            _one_of(meaning, MEANINGS, "statuses")
        if self.date_order:
            _one_of(self.date_order, DATE_ORDERS, "date_order")
        if self.decimal_mark:
            _one_of(self.decimal_mark, DECIMAL_MARKS, "decimal_mark")
        if self.currency and not is_currency(self.currency):
            cause = _("%(currency)s is not an ISO 4217 currency.", currency=quoted(self.currency))
            raise Unreadable(cause, option="currency")
        if self.timezone and parse_zone(self.timezone) is None:
            zone = quoted(self.timezone)
            cause = _("%(zone)s is not a time zone such as Europe/Berlin, UTC or +02:00.", zone=zone)
            raise Unreadable(cause, option="timezone")
        if self.header_row < 0:
            raise Unreadable(_("Rows are numbered from 1."), option="header_row")
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=self.encoding or "utf-8")
        except (LookupError, ValueError):
            cause = _("%(encoding)s is not a text encoding.", encoding=quoted(self.encoding))
            raise Unreadable(cause, option="encoding") from None

    def chosen(self) -> dict[str, Any]:
        """The choices that were made, as JSON. `Options(**chosen)` reads them back."""
        return {name: value for name, value in asdict(self).items() if value}

    def over(self, saved: dict[str, Any]) -> "Options":
        """These choices, with saved ones filling the gaps."""
        merged = saved | self.chosen()
        for name in ("columns", "statuses"):
            merged[name] = saved.get(name, {}) | getattr(self, name)
        return Options(**merged)


def _one_of(value: str, allowed: tuple[str, ...], option: str) -> None:
    if value not in allowed:
        cause = _("%(cell)s is not one of %(names)s.", cell=quoted(value), names=", ".join(allowed))
        raise Unreadable(cause, option=option)
