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
