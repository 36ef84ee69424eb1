"""Finds the header among a file's first rows."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from reconcile.core.reasons import _
from reconcile.money import is_currency
from reconcile.tabular import banks, exports, shapes
from reconcile.tabular.cells import tidy, word
from reconcile.tabular.currencies import currencies_of
from reconcile.tabular.layouts import Layout
from reconcile.tabular.options import Options
from reconcile.tabular.problems import Unreadable, quoted
from reconcile.tabular.tables import Rows, Table
from reconcile.tabular.zones import names_a_zone, split_zone

MAX_COLUMNS = 1000


def split_currency(header: str) -> tuple[str, str]:
    """ "Amount (EUR)" is ("Amount", "EUR"). With no currency the second is empty."""
    header = unicodedata.normalize("NFKC", header)
    parts = re.fullmatch(r"(.+?)(?: in)?[ _]*[ _(\[]([^ _(\[]{1,3}?)[)\]]?", header)
    codes = currencies_of(parts[2].upper()) if parts else []
    return (parts[1], codes[0] if len(codes) == 1 else "") if parts and codes else (header, "")


def _bare(header: str, known: set[str]) -> str:
    """The header as layouts list it, without a zone or currency."""
    if word(header) in known or len(header) > 100:
        return word(header)
    return word(split_currency(split_zone(header)[0])[0])


@dataclass
class Header:
    table: Table
    row: int
    names: list[str]
    above: Rows
    below: Rows
    words: list[str]  # The names as layouts list them.
    layout: Layout = exports.PLAIN
    has_names: bool = True  # If not, `row` is the one before the data, and the names are "#1", "#2"...

    @property
    def is_from_bank(self) -> bool:
        return self.layout is banks.LAYOUT

    @cached_property
    def _has_backticks(self) -> bool:
        return any(re.match("`[^`]", cell) for row in self.below[:3] for cell in row)

    def without_backticks(self, rows: Rows) -> Rows:
        """WeChat Pay puts one before each cell, so that a spreadsheet leaves it as text."""
        if not self._has_backticks:
            return rows
        return [[cell[1:] if cell[:1] == "`" else cell for cell in row] for row in rows]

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
        return Unreadable(advice, option="columns").at(self.row or 1)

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

    def stated_currency(self) -> str:
        """The one currency that lines such as "Currency: EUR" give above the header."""
        lines = "\n".join(map(" ".join, self.above))
        named = re.findall(r"(?i:currency|währung|devise|币种|币别)[ :：\[]+(\w+)", lines)
        codes = {code for name in named for code in currencies_of(name)}
        return codes.pop() if len(codes) == 1 else ""


def find_header(tables: list[Table], options: Options, own_layouts: Sequence[Layout] = ()) -> Header:
    if tables and isinstance(tables[0], banks.BankTable):
        names = list(banks.LAYOUT.columns)
        return Header(tables[0], 0, names, [], tables[0].top(), list(map(word, names)), banks.LAYOUT)
    layouts = (*own_layouts, *exports.PROVIDERS, exports.PLAIN_CHINESE, exports.PLAIN)
    known = {name for layout in layouts for names in layout.headers.values() for name in names}
    best = [found for table in tables if (found := _best_row(table, options, known))]
    for _score, header in best:
        present = {*header.words, *map(word, header.names)}
        header.layout = next(layout for layout in layouts if layout.fits(present))
    # An export may come with a summary, on another sheet or in another file of its archive.
    best = [found for found in best if not found[1].layout.is_plain] or best
    best.sort(key=lambda found: found[0], reverse=True)
    if not options.header_row and not (best and best[0][0][0] > 1):
        best = _without_names(tables, best[0][1] if best else None) or best
    if not best:
        cause = _("No row of column names was found in the first 100 rows.")
        if options.header_row:
            cause = _("Row %(row)s is empty, or is not among the first 100.", row=options.header_row)
        raise Unreadable(cause, option="header_row")
    score, header = best[0]
    rivals = (other.table.sheet for rank, other in best if other.table.sheet and rank[0] >= min(score[0], 3))
    if len(sheets := list(dict.fromkeys(rivals))) > 1:
        listed = ", ".join(map(quoted, sheets))
        cause = _("The statement could be on any of %(names)s. Choose the sheet.", names=listed)
        raise Unreadable(cause, option="sheet", choices=sheets)
    if len(header.names) > MAX_COLUMNS:
        raise Unreadable(_("The file has more than %(limit)s columns.", limit=MAX_COLUMNS)).at(header.row)
    return header


def _without_names(tables: list[Table], rival: Header | None) -> list[tuple[tuple[int, int], Header]]:
    """The tables whose data begins with no header above it, the widest first."""
    found = []
    for table in tables:
        rows = table.top()
        first = next((index for index, row in enumerate(rows) if shapes.is_data(row)), None)
        if first is not None and not (rival and rival.row <= first and len(rival.names) > 2):
            names = [f"#{place + 1}" for place in range(max(map(len, rows[first:])))]
            header = Header(table, first, names, rows[:first], rows[first:], names, has_names=False)
            found.append(((0, len(names)), header))
    return sorted(found, key=lambda each: each[0], reverse=True)


def _best_row(table: Table, options: Options, listed: set[str]) -> tuple[tuple[int, int], Header] | None:
    """The row with most known headers; failing that, the first row of words as wide as the data."""
    rows = table.top()
    wanted = listed | {word(label) for label in options.columns.values()} - {""}
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(count for count in filled if count > 1).most_common(1)
    width = usual[0][0] if usual else 1
    best = None
    for index, row in enumerate(rows):
        if not filled[index] or options.header_row not in (0, index + 1):
            continue
        names = [tidy(cell) for cell in row]
        words = [_bare(name, listed) for name in names[:MAX_COLUMNS]]
        known = len(wanted.intersection(words))
        wordy = not any(re.fullmatch(r"[\W\d]*\d[\W\d]*", name) or is_currency(name) for name in names)
        full = wordy and filled[index] >= width
        score = (known if known > 1 or full else 0, width if full else 0)
        if (score > (0, 0) or options.header_row) and (best is None or score > best[0]):
            best = score, Header(table, index + 1, names, rows[:index], rows[index + 1 :], words)
        if best and best[0][0] >= 3:
            break  # Taking a later one would leave out the rows in between.
    return best
