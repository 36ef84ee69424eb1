"""The charts of calls and of cases."""

from datetime import datetime
from itertools import pairwise

from django.core.exceptions import BadRequest
from django.db.models import Aggregate, Count, Max, Min, Q
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reconcile.access import permissions
from reconcile.console.chart import Chart, Charts, Series, stamp
from reconcile.console.web.links import url
from reconcile.console.wording import times
from reconcile.console.wording.markup import number
from reconcile.models.cases import WORK, CaseQuerySet
from reconcile.trends import calls
from reconcile.trends.casework import Casework, Waits
from reconcile.trends.counts import Counts
from reconcile.trends.periods import PERIODS, Period

_NAMES = {"hour": gettext_lazy("Hour"), "day": gettext_lazy("Day"), "week": gettext_lazy("Week")}


def asked_period(request: HttpRequest, usual: str, now: datetime) -> tuple[Period, dict[str, object]]:
    """Also what `parts/periods.html` needs."""
    if (name := request.GET.get("period") or usual) not in PERIODS:
        raise BadRequest(_("The period is hour, day or week."))
    period = PERIODS[name]
    is_limited = not permissions.sees(request.user, None)
    return period, {
        "periods": _NAMES,
        "period": name,
        "since": period.edges(now)[0],
        "is_limited": is_limited,
    }


def intervals(sums: calls.Sums, period: Period, now: datetime, *of: str) -> list[Counts]:
    """From sums whose grouping ends with "start"."""
    return [sums.get((*of, start)) or Counts() for start in period.starts(now)]


def of_calls(id: str, counts: list[Counts], edges: list[datetime]) -> Charts | None:
    whole = calls.total(counts)
    if not whole.calls and not whole.timed:
        return None

    def counted(name: str, column: str, style: str) -> Chart:
        total = getattr(whole, column)
        series = Series(name, style, [getattr(each, column) for each in counts], number(total))
        is_a_part = total and column != "calls"
        return Chart(edges, [series], _("%s of calls") % share(total, whole.calls) if is_a_part else "")

    mean = "–" if whole.mean_ms is None else times.latency(whole.mean_ms)
    latency = Series(_("Mean latency"), "grey", [each.mean_ms for each in counts], mean, times.latency)
    slowest = _("slowest %s") % times.latency(whole.slowest_ms) if whole.timed else ""
    charts = [
        counted(_("Calls"), "calls", "accent"),
        counted(_("Errors"), "errors", "bad"),
        counted(_("Unknowns"), "unknowns", "warn"),
        Chart(edges, [latency], slowest),
    ]
    return Charts(id, charts)


def share(part: int, whole: int) -> str:
    """It never rounds to none or to all."""
    percent = round(100 * part / whole)
    if 0 < part < whole and percent in (0, 100):
        return ">99%" if percent else "<1%"
    return f"{percent}%"


def of_cases(cases: CaseQuerySet, edges: list[datetime], **filters: str) -> Chart:
    """Opened and closed. Each count links to its cases in the queue, which takes the same `filters`."""
    spans = [*pairwise(edges), (edges[0], edges[-1])]

    def counted(name: str, style: str, rows: CaseQuerySet, at: Aggregate, *bounds: str, **of: str) -> Series:
        each = {f"span{n}": Count("at", filter=Q(at__gte=a, at__lt=b)) for n, (a, b) in enumerate(spans)}
        found = rows.order_by().values(work=WORK).annotate(at=at).aggregate(**each)
        *values, total = (found[span] for span in each)
        limits = (dict(zip(bounds, map(stamp, span), strict=True)) for span in spans)
        *links, link = (url("queue", **of, **filters, **limit) for limit in limits)
        return Series(name, style, values, number(total), links=links, link=link)

    # A case opens with its first stage, and closes with its last.
    new, ended = cases.new_since(edges[0]), cases.ended().filter(closed_at__gte=edges[0])
    once = {"view": "all", "first_since": stamp(edges[0])}
    opened = counted(_("Opened"), "accent", new, Min("opened_at"), "new_from", "opened_before", **once)
    closed = counted(
        _("Closed"), "hollow", ended, Max("closed_at"), "closed_from", "closed_before", view="closed"
    )
    return Chart(edges, [opened, closed])


def of_casework(work: Casework, edges: list[datetime]) -> dict[str, Chart]:
    return {
        "to_acknowledge": _of_waits(_("Time to acknowledge"), work.to_acknowledge, edges),
        "to_settle": _of_waits(_("Time to settle"), work.to_settle, edges),
    }


def _of_waits(name: str, waits: Waits, edges: list[datetime]) -> Chart:
    figure = "–" if waits.median is None else times.span(waits.median)
    series = Series(name, "grey", waits.medians, figure, times.span)
    if not waits.all:
        return Chart(edges, [series])
    known = {"count": number(len(waits.all)), "longest": times.span(max(waits.all))}
    return Chart(edges, [series], _("median of %(count)s, longest %(longest)s") % known)


def of_unknowns(counts: list[Counts], edges: list[datetime]) -> Chart:
    whole = calls.total(counts)
    alone, helped = [each.settled_alone for each in counts], [each.settled_with_help for each in counts]
    series = [
        Series(_("By themselves"), "good", alone, number(whole.settled_alone)),
        Series(_("With a person"), "hollow", helped, number(whole.settled_with_help)),
    ]
    note = _("%s needed nobody") % share(whole.settled_alone, whole.settled) if whole.settled else ""
    return Chart(edges, series, note)
