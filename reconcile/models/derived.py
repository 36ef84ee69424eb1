"""What the sweep works out from the other tables, so that starting and sending work pay nothing for it."""

from typing import Any

from django.db import models
from django.db.models import Index, Q, UniqueConstraint

from reconcile.models.base import Table


class Bookmark(Table):
    """How far one reader has come through a table. See `reconcile.feeds`."""

    name = models.CharField(max_length=40, primary_key=True)
    position = models.BigIntegerField(default=0)
    gaps = models.JSONField(default=list)

    def __str__(self) -> str:
        return self.name


class _LoadableKey(models.CompositePrimaryKey):
    """Django's own leaves the parts of a dumped key as text, so `loaddata` would fail on bytes."""

    def to_python(self, value: Any) -> Any:
        parts: Any = self.fields
        return [part.to_python(each) for part, each in zip(parts, super().to_python(value), strict=True)]

    def deconstruct(self) -> Any:
        name, _, *arguments = super().deconstruct()
        return name, "django.db.models.CompositePrimaryKey", *arguments


class SearchTerm(Table):
    """Something that finds an operation. See `reconcile.search.terms`."""

    pk = _LoadableKey("term", "operation_id")
    term = models.BinaryField()  # Bytes sort alike under every collation, so a prefix is a range.
    operation_id = models.BigIntegerField()  # No foreign key, so that indexing locks no work.
    tenant_code = models.IntegerField(null=True)

    class Meta(Table.Meta):
        indexes = [
            Index(fields=["operation_id"], name="reconcile_term_operation"),
            Index(
                fields=["tenant_code", "term", "operation_id"],
                condition=Q(tenant_code__isnull=False),
                name="reconcile_term_tenant",
            ),
        ]

    def __str__(self) -> str:
        return f"term of operation {self.operation_id}"


class TenantName(Table):
    """A tenant that has had work. No index of the operations could list them."""

    name = models.CharField(max_length=200, primary_key=True)

    def __str__(self) -> str:
        return self.name


class Tally(Table):
    """What happened at one provider in one interval. It names no operation, so it outlasts pruning.

    Each call is counted under its tenant and account, and again in a row that is the total of them all.
    """

    seconds = models.PositiveIntegerField()  # The length of the interval.
    start = models.BigIntegerField()  # In seconds since 1970.
    is_total = models.BooleanField()
    tenant = models.CharField(max_length=200, blank=True)
    provider = models.CharField(max_length=60)
    account = models.CharField(max_length=200, blank=True)
    team = models.CharField(max_length=100, blank=True)

    calls = models.BigIntegerField(default=0)
    errors = models.BigIntegerField(default=0)
    unknowns = models.BigIntegerField(default=0)
    timed = models.BigIntegerField(default=0)  # The calls whose time is known.
    total_ms = models.BigIntegerField(default=0)
    slowest_ms = models.BigIntegerField(default=0)
    settled_alone = models.BigIntegerField(default=0)  # Unknown stages that needed no person.
    settled_with_help = models.BigIntegerField(default=0)

    class Meta(Table.Meta):
        verbose_name_plural = "tallies"
        constraints = [
            UniqueConstraint(
                fields=["seconds", "is_total", "tenant", "start", "provider", "account", "team"],
                name="reconcile_one_tally",
            )
        ]

    def __str__(self) -> str:
        return f"{self.provider} from {self.start}"
