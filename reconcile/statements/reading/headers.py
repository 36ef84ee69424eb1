"""Finds the header among a file's first rows, and decides which column holds which field."""

import hashlib
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, reduce

from reconcile.money import is_currency

from . import layouts
from .cells import tidy, word
from .currencies import currencies_of
from .layouts import Layout
from .messages import say
from .options import Options
from .problems import Notes, Unreadable, quoted
from .statuses import MEANINGS
from .tables import Rows, Table
from .zones import names_a_zone, split_zone

MAX_COLUMNS = 1000
_KNOWN = {
    name
    for layout in (*layouts.PROVIDERS, layouts.PLAIN)
    for names in layout.columns.values()
    for name in names
}
_FIELDS: dict[str, str] = {
    "reference": say("reference"),
    "status": say("status"),
    "amount": say("amount"),
    "currency": say("currency"),
    "date": say("date"),
}


def _either(one: object, other: object) -> str:
    return say("%(one)s or the %(other)s", one=one, other=other)


def split_currency(header: str) -> tuple[str, str]:
    """ "Amount (EUR)" is ("Amount", "EUR"). With no currency the second is empty."""
    header = unicodedata.normalize("NFKC", header)
    parts = re.fullmatch(r"(.+?)(?: in)?[ _]*[ _(\[]([^ _(\[]{1,3}?)[)\]]?", header)
    codes = currencies_of(parts[2].upper()) if parts else []
    return (parts[1], codes[0] if len(codes) == 1 else "") if parts and codes else (header, "")


def _bare(header: str) -> str:
    """The header as layouts list it, without a zone or currency."""
    if word(header) in _KNOWN or len(header) > 100:
        return word(header)
    return word(split_currency(split_zone(header)[0])[0])


@dataclass
class Header:
    table: Table
    row: int
    names: list[str]
    above: Rows
    below: Rows

    @cached_property
    def words(self) -> list[str]:
        return [_bare(name) for name in self.names]

    @property
    def signature(self) -> str:
        """The same for every file with these headers, in any order or case."""
        return hashlib.sha256("\n".join(sorted(filter(None, map(word, self.names)))).encode()).hexdigest()

    def label(self, index: int) -> str:
        """How an option names this column: by its header, or by its place if that is not enough."""
        name = self.names[index]
        unique = word(name) and [word(other) for other in self.names].count(word(name)) == 1
        return name if unique else f"#{index + 1}"

    def index(self, label: str) -> int:
        if re.fullmatch(r"#[1-9]\d{0,3}", label) and int(label[1:]) <= len(self.names):
            return int(label[1:]) - 1
        found = [index for index, name in enumerate(self.names) if word(name) == word(label)]
        if len(found) != 1:
            if found:
                raise self.problem(
                    say("%(count)s columns are named %(name)s.", count=len(found), name=quoted(label))
                )
            raise self.problem(say("No column is named %(name)s.", name=quoted(label)))
        return found[0]

    def problem(self, cause: str) -> Unreadable:
        listed = ", ".join(quoted(name) for name in self.names[:40] if name)
        return Unreadable(
            say("%(cause)s Choose the columns among %(names)s.", cause=cause, names=listed), option="columns"
        ).at(self.row)

    def layout(self) -> Layout:
        present = {*self.words, *map(word, self.names)}
        if "providerref" not in present and "reference" not in present:
            for layout in layouts.PROVIDERS:
                marked = not layout.marks or present.intersection(layout.marks)
                if marked and all(present.intersection(layout.columns[name]) for name in layout.needs):
                    return layout
        return layouts.PLAIN

    def suggest(self, notes: Notes) -> dict[str, int]:
        """The column of each field that the layout recognises."""
        layout, found = self.layout(), {}
        for field, known in layout.columns.items():
            for name in known:
                if indexes := [index for index, bare in enumerate(self.words) if bare == name]:
                    # Stripe gives each time twice, and only `created_utc` says in which zone.
                    found[field] = max(indexes, key=lambda index: bool(split_zone(self.names[index])[1]))
                    break
        for field, pattern in layout.metadata.items():
            if (index := self._metadata(pattern, notes)) is not None:
                found[field] = index
        if "date" not in found and "time" in found:
            found["date"] = found.pop("time")
        return found

    def columns(self, options: Options, notes: Notes) -> dict[str, int]:
        chosen = options.columns
        found = self.suggest(Notes() if "reference" in chosen else notes)
        for field, label in chosen.items():
            index = self.index(label) if label else None
            if index != found.get(field):
                dropped = {field, f"refund_{field}", f"second_{field}"}
                found = {f: i for f, i in found.items() if f not in dropped and (i != index or f in chosen)}
                found |= {} if index is None else {field: index}
        if "amount" in found:
            sides = {"debit", "credit"}
            unwanted = {"amount"} if any(map(chosen.get, sides)) and not chosen.get("amount") else sides
            found = {field: index for field, index in found.items() if field not in unwanted}
        self._check(found, chosen, notes)
        return found

    def _check(self, found: dict[str, int], chosen: dict[str, str], notes: Notes) -> None:
        for field, index in found.items():
            bare = self.words[index]
            rivals = [name for name, other in zip(self.names, self.words, strict=True) if other == bare]
            repeated = self.label(index).startswith("#") or (len(rivals) > 1 and field == "amount")
            if repeated and field not in chosen:
                raise self.problem(
                    say(
                        "More than one column could be the %(field)s: %(name)s.",
                        field=_FIELDS.get(field, field),
                        name=quoted(self.names[index]),
                    )
                )
        if self.layout() is not layouts.PLAIN:
            return
        if "reference" not in found and "provider_ref" not in found:
            raise self.problem(say("No column is known to hold our reference or the provider's id."))
        if "status" not in found and "status" not in chosen:
            # Without a status every row counts as done, the failed ones too.
            for index, name in enumerate(self.names):
                if index not in found.values() and self._may_hold_statuses(index):
                    raise self.problem(say("The column %(name)s may hold the status.", name=quoted(name)))
        unused = [name for index, name in enumerate(self.names) if name and index not in found.values()]
        missing = [
            field for field in ("status", "amount", "date") if field not in found and field not in chosen
        ]
        if "amount" in missing and ("debit" in found or "credit" in found):
            missing.remove("amount")
        if unused and missing:
            cause = say(
                "No column is known to hold the %(field)s.",
                field=reduce(_either, [_FIELDS[f] for f in missing]),
            )
            if not chosen and (len(missing) == 3 or ("amount" in missing and "currency" in found)):
                raise self.problem(cause)
            notes.add(
                say(
                    "%(cause)s These columns were not read: %(names)s.",
                    cause=cause,
                    names=", ".join(map(quoted, unused[:20])),
                )
            )

    def _may_hold_statuses(self, index: int) -> bool:
        cells = {word(row[index]) for row in self.below if index < len(row)} - {""}
        named = self.words[index].endswith(("status", "outcome", "result"))
        return bool(cells) and (named or cells <= MEANINGS.keys())

    def _metadata(self, pattern: str, notes: Notes) -> int | None:
        keys = {
            index: match[match.lastindex or 0]
            for index, name in enumerate(self.names)
            if (match := re.fullmatch(pattern, word(name)))
        }
        for likely in ("^reconcile", "^(our)?ref(erence)?$", "ref(erence)?(id)?$", ""):
            if len(indexes := [index for index, key in keys.items() if re.search(likely, key)]) == 1:
                return indexes[0]
        if keys:
            names = ", ".join(quoted(self.names[index]) for index in keys)
            notes.add(
                say(
                    "Our reference could be in any of %(names)s. None was read: choose its column.",
                    names=names,
                )
            )
        return None

    def stated_zone(self, columns: dict[str, int]) -> str:
        """The zone in the header of the date or time, or in a line such as "Time zone: UTC" above it."""
        for field in ("date", "time"):
            if field in columns and (zone := split_zone(self.names[columns[field]])[1]):
                return zone
        for row in self.above:
            line = re.search(r"time ?zone\W*?[ :]+(.+)", " ".join(row).strip(), re.IGNORECASE)
            if line and names_a_zone(line[1]):
                return line[1].strip()
        return ""


def find_header(tables: list[Table], options: Options) -> Header:
    best = [found for table in tables if (found := _best_row(table, options))]
    if not best:
        raise Unreadable(say("No row of column names was found in the first 100 rows."), option="header_row")
    best.sort(key=lambda found: found[0], reverse=True)
    score, header = best[0]
    sheets = [other.table.sheet for rank, other in best if other.table.sheet and rank[0] >= min(score[0], 3)]
    if len(sheets) > 1:
        cause = say(
            "The statement could be on any of %(names)s. Choose the sheet.",
            names=", ".join(map(quoted, sheets)),
        )
        raise Unreadable(cause, option="sheet", choices=sheets)
    if len(header.names) > MAX_COLUMNS:
        raise Unreadable(say("The file has more than %(limit)s columns.", limit=MAX_COLUMNS)).at(header.row)
    return header


def _best_row(table: Table, options: Options) -> tuple[tuple[int, int], Header] | None:
    """The row with most known headers; failing that, the first row of words as wide as the data."""
    rows = table.top()
    wanted = _KNOWN | {word(label) for label in options.columns.values()} - {""}
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(count for count in filled if count > 1).most_common(1)
    width = usual[0][0] if usual else 1
    best = None
    for index, row in enumerate(rows):
        if not filled[index] or options.header_row not in (0, index + 1):
            continue
        names = [tidy(cell) for cell in row]
        known = len({_bare(name) for name in names[:MAX_COLUMNS] if name} & wanted)
        wordy = not any(re.fullmatch(r"[\W\d]*\d[\W\d]*", name) or is_currency(name) for name in names)
        full = wordy and filled[index] >= width
        score = (known if known > 1 or full else 0, width if full else 0)
        if (score > (0, 0) or options.header_row) and (best is None or score > best[0]):
            best = score, Header(table, index + 1, names, rows[:index], rows[index + 1 :])
        if best and best[0][0] >= 3:
            break  # Taking a later one would leave out the rows in between.
    return best
