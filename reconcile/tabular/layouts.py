"""How an export is declared. Ours are in `exports.py`, and a host's are written in the same way."""

import re
from collections.abc import Collection, Iterable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

from reconcile.tabular import categories
from reconcile.tabular.cells import wildcards, word
from reconcile.tabular.options import FIELDS, Options

REFUND_FIELDS = ("reference", "provider_ref", "status", "amount")
LAYOUT_FIELDS = (
    *FIELDS,
    *("second_reference", "own_amount", "own_currency", "entry"),
    *(f"refund_{name}" for name in REFUND_FIELDS),
)
UNITS = ("major", "minor", "hundredths")


def words(listed: str) -> tuple[str, ...]:
    return tuple(word(name) for name in listed.split("|") if name)


@dataclass(frozen=True)
class Layout:
    """Lists are written with "|". Case, accents, spaces and punctuation do not count, and "*" in a kind
    stands for any text.
    """

    title: str
    _: KW_ONLY
    columns: dict[str, str]  # For each field its headers, the best first.
    needs: str = ""  # The fields without which a file is not this export. By default, all.
    marks: str = ""  # It must also have one of these headers,
    unless: str = ""  # and none of these.
    metadata: dict[str, str] = field(default_factory=dict)  # For a field, a regex whose group is a key.
    kinds: dict[str, str] = field(default_factory=categories.USUAL_KINDS.copy)  # By category, in order.
    refunds: str = ""  # The kinds that use the `refund_` columns. By default, those of refunds.
    failures: str = ""  # The kinds which say that the effect with the row's id failed.
    outgoing: str = ""  # The kinds whose money went out, whatever their sign.
    signed: bool = True  # A positive amount came in. If not, it may have gone either way.
    statuses: dict[str, str] = field(default_factory=dict)
    units: str = "major"
    rounded: bool = False  # Amounts may have fractions of a minor unit, which are rounded.
    currency: str = ""
    timezone: str = ""
    date_order: str = ""
    blank: str = ""  # What the export writes in place of an id that it does not have.
    only: dict[str, str] = field(default_factory=dict)  # A row is data if these columns hold these values.
    summary: dict[str, str] = field(default_factory=dict)  # The "credit" and "debit" of a table at the foot.
    is_plain: bool = False  # It is no one provider's, and its headers are only the usual names of fields.

    def __post_init__(self) -> None:
        self._check("columns", self.columns, LAYOUT_FIELDS)
        self._check("metadata", self.metadata, LAYOUT_FIELDS)
        self._check("needs", self.needed, self.columns)
        self._check("kinds", self.kinds, categories.CATEGORIES)
        self._check("units", [self.units], UNITS)
        self._check("summary", self.summary, ("credit", "debit"))
        lists = [*self.columns.values(), *self.kinds.values(), *self.summary.values(), self.marks]
        if not any(self.columns.values()) or not all(isinstance(listed, str) for listed in lists):
            raise ValueError(f'Layout {self.title!r} needs columns, with each list written as "one|other".')
        for pattern in self.metadata.values():
            re.compile(pattern)
        Options(  # It checks them.
            statuses=self.statuses, currency=self.currency, timezone=self.timezone, date_order=self.date_order
        )

    def _check(self, what: str, given: Iterable[str], allowed: Collection[str]) -> None:
        for name in given:
            if name not in allowed:
                raise ValueError(f"Layout {self.title!r}: {name!r} in {what} is not one of {list(allowed)}.")

    @cached_property
    def needed(self) -> list[str]:
        if self.needs or self.is_plain:
            return list(filter(None, self.needs.split("|")))
        return [name for name in self.columns if self.columns[name]]

    @cached_property
    def headers(self) -> dict[str, tuple[str, ...]]:
        return {name: words(listed) for name, listed in self.columns.items()}

    def fits(self, present: set[str]) -> bool:
        marked = not self.marks or present.intersection(words(self.marks))
        complete = all(present.intersection(self.headers[name]) for name in self.needed)
        return bool(marked) and complete and present.isdisjoint(words(self.unless))

    def category(self, kind: str) -> str:
        return categories.of_word(kind, self.kinds)

    def uses_refund_columns(self, kind: str) -> bool:
        return is_among(kind, self.refunds) if self.refunds else self.category(kind) == categories.REFUND


def is_among(kind: str, listed: str) -> bool:
    return bool(wildcards(listed).fullmatch(word(kind)))
