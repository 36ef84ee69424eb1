"""Sums over cases."""

from typing import Any

from django.db.models import Count, Min, QuerySet, Sum

from reconcile.models.cases import Case


def by_reason(cases: QuerySet[Case]) -> list[dict[str, Any]]:
    groups = cases.order_by().values("reason").annotate(count=Count("id"), oldest=Min("opened_at"))
    return sorted(groups, key=lambda group: -group["count"])  # type: ignore[arg-type]


def by_currency(cases: QuerySet[Case]) -> list[dict[str, Any]]:
    with_money = cases.exclude(amount=None).exclude(currency="").order_by("currency")
    return list(with_money.values("currency").annotate(count=Count("id"), total=Sum("amount")))  # type: ignore[arg-type]
