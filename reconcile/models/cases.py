"""Who is dealing with what: teams, cases, incidents and notes."""

from datetime import datetime
from typing import Any, Self

from django.conf import settings
from django.db import models
from django.db.models import CheckConstraint, Count, F, Index, Max, Min, Q, UniqueConstraint, When
from django.db.models.functions import Coalesce

from reconcile.core.definitions.names import LONGEST_PATH
from reconcile.models.base import Table
from reconcile.models.work import OperationRecord, Stage

_USER = settings.AUTH_USER_MODEL
_OPEN = Q(closed_at=None)
# A purged stage's case has no stage either, and is still its operation's.
_IS_FINDING = Q(stage=None) & (~Q(key="") | Q(operation=None))
WORK = models.Case(
    When(_IS_FINDING, then=-F("id")), default=F("operation_id"), output_field=models.BigIntegerField()
)


class Team(Table):
    """Operations and cases name their team. Its row is made when it is first needed."""

    name = models.CharField(max_length=100, unique=True)
    on_call = models.ForeignKey(_USER, models.SET_NULL, null=True, blank=True, related_name="+")
    on_call_since = models.DateTimeField(null=True, blank=True)
    escalate_to = models.ForeignKey(_USER, models.SET_NULL, null=True, blank=True, related_name="+")

    class Meta(Table.Meta):
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Membership(Table):
    team = models.ForeignKey(Team, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(_USER, models.CASCADE, related_name="+")

    class Meta(Table.Meta):
        constraints = [UniqueConstraint(fields=["team", "user"], name="reconcile_one_membership")]

    def __str__(self) -> str:
        return f"user {self.user_id} in team {self.team_id}"


class Incident(Table):
    """The cases of one cause, which may be a single case, or an outage with none. Alerts are about these."""

    cause = models.CharField(max_length=200)
    collecting = models.BooleanField(default=True)  # New cases of its cause join it.
    reason = models.CharField(max_length=40)  # That of its first case, "outage" or "key_refused".
    provider = models.CharField(max_length=60, blank=True)
    account = models.CharField(max_length=200, blank=True, default="", db_default="")  # If it is about one.
    operation_name = models.CharField(max_length=LONGEST_PATH, blank=True)
    breaker_open = models.BooleanField(default=False)
    team = models.CharField(max_length=100)
    owner = models.ForeignKey(_USER, models.SET_NULL, null=True, blank=True, related_name="+")
    claimed = models.BooleanField(default=False)  # A person chose its owner, who gets its new cases too.
    opened_at = models.DateTimeField()
    active_at = models.DateTimeField()  # When a case last joined, or the breaker last moved.
    deadline = models.DateTimeField()
    acknowledged_at = models.DateTimeField(null=True, blank=True)
    escalated_at = models.DateTimeField(null=True, blank=True)
    resolved_at = models.DateTimeField(null=True, blank=True)
    level = models.PositiveIntegerField(default=1)  # Each level is one alert on each channel.
    alert_due = models.BooleanField(default=True)

    case_reasons: list[str] | None = None  # Not stored. `wording.read_reasons` sets it.

    class Meta(Table.Meta):
        constraints = [
            UniqueConstraint(fields=["cause"], condition=Q(collecting=True), name="reconcile_one_incident")
        ]
        indexes = [
            Index(fields=["opened_at"], condition=Q(resolved_at=None), name="reconcile_incident_open"),
            Index(fields=["id"], condition=Q(alert_due=True), name="reconcile_incident_alert"),
        ]

    def __str__(self) -> str:
        return f"incident {self.id}"

    @property
    def holds_calls(self) -> bool:
        """Whether the work of its provider, or of its account, is held. An account's has a finding."""
        return self.breaker_open or bool(self.account and self.cases.open().filter(stage=None).exists())


def count_cases(only: Q | None = None) -> Count:
    """Counts as people do: the rows of one operation's stages are one case."""
    return Count(WORK, filter=only, distinct=True)


class CaseQuerySet(models.QuerySet["Case"]):
    def open(self) -> Self:
        return self.filter(_OPEN)

    def awake(self, now: datetime) -> Self:
        return self.open().filter(Q(snoozed_until=None) | Q(snoozed_until__lte=now))

    def overdue(self, now: datetime) -> Self:
        return self.awake(now).filter(deadline__lte=now)

    def unacknowledged(self) -> Self:
        return self.open().filter(acknowledged_at=None)

    def ended(self) -> Self:
        """Closed, along with every other stage of the operation."""
        going_on = Case.objects.open().exclude(stage=None).values("operation_id")
        return self.filter(~_OPEN, Q(stage=None) | ~Q(operation_id__in=going_on))

    def of_stages(self) -> Self:
        return self.exclude(_IS_FINDING)

    def new_since(self, moment: datetime, first_since: datetime | None = None) -> Self:
        """Leaves out a stage that joined a case which was open already, or had been since `first_since`."""
        was_open = Q(opened_at__lt=moment) & (_OPEN | Q(closed_at__gte=first_since or moment))
        return self._without_work_of(was_open).filter(opened_at__gte=moment)

    def closed_before(self, moment: datetime) -> Self:
        """Along with every other stage of the operation."""
        return self._without_work_of(Q(closed_at__gte=moment)).filter(closed_at__lt=moment)

    def _without_work_of(self, rows: Q) -> Self:
        operations = Case.objects.filter(rows).of_stages().values("operation_id")
        return self.filter(_IS_FINDING | ~Q(operation_id__in=operations))

    def one_each(self) -> "CaseQuerySet":
        """A new queryset with each finding, and each operation's first open row, or else its last.

        It groups. Comparing each row with its siblings takes minutes when an outage outruns the statistics.
        """
        groups = self.order_by().values(work=WORK).annotate(row=Coalesce(Min("id", filter=_OPEN), Max("id")))
        return Case.objects.filter(id__in=groups.values("row"))

    def works(self) -> "models.QuerySet[Any, Any]":
        """One value for each case as people count them."""
        return self.order_by().values(work=WORK).distinct()

    def tally(self) -> int:
        return self.order_by().aggregate(count=count_cases())["count"]


class Case(Table):
    """Something that needs a person: a stage with a concern, or a finding that has a `key` instead.

    The open rows of one operation's stages are one case to people. `cases.siblings` keeps them alike.
    """

    class Routing(models.TextChoices):
        PERSON = "person"
        ON_CALL = "on_call"
        ESCALATION = "escalation"
        FALLBACK = "fallback"  # The team had nobody on call who could take it.

    class Resolution(models.TextChoices):
        DONE = "done"
        CANCELLED = "cancelled"
        CLEARED = "cleared"
        ACCEPTED_UNKNOWN = "accepted_unknown"
        REVIEWED = "reviewed"

    stage = models.ForeignKey(Stage, models.SET_NULL, null=True, blank=True, related_name="cases")
    operation = models.ForeignKey(OperationRecord, models.PROTECT, null=True, related_name="cases")
    key = models.CharField(max_length=200, blank=True)
    incident = models.ForeignKey(Incident, models.SET_NULL, null=True, blank=True, related_name="cases")
    reason = models.CharField(max_length=40)
    next_action = models.CharField(max_length=40)  # A code. See `cases.wording.next_action`.
    summary = models.CharField(max_length=500, blank=True)  # Of a finding.
    summary_code = models.JSONField(null=True, blank=True)  # See `core.reasons.dump`.
    details = models.JSONField(default=dict)

    # Copies, so that lists and totals need no join.
    tenant = models.CharField(max_length=200, blank=True)
    operation_name = models.CharField(max_length=LONGEST_PATH, blank=True)
    stage_name = models.CharField(max_length=60, blank=True)
    state = models.CharField(max_length=12, blank=True)
    provider = models.CharField(max_length=60, blank=True)
    account = models.CharField(max_length=200, blank=True, default="", db_default="")  # Under `accounts`.
    amount = models.BigIntegerField(null=True, blank=True)
    currency = models.CharField(max_length=3, blank=True)

    team = models.CharField(max_length=100)
    owner = models.ForeignKey(_USER, models.SET_NULL, null=True, blank=True, related_name="+")
    routing = models.CharField(max_length=12, choices=Routing)
    opened_at = models.DateTimeField()
    deadline = models.DateTimeField()
    acknowledged_at = models.DateTimeField(null=True, blank=True)
    snoozed_until = models.DateTimeField(null=True, blank=True)
    escalated_at = models.DateTimeField(null=True, blank=True)
    closed_at = models.DateTimeField(null=True, blank=True)
    closed_by = models.CharField(max_length=200, blank=True)
    resolution = models.CharField(max_length=20, choices=Resolution, blank=True)

    objects = CaseQuerySet.as_manager()

    class Meta(Table.Meta):
        constraints = [
            UniqueConstraint(fields=["stage"], condition=_OPEN, name="reconcile_one_open_case"),
            UniqueConstraint(fields=["key"], condition=~Q(key=""), name="reconcile_one_finding"),
            CheckConstraint(condition=~Q(team=""), name="reconcile_case_has_team"),
            CheckConstraint(
                condition=Q(closed_at=None, resolution="") | Q(closed_at__isnull=False) & ~Q(resolution=""),
                name="reconcile_closed_says_how",
            ),
        ]
        indexes = [
            Index(fields=["deadline"], condition=_OPEN, name="reconcile_case_deadline"),
            Index(fields=["owner", "deadline"], condition=_OPEN, name="reconcile_case_owner"),
            Index(fields=["team", "deadline"], condition=_OPEN, name="reconcile_case_team"),
            Index(fields=["tenant", "deadline"], condition=_OPEN, name="reconcile_case_tenant"),
            Index(fields=["incident"], condition=_OPEN, name="reconcile_case_incident"),
            Index(fields=["next_action"], condition=_OPEN, name="reconcile_case_action"),
            Index(fields=["opened_at"], name="reconcile_case_opened"),
            Index(fields=["closed_at"], condition=~_OPEN, name="reconcile_case_closed"),
        ]

    def __str__(self) -> str:
        return f"case {self.id}"


class Note(Table):
    """A person's words. They may hold personal data, so they live here and the audit trail points to them."""

    operation = models.ForeignKey(OperationRecord, models.PROTECT, null=True, related_name="notes")
    case = models.ForeignKey(Case, models.CASCADE, null=True, blank=True, related_name="notes")
    incident = models.ForeignKey(Incident, models.CASCADE, null=True, blank=True, related_name="notes")
    team = models.ForeignKey(Team, models.CASCADE, null=True, blank=True, related_name="notes")
    tenant = models.CharField(max_length=200, null=True, blank=True)  # noqa: DJ001 None: not of one tenant.
    author = models.CharField(max_length=200)
    at = models.DateTimeField()
    text = models.TextField(blank=True)  # Blank once erased.

    def __str__(self) -> str:
        return f"note {self.id}"
