"""Moving a refund's amount between free, held and settled. Callers hold the lock of its operation."""

from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import F
from django.utils import timezone
from django.utils.translation import get_language
from django.utils.translation import gettext as _

from operations.refund.models import LedgerEntry, Payment, Refund
from reconcile import InvalidInput, ReconcileError
from reconcile.money import format_money

Status, Account = Refund.Status, LedgerEntry.Account


class NoRoom(ReconcileError):
    """The payment has less left than the refund needs."""

    def __init__(self, payment: Payment, amount: int, excess: int = 0, spent: int = 0) -> None:
        """`spent` is the part of the hold that is known to be refunded."""
        amounts = {
            "amount": amount,
            "left": max(payment.refundable - excess, 0),
            "held": payment.held - spent,
        }
        language = get_language() or "en"
        super().__init__(
            _("A refund of %(amount)s is more than the %(left)s left of this payment. %(held)s is on hold.")
            % {name: format_money(value, payment.currency, language) for name, value in amounts.items()}
        )


def payment_for(input: dict[str, Any], tenant: str) -> Payment:
    """The payment that a refund's input names, if the input fits it."""
    payment = Payment.objects.filter(provider_ref=str(input["payment"]), tenant=tenant).first()
    if payment is None:
        raise InvalidInput(_("This merchant has no payment of that id."))
    if str(input["currency"]).upper() != payment.currency:
        raise InvalidInput(_("The payment is in %s, and so must its refund be.") % payment.currency)
    if type(input["amount"]) is not int or input["amount"] <= 0:
        raise InvalidInput(_("The amount must be a positive whole number of minor units, such as cents."))
    return payment


def move(refund: Refund, status: str, provider_ref: str = "") -> None:
    """All or nothing. It is the payment's constraint that refuses, so a race cannot get past it."""
    if status == refund.status:
        return
    held, settled = (
        refund.amount * ((status == counted) - (refund.status == counted))
        for counted in (Status.HELD, Status.SETTLED)
    )
    payment = Payment.objects.filter(id=refund.payment_id)
    with transaction.atomic():
        try:
            with transaction.atomic():
                payment.update(held=F("held") + held, settled=F("settled") + settled)
        except IntegrityError:
            if held + settled <= 0:
                raise
            raise NoRoom(payment.get(), refund.amount) from None
        refund.status, refund.changed_at = status, timezone.now()
        if settled:
            _post(refund, settled, provider_ref)
        refund.save(update_fields=["status", "changed_at", "postings"])


def _post(refund: Refund, amount: int, provider_ref: str) -> None:
    refund.postings += 1
    LedgerEntry.objects.bulk_create(
        LedgerEntry(
            refund=refund,
            posting=refund.postings,
            account=account,
            amount=side * amount,
            currency=refund.payment.currency,
            reversal=amount < 0,
            provider_ref=provider_ref,
        )
        for account, side in ((Account.PROVIDER, -1), (Account.REFUNDS, 1))
    )
