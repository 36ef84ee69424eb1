"""Bar charts, as the geometry of an SVG. It is in percentages, so a chart fills any box."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from django.utils.translation import gettext as _

from reconcile.console.wording import times
from reconcile.console.wording.markup import number

SHORTEST_BAR = 4  # So that 1 among thousands can still be seen.
FILL = 0.76  # The share of an interval's width that its bars take.


@dataclass
class Series:
    name: str
    style: str  # A class of the stylesheet.
    values: Sequence[float | None]  # None where there is nothing to measure.
    figure: str  # For the whole period.
    show: Callable[..., str] = number
    links: Sequence[str] = ()  # To what each value counts.
    link: str = ""

    def text(self, place: int) -> str:
        return "–" if (value := self.values[place]) is None else self.show(value)


@dataclass
class Bar:
    style: str
    title: str
    link: str
    x: str
    y: str
    width: str
    height: str


@dataclass
class Chart:
    edges: list[datetime]
    series: list[Series]
    note: str = ""

    @property
    def peak(self) -> float:
        return max(value or 0 for series in self.series for value in series.values)

    @property
    def peak_text(self) -> str:
        return self.series[0].show(self.peak)

    @property
    def ticks(self) -> list[str]:
        """The times at the start of each quarter."""
        return [label(edge, self.edges) for edge in self.edges[: -1 : (len(self.edges) - 1) // 4]]

    @property
    def summary(self) -> str:
        """For those who cannot see it. `rows` has every value."""
        sentences = []
        for series in self.series:
            sentences.append(_("%(name)s: %(figure)s.") % {"name": series.name, "figure": series.figure})
            if any(series.values):
                place = max(range(len(series.values)), key=lambda place: series.values[place] or 0)
                highest = {"value": series.text(place), "time": label(self.edges[place], self.edges)}
                sentences.append(_("The highest was %(value)s, from %(time)s.") % highest)
        return " ".join(sentences)

    @property
    def bars(self) -> list[Bar]:
        slot, peak, bars = 100 / (len(self.edges) - 1), self.peak, []
        width = slot * FILL / len(self.series)
        for place, (since, until) in enumerate(pairwise(self.edges)):
            for order, series in enumerate(self.series):
                if not (value := series.values[place]):
                    continue
                span = f"{label(since, self.edges)}–{times.local(until):%H:%M}"
                height = max(100 * value / peak, SHORTEST_BAR)
                box = (slot * (place + (1 - FILL) / 2) + order * width, 100 - height, width, height)
                title, link = (
                    f"{span} {series.name} {series.text(place)}",
                    series.links and series.links[place],
                )
                bars.append(Bar(series.style, title, str(link or ""), *(f"{side:.2f}%" for side in box)))
        return bars


@dataclass
class Charts:
    """Charts of the same intervals, with one table of all their values."""

    id: str
    charts: list[Chart]

    @property
    def series(self) -> list[Series]:
        return [series for chart in self.charts for series in chart.series]

    @property
    def rows(self) -> list[tuple[str, list[str]]]:
        """Intervals in which nothing happened are left out."""
        edges, series = self.charts[0].edges, self.series
        busy = [place for place in range(len(edges) - 1) if any(each.values[place] for each in series)]
        return [(label(edges[place], edges), [each.text(place) for each in series]) for place in busy]


def label(moment: datetime, edges: list[datetime]) -> str:
    has_days = edges[-1] - edges[0] > timedelta(days=2)
    return f"{times.local(moment):%m-%d %H:%M}" if has_days else f"{times.local(moment):%H:%M}"


def stamp(moment: datetime, earlier: timedelta = timedelta()) -> str:
    """A time for a URL. It is in UTC, so that the link means the same to every viewer."""
    return f"{(times.local(moment).astimezone(UTC) - earlier):%Y-%m-%dT%H:%M:%SZ}"
