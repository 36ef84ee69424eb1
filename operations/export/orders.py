"""Orders keep their earlier versions, so an export's input version names the same rows for ever."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time
from itertools import islice
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from operations.export.models import Order
from operations.merchants import Merchant

PAGE = 2000


@transaction.atomic
def save(merchant: Merchant, orders: Iterable[Mapping[str, Any]] = (), removed: Iterable[int] = ()) -> None:
    """Add orders, replace those with the same numbers, and remove others, all as one new version."""
    # The lock makes versions commit in order, so no row can appear later under a version already read.
    locked = Merchant.objects.select_for_update(no_key=True).get(pk=merchant.pk)
    version = locked.orders_version + 1
    current = Order.objects.filter(merchant=merchant, until=None)
    current.filter(number__in=list(removed)).update(until=version)
    remaining = iter(orders)
    while page := [Order(merchant=merchant, since=version, **columns) for columns in islice(remaining, PAGE)]:
        current.filter(number__in=[order.number for order in page]).update(until=version)
        Order.objects.bulk_create(page)
    Merchant.objects.filter(pk=merchant.pk).update(orders_version=version)
    merchant.orders_version = version


def matching(merchant: str, filters: Mapping[str, str], version: int) -> QuerySet[Order]:
    """`filters` may hold `status`, and `from` and `to`, which are days in UTC and are both included."""
    merchant_id = Merchant.objects.values_list("id", flat=True).get(slug=merchant)
    not_replaced = Q(until=None) | Q(until__gt=version)
    found = Order.objects.filter(not_replaced, merchant_id=merchant_id, since__lte=version)
    if "status" in filters:
        found = found.filter(status=filters["status"])
    if "from" in filters:
        found = found.filter(placed_at__gte=_at(filters["from"], time.min))
    if "to" in filters:
        found = found.filter(placed_at__lte=_at(filters["to"], time.max))
    return found


def in_pages(orders: QuerySet[Order], *columns: str) -> Iterator[tuple[Any, ...]]:
    """Each order's number and `columns`. Short queries hold no cursor or transaction open."""
    rows, last = orders.order_by("number").values_list("number", *columns), -1
    while page := list(rows.filter(number__gt=last)[:PAGE]):
        yield from page
        last = page[-1][0]


def _at(day: str, moment: time) -> datetime:
    return datetime.combine(date.fromisoformat(day), moment, UTC)
