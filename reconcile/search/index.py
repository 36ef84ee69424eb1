"""Keeping the index of terms. The sweep does it, from the rows that any release writes."""

from collections.abc import Collection, Iterator
from datetime import datetime

from django.db import transaction
from django.db.models import Q, QuerySet

from reconcile import db
from reconcile.core import registry
from reconcile.db import clock, queries
from reconcile.feeds import Feed
from reconcile.models import Evidence, OperationRecord
from reconcile.models.derived import Bookmark, SearchTerm, TenantName
from reconcile.search import terms, values

# Whatever gives an operation a new id, input or result also gives it evidence.
OPERATIONS, EVIDENCE = Feed("search-operations", OperationRecord), Feed("search-evidence", Evidence)
ERASURES = "search-erasures"  # Its position is a time.
CHUNK = 300
LEFT_UNREAD = 30  # A search reads so few about as quickly as the index would find them.
DAY = 86_400


def searchable() -> QuerySet[OperationRecord]:
    return OperationRecord.objects.filter(purged_at=None).exclude(name__in=registry.internal_names())


def new_operations(now: datetime) -> QuerySet[OperationRecord]:
    return OPERATIONS.beyond(LEFT_UNREAD)


def new_evidence(now: datetime) -> QuerySet[Evidence]:
    return EVIDENCE.beyond(LEFT_UNREAD)


def open_gaps(now: datetime) -> QuerySet[Bookmark]:
    return OPERATIONS.with_gaps() | EVIDENCE.with_gaps()


@transaction.atomic
def catch_up(now: datetime | None = None) -> bool:
    """Index one chunk. True if there may be more."""
    if not (first := OPERATIONS.lock(wait=False)) or not (second := EVIDENCE.lock(wait=False)):
        return True  # Pruning may hold it, and would otherwise put indexing off until the next sweep.
    size = CHUNK if db.dialect().HAS_SERVER else CHUNK // 5  # On SQLite, every other write waits for this.
    started, learnt = OPERATIONS.take(first, size), EVIDENCE.take(second, 3 * size)
    changed = Evidence.objects.filter(id__in=learnt).values_list("stage__operation_id", flat=True)
    _write({*started, *changed})
    return len(started) == size or len(learnt) == 3 * size


@transaction.atomic
def forget_erased(ids: Collection[int]) -> None:
    """Call it in the transaction that erases. It waits for the sweep, which may have read the old content."""
    if ids:
        OPERATIONS.lock(wait=True)
        _write(ids)


def follow_erasures() -> Iterator[None]:
    """Once a day, for what a release that knows nothing of the index has erased or purged."""
    now, mark = int(clock.time_now()), Bookmark.objects.filter(name=ERASURES)
    if not SearchTerm.objects.exists() or mark.filter(position__range=(now - DAY, now)).exists():
        return
    # With an hour to spare, for a transaction that had not yet committed.
    since = clock.as_datetime(max(min(mark.values_list("position", flat=True).first() or 0, now) - 3600, 0))
    erased = OperationRecord.objects.filter(Q(erased_at__gte=since) | Q(purged_at__gte=since) | Q(key=""))
    for ids in queries.id_chunks(erased, CHUNK):
        forget_erased(ids)
        yield
    Bookmark.objects.update_or_create(name=ERASURES, defaults={"position": now})


def _write(ids: Collection[int]) -> None:
    found = values.of(searchable().filter(id__in=ids))
    wanted = {
        (term, record.id): code
        for record, theirs in found.items()
        for term, code in terms.of(theirs, record.tenant).items()
    }
    rows = SearchTerm.objects.filter(operation_id__in=ids).values_list("term", "operation_id")
    stored = {(bytes(term), owner) for term, owner in rows}
    if outdated := {owner for _, owner in stored - wanted.keys()}:
        SearchTerm.objects.filter(operation_id__in=outdated).delete()
    if new := [(*pair, code) for pair, code in wanted.items() if pair[1] in outdated or pair not in stored]:
        db.dialect().load(SearchTerm, ("term", "operation_id", "tenant_code"), new)
    tenants = {record.tenant for record in found if record.tenant}
    TenantName.objects.bulk_create(map(TenantName, tenants), ignore_conflicts=True)
