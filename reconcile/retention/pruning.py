"""Pruning by age, in small batches that each commit alone: content first, whole operations later."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from reconcile import conf
from reconcile.db import clock, dialect
from reconcile.engine.capacity import pauses
from reconcile.models import OperationRecord, Pause
from reconcile.models.console import Allowance
from reconcile.models.messages import Message
from reconcile.models.webhooks import WebhookEvent
from reconcile.retention import erasure

Batch = tuple[str, int]  # What was done, and to how many rows.
IN_A_ROW = 4  # Batches in one sweep, which is about as much work as the sweep indexes.


@dataclass(frozen=True)
class Content:
    """A kind of row, such as statements, whose content is kept no longer than an operation's."""

    older_than: Callable[[datetime], QuerySet[Any]]
    erase: Callable[[QuerySet[Any]], int]  # Given one row, to lock and check again.
    keep_for: Callable[[], float]  # Its own limit in seconds, which holds even with no age set here.


contents: dict[str, Content] = {}  # By the name that `prune` prints. `startup.py` fills it.


def due() -> dict[str, QuerySet[Any]]:
    """The rows that are old enough now, by what is to be done to them."""
    now, ages = clock.now(), conf.retention()
    finished = erasure.finished()
    found: dict[str, QuerySet[Any]] = {}
    if ages.erase_after:
        old = finished.filter(settled_at__lt=now - timedelta(seconds=ages.erase_after))
        found["operations erased"] = old.filter(erased_at=None)
    if ages.purge_after:
        old = finished.filter(settled_at__lt=now - timedelta(seconds=ages.purge_after))
        found["operations purged"] = old.filter(purged_at=None)
    for what, content in contents.items():
        age = min(content.keep_for(), ages.erase_after or ages.purge_after or math.inf)
        found[what] = content.older_than(now - timedelta(seconds=age))
    if ages.webhooks_after:
        events = WebhookEvent.objects.filter(received_at__lt=now - timedelta(seconds=ages.webhooks_after))
        found["webhook events deleted"] = events.filter(~Q(status=WebhookEvent.Status.PENDING), retry_at=None)
    if ages.messages_after:
        messages = Message.objects.filter(created_at__lt=now - timedelta(seconds=ages.messages_after))
        # An open incident's messages say who need not be told of it again.
        is_over = Q(incident=None) | Q(incident__resolved_at__isnull=False)
        found["messages deleted"] = messages.filter(is_over, due_at=None, review_at=None)
    found["request counts deleted"] = Allowance.objects.filter(ends__lt=now.timestamp())
    return found


def batches() -> Iterator[Batch]:
    """Does one batch each time that it is advanced."""
    actions = {"operations erased": erasure.erase, "operations purged": erasure.purge}
    for what, rows in due().items():
        if what in actions:
            counts = _oldest_first(rows, actions[what])
        else:
            counts = _one_by_one(rows, contents[what]) if what in contents else _deleted(rows)
        for count in counts:
            yield what, count


def _oldest_first(rows: QuerySet[OperationRecord], act: Callable[..., int]) -> Iterator[int]:
    ahead = rows
    while batch := _oldest(ahead):
        # Every worker prunes, and they must not queue for the same rows.
        yield (count := act(rows, [pk for pk, _ in batch], wait=False))
        # What must be kept is passed over only once, and so is a batch that is all in other hands.
        last = batch[-1][1]
        ahead = rows.filter(settled_at__gte=last) if count else rows.filter(settled_at__gt=last)


@transaction.atomic  # For a worker's settings. Without them PostgreSQL would compile this query each time.
def _oldest(rows: QuerySet[OperationRecord]) -> list[tuple[int, Any]]:
    return list(rows.order_by("settled_at").values_list("id", "settled_at")[: erasure.BATCH])


def _one_by_one(rows: QuerySet[Any], content: Content) -> Iterator[int]:
    for pk in list(rows.values_list("pk", flat=True)):
        yield content.erase(rows.filter(pk=pk))


def _deleted(rows: QuerySet[Any]) -> Iterator[int]:
    while ids := list(rows.values_list("pk", flat=True)[: erasure.BATCH]):
        yield rows.filter(pk__in=ids).delete()[0]


def prune_unless_restored() -> Iterator[None]:
    """The sweep's task. A copy of production must not erase files that production shares with it."""
    remaining, done = batches(), 0
    in_a_row = IN_A_ROW if dialect().HAS_SERVER else 1  # On SQLite, every other write waits for these.
    while not pauses.is_paused(Pause.Scope.RESTORE) and next(remaining, None):
        if (done := done + 1) % in_a_row == 0:
            yield
