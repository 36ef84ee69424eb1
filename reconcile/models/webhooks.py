from django.db import models
from django.db.models import Index, Q, UniqueConstraint

from reconcile.models.base import Table
from reconcile.models.work import Stage


class WebhookEvent(Table):
    """What a verified event said. Its body is not kept, since that may hold content."""

    class Status(models.TextChoices):
        PENDING = "pending"
        APPLIED = "applied"
        IGNORED = "ignored"  # It says nothing about any stage.
        UNMATCHED = "unmatched"  # `note` says why. It is tried again while `retry_at` is set.

    provider = models.CharField(max_length=60)
    # The one account whose stages it may speak of. None: any.
    account = models.CharField(max_length=200, null=True, blank=True)  # noqa: DJ001
    event_id = models.CharField(max_length=200)
    type = models.CharField(max_length=200, blank=True)
    reference = models.CharField(max_length=200, blank=True)
    provider_ref = models.CharField(max_length=200, blank=True)
    outcome = models.JSONField(default=dict)
    status = models.CharField(max_length=12, choices=Status)
    note = models.CharField(max_length=200, blank=True)
    note_code = models.JSONField(null=True, blank=True)  # See `core.reasons.dump`.
    stage = models.ForeignKey(Stage, models.SET_NULL, null=True, blank=True, related_name="webhook_events")
    received_at = models.DateTimeField(db_index=True)
    retry_at = models.DateTimeField(null=True, blank=True)

    class Meta(Table.Meta):
        constraints = [UniqueConstraint(fields=["provider", "event_id"], name="reconcile_one_event")]
        indexes = [
            Index(fields=["retry_at"], condition=Q(retry_at__isnull=False), name="reconcile_event_due"),
            Index(
                fields=["provider", "received_at"],
                condition=Q(status="unmatched"),
                name="reconcile_event_unmatched",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.provider} {self.event_id}"
