"""Reading the tallies, with the evidence that the sweep has not yet added to them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Max, Sum

from reconcile.models.derived import Tally
from reconcile.trends import counting
from reconcile.trends.counts import NAMES, Counts
from reconcile.trends.periods import Period

MOST_UNREAD = 2000
TRIES = 3

Sums = dict[tuple[Any, ...], Counts]


@dataclass
class Reading:
    sums: list[Sums]  # One for each grouping that was asked for.
    is_behind: bool  # Some calls are not counted yet.


def read(
    period: Period, now: datetime, tenants: list[str] | None, *groupings: Sequence[str], **only: list[str]
) -> Reading:
    """Groupings and `only` name the columns of `counting.Key`. `tenants` is None for all."""
    bookmark, is_steady = counting.EVIDENCE.bookmark(), False
    for _ in range(TRIES):
        sums = [_stored(period, now, tenants, by, only) for by in groupings]
        # If the sweep committed meanwhile, some evidence would be counted twice.
        before, bookmark = bookmark, counting.EVIDENCE.bookmark()
        if is_steady := (before.position, before.gaps) == (bookmark.position, bookmark.gaps):
            break
    if not is_steady:
        return Reading(sums, is_behind=True)
    unread = counting.EVIDENCE.unread(bookmark).order_by("-id").values_list("id", "at")
    newest, since = list(unread[: MOST_UNREAD + 1]), period.edges(now)[0]
    for key, added in counting.tallied([pk for pk, at in newest if at >= since], [period], now).items():
        is_theirs = not key.is_total and (tenants is None or key.tenant in tenants)
        if is_theirs and all(getattr(key, name) in values for name, values in only.items()):
            for by, found in zip(groupings, sums, strict=True):
                found[tuple(getattr(key, name) for name in by)] += added
    return Reading(sums, is_behind=len(newest) > MOST_UNREAD and newest[-1][1] >= since)


def _stored(
    period: Period, now: datetime, tenants: list[str] | None, by: Sequence[str], only: dict[str, list[str]]
) -> Sums:
    starts, is_total = period.starts(now), tenants is None and "account" not in (*by, *only)
    # SQLite takes a bare boolean column for no condition on the index.
    rows = Tally.objects.filter(seconds=period.seconds, is_total__in=[is_total])
    rows = rows.filter(**{f"{name}__in": values for name, values in only.items()})
    rows = rows.filter(start__gte=starts.start, start__lt=starts.stop)
    if tenants is not None:
        rows = rows.filter(tenant__in=tenants)
    totals = {f"all_{name}": (Max if name == "slowest_ms" else Sum)(name) for name in NAMES}
    found: Sums = defaultdict(Counts)
    for row in rows.values_list(*by).annotate(**totals):
        found[row[: len(by)]] = Counts(*map(int, row[len(by) :]))
    return found


def total(parts: Sequence[Counts]) -> Counts:
    whole = Counts()
    for part in parts:
        whole += part
    return whole
