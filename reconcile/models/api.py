"""Who may call the API, and the steps that they have claimed."""

from django.conf import settings
from django.db import models
from django.db.models import Q, UniqueConstraint

from reconcile.models.base import Table


class Token(Table):
    """Only a hash of the secret is kept. It does not depend on SECRET_KEY, so it outlives a rotation."""

    class Scope(models.TextChoices):
        READ = "read", "read operations"
        LOGS = "logs", "with read, see tracebacks, addresses and error replies"
        START = "start", "start and cancel operations"
        ADOPT = "adopt", "take in work that other code began"
        WORK = "work", "claim steps and report outcomes"
        CASES = "cases", "list, assign and propose on cases"
        DRAFT = "draft", "draft a redo for a person to submit"

    name = models.CharField(max_length=60)
    digest = models.CharField(max_length=64, unique=True)
    hint = models.CharField(max_length=12)  # How the secret begins, to tell which one a service holds.
    scopes = models.JSONField()
    operations = models.JSONField(null=True, blank=True)  # Null is all of them, here and in `tenants`.
    tenants = models.JSONField(null=True, blank=True)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)
    used_at = models.DateTimeField(null=True, blank=True)

    class Meta(Table.Meta):
        constraints = [
            UniqueConstraint(fields=["name"], condition=Q(revoked_at=None), name="reconcile_one_token_name")
        ]

    def __str__(self) -> str:
        return f"token {self.name}"

    def covers(self, operation: str, tenant: str) -> bool:
        covers_operation = self.operations is None or operation in self.operations
        return covers_operation and (self.tenants is None or tenant in self.tenants)

    def reach(self, operation: str, tenant: str) -> Q:
        """`covers` as a filter, given the paths to a row's operation name and tenant."""
        limits = {operation: self.operations, tenant: self.tenants}
        return Q(**{f"{path}__in": only for path, only in limits.items() if only is not None})


class Claim(Table):
    """A step handed to another service: what is needed to record its outcome, however late it comes."""

    id = models.CharField(primary_key=True, max_length=40)
    stage_id = models.BigIntegerField()  # No foreign key, so that a claim never holds up a purge.
    step = models.CharField(max_length=8)
    attempt = models.PositiveIntegerField()
    reference = models.CharField(max_length=200)
    next_reference = models.CharField(max_length=200, blank=True)
    began = models.FloatField(db_index=True)
    lease = models.FloatField()
    probe = models.BooleanField(default=False)
    reports = models.JSONField(default=list)  # A digest of each, so that a repeat is recorded once.

    def __str__(self) -> str:
        return self.id
