"""Sums over cases."""

from collections import Counter
from typing import Any

from django.db.models import Count, Q, QuerySet, Sum

from reconcile.models.cases import Case


def by_reason(cases: QuerySet[Case]) -> list[dict[str, Any]]:
    groups = cases.order_by().values("reason").annotate(count=Count("id"))
    return sorted(groups, key=lambda group: -group["count"])  # type: ignore[arg-type]


def counts_by(field: str, cases: QuerySet[Case], subset: Q) -> tuple[Counter[Any], Counter[Any]]:
    """For each value of `field`, the number of cases, and the number of those that are in `subset`."""
    rows = cases.values_list(field).annotate(whole=Count("id"), part=Count("id", filter=subset))
    return Counter({key: whole for key, whole, _ in rows}), Counter({key: part for key, _, part in rows})


def by_currency(cases: QuerySet[Case]) -> list[dict[str, Any]]:
    with_money = cases.exclude(amount=None).exclude(currency="").order_by("currency")
    return list(with_money.values("currency").annotate(count=Count("id"), total=Sum("amount")))  # type: ignore[arg-type]
