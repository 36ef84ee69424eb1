from django.db import models
from django.utils import timezone

from operations.merchants import Merchant


class Campaign(models.Model):
    """Each of its recipients is an operation of its own, and together they are one batch."""

    merchant = models.ForeignKey(Merchant, models.PROTECT, related_name="campaigns")
    key = models.SlugField(max_length=60, db_index=False)
    subject = models.CharField(max_length=200)
    text = models.TextField()
    recipients = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    cancelled_at = models.DateTimeField(null=True)
    # Notices that had failed, and that the cancel ended so that nobody redoes them. It stopped no send.
    cancelled_failures = models.PositiveIntegerField(default=0, db_default=0)

    class Meta:
        ordering = ["-id"]
        constraints = [models.UniqueConstraint(fields=["merchant", "key"], name="operations_one_campaign")]

    @property
    def batch(self) -> str:
        return f"{self.merchant.slug}/{self.key}"
