"""Adding new evidence to the tallies. The sweep does it, and the bookmark's lock makes it count once."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from django.db import transaction
from django.db.models import Min, Q, QuerySet

from reconcile import conf
from reconcile.core import registry
from reconcile.db import clock
from reconcile.feeds import Feed
from reconcile.models import Evidence, Stage
from reconcile.models.derived import Bookmark, Tally
from reconcile.trends import counts
from reconcile.trends.counts import Counts, Heard
from reconcile.trends.periods import PERIODS, WEEK, Period

EVIDENCE = Feed("tallies", Evidence)
CHUNK = 1000
LEFT_UNREAD = 50  # A page adds so few to the tallies as it reads them.


class Key(NamedTuple):
    """The columns that tell one tally from another."""

    seconds: int
    start: int
    is_total: bool
    tenant: str
    provider: str
    account: str
    team: str


def new_evidence(now: datetime) -> QuerySet[Evidence]:
    return EVIDENCE.beyond(LEFT_UNREAD)


def open_gaps(now: datetime) -> QuerySet[Bookmark]:
    return EVIDENCE.with_gaps()


@transaction.atomic
def catch_up(now: datetime, *, wait: bool = False) -> bool:
    """Count one chunk. True if there may be more."""
    if not (bookmark := EVIDENCE.lock(wait=wait)):
        return False
    if not bookmark.position:  # After an upgrade, years of evidence may be too old for any chart.
        recent = Evidence.objects.filter(at__gte=WEEK.edges(now)[0])
        bookmark.position = (recent.aggregate(first=Min("id"))["first"] or 1) - 1
    ids = EVIDENCE.take(bookmark, CHUNK)
    if added := tallied(ids, PERIODS.values(), now):
        _add(added)
    return len(ids) == CHUNK


def forget_old() -> None:
    now = clock.now()
    for period in PERIODS.values():
        Tally.objects.filter(seconds=period.seconds, start__lt=period.starts(now).start).delete()


def finish(operation_ids: Collection[int]) -> None:
    """Before their evidence is deleted."""
    now = clock.now()
    theirs = Q(stage__operation_id__in=operation_ids, at__gte=WEEK.edges(now)[0])
    while EVIDENCE.unread(EVIDENCE.bookmark()).filter(theirs).exists() and catch_up(now, wait=True):
        pass


def tallied(ids: Collection[int], periods: Collection[Period], now: datetime) -> dict[Key, Counts]:
    """What this evidence adds, in two queries."""
    stages = Stage.objects.filter(id__in=Evidence.objects.filter(id__in=ids).values("stage_id"))
    columns = ("id", "tenant", "provider", "account", "operation__team", "known_extra__stopped_here")
    rows = stages.exclude(provider__in=["", *registry.internal_providers()]).values_list(*columns)
    about, histories = {row[0]: row[1:] for row in rows}, defaultdict(list)
    history = Evidence.objects.filter(stage_id__in=about).order_by("id")
    for stage_id, *heard in history.values_list("stage_id", *Heard._fields):
        histories[stage_id].append(Heard(*heard))

    found: dict[Key, Counts] = defaultdict(Counts)
    wanted, oldest = set(ids), {period: period.starts(now).start for period in periods}
    for stage_id, (tenant, provider, account, declared, stopped_here) in about.items():
        team = declared.strip() or conf.cases().default_team
        for row, added in counts.of_stage(histories[stage_id], stopped_here or ()):
            for period in periods if row.id in wanted else ():
                if (start := period.start_of(row.at)) >= oldest[period]:
                    found[Key(period.seconds, start, False, tenant, provider, account, team)] += added
                    found[Key(period.seconds, start, True, "", provider, "", team)] += added
    return found


def _add(added: dict[Key, Counts]) -> None:
    among = {f"{name}__in": {getattr(key, name) for key in added} for name in Key._fields[:4]}
    for row in Tally.objects.filter(**among).values_list(*Key._fields, *counts.NAMES):
        if (key := Key(*row[: len(Key._fields)])) in added:
            added[key] += Counts(*row[len(Key._fields) :])
    rows = [Tally(**key._asdict(), **vars(total)) for key, total in added.items()]
    Tally.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=Key._fields, update_fields=counts.NAMES
    )
