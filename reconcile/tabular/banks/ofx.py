"""OFX and QFX. Version 1 is SGML with unclosed tags, which an HTML parser reads as well as version 2."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import IO

from reconcile.core.reasons import _
from reconcile.tabular.banks.entries import CUT_SHORT, Entry, given
from reconcile.tabular.markup import BLOCK, MAX_TOKEN, TOO_LARGE
from reconcile.tabular.problems import Unreadable

_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)?(?:[.:]\d+)? ?(?:\[([+-]?[\d.]*)(?::.*)?\])?")


def parse(file: IO[str]) -> Iterator[Entry]:
    parser, since_an_entry = _Transactions(), 0
    while block := file.read(BLOCK):
        try:
            parser.feed(block)
        except AssertionError as error:  # It is how the parser refuses a malformed declaration.
            raise Unreadable(_("The XML is damaged or cut short (%(error)s).", error="OFX")) from error
        since_an_entry = 0 if parser.entries else since_an_entry + len(block)
        if since_an_entry > MAX_TOKEN:
            raise Unreadable(TOO_LARGE)
        yield from parser.entries
        parser.entries.clear()
    if not parser.has_ended:
        raise Unreadable(CUT_SHORT)
    if not parser.has_statement:
        raise Unreadable(_("The OFX file holds no statement of a bank or card account."))


class _Transactions(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Entry] = []
        self.has_statement = self.has_ended = False
        self.currency = self.tag = ""
        self.fields: dict[str, str] | None = None

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.tag = tag
        self.has_statement |= tag in ("stmtrs", "ccstmtrs")
        self.has_ended = False
        if tag == "curdef":
            self.currency = ""
        if tag == "stmttrn":
            self._finish()
            self.fields = {}
        elif self.fields is not None:
            self.fields[tag] = ""

    def handle_data(self, data: str) -> None:
        if self.tag == "curdef":
            self.currency = (self.currency + data.strip())[:10]
        elif self.fields and self.tag in self.fields:
            self.fields[self.tag] = (self.fields[self.tag] + data)[:BLOCK]

    def unknown_decl(self, data: str) -> None:
        self.handle_data(data.removeprefix("CDATA["))

    def handle_endtag(self, tag: str) -> None:
        self.tag, self.has_ended = "", tag == "ofx"
        if tag in ("stmttrn", "banktranlist"):
            self._finish()

    def _finish(self) -> None:
        if self.fields:
            fields = {tag: text.strip() for tag, text in self.fields.items()}
            self.entries.append(_entry(fields, self.currency))
        self.fields = None


def _entry(fields: dict[str, str], currency: str) -> Entry:
    amount, kind = fields.get("trnamt", ""), fields.get("trntype", "")
    return Entry(
        reference=given(fields.get("refnum")),
        second_reference=given(fields.get("checknum")),
        provider_ref=given(fields.get("fitid")),
        amount=amount if "." in amount else amount.replace(",", "."),
        # Under ORIGCURRENCY, the amount has already been converted.
        currency=fields.get("cursym") or currency if "currency" in fields else currency,
        date=_moment(fields.get("dtposted", "")),
        kind="fee" if kind in ("FEE", "SRVCHG") else kind,
        text=" ".join(filter(None, map(fields.get, ("name", "extdname", "memo")))),
    )


def _moment(text: str) -> str:
    """20260314091500.000[-5:EST] gives hours from UTC, which is also the default."""
    if not (parts := _TIME.fullmatch(text)):
        return re.sub(r"^(\d{8})\[.*", r"\1", text)
    hours, _point, fraction = (parts[7] or "").partition(".")
    minutes = {"5": 30, "50": 30, "75": 45}.get(fraction, fraction[:2] or 0)
    zone = f"{'-' if '-' in hours else '+'}{hours.strip('+-'):0>2}:{minutes:0>2}"
    return "{}-{}-{} {}:{}:{}".format(*parts.groups("00")) + zone
