"""What all workers share: each provider's limits and breaker, pauses, and who is alive."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Self

from django.db import models
from django.db.models import F, Index, Q

from reconcile.core.states import Lane
from reconcile.models.base import Table

# A time that was written further ahead of the present than this came from a clock that was wrong.
SKEW = timedelta(seconds=10)


class BaseGate(Table):
    """Permits and a breaker. Plain numbers are seconds on the database's clock."""

    provider: str
    account: str | None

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

    class Meta(Table.Meta):
        abstract = True

    def __str__(self) -> str:
        return str(self.pk)

    @property
    def closed_until(self) -> float:
        return max(self.hold_until, self.probe_at if self.opened_at else 0)

    @property
    def sends_in_a_row(self) -> int:
        """How many sends in a row have failed. A worker of an earlier release resets `failures` alone."""
        return min(self.failed_sends, self.failures)


class Gate(BaseGate):
    """One provider's, and its default account's."""

    provider = models.CharField(max_length=60, primary_key=True)
    account = None


class AccountGate(BaseGate):
    """One account's, where a provider has `accounts`. It is made when there is first something to note."""

    class Trouble(models.TextChoices):
        """Why the account's work is held for so long that a person should know. Each is a case's reason."""

        FAILING = "account_failing"
        THROTTLED = "account_throttled"
        KEY_REFUSED = "key_refused"
        UNUSABLE = "account_unusable"

    key = models.CharField(max_length=270, primary_key=True)  # "provider/account"
    provider = models.CharField(max_length=60)
    account = models.CharField(max_length=200, blank=True)
    throttled_since = models.FloatField(default=0)  # No call has been taken since then.
    trouble = models.CharField(max_length=20, choices=Trouble, blank=True)
    told = models.CharField(max_length=20, blank=True)  # The trouble that its case was opened for.
    # For each lane that has held work: when it is next worth asking whether some may go.
    interactive_at = models.FloatField(null=True, blank=True)
    bulk_at = models.FloatField(null=True, blank=True)
    remote_at = models.FloatField(null=True, blank=True)

    class Meta(Table.Meta):
        indexes = [
            *(
                Index(
                    fields=["provider", f"{lane}_at"],
                    condition=Q(**{f"{lane}_at__isnull": False}),
                    name=f"reconcile_held_{lane}",
                )
                for lane in Lane
            ),
            Index(fields=["key"], condition=~Q(trouble=F("told")), name="reconcile_account_news"),
            Index(fields=["trouble", "hold_until"], name="reconcile_account_trouble"),
            Index(fields=["lookups_work_since"], name="reconcile_account_lookups"),
            Index(fields=["written_at"], name="reconcile_account_written"),
        ]

    def release_at(self, lane: str) -> float | None:
        return getattr(self, f"{lane}_at")

    def set_release(self, lane: str, time: float | None) -> None:
        setattr(self, f"{lane}_at", time)


class AccountTenant(Table):
    """A tenant whose work has had this account. A pair may repeat, so that `start` waits for no lock."""

    provider = models.CharField(max_length=60)
    account = models.CharField(max_length=200, blank=True)
    tenant = models.CharField(max_length=200, blank=True)

    class Meta(Table.Meta):
        indexes = [
            Index(fields=["provider", "account", "tenant"], name="reconcile_account_tenants"),
            Index(fields=["tenant", "provider"], name="reconcile_tenant_accounts"),
        ]

    def __str__(self) -> str:
        return f"{self.tenant} at {self.provider}/{self.account}"


class Pause(Table):
    class Scope(models.TextChoices):
        PROVIDER = "provider"  # Every call to it.
        ACCOUNT = "account"  # Every call to it, by "provider/account".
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

    def handlers_by_lane(self) -> defaultdict[str, set[str]]:
        served = defaultdict[str, set[str]](set)
        for lane, handlers in self.values_list("lane", "handlers"):
            served[lane].update(handlers)
        return served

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
