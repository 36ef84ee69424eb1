"""What someone wants done, who agreed, and what came of it."""

from datetime import datetime
from typing import Self

from django.conf import settings
from django.db import models
from django.db.models import CheckConstraint, Index, Q, UniqueConstraint

from reconcile.guard import Guard
from reconcile.models.base import Table
from reconcile.models.work import OperationRecord, Stage

_OPEN_STATES = ("draft", "pending", "running")


def lapsed(now: datetime, via: str = "") -> Q:
    """Proposals that waited too long, though no sweep has seen that yet. `via` is such as "proposal__"."""
    return Q(**{f"{via}state": "pending", f"{via}expires_at__lte": now})


class ProposalQuerySet(models.QuerySet["Proposal"]):
    def open(self, now: datetime) -> Self:
        return self.filter(~lapsed(now), state__in=_OPEN_STATES)


class Proposal(Table):
    class State(models.TextChoices):
        DRAFT = "draft"  # The engine's, or a token's. A person must submit it.
        PENDING = "pending"
        RUNNING = "running"
        DONE = "done"  # It ran to its end. Its items say how each went.
        STOPPED = "stopped"
        REJECTED = "rejected"
        REVOKED = "revoked"
        EXPIRED = "expired"
        VOID = "void"

    OPEN_STATES = _OPEN_STATES

    action = models.CharField(max_length=40)  # "redo", "record", or a registered one.
    params = models.JSONField(default=dict)
    key = models.CharField(max_length=200, blank=True)  # What a registered action is about.
    state = models.CharField(max_length=12, choices=State)
    # Set when all its stages are of one operation. Otherwise it is a bulk proposal, or has no stages.
    operation = models.ForeignKey(OperationRecord, models.PROTECT, null=True, related_name="proposals")
    tenant = models.CharField(max_length=200, null=True, blank=True)  # noqa: DJ001 None: not of one tenant.
    operation_names = models.JSONField(default=list)
    count = models.PositiveIntegerField(default=0)  # This and the next two are as submitted.
    totals = models.JSONField(default=dict)  # Minor units, by currency.
    risk = models.CharField(max_length=16)
    digest = models.CharField(max_length=64, blank=True)
    requires = models.JSONField(default=list)  # Pairs of how many approvers and their group, "" for any.
    reason = models.TextField(blank=True)

    proposer = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    proposer_name = models.CharField(max_length=200, blank=True)
    created_at = models.DateTimeField()
    submitted_at = models.DateTimeField(null=True, blank=True)
    approved_at = models.DateTimeField(null=True, blank=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    ended_by = models.CharField(max_length=200, blank=True)
    ended_why = models.CharField(max_length=500, blank=True)  # A code. See `cases.wording.why`.
    ended_note = models.TextField(blank=True)

    objects = ProposalQuerySet.as_manager()

    class Meta(Table.Meta):
        constraints = [
            UniqueConstraint(fields=["operation"], condition=Q(state="draft"), name="reconcile_one_draft"),
            UniqueConstraint(
                fields=["action", "key"],
                condition=Q(state__in=_OPEN_STATES) & ~Q(key=""),
                name="reconcile_one_open_action",
            ),
        ]
        indexes = [Index(fields=["state", "expires_at"], name="reconcile_proposal_state")]

    def __str__(self) -> str:
        return f"proposal {self.id}"

    @property
    def is_open(self) -> bool:
        return self.state in _OPEN_STATES

    def has_lapsed(self, now: datetime) -> bool:
        return self.state == self.State.PENDING and bool(self.expires_at and self.expires_at <= now)


class Item(Table):
    """One stage of a proposal, as it was when proposed, and its receipt."""

    class Status(models.TextChoices):
        WAITING = "waiting"
        GRANTED = "granted"  # The engine may send it.
        SENT = "sent"  # The engine is settling it.
        DONE = "done"
        ACCEPTED = "accepted"
        RECORDED = "recorded"
        FAILED = "failed"  # Sent, and it needs a person again.
        DROPPED = "dropped"  # Nothing was sent.

    proposal = models.ForeignKey(Proposal, models.CASCADE, related_name="items", db_index=False)
    stage = models.ForeignKey(Stage, models.SET_NULL, null=True, related_name="items")
    operation = models.ForeignKey(OperationRecord, models.PROTECT, related_name="+")
    stage_name = models.CharField(max_length=60)
    tenant = models.CharField(max_length=200, blank=True)
    provider = models.CharField(max_length=60, blank=True)
    amount = models.BigIntegerField(null=True, blank=True)
    currency = models.CharField(max_length=3, blank=True)
    revision = models.PositiveIntegerField()
    state_before = models.CharField(max_length=12)
    risk = models.CharField(max_length=16)
    risk_why = models.CharField(max_length=20, blank=True)
    grounds = models.JSONField(default=list, db_default=[])  # Its risk rests on these: `proposals.grounds`.

    status = models.CharField(max_length=12, choices=Status)
    why = models.CharField(max_length=500, blank=True)  # A code, or a reason that has no values.
    state_after = models.CharField(max_length=12, blank=True)
    trouble = models.BooleanField(default=False)  # It counts towards stopping the proposal.
    granted_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    guards = [
        Guard(
            "reconcile_item",
            "INSERT",
            "A proposal cannot grow once it is submitted.",
            "EXISTS (SELECT 1 FROM reconcile_proposal p WHERE p.id = NEW.proposal_id AND p.state = 'draft')",
        ),
        Guard(
            "reconcile_item",
            "UPDATE",
            "A stage cannot be moved into a proposal, or put back.",
            "NEW.proposal_id = OLD.proposal_id AND (NEW.stage_id IS NULL OR NEW.stage_id = OLD.stage_id) "
            "AND (OLD.ended_at IS NULL OR NEW.status = OLD.status)",
        ),
    ]

    class Meta(Table.Meta):
        constraints = [
            UniqueConstraint(
                fields=["stage"], condition=Q(ended_at=None), name="reconcile_one_open_proposal"
            ),
            CheckConstraint(
                condition=Q(ended_at=None, status__in=["waiting", "granted", "sent"])
                | Q(ended_at__isnull=False) & ~Q(status__in=["waiting", "granted", "sent"]),
                name="reconcile_item_ends_with_receipt",
            ),
        ]
        indexes = [Index(fields=["proposal", "status", "operation"], name="reconcile_item_status")]

    def __str__(self) -> str:
        return f"{self.stage_name} of operation {self.operation_id} in proposal {self.proposal_id}"


class Approval(Table):
    proposal = models.ForeignKey(Proposal, models.CASCADE, related_name="approvals", db_index=False)
    approver = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    approver_name = models.CharField(max_length=200)
    digest = models.CharField(max_length=64)
    at = models.DateTimeField()

    guards = [
        Guard(
            "reconcile_approval",
            action,
            "Nobody approves their own proposal.",
            "NOT EXISTS (SELECT 1 FROM reconcile_proposal p "
            "WHERE p.id = NEW.proposal_id AND p.proposer_id = NEW.approver_id)",
        )
        for action in ("INSERT", "UPDATE")
    ]

    class Meta(Table.Meta):
        constraints = [UniqueConstraint(fields=["proposal", "approver"], name="reconcile_one_approval_each")]

    def __str__(self) -> str:
        return f"approval of proposal {self.proposal_id} by {self.approver_name}"
