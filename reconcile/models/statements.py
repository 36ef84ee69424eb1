"""Statements that were uploaded or applied, and the choices saved for reading the next one."""

from django.db import models
from django.db.models import Index, Q, UniqueConstraint
from django.utils.translation import gettext_lazy as _

from reconcile.core.definitions.names import LONGEST_PATH
from reconcile.models.base import Table


class Statement(Table):
    class State(models.TextChoices):
        RECEIVING = "receiving", _("Receiving")
        MATCHING = "matching", _("Matching")
        STOPPED = "stopped", _("Needs a choice")
        PREVIEW = "preview", _("Preview")
        APPLYING = "applying", _("Applying")
        APPLIED = "applied", _("Applied")
        AGREED = "agreed", _("Agreed")  # It was fetched, and had nothing to apply.
        WITHDRAWING = "withdrawing", _("Withdrawing")
        WITHDRAWN = "withdrawn", _("Withdrawn")

    name = models.CharField(max_length=200)
    provider = models.CharField(max_length=60)
    tenant = models.CharField(max_length=200, blank=True)  # Blank for every tenant.
    account = models.CharField(max_length=200, blank=True, default="", db_default="")  # If fetched from one.
    operation = models.CharField(max_length=LONGEST_PATH, blank=True)
    period_start = models.DateTimeField(null=True, blank=True)
    period_end = models.DateTimeField(null=True, blank=True)
    options = models.JSONField(default=dict)
    # Whether applying saves `options`. None until a person has chosen, and only then do saved choices count.
    save_options = models.BooleanField(null=True, blank=True)
    day = models.DateField(null=True, blank=True)  # Set if it was fetched from the provider.
    size = models.BigIntegerField(default=0)
    has_file = models.BooleanField(default=False)
    created_by = models.CharField(max_length=200)
    created_at = models.DateTimeField()

    state = models.CharField(max_length=12, choices=State, default=State.RECEIVING)
    run = models.PositiveIntegerField(default=0)  # Rises with each match, so that an overtaken one stops.
    job = models.CharField(max_length=200, blank=True)  # The key of the operation that works on it.
    done = models.PositiveIntegerField(default=0)
    total = models.PositiveIntegerField(default=0)
    header = models.JSONField(default=dict)
    problem = models.JSONField(default=dict)
    summary = models.JSONField(default=dict)
    digest = models.CharField(max_length=64, blank=True)  # Of exactly what applying would do.
    applied = models.JSONField(default=dict)
    applied_by = models.CharField(max_length=200, blank=True)
    applied_at = models.DateTimeField(null=True, blank=True)
    withdrawn = models.JSONField(default=dict, db_default={})
    withdrawn_by = models.CharField(max_length=200, blank=True, db_default="")
    withdrawn_at = models.DateTimeField(null=True, blank=True)
    pruned = models.BooleanField(default=False)

    class Meta(Table.Meta):
        indexes = [Index(fields=["created_at"], condition=Q(pruned=False), name="reconcile_statement_kept")]

    def __str__(self) -> str:
        return self.name


class StatementPart(Table):
    """A compressed piece of the file, or of one group's lines. In the database, so any worker can read it."""

    statement = models.ForeignKey(Statement, models.CASCADE, related_name="parts", db_index=False)
    kind = models.CharField(max_length=16)
    run = models.PositiveIntegerField()
    number = models.PositiveIntegerField()
    data = models.BinaryField()

    class Meta(Table.Meta):
        constraints = [
            UniqueConstraint(
                fields=["statement", "kind", "run", "number"], name="reconcile_one_statement_part"
            )
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.number} of statement {self.statement_id}"


class SavedMapping(Table):
    provider = models.CharField(max_length=60)
    tenant = models.CharField(max_length=200, blank=True)
    signature = models.CharField(max_length=64)  # Of the file's headers.
    options = models.JSONField()
    saved_by = models.CharField(max_length=200)

    class Meta(Table.Meta):
        constraints = [
            UniqueConstraint(fields=["provider", "tenant", "signature"], name="reconcile_one_mapping")
        ]

    def __str__(self) -> str:
        return f"mapping for {self.provider}"
