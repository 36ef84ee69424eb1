"""Reading each new row of a table exactly once, with no help from whoever wrote it.

Ids are given out before the commit, so a row can appear behind one that was read already. Each run of
missing ids is kept as a gap, and read again until every transaction that could fill it has ended.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from django.db.models import Model, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce

from reconcile import db
from reconcile.models.derived import Bookmark

MOST_GAPS = 500  # With so many open, reading waits for some to close.


class Gap(NamedTuple):
    first: int
    last: int
    horizon: int  # Only transactions numbered below this can fill it. 0 until the run after it was seen.


@dataclass(frozen=True)
class Feed:
    name: str
    model: type[Model]

    def bookmark(self) -> Bookmark:
        return Bookmark.objects.filter(name=self.name).first() or Bookmark(name=self.name)

    def unread(self, bookmark: Bookmark) -> QuerySet[Any]:
        gaps = (Q(id__range=(first, last)) for first, last, _ in bookmark.gaps)
        return self.model._default_manager.filter(reduce(or_, gaps, Q(id__gt=bookmark.position)))

    def beyond(self, count: int) -> QuerySet[Any]:
        """Has a row if more than `count` rows follow the bookmark."""
        position = Coalesce(Subquery(Bookmark.objects.filter(name=self.name).values("position")), 0)
        rows = self.model._default_manager
        return rows.filter(id__in=rows.filter(id__gt=position).order_by("id").values("id")[count : count + 1])

    def with_gaps(self) -> QuerySet[Bookmark]:
        return Bookmark.objects.filter(name=self.name).exclude(gaps=[])

    def lock(self, *, wait: bool) -> Bookmark | None:
        """Until the transaction ends. Without `wait`, None if another has it."""
        ours = Bookmark.objects.filter(name=self.name)
        if not ours.exists():
            if not (wait or db.dialect().try_lock(f"bookmark/{self.name}")):
                return None
            Bookmark.objects.bulk_create([Bookmark(name=self.name)], ignore_conflicts=True)
        return ours.select_for_update(skip_locked=not wait).first()

    def take(self, bookmark: Bookmark, count: int) -> list[int]:
        """The ids of the next rows. Deal with them in the transaction that has locked the bookmark."""
        running = db.dialect().running_transactions()  # First, so that what has ended is seen below.
        rows = self.unread(bookmark)
        if len(bookmark.gaps) >= MOST_GAPS:
            rows = rows.filter(id__lte=bookmark.position)
        ids = list(rows.order_by("id").values_list("id", flat=True)[:count])
        gaps: list[Gap] = []
        if running is not None:
            seen_up_to = ids[-1] if len(ids) == count else bookmark.position
            for gap in map(Gap._make, bookmark.gaps):
                # A horizon beyond the next transaction was noted on another server.
                has_closed = gap.horizon and gap.horizon not in range(running.start + 1, running.stop + 1)
                if not (has_closed and gap.last <= seen_up_to):
                    gaps += _without(gap._replace(horizon=gap.horizon or running.stop), ids)
            gaps += _without(Gap(bookmark.position + 1, max(ids, default=0), 0), ids)
        bookmark.position, bookmark.gaps = max([bookmark.position, *ids]), [list(gap) for gap in gaps]
        bookmark.save(update_fields=["position", "gaps"])
        return ids


def _without(gap: Gap, ids: list[int]) -> Iterator[Gap]:
    first = gap.first
    for found in [*ids[bisect_left(ids, gap.first) : bisect_right(ids, gap.last)], gap.last + 1]:
        if found > first:
            yield Gap(first, found - 1, gap.horizon)
        first = found + 1
