"""Asking for a refund, and what its payment's owner is shown of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from operations.refund import books, excess, stages
from operations.refund.models import Payment, Refund
from reconcile import SubjectInDoubt

_SHOWN = {
    "done": (_("Refunded"), "good"),
    "failed": (_("Not refunded"), "bad"),
    "cancelled": (_("Cancelled"), "off"),
}
_PROCESSING = (_("Processing"), "busy")
_UNCONFIRMED = (_("Not confirmed"), "warn")  # Still in doubt, and nobody is following it up any more.
FROZEN = _(
    "The provider reports another amount for one of these refunds. No more can be made until that is settled."
)


class Frozen(SubjectInDoubt):
    """Its message is for the merchant."""


@dataclass
class Room:
    """What is left of a payment, allowing for what the provider refunded beyond the books."""

    payment: Payment
    excess: int = 0
    unheld: int = 0  # Refunds that turned up, or may have, after their room was taken.
    unposted: int = 0  # Refunds that are known to be made, and are not in the ledger yet.
    spent: int = 0  # Those of them that still have their hold.
    frozen_by: int = 0  # The operation of a refund for which the provider reports another amount.

    @property
    def refunded(self) -> int:
        return self.payment.settled + self.unposted

    @property
    def held(self) -> int:
        return self.payment.held - self.spent

    @property
    def left(self) -> int:
        return max(self.payment.refundable - self.excess - self.unheld, 0)


def room_of(payments: Iterable[Payment]) -> list[Room]:
    rooms = {payment.id: Room(payment) for payment in payments}
    for found in excess.among(stages.refund, Refund.objects.filter(payment_id__in=rooms)):
        rooms[found.refund.payment_id].excess += found.amount
        if found.is_mismatch:
            rooms[found.refund.payment_id].frozen_by = found.refund.operation_id
    unsettled = Refund.objects.filter(payment_id__in=rooms).exclude(status=Refund.Status.SETTLED)
    records = stages.refund.records().filter(id__in=unsettled.values("operation_id"))
    late = records.filter(stages__name="pay", stages__state__in=["accepted", "unknown", "done"])
    states = dict(late.values_list("id", "stages__state"))
    for row in unsettled.filter(operation_id__in=states):
        room, made = rooms[row.payment_id], row.amount if states[row.operation_id] == "done" else 0
        room.unposted += made
        if row.status == Refund.Status.HELD:
            room.spent += made
        else:
            room.unheld += row.amount
    return list(rooms.values())


def asked_lately(payment: Payment, amount: int, key: str) -> str:
    """The key of another refund of this amount from the last day, unless it failed or was cancelled."""
    if stages.refund.get(key, payment.tenant):
        return ""
    since = timezone.now() - timedelta(days=1)
    alike = (
        shown for shown in history(payment) if abs(shown["amount"] or 0) == amount and shown["at"] > since
    )
    return next((shown["key"] for shown in alike if shown["tone"] in ("good", "busy", "warn")), "")


def request_refund(payment: Payment, amount: int, key: str) -> Any:
    """Start the refund, or raise if it plainly cannot succeed. In a race it is the hold that decides."""
    asked = {"payment": payment.provider_ref, "amount": amount, "currency": payment.currency}
    current = books.payment_for(asked, payment.tenant)
    if stages.refund.get(key, payment.tenant) is None:
        [room] = room_of([current])
        if room.frozen_by:
            raise Frozen(str(FROZEN), room.frozen_by)
        if amount > room.left:
            raise books.NoRoom(current, amount, room.excess + room.unheld, room.spent)
    return stages.refund.start(key, {**asked, "email": payment.email}, payment.tenant)


def history(payment: Payment, limit: int = 100) -> list[dict[str, Any]]:
    """The newest first. Whatever is in doubt is "processing" or "not confirmed", never "not refunded"."""
    records = stages.refund.records().filter(subject=payment.provider_ref, tenant=payment.tenant)
    in_the_books = dict(payment.refunds.values_list("operation_id", "status"))
    shown = []
    for record in records.exclude(subject="").order_by("-id").prefetch_related("stages", "cases")[:limit]:
        by_name = {stage.name: stage for stage in record.stages.all()}
        if pay := by_name.get("pay"):
            refused = pay.state == "waiting" and by_name["hold"].state == "failed"
            word, tone = _SHOWN.get("failed" if refused else pay.state, _PROCESSING)
            row = {"key": record.key, "at": record.created_at, "amount": pay.amount, "currency": pay.currency}
            is_questioned = tone == "busy" and in_the_books.get(record.id) == Refund.Status.SETTLED
            is_questioned |= pay.state == "done" and excess.is_disputed(record, pay)
            is_left = pay.concern and not pay.due_at and not pay.leased_until
            if tone == "busy" and is_left and all(case.closed_at for case in record.cases.all()):
                word, tone = _SHOWN["failed"] if pay.concern == "missing" else _UNCONFIRMED
            shown.append({**row, "word": word, "tone": tone, "is_questioned": is_questioned})
    return shown


def key_of(operation_id: int) -> str:
    return stages.refund.records().filter(id=operation_id).values_list("key", flat=True).first() or ""
