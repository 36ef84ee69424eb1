"""What the provider has refunded beyond the holds: a second refund, or a larger one. The books lack it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from operations.refund.models import Refund
from reconcile import Operation


@dataclass(frozen=True)
class Excess:
    refund: Refund
    amount: int  # As far as it is known. It is 0 for a wrong refund that is smaller, or in another currency.
    is_mismatch: bool


def among(operation: Operation, refunds: QuerySet[Refund]) -> list[Excess]:
    records = operation.records().filter(id__in=refunds.values("operation_id"))
    troubled = records.filter(stages__name="pay", stages__concern__in=["mismatch", "duplicate"])
    questioned = records.filter(cases__stage_name="pay", cases__reason="differs")
    ids = {*troubled.values_list("id", flat=True), *questioned.values_list("id", flat=True)}
    found = []
    for refund in refunds.filter(operation_id__in=ids).select_related("payment").order_by("id"):
        record = operation.records().get(id=refund.operation_id)
        stage = record.stages.get(name="pay")
        repeats = max(len(stage.facts.standing(stage.reference)) - 1, 0)
        larger = max((_overshoot(report, refund) for report in _reports(record, stage)), default=0)
        if (amount := refund.amount * repeats + larger) or stage.concern == "mismatch":
            found.append(Excess(refund, amount, stage.concern == "mismatch"))
    return found


def is_disputed(record: Any, stage: Any) -> bool:
    """Whether a statement says that another amount was refunded, or backs evidence that was withdrawn."""
    about_it = (case for case in record.cases.all() if case.stage_name == stage.name and not case.closed_at)
    if any(case.key.startswith("withdrawn:agreed:") for case in about_it):
        return True
    return any(case.reason == "differs" for case in record.cases.all()) and any(_reports(record, stage))


def _reports(record: Any, stage: Any) -> Iterator[dict[str, Any]]:
    """The details of what says that another amount was refunded."""
    if stage.concern == "mismatch":
        yield from (
            stage.evidence.filter(kind="mismatch").order_by("-id").values_list("details", flat=True)[:1]
        )
    # A statement cannot overrule the provider's reply, so it opens a finding. Closing that returns no money.
    for finding in record.cases.filter(stage_name="pay", reason="differs").exclude(resolution="cleared"):
        if not stage.evidence.filter(source="lookup", kind="done", at__gt=finding.opened_at).exists():
            yield finding.details


def _overshoot(details: dict[str, Any], refund: Refund) -> int:
    reported = details.get("found") or {}
    if reported.get("currency") != refund.payment.currency or not isinstance(reported.get("amount"), int):
        return 0
    return max(abs(reported["amount"]) - refund.amount, 0)
