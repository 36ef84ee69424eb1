"""Finds the header among a file's first rows."""

import hashlib
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from reconcile.core.reasons import _
from reconcile.money import is_currency
from reconcile.tabular import layouts
from reconcile.tabular.cells import tidy, word
from reconcile.tabular.currencies import currencies_of
from reconcile.tabular.options import Options
from reconcile.tabular.problems import Unreadable, quoted
from reconcile.tabular.tables import Rows, Table
from reconcile.tabular.zones import names_a_zone, split_zone

MAX_COLUMNS = 1000
_LAYOUTS = (*layouts.PROVIDERS, layouts.PLAIN)
_KNOWN = {name for layout in _LAYOUTS for names in layout.columns.values() for name in names}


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
        if not found:
            raise self.problem(_("No column is named %(name)s.", name=quoted(label)))
        if len(found) > 1:
            cause = _("%(count)s columns are named %(name)s.", count=len(found), name=quoted(label))
            raise self.problem(cause)
        return found[0]

    def problem(self, cause: str) -> Unreadable:
        listed = ", ".join(quoted(name) for name in self.names[:40] if name)
        advice = _("%(cause)s Choose the columns among %(names)s.", cause=cause, names=listed)
        return Unreadable(advice, option="columns").at(self.row)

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
        raise Unreadable(_("No row of column names was found in the first 100 rows."), option="header_row")
    best.sort(key=lambda found: found[0], reverse=True)
    score, header = best[0]
    sheets = [other.table.sheet for rank, other in best if other.table.sheet and rank[0] >= min(score[0], 3)]
    if len(sheets) > 1:
        names = ", ".join(map(quoted, sheets))
        cause = _("The statement could be on any of %(names)s. Choose the sheet.", names=names)
        raise Unreadable(cause, option="sheet", choices=sheets)
    if len(header.names) > MAX_COLUMNS:
        raise Unreadable(_("The file has more than %(limit)s columns.", limit=MAX_COLUMNS)).at(header.row)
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
