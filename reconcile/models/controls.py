"""What all workers share: each provider's limits and breaker, pauses, and who is alive."""

from datetime import datetime, timedelta
from typing import Self

from django.db import models

from reconcile.models.base import Table

# A time that was written further ahead of the present than this came from a clock that was wrong.
SKEW = timedelta(seconds=10)


class Gate(Table):
    """One provider's permits and breaker. Plain numbers are seconds on the database's clock."""

    provider = models.CharField(max_length=60, primary_key=True)
    next_slot = models.FloatField(default=0)
    next_bulk_slot = models.FloatField(default=0)
    hold_until = models.FloatField(default=0)  # From Retry-After.
    failures = models.PositiveIntegerField(default=0)  # In a row.
    opened_at = models.DateTimeField(null=True, blank=True)  # Set while the breaker is open.
    probe_at = models.FloatField(default=0)
    probes = models.PositiveIntegerField(default=0)
    ramp = models.PositiveIntegerField(default=0)  # Calls allowed at once while recovering. 0 when well.
    failed_sends = models.PositiveIntegerField(default=0, db_default=0)  # How many of `failures` were sends.
    lookups_work_since = models.FloatField(default=0, db_default=0)  # While sends keep the breaker open.
    key_refused_at = models.FloatField(default=0, db_default=0)  # Set while `failures` are such refusals.
    key_worked_at = models.FloatField(default=0, db_default=0)  # When a send last ended such refusals.
    refused_stage = models.BigIntegerField(default=0, db_default=0)  # The id of the last send so refused.
    written_at = models.FloatField(default=0, db_default=0)  # Never goes back, so it shows a clock that did.

    def __str__(self) -> str:
        return self.provider

    @property
    def sends_in_a_row(self) -> int:
        """How many sends in a row have failed. A worker of an earlier release resets `failures` alone."""
        return min(self.failed_sends, self.failures)


class Pause(Table):
    class Scope(models.TextChoices):
        PROVIDER = "provider"  # Every call to it.
        OPERATION = "operation"  # Sends, by the operation's name.
        BATCH = "batch"  # Sends, by "operation/batch".
        RECORD = "record"  # Sends, by the operation's id.
        RESTORE = "restore"  # Every call to every provider, until the restore is confirmed.
        LOOK_FIRST = "look_first"  # Work started before `until` may repeat forgotten work: look it up first.

    scope = models.CharField(max_length=12, choices=Scope)
    target = models.CharField(max_length=270, blank=True)
    actor = models.CharField(max_length=200, blank=True)
    reason = models.CharField(max_length=500, blank=True)
    since = models.DateTimeField()
    until = models.DateTimeField(null=True, blank=True)

    class Meta(Table.Meta):
        constraints = [models.UniqueConstraint(fields=["scope", "target"], name="reconcile_one_pause")]

    def __str__(self) -> str:
        return f"{self.scope} {self.target}"


class WorkerQuerySet(models.QuerySet["Worker"]):
    """A heartbeat from a clock that was ahead proves nothing. A live worker soon writes another."""

    def alive(self, now: datetime) -> Self:
        return self.filter(alive_until__gt=now, seen_at__lte=now + SKEW)

    def gone(self, now: datetime) -> Self:
        return self.exclude(alive_until__gt=now, seen_at__lte=now + SKEW)

    def last_sweep(self, now: datetime) -> datetime | None:
        return self.filter(swept_at__lte=now + SKEW).aggregate(last=models.Max("swept_at"))["last"]


class Worker(Table):
    """The heartbeat of one process that drains one lane, or of a sweep run from cron."""

    name = models.CharField(max_length=100, primary_key=True)
    lane = models.CharField(max_length=12)
    handlers = models.JSONField(default=list)
    started_at = models.DateTimeField()
    seen_at = models.DateTimeField()
    alive_until = models.DateTimeField()
    swept_at = models.DateTimeField(null=True, blank=True)

    objects = WorkerQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name
