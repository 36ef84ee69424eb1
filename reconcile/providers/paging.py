"""Reading a JSON list to its end, and telling whether that was the end.

A first page that passed for the whole would prove absence. So everything around the rows is searched for
word of more, by the words in its name, however they are spelt or nested.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import httpx

from reconcile.core.reasons import _
from reconcile.providers import reading
from reconcile.providers.json_fields import at, parsed

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_BACKWARDS = {"prev", "previous", "before", "first", "self", "current", "start", "starting"}
_GOES_ON = {"next", "more", "truncated", "incomplete", "partial", "remaining"}
_HAS_ENDED = {"last", "done", "complete", "final", "finished", "end"}
_PLACES = {"cursor", "cursors", "continuation", "continue", "marker", "bookmark", "scroll", "after"}
_PAGING = {"page", "pages", "paging", "pagination", "offset", "token", "last"}
_SIZES = {"limit", "per", "size", "max", "top", "take"}
_COUNTS = {"total", "count", "found", "hits", "matched"}
_FILLERS = "has is url uri link href odata id key value items results records rows entries elements x of"
# Only a name made of these can end a list. `total_pending` and `next_payout_date` are about something else.
_ABOUT_A_LIST = {
    *_FILLERS.split(),
    *_GOES_ON,
    *_HAS_ENDED,
    *_PLACES,
    *_PAGING,
    *_SIZES,
    *_COUNTS,
    *_BACKWARDS,
}
_MONEY = {"amount", "sum", "price", "fee", "fees", "balance", "cents"}
_WENT_WELL = {"success", "successful", "ok"}
_FAULTS = {"error", "errors", "fault", "fail", "failed", "failure", "timed", "timeout"}
_PAGING_HEADER = re.compile(r"pag(e|in)|cursor|continuation|next|more|truncated|total|count$")
_EMPTY: tuple[Any, ...] = (None, "", "0", 0, "false", [], {})


@dataclass
class Listing:
    rows: list[Any] = field(default_factory=list)
    doubt: str = ""  # Why there may be more.
    ended: bool = False  # It said that there is no more. A list can be cut short without a word.


@dataclass(frozen=True)
class _Field:
    """A value beside the rows, with the words of its own name and of its whole path."""

    name: str
    value: Any
    words: frozenset[str]
    path_words: frozenset[str]

    @property
    def number(self) -> int | None:
        text = str(self.value)
        return int(text) if text.isdecimal() and len(text) < 20 else None

    @property
    def flag(self) -> bool | None:
        return {"true": True, "false": False}.get(str(self.value).lower())

    @property
    def is_empty(self) -> bool:
        return self.flag is False or self.value in _EMPTY


def read_list(
    client: httpx.Client, url: str | httpx.URL, items: str, next_page: str = "", cursor: str = ""
) -> Listing:
    """`next_page` is where a page holds the next one's URL, or else the token for the parameter `cursor`."""
    listing, visited = Listing(), set()
    while True:
        reply = client.get(url)
        here, page = reply.request.url, parsed(reply.content)
        visited.add(here)
        rows = reading.listed(at(page, items), items)
        listing.rows += rows
        fields = [*_fields_of(page, rows), *_header_fields(reply)]
        if fault := next((field.name for field in _fields_of(page, rows) if _tells_of_a_fault(field)), ""):
            listing.doubt = _("The list came with word of an error (%(sign)s).", sign=reading.code(fault))
            return listing
        said_no_more = any(part.flag is False and part.words & {"more", "next"} for part in fields)
        given = at(page, next_page) if next_page else None
        onward = None if given in _EMPTY else given
        if onward is not None and cursor:
            there: httpx.URL | None = here.copy_set_param(cursor, str(onward))
        else:
            link = onward or _next_link(fields)
            there = here.join(link) if _is_address(link) else None
        if there is None or (said_no_more and onward is not None and cursor):
            break
        if (there.scheme, there.netloc) != (here.scheme, here.netloc):
            listing.doubt = _("The next page is on another host, which must not get our key.")
            return listing
        if there in visited:
            listing.doubt = _("The list leads back to a page that was read.")
            return listing
        url = there

    if there is not None:  # Some lists give a token even on their last page.
        fields = [part for part in fields if part.value != onward]
    verdicts = {part.name: _has_more(part, len(listing.rows), len(visited)) for part in fields}
    named = any(part.name == next_page and part.is_empty for part in fields)
    said_ended = any(verdicts[part.name] is False and part.words <= _ABOUT_A_LIST for part in fields)
    listing.ended = said_ended or named or (len(visited) > 1 and onward is None)
    signs = [name for name, more in verdicts.items() if more]
    if there is None and onward is not None:
        signs.append(next_page)
    if not listing.ended:
        asked = [_field((name,), value) for name, value in here.params.items()]
        signs += [part.name for part in fields if _may_be_paging(part)]
        signs += [part.name for part in (*fields, *asked) if _is_full(part, len(rows))]
    if signs or (reply.status_code == 206 and not listing.ended):
        sign = reading.code(signs[0].lstrip("@$") if signs else 206)
        listing.doubt = _(
            "The list may have more pages (%(sign)s). Set next_page and cursor to reach them.", sign=sign
        )
    elif next_page and not listing.ended and any(not part.is_empty for part in _fields_of(page, rows)):
        listing.doubt = _(
            "The reply has nothing at next_page (%(path)s), and does not say that it ends.", path=next_page
        )
    return listing


def _tells_of_a_fault(field: _Field) -> bool:
    if field.words & _WENT_WELL:
        return field.flag is False
    says_fault = str(field.value).lower() in _FAULTS or 400 <= (field.number or 0) < 600
    is_a_status = field.words & {"status", "result", "code"} and says_fault and not field.words & _COUNTS
    return bool(is_a_status or (field.path_words & _FAULTS and not field.is_empty))


def _field(path: tuple[str, ...], value: Any) -> _Field:
    words = [frozenset(word.lower() for word in _WORD.findall(name)) for name in path]
    return _Field(".".join(path), value, words[-1], frozenset().union(*words))


def _fields_of(value: Any, rows: list[Any], path: tuple[str, ...] = ()) -> Iterator[_Field]:
    if value is rows:
        return
    if isinstance(value, dict) and value:
        for name, member in value.items():
            if name != "rel":
                yield from _fields_of(member, rows, (*path, name))
    elif isinstance(value, list) and value:
        for place, member in enumerate(value):
            relation = member.get("rel") or member.get("relation") if isinstance(member, dict) else None
            yield from _fields_of(member, rows, (*path, str(relation or place)))
    elif path:
        yield _field(path, value)


def _header_fields(reply: httpx.Response) -> Iterator[_Field]:
    for link in reply.links.values():
        for relation in link.get("rel", "").split():
            yield _field(("link", relation), link["url"])
    if re.search(r"rel\s*=[^,;]*\bnext\b", reply.headers.get("link", ""), re.IGNORECASE):
        yield _field(("link", "more"), True)  # In case the header could not be taken apart.
    if total := re.search(r"/(\d+)$", reply.headers.get("content-range", "")):
        yield _field(("content-range", "total"), total[1])
    for name, value in reply.headers.items():
        if _PAGING_HEADER.search(name) and not re.search("rate|quota|retry|account|nextjs", name):
            yield _field((name,), value)


def _is_address(value: Any) -> bool:
    return isinstance(value, str) and re.match(r"https?://|/|[\w./-]*\?", value) is not None


def _next_link(fields: list[_Field]) -> str:
    links = {part.value for part in fields if "next" in part.path_words and _is_address(part.value)}
    return min(links, default="")


def _has_more(part: _Field, rows_read: int, pages_read: int) -> bool | None:
    """None if it does not say."""
    if part.words & _BACKWARDS and "next" not in part.words:
        return None
    if part.path_words & _GOES_ON and not part.path_words & {"rate", "quota"}:
        # That a list was not cut short, or that a link has no title, does not say that it ends.
        return (False if part.words & {"next", "more", "truncated"} else None) if part.is_empty else True
    if part.words & _HAS_ENDED and part.flag is not None:
        return not part.flag
    if part.number is None or part.words & _MONEY:
        return None
    if "pages" in part.words or ("page" in part.words and part.words & {"total", "count", "last"}):
        return part.number > pages_read
    if part.words & _COUNTS or ("total" in part.path_words and "value" in part.words):
        # A count may be of this page alone, so only a total can show the end.
        is_reached = "total" in part.path_words and part.number == rows_read
        return part.number > rows_read or (False if is_reached else None)
    return None


def _may_be_paging(part: _Field) -> bool:
    """A place in the list, which may be this page's or the next one's."""
    if part.is_empty or part.path_words & _BACKWARDS:
        return False
    names_a_row = "last" in part.path_words and part.path_words & {"key", "id"}
    is_token = names_a_row or "token" in part.words
    return bool(is_token or part.path_words & _PLACES or (part.path_words & _PAGING and part.number is None))


def _is_full(part: _Field, rows_on_page: int) -> bool:
    return bool(part.words & _SIZES) and 0 < (part.number or 0) <= rows_on_page
