"""Where this data last lived, so that a restore or a copy can be told from the original."""

from django.db import models

from reconcile.guard import Guard
from reconcile.models.base import Table


class Installation(Table):
    """One row, written by the first worker and again whenever a restore is confirmed."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    environment = models.CharField(max_length=200)
    marks = models.JSONField()  # See `reconcile.restores.fingerprint`.
    recorded_at = models.DateTimeField()

    class Meta(Table.Meta):
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="reconcile_one_installation")]

    def __str__(self) -> str:
        return self.environment


class Witness(Table):
    """What one process found of its own commits on a new timeline. The rows go when the hold ends."""

    class Finding(models.TextChoices):
        KEPT = "kept"  # They are here, and this server was following a primary that waited for a standby.
        UNSURE = "unsure"  # None is seen to be missing.
        LOST = "lost"

    database = models.CharField(max_length=40)  # See `reconcile.restores.fingerprint.digest`.
    process = models.CharField(max_length=100)
    finding = models.CharField(max_length=12, choices=Finding)
    may_be_calling = models.BooleanField()  # A call that it began before the change may not have ended.
    at = models.DateTimeField()

    class Meta(Table.Meta):
        verbose_name_plural = "witnesses"
        constraints = [models.UniqueConstraint(fields=["database", "process"], name="reconcile_one_witness")]

    def __str__(self) -> str:
        return f"{self.process}: {self.finding}"


class UpkeepEntry(Table):
    """Who declared or confirmed a restore, or erased someone's data. It never holds what was erased."""

    at = models.DateTimeField()
    action = models.CharField(max_length=30)
    actor = models.CharField(max_length=200)
    target = models.CharField(max_length=200, blank=True)  # The pseudonym of a user who was erased.
    summary = models.CharField(max_length=500)

    guards = [
        Guard("reconcile_upkeepentry", action, "The record of upkeep cannot be changed.")
        for action in ("UPDATE", "DELETE")
    ]

    class Meta(Table.Meta):
        verbose_name_plural = "upkeep entries"

    def __str__(self) -> str:
        return f"{self.action} by {self.actor}"
