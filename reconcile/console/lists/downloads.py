"""Any list as a CSV file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from operator import attrgetter
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import translation
from django.utils.translation import gettext as _

from reconcile import conf, throttle
from reconcile.access import audit_trail
from reconcile.console.lists.paging import in_chunks
from reconcile.errors import LimitExceeded
from reconcile.money import to_major
from reconcile.spreadsheet import csv_lines

Rows = QuerySet[Any, Any]
Columns = Mapping[str, Callable[[Any], Any]]
Prepare = Callable[[list[Any]], None]  # It is given each chunk of rows before they are read.


def attributes(*names: str) -> Columns:
    return {name: attrgetter(name) for name in names}


def major_amount(row: Any) -> Any:
    return None if row.amount is None else to_major(row.amount, row.currency)


def download(
    request: HttpRequest,
    name: str,
    rows: Rows,
    columns: Columns,
    source: Rows | None = None,
    prepare: Prepare | None = None,
) -> Any:
    """A list over the limit is refused, because a file cut short would pass for the whole.

    The chosen rows are read from `source`, if one is given, so that their filters are not run for each chunk.
    """
    throttle.check("console-export", request, conf.console().export_rate)
    cap = conf.console().max_export_rows
    ids = list(rows.values_list("id", flat=True)[: cap + 1])
    if len(ids) > cap:
        message = _("A download holds at most %(cap)s rows (MAX_EXPORT_ROWS). Narrow the filters.")
        raise LimitExceeded(message % {"cap": f"{cap:,}"}, "MAX_EXPORT_ROWS")
    audit_trail.record(request.user, "download", target=name, rows=len(ids))
    return as_csv(name, in_chunks(rows if source is None else source, ids), columns, prepare)


def as_csv(
    name: str, rows: Iterable[Any], columns: Columns, prepare: Prepare | None = None
) -> StreamingHttpResponse:
    language = translation.get_language()

    def cells() -> Iterator[list[Any]]:
        remaining = iter(rows)
        while chunk := list(islice(remaining, 500)):
            if prepare:
                prepare(chunk)
            with translation.override(language):  # Rows are streamed after the view has returned.
                values = [[read(row) for read in columns.values()] for row in chunk]
            yield from values

    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return StreamingHttpResponse(csv_lines(columns, cells()), "text/csv; charset=utf-8", headers=headers)
