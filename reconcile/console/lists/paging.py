"""Paging that caps the work behind a page, not only the rows on it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import BadRequest
from django.db.models import Max, Min, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _

from reconcile import conf

LARGEST_ID = 2**63 - 1


def whole_number(text: str | None, name: str) -> int | None:
    if not text:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 20 and 0 < int(text) <= LARGEST_ID):
        raise BadRequest(_("“%(name)s” must be a whole number above 0.") % {"name": name})
    return int(text)


@dataclass
class Numbered:
    """One of the first pages of a sorted list. `total` is at most MAX_ROWS, and `more` says if it was cut."""

    rows: list[Any]
    first: int
    last: int
    total: int
    more: bool
    previous: int  # A page's number, or 0 if there is no such page.
    next: int


def numbered(request: HttpRequest, rows: QuerySet[Any, Any]) -> Numbered:
    size, cap = conf.console().page_size, conf.console().max_rows
    number = whole_number(request.GET.get("page"), "page") or 1
    if (number - 1) * size >= cap:
        message = _("Only the first %(cap)s rows can be paged through (MAX_ROWS). Narrow the filters.")
        raise BadRequest(message % {"cap": f"{cap:,}"})
    counted = rows.order_by().values("pk")[: cap + 1].count()
    total = min(counted, cap)
    number = min(number, max(1, -(-total // size)))  # The last page may have emptied since it was linked.
    start = (number - 1) * size
    # Ids first, or the database would make the joins for every row that it sorts.
    ids = list(rows.values_list("pk", flat=True)[start : min(start + size, cap)])
    found = list(in_chunks(rows, ids))
    last = start + len(found)
    next_page = number + 1 if last < total else 0
    return Numbered(found, start + 1, last, total, counted > cap, number - 1, next_page)


@dataclass
class Newest:
    """A page of a table that grows for ever. `before` leads to older rows, and is 0 at the end."""

    rows: list[Any]
    before: int
    partial: bool  # There are older rows than those that were searched.
    cut_short: bool  # The page ended at MAX_SCAN before it was full.
    max_scan: int = field(default_factory=lambda: conf.console().max_scan)


def window(
    request: HttpRequest, rows: QuerySet[Any, Any], indexed: bool, top: int | None = None
) -> tuple[QuerySet[Any, Any], int]:
    """The rows to search, newest first, and the lowest id among them if older ones are left out.

    Unless an index serves the filters, one request searches at most MAX_SCAN rows.
    """
    before = whole_number(request.GET.get("before"), "before") or (top if top is None else top + 1)
    rows = rows.order_by("-id")
    if indexed:
        return rows.filter(id__lt=before) if before else rows, 0
    table = rows.model._default_manager
    before = before or (table.aggregate(top=Max("id"))["top"] or 0) + 1
    floor = before - conf.console().max_scan
    # Max and Min are separate queries, because SQLite scans the table when one query asks for both.
    oldest = table.aggregate(oldest=Min("id"))["oldest"] or before
    return rows.filter(id__gte=floor, id__lt=before), floor if floor > oldest else 0


def newest(rows: QuerySet[Any, Any], floor: int = 0) -> Newest:
    size = conf.console().page_size
    found = list(rows[: size + 1])
    if len(found) > size:
        return Newest(found[:size], found[size - 1].id, bool(floor), False)
    return Newest(found, floor, bool(floor), bool(floor))


def in_chunks(rows: QuerySet[Any, Any], ids: list[int], size: int = 500) -> Iterator[Any]:
    """The rows with these ids, in this order. No cursor stays open while a slow reader downloads."""
    for start in range(0, len(ids), size):
        chunk = ids[start : start + size]
        found = {row.id: row for row in rows.filter(id__in=chunk).order_by()}
        yield from (found[pk] for pk in chunk if pk in found)
