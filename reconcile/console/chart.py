"""Cases opened and closed in each hour of the last day, as the geometry of an SVG."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

from django.db.models import Q, QuerySet

from reconcile.console.web.links import url
from reconcile.console.wording import times
from reconcile.db import clock
from reconcile.models.cases import CaseQuerySet, count_cases

HOURS = 24
HEIGHT = 100


@dataclass
class Bar:
    count: int
    url: str
    height: int = 0

    @property
    def y(self) -> int:
        return HEIGHT - self.height


@dataclass
class Hour:
    label: str
    x: str  # A percentage, so that the chart fills any width and its text keeps its size.
    opened: Bar
    closed: Bar


@dataclass
class Chart:
    hours: list[Hour]
    peak: int
    opened: Bar
    closed: Bar


def last_day(cases: CaseQuerySet, now: datetime) -> Chart:
    this_hour = times.local(now).replace(minute=0, second=0, microsecond=0).timestamp()
    edges = [clock.as_datetime(this_hour + 3600 * step) for step in range(1 - HOURS, 2)]
    *opened, all_opened = _bars(cases, "opened", edges)
    *closed, all_closed = _bars(cases.ended(), "closed", edges)
    peak = max(bar.count for bar in opened + closed)
    for bar in opened + closed:
        bar.height = bar.count and max(round(HEIGHT * bar.count / peak), 3)
    labels = [f"{times.local(edge):%H:%M}" for edge in edges]
    hours = [Hour(labels[n], f"{100 * n / HOURS:.2f}%", opened[n], closed[n]) for n in range(HOURS)]
    return Chart(hours, peak, all_opened, all_closed)


def _bars(cases: QuerySet[Any], column: str, edges: list[datetime]) -> list[Bar]:
    """One for each hour, and last one for the whole day."""
    spans = {f"span{n}": span for n, span in enumerate([*pairwise(edges), (edges[0], edges[-1])])}
    since, until = f"{column}_at__gte", f"{column}_at__lt"
    within = {name: Q(**{since: start, until: end}) for name, (start, end) in spans.items()}
    hourly = {name: count_cases(condition) for name, condition in within.items()}
    counts = cases.filter(**{since: edges[0]}).exclude(**{f"{column}_at": None}).aggregate(**hourly)
    return [Bar(counts[name], _queue_url(column, *span)) for name, span in spans.items()]


def _queue_url(column: str, since: datetime, until: datetime) -> str:
    span = {f"{column}_from": stamp(since), f"{column}_before": stamp(until)}
    return url("queue", view="all" if column == "opened" else "closed", **span)


def stamp(moment: datetime, earlier: timedelta = timedelta()) -> str:
    """A time for a URL. It is in UTC, so that the link means the same to every viewer."""
    return f"{(times.local(moment).astimezone(UTC) - earlier):%Y-%m-%dT%H:%M:%SZ}"
