"""Payments, their refunds and the ledger. Amounts are minor units. Only `books` moves them."""

from typing import Any

from django.db import models
from django.db.models import F, Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from reconcile.guard import Guard

__all__ = ["LedgerEntry", "Payment", "Refund"]


class Payment(models.Model):
    provider_ref = models.CharField(max_length=200, unique=True)
    tenant = models.CharField(max_length=200, blank=True)
    email = models.EmailField(blank=True)
    currency = models.CharField(max_length=3)
    captured = models.PositiveBigIntegerField()
    held = models.PositiveBigIntegerField(default=0)
    settled = models.PositiveBigIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(captured__gte=F("held") + F("settled")), name="operations_refunds_within_captured"
            ),
        ]
        indexes = [models.Index(fields=["tenant", "-id"], name="operations_payment_tenant")]

    def __str__(self) -> str:
        return self.provider_ref

    def save(self, *args: Any, **kwargs: Any) -> None:
        """A copy read a while ago must not put back the totals that it saw."""
        if not self._state.adding:
            kwargs.setdefault("update_fields", ["tenant", "email", "currency", "captured"])
        self.currency = self.currency.upper()
        super().save(*args, **kwargs)

    @property
    def refundable(self) -> int:
        return self.captured - self.held - self.settled


class Refund(models.Model):
    """Where one refund's amount stands in our books. What happened at the provider is its stage's to say."""

    class Status(models.TextChoices):
        RELEASED = "released"
        HELD = "held"
        SETTLED = "settled"

    operation_id = models.BigIntegerField(unique=True)
    payment = models.ForeignKey(Payment, models.PROTECT, related_name="refunds")
    amount = models.PositiveBigIntegerField()
    status = models.CharField(max_length=8, choices=Status, default=Status.RELEASED)
    postings = models.PositiveIntegerField(default=0)
    # The first reference with a wrong refund under it.
    disputed = models.CharField(max_length=200, blank=True)
    changed_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        constraints = [
            models.CheckConstraint(condition=Q(amount__gt=0), name="operations_refund_is_positive")
        ]

    def __str__(self) -> str:
        return f"refund of operation {self.operation_id}"


class LedgerEntry(models.Model):
    """One side of a posting: a debit is positive, a credit negative. A mistake is reversed, never edited."""

    class Account(models.TextChoices):
        REFUNDS = "refunds", _("Refunds")  # What has gone back to customers.
        PROVIDER = "provider", _("Provider")  # Our balance at the provider.

    refund = models.ForeignKey(Refund, models.PROTECT, related_name="entries", db_index=False)
    posting = models.PositiveIntegerField()
    account = models.CharField(max_length=8, choices=Account)
    amount = models.BigIntegerField()
    currency = models.CharField(max_length=3)
    reversal = models.BooleanField(default=False)
    provider_ref = models.CharField(max_length=200, blank=True)
    at = models.DateTimeField(default=timezone.now)

    guards = [
        Guard("operations_ledgerentry", "UPDATE", "An entry is reversed, never changed."),
        Guard("operations_ledgerentry", "DELETE", "An entry is reversed, never deleted."),
    ]

    class Meta:
        verbose_name_plural = "ledger entries"
        constraints = [
            models.UniqueConstraint(fields=["refund", "posting", "account"], name="operations_posted_once"),
            models.CheckConstraint(condition=~Q(amount=0), name="operations_entry_moves_money"),
        ]

    def __str__(self) -> str:
        return f"{self.account} {self.amount:+d} {self.currency}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("Entries are made in pairs by operations.refund.books, and never changed.")

    def delete(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("An entry is reversed, never deleted.")
