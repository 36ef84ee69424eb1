"""A bank's own formats, presented as a table with a row for each entry."""

import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, NamedTuple

from reconcile.core.reasons import _
from reconcile.tabular.amounts import Amounts
from reconcile.tabular.banks import camt, mt940, ofx
from reconcile.tabular.banks.entries import Balance, Entry
from reconcile.tabular.cells import Number
from reconcile.tabular.currencies import parse_currency
from reconcile.tabular.encodings import Encoding, Source
from reconcile.tabular.layouts import Layout
from reconcile.tabular.problems import Unreadable
from reconcile.tabular.tables import BATCH_ROWS, TOP_ROWS, Rows

Parser = Callable[[IO[str]], Iterator[Entry | Balance]]

LAYOUT = Layout(
    _("Bank statement"),
    columns={name: name for name in Entry._fields},
    kinds={"reversal": "reversal", "fee": "fee"},
)
_SIGNS: dict[str, Parser] = {
    r"\A\s*<[\s\S]*?<(?:\w+:)?BkToCstmr(?:Stmt|AcctRpt|DbtCdtNtfctn)\b": camt.parse,
    r"\A\s*(?:OFXHEADER|<)[\s\S]*?(?<=<)OFX>": ofx.parse,
    r"(?:^|\r|\{4:):20:[\s\S]*[\r\n]:(?:60[FM]|61):": mt940.parse,
}


def parser_of(head: str) -> Parser | None:
    return next((parse for sign, parse in _SIGNS.items() if re.search(sign, head[:8000], re.MULTILINE)), None)


class File(NamedTuple):
    source: Source
    encoding: Encoding
    parse: Parser


@dataclass
class BankTable:
    files: list[File]
    sheet: str = ""
    separator: str = ""
    size: int = 0
    _gaps: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.encoding = self.files[0].encoding

    def top(self) -> Rows:
        return list(islice(self._rows(), TOP_ROWS))

    def batches(self) -> Generator[Rows, None, None]:
        rows = self._rows()
        while batch := list(islice(rows, BATCH_ROWS)):
            yield batch

    def unexplained(self) -> dict[str, int]:
        """After reading: by how much the balances moved, beyond what the entries account for."""
        return {currency: gap for currency, gap in self._gaps.items() if gap}

    def _rows(self) -> Iterator[list[str]]:
        amounts, gaps = Amounts(), Counter[str]()
        running: dict[str, int] = {}  # The balance since it was last stated, in its one currency.
        for item in self._items():
            if isinstance(item, Entry):
                yield [Number(cell) if cell is item.amount else cell for cell in item]
                if item.status == "pending" or item.currency not in running:
                    continue
            currency = parse_currency(item.currency)
            amount = amounts.parse(Number(item.amount), currency)[0] or 0
            if isinstance(item, Entry):
                running[currency] += amount
            elif item.is_opening:
                running = {currency: amount}
            else:
                gaps[currency] += amount - running.get(currency, amount)
                running = {}
        self._gaps = gaps

    def _items(self) -> Iterator[Entry | Balance]:
        for source, encoding, parse in self.files:
            try:
                with encoding.open(source, newline=None) as file:
                    yield from parse(file)
            except UnicodeError:
                cause = _("The file is not %(encoding)s throughout, or is cut short.", encoding=encoding.name)
                raise Unreadable(cause, option="encoding") from None
