"""What was sent and what was learnt. The database keeps these rows from being changed."""

from django.db import models
from django.db.models import Index, Q, UniqueConstraint

from reconcile.models.base import Table
from reconcile.models.work import Stage


class Attempt(Table):
    """A send marker, committed before the call. Its outcome is the evidence that bears its number."""

    stage = models.ForeignKey(Stage, models.PROTECT, related_name="attempts", db_index=False)
    number = models.PositiveIntegerField()
    reference = models.CharField(max_length=200)
    started_at = models.DateTimeField()
    worker = models.CharField(max_length=100)
    grant = models.CharField(max_length=100, blank=True)  # The token of the approval that it used up.

    class Meta(Table.Meta):
        constraints = [
            UniqueConstraint(fields=["stage", "number"], name="reconcile_one_marker"),
            UniqueConstraint(
                fields=["stage", "grant"], condition=~Q(grant=""), name="reconcile_grant_used_once"
            ),
        ]

    def __str__(self) -> str:
        return f"attempt {self.number} of stage {self.stage_id}"


class Evidence(Table):
    """`kind` is an outcome's, or one of the engine's own: see `engine.batch.EvidenceKind`."""

    stage = models.ForeignKey(Stage, models.PROTECT, related_name="evidence")
    at = models.DateTimeField()
    source = models.CharField(max_length=12)
    kind = models.CharField(max_length=20)
    attempt = models.PositiveIntegerField(default=0)
    reference = models.CharField(max_length=200)
    provider_ref = models.CharField(max_length=200, blank=True)
    request_id = models.CharField(max_length=200, blank=True)
    reason = models.CharField(max_length=500, blank=True)
    reason_code = models.JSONField(null=True, blank=True)  # See `core.reasons.dump`.
    details = models.JSONField(default=dict)
    actor = models.CharField(max_length=200, blank=True)
    token = models.CharField(max_length=200, blank=True)  # Evidence with a token is taken once.
    took_ms = models.PositiveIntegerField(null=True, blank=True)
    state_before = models.CharField(max_length=12)
    state_after = models.CharField(max_length=12)
    weighing = models.JSONField(null=True, blank=True)  # See `Facts.weighing`.

    class Meta(Table.Meta):
        verbose_name_plural = "evidence"
        constraints = [
            UniqueConstraint(
                fields=["stage", "token"], condition=~Q(token=""), name="reconcile_evidence_taken_once"
            ),
        ]
        indexes = [
            Index(fields=["at"], name="reconcile_evidence_at"),
            Index(fields=["request_id"], condition=~Q(request_id=""), name="reconcile_evidence_request"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} by {self.source} on stage {self.stage_id}"


class Alias(Table):
    """A reference or provider's id that a stage has had besides its present one, so late news finds it."""

    stage = models.ForeignKey(Stage, models.PROTECT, related_name="aliases")
    value = models.CharField(max_length=200, db_index=True)
    reference = models.CharField(max_length=200)  # The reference that it belongs under.

    def __str__(self) -> str:
        return self.value
