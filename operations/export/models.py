from typing import Any

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from operations import keys
from operations.merchants import Merchant


class Order(models.Model):
    """One version of an order. It is what the order was from the merchant's version `since` up to `until`."""

    class Status(models.TextChoices):
        PAID = "paid", _("Paid")
        SHIPPED = "shipped", _("Shipped")
        REFUNDED = "refunded", _("Refunded")

    merchant = models.ForeignKey(Merchant, models.PROTECT, related_name="+", db_index=False)
    number = models.PositiveBigIntegerField()
    placed_at = models.DateTimeField()
    status = models.CharField(max_length=10, choices=Status)
    customer = models.CharField(max_length=200)
    amount = models.BigIntegerField()  # Minor units.
    currency = models.CharField(max_length=3)
    since = models.PositiveBigIntegerField()
    until = models.PositiveBigIntegerField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["merchant", "number", "since"], name="operations_order_version"),
            models.UniqueConstraint(
                fields=["merchant", "number"], condition=Q(until=None), name="operations_one_current_order"
            ),
        ]

    def save(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("Use operations.export.orders.save(), which keeps the versions that exports read.")


class Export(models.Model):
    merchant = models.ForeignKey(Merchant, models.PROTECT, related_name="exports")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    key = models.CharField(max_length=200)
    filters = models.JSONField()
    requested_at = models.DateTimeField(default=timezone.now)
    file = models.JSONField(default=dict)  # Name, rows, bytes and SHA-256, only while the file is verified.
    completed_at = models.DateTimeField(null=True)
    link = models.CharField(max_length=200, unique=True)
    link_expires_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-requested_at", "-id"]
        constraints = [models.UniqueConstraint(fields=["merchant", "key"], name="operations_one_export")]

    @staticmethod
    def new_key() -> str:
        return keys.new_key("E")

    @property
    def status_filter(self) -> str:
        return str(dict(Order.Status.choices).get(self.filters.get("status", ""), ""))

    @property
    def link_is_live(self) -> bool:
        return self.link_expires_at is not None and self.link_expires_at > timezone.now()

    @property
    def downloadable(self) -> bool:
        return bool(self.file and self.completed_at and self.link_is_live)
