"""Sums over cases. The stages of one operation count as one case."""

from collections import Counter
from typing import Any

from django.db.models import Count, Max, Q, QuerySet, Sum
from django.db.models.functions import Abs

from reconcile.core.states import Concern, State
from reconcile.models.cases import Case, count_cases
from reconcile.proposals.withdrawals import ONLY_PAUSED, caused_by

# Money that was refused, or is proven not to have moved, is not in doubt. Nor is what only moved too early.
IN_DOUBT = (
    (Q(stage=None) & ~ONLY_PAUSED)
    | Q(stage__isnull=False, state__in=(State.UNKNOWN, State.ACCEPTED, State.SENDING))
    | Q(reason__in=(Concern.MISMATCH, Concern.DUPLICATE, Concern.CONTRADICTION))
) & ~caused_by("later_sent", "went_on")


def by_reason(cases: QuerySet[Case]) -> list[dict[str, Any]]:
    groups = cases.order_by().values("reason").annotate(count=count_cases())
    return sorted(groups, key=lambda group: (-group["count"], group["reason"]))  # type: ignore[arg-type]


def counts_by(field: str, cases: QuerySet[Case], subset: Q) -> tuple[Counter[Any], Counter[Any]]:
    """For each value of `field`, the number of cases, and the number of those that are in `subset`."""
    rows = cases.values_list(field).annotate(whole=count_cases(), part=count_cases(subset))
    return Counter({key: whole for key, whole, _ in rows}), Counter({key: part for key, _, part in rows})


def by_currency(cases: QuerySet[Case]) -> list[dict[str, Any]]:
    """The money in doubt. Signs are ignored, so that opposite amounts cannot hide each other."""
    rows: Any = cases.filter(IN_DOUBT).exclude(amount=None).exclude(currency="").order_by("currency")
    counts = {"count": count_cases(), "mismatches": count_cases(Q(reason=Concern.MISMATCH))}
    sums = list(rows.values("currency").annotate(total=Sum(Abs("amount")), **counts))
    # A stage's own case and the findings about it hold the same money.
    own = rows.exclude(stage_name="").exclude(reason="only_at_provider")
    alike = own.values("currency", "operation_id", "stage_name")
    extra = Sum(Abs("amount")) - Max(Abs("amount"))
    repeated: Counter[str] = Counter()
    for group in alike.annotate(times=Count("id"), extra=extra).filter(times__gt=1):
        repeated[group["currency"]] += group["extra"]
    return [each | {"total": each["total"] - repeated[each["currency"]]} for each in sums]
