"""Who may see what, and what people have done."""

from django.conf import settings
from django.db import models

from reconcile.guard import Guard
from reconcile.models.base import Table

_PSEUDONYMS = "(SELECT target FROM reconcile_upkeepentry WHERE action = 'user_erased')"
# The one change that the trail allows: the name of an erased user gives way to their pseudonym.
_RENAMED = " AND ".join(
    [
        "(NEW.actor <> OLD.actor OR NEW.target <> OLD.target)",
        *(f"(NEW.{c} = OLD.{c} OR NEW.{c} IN {_PSEUDONYMS})" for c in ("actor", "target")),
        *(f"NEW.{c} = OLD.{c}" for c in ("id", "at", "action", "actor_pk", "details")),
        *(
            f"((NEW.{c} IS NULL AND OLD.{c} IS NULL) OR coalesce(NEW.{c} = OLD.{c}, FALSE))"
            for c in ("tenant", "operation_id", "case_id", "incident_id", "proposal_id")
        ),
    ]
)


class Profile(Table):
    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    time_zone = models.CharField(max_length=64, blank=True)
    language = models.CharField(max_length=16, blank=True)
    tenants = models.JSONField(null=True, blank=True)  # None is every tenant. An empty list is none.

    class Meta(Table.Meta):
        permissions = [
            ("view", "Can see operations, cases, proposals and the audit trail"),
            ("note", "Can write notes"),
            ("look_up", "Can ask for a lookup"),
            ("pause", "Can pause work and stop a proposal"),
            ("resume", "Can resume paused work"),
            ("cancel", "Can cancel work"),
            ("triage", "Can take, acknowledge, snooze and close cases"),
            ("assign", "Can assign cases to others"),
            ("propose", "Can propose a repair"),
            ("approve", "Can approve and reject proposals"),
            ("reveal", "Can reveal a masked field"),
            ("view_logs", "Can see tracebacks, addresses and error replies"),
            ("hand_over", "Can change who is on call"),
            ("administer", "Can manage users, roles and teams"),
        ]

    def __str__(self) -> str:
        return f"profile of user {self.user_id}"


class AuditEntry(Table):
    """One human action. It holds ids and codes and no free text, so erasing content leaves it whole."""

    at = models.DateTimeField()
    actor = models.CharField(max_length=200)  # The username at the time. It outlives the user.
    actor_pk = models.CharField(max_length=64, blank=True)
    action = models.CharField(max_length=40)
    tenant = models.CharField(max_length=200, null=True, blank=True)  # noqa: DJ001 None: not of one tenant.
    operation = models.ForeignKey(
        "reconcile.OperationRecord", models.PROTECT, null=True, related_name="audit"
    )
    case_id = models.BigIntegerField(null=True, blank=True)
    incident_id = models.BigIntegerField(null=True, blank=True)
    proposal_id = models.BigIntegerField(null=True, blank=True, db_index=True)
    target = models.CharField(max_length=300, blank=True)  # A provider, team or user, by name.
    details = models.JSONField(default=dict)

    guards = [
        Guard("reconcile_auditentry", "UPDATE", "The audit trail cannot be changed.", _RENAMED),
        Guard("reconcile_auditentry", "DELETE", "The audit trail cannot be deleted."),
    ]

    class Meta(Table.Meta):
        verbose_name_plural = "audit entries"
        indexes = [
            models.Index(fields=["at"], name="reconcile_audit_at"),
            models.Index(fields=["actor", "id"], name="reconcile_audit_actor"),
            models.Index(fields=["tenant", "id"], name="reconcile_audit_tenant"),
            models.Index(fields=["incident_id"], name="reconcile_audit_incident"),
            models.Index(fields=["target"], name="reconcile_audit_target"),
        ]

    def __str__(self) -> str:
        return f"{self.action} by {self.actor}"
