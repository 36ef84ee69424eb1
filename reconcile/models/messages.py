"""The outbox: what people and teams are told, and how each alert that carries it outside has fared."""

from typing import Any, Self

from django.conf import settings
from django.db import models
from django.db.models import Exists, F, Index, OuterRef, Q
from django.db.models.fields.json import KT
from django.db.models.functions import Cast, Coalesce

from reconcile.db import clock
from reconcile.models.base import Table
from reconcile.models.cases import Case, Incident, Note
from reconcile.models.controls import Pause
from reconcile.models.proposals import Proposal, lapsed
from reconcile.models.work import OperationRecord


class Kind(models.TextChoices):
    OPENED = "opened"
    GROWN = "grown"
    ESCALATED = "escalated"
    RESOLVED = "resolved"
    ASSIGNED = "assigned"
    WAITING = "waiting"
    EXPIRING = "expiring"
    APPROVED = "approved"
    ENDED = "ended"  # The proposal's state says how.
    MENTIONED = "mentioned"
    PAUSED = "paused"
    HELD = "held"  # After a restore.
    RESUMED = "resumed"  # That hold is over.


INCIDENT_NEWS = (Kind.OPENED, Kind.GROWN, Kind.ESCALATED)
ASKING_FOR_APPROVAL = (Kind.WAITING, Kind.EXPIRING)


def _link(to: Any, on_delete: Any = models.CASCADE, related_name: str = "+") -> Any:
    """With no constraint, because adding one locks both tables, and can deadlock with a running worker."""
    return models.ForeignKey(to, on_delete, null=True, related_name=related_name, db_constraint=False)


class MessageQuerySet(models.QuerySet["Message"]):
    def current(self) -> Self:
        """Without those that ask for what has since been dealt with."""
        theirs = Case.objects.open().filter(owner=OuterRef("user"))
        still_theirs = theirs.filter(id=OuterRef("case_id"))
        of_the_same_work = theirs.filter(stage__isnull=False, operation=OuterRef("case__stage__operation"))
        still_held = Pause.objects.filter(scope=Pause.Scope.RESTORE, since__lte=OuterRef("created_at"))
        still_paused = Pause.objects.filter(
            target=OuterRef("paused"),
            scope=Coalesce(OuterRef("of"), "scope"),
            since__lte=OuterRef("created_at"),
        )
        still_waiting = Q(proposal__state=Proposal.State.PENDING) & ~lapsed(clock.now(), via="proposal__")
        paused = Cast(KT("details__target"), models.TextField())
        scope = Cast(KT("details__scope"), models.CharField())  # Older messages have none.
        return self.alias(paused=paused, of=scope).filter(
            ~Q(kind__in=[*INCIDENT_NEWS, Kind.ASSIGNED]) | Q(incident__resolved_at=None),
            Q(case=None) | Exists(still_theirs) | Exists(of_the_same_work),
            ~Q(kind__in=ASKING_FOR_APPROVAL) | still_waiting,
            ~Q(kind=Kind.HELD) | Exists(still_held),
            ~Q(kind=Kind.PAUSED) | Exists(still_paused),
        )

    def of_the_present_level(self) -> Self:
        return self.filter(level=F("incident__level"))


class Message(Table):
    """One piece of news for a person, or for a team. It holds ids and counts, and is worded when read."""

    kind = models.CharField(max_length=12)
    user = _link(settings.AUTH_USER_MODEL)  # None for a team's message.
    team = models.CharField(max_length=100, blank=True)
    actor = models.CharField(max_length=200, blank=True)
    incident = _link(Incident, related_name="messages")
    level = models.PositiveIntegerField(default=0)  # The incident's, at the time.
    case = _link(Case)
    proposal = _link(Proposal, related_name="messages")
    note = _link(Note)
    count = models.PositiveIntegerField(default=0)  # Of cases, within the reader's tenants.
    details = models.JSONField(default=dict)
    created_at = models.DateTimeField(db_index=True)
    due_at = models.DateTimeField(null=True, blank=True)  # None once it has been passed on.
    review_at = models.DateTimeField(null=True, blank=True)  # When to see if it needs a follow-up.
    read_at = models.DateTimeField(null=True, blank=True)

    objects = MessageQuerySet.as_manager()

    class Meta(Table.Meta):
        indexes = [
            Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="reconcile_message_due"),
            Index(
                fields=["review_at"], condition=Q(review_at__isnull=False), name="reconcile_message_review"
            ),
            Index(fields=["user"], condition=Q(read_at=None), name="reconcile_message_unread"),
        ]

    def __str__(self) -> str:
        return f"message {self.id}"


class Alert(Table):
    """One message on one channel, to one recipient. `operation` is the engine's work of sending it."""

    class Status(models.TextChoices):
        SENDING = "sending"
        DELIVERED = "delivered"
        UNDELIVERED = "undelivered"  # Or not known to be delivered.
        DROPPED = "dropped"  # It was no longer wanted when its turn came.

    message = _link(Message, models.SET_NULL, "alerts")  # None if pruned, or made by the first release.
    user = _link(settings.AUTH_USER_MODEL, models.SET_NULL)
    incident = models.ForeignKey(Incident, models.CASCADE, null=True, related_name="alerts")
    # None if there was no address to send it to.
    operation = models.OneToOneField(OperationRecord, models.PROTECT, null=True, related_name="+")
    kind = models.CharField(max_length=12)
    channel = models.CharField(max_length=12)
    status = models.CharField(max_length=12, choices=Status, default=Status.SENDING)
    error = models.CharField(max_length=500, blank=True)
    error_code = models.JSONField(null=True, blank=True)  # See `core.reasons.dump`.
    created_at = models.DateTimeField()

    class Meta(Table.Meta):
        indexes = [Index(fields=["id"], condition=Q(status="undelivered"), name="reconcile_alert_lost")]

    def __str__(self) -> str:
        return f"{self.channel} alert {self.id}"
