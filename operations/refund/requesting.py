"""Asking for a refund, and what its payment's owner is shown of it."""

from typing import Any

from django.utils.translation import gettext_lazy as _

from operations.refund import books, stages
from operations.refund.models import Payment

_SHOWN = {
    "done": (_("Refunded"), "good"),
    "failed": (_("Not refunded"), "bad"),
    "cancelled": (_("Cancelled"), "off"),
}
_PROCESSING = (_("Processing"), "busy")


def request_refund(payment: Payment, amount: int, key: str) -> Any:
    """Start the refund, or raise if it plainly cannot succeed. In a race it is the hold that decides."""
    asked = {"payment": payment.provider_ref, "amount": amount, "currency": payment.currency}
    current = books.payment_for(asked, payment.tenant)
    if amount > current.refundable and stages.refund.get(key, payment.tenant) is None:
        raise books.NoRoom(current, amount)
    return stages.refund.start(key, {**asked, "email": payment.email}, payment.tenant)


def history(payment: Payment, limit: int = 100) -> list[dict[str, Any]]:
    """The newest first. Whatever is in doubt is "processing", never "not refunded"."""
    records = stages.refund.records().filter(subject=payment.provider_ref, tenant=payment.tenant)
    shown = []
    for record in records.exclude(subject="").order_by("-id").prefetch_related("stages")[:limit]:
        by_name = {stage.name: stage for stage in record.stages.all()}
        if pay := by_name.get("pay"):
            refused = pay.state == "waiting" and by_name["hold"].state == "failed"
            word, tone = _SHOWN.get("failed" if refused else pay.state, _PROCESSING)
            row = {"key": record.key, "at": record.created_at, "amount": pay.amount, "currency": pay.currency}
            shown.append({**row, "word": word, "tone": tone})
    return shown


def key_of(operation_id: int) -> str:
    return stages.refund.records().filter(id=operation_id).values_list("key", flat=True).first() or ""
