"""How cases went in one period. Cases outlast pruning and have indexes by time, so they need no tally."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from statistics import median
from typing import Any

from django.db.models import Count, Max, Min, Q, QuerySet

from reconcile import conf
from reconcile.core import registry
from reconcile.core.states import State, Status
from reconcile.models import OperationRecord, Stage
from reconcile.models.cases import WORK, CaseQuerySet, count_cases


@dataclass
class Waits:
    """In seconds, for each interval."""

    by_interval: list[list[float]]

    @property
    def all(self) -> list[float]:
        return [wait for waits in self.by_interval for wait in waits]

    @property
    def median(self) -> float | None:
        return median(waits) if (waits := self.all) else None

    @property
    def medians(self) -> list[float | None]:
        return [median(waits) if waits else None for waits in self.by_interval]


@dataclass
class Casework:
    to_acknowledge: Waits  # Of the cases that opened in each interval.
    to_settle: Waits  # Of those that closed in it.
    unacknowledged: int  # Opened in the period, and nobody has acknowledged them.
    causes: list[tuple[tuple[str, str], int]]  # A reason and a provider with their cases, commonest first.


def during(cases: CaseQuerySet, edges: list[datetime]) -> Casework:
    """In three queries. The stages of one operation count as one case."""
    opened: Any = cases.new_since(edges[0]).filter(opened_at__lt=edges[-1])
    closed: Any = cases.ended().filter(closed_at__gte=edges[0], closed_at__lt=edges[-1])
    to_acknowledge, to_settle = (Waits([[] for _ in edges[1:]]) for _ in range(2))
    unacknowledged = 0
    # A stage that has closed keeps the acknowledgement of whoever then owned the case.
    unseen = Count("id", filter=Q(closed_at=None, acknowledged_at=None))
    for row in opened.values(work=WORK).annotate(
        began=Min("opened_at"), seen=Max("acknowledged_at"), unseen=unseen
    ):
        if row["seen"] and not row["unseen"]:
            _note(to_acknowledge, edges, row["began"], row["began"], row["seen"])
        else:
            unacknowledged += 1
    for began, ended in _last_spells(cases, closed):
        if ended < edges[-1]:
            _note(to_settle, edges, ended, began, ended)
    rows = opened.values_list("reason", "provider").annotate(count=count_cases())
    causes = Counter({(reason, provider): count for reason, provider, count in sorted(rows)})
    return Casework(to_acknowledge, to_settle, unacknowledged, causes.most_common())


def _last_spells(cases: CaseQuerySet, closed: CaseQuerySet) -> Iterable[tuple[datetime, datetime]]:
    """When each case last opened, and closed. Some of its stages may have closed before the period."""
    of_stages = cases.filter(operation_id__in=closed.of_stages().values("operation_id")).of_stages()
    parts = (closed, of_stages.exclude(closed_at=None))
    own, others = (rows.order_by().values_list("opened_at", "closed_at", WORK) for rows in parts)
    spells: dict[int, tuple[datetime, datetime]] = {}
    for opened_at, closed_at, work in sorted(own.union(others)):
        began, ended = spells.get(work, (opened_at, closed_at))
        spells[work] = (opened_at if opened_at > ended else began, max(ended, closed_at))
    return spells.values()


def still_unknown(stages: QuerySet[Stage], team: str) -> int:
    """Stages that call a provider, as in the tallies. With a `team`, those of its operations."""
    # The index of open operations leads to them. SQLite would not use the stages' own, given a parameter.
    unsettled = OperationRecord.objects.filter(status=Status.UNKNOWN, settled_at=None)
    if team:
        unsettled = unsettled.filter(team__in=[team, ""] if team == conf.cases().default_team else [team])
    stages = stages.exclude(provider__in=["", *registry.internal_providers()])
    return stages.filter(operation__in=unsettled, state=State.UNKNOWN).count()


def _note(waits: Waits, edges: list[datetime], at: datetime, began: datetime, ended: datetime) -> None:
    waits.by_interval[bisect_right(edges, at) - 1].append(max((ended - began).total_seconds(), 0))
