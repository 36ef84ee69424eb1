"""Operations and their stages. Only the engine changes a stage's state."""

from datetime import datetime
from functools import cached_property
from typing import Any

from django.db import models
from django.db.models import CheckConstraint, Index, Q, UniqueConstraint
from django.urls import reverse

from reconcile import conf
from reconcile.conf.queues import WatchedTask
from reconcile.core import redaction, registry, watched
from reconcile.core.amendments import amended
from reconcile.core.calls import ByStage
from reconcile.core.definitions import OperationDefinition, StageDefinition
from reconcile.core.definitions.accounts import key_of
from reconcile.core.definitions.names import LONGEST_PATH
from reconcile.core.facts import FORMAT, AttemptResult, Facts
from reconcile.core.identity import MAX_TEXT, checked_text, identity_of
from reconcile.core.states import HELD_LANES, Children, State, Status, Step
from reconcile.models.base import Table

_SETTLED = Q(settled_at__isnull=False)
_SCHEDULED = Q(due_at__isnull=False)
_LEASED = Q(leased_until__isnull=False)
_MAY_SEND = Q(state__in=[state.value for state in (State.READY, State.UNKNOWN, State.MISSING, State.FAILED)])


class OperationQuerySet(models.QuerySet["OperationRecord"]):
    def identified(self, name: str, key: Any, tenant: Any = None) -> "OperationQuerySet":
        identity = identity_of(name, checked_text(tenant, "tenant"), checked_text(key, "key"))
        return self.filter(identity=identity)

    def scheduled(self, now: datetime) -> "OperationQuerySet":
        return self.filter(status=Status.PENDING, settled_at=None, run_at__gt=now)


class OperationRecord(Table):
    """One piece of work. The row is never deleted: once purged, it is the tombstone that refuses its key."""

    identity = models.CharField(max_length=40)
    name = models.CharField(max_length=LONGEST_PATH)
    version = models.PositiveIntegerField()
    tenant = models.CharField(max_length=200, blank=True)
    key = models.CharField(max_length=200)
    input = models.JSONField()  # As it was started. `current_input` has the amendments too.
    amendments = models.JSONField(null=True, blank=True)  # A list, oldest first: see `core.amendments`.
    input_digest = models.CharField(max_length=40)
    status = models.CharField(max_length=12)
    team = models.CharField(max_length=100, blank=True)
    lane = models.CharField(max_length=12)
    batch = models.CharField(max_length=200, blank=True)
    subject = models.CharField(max_length=200, blank=True)
    parent = models.ForeignKey(
        "self", models.PROTECT, null=True, blank=True, related_name="children", db_index=False
    )
    parent_stage = models.CharField(max_length=60, blank=True, default="", db_default="")
    # Its status changed while another transaction held its parent, so the sweep must pass that on.
    parent_is_behind = models.BooleanField(default=False, db_default=False)
    undo_waits = models.BooleanField(default=False, db_default=False)  # For its parent's later stages.
    adopted = models.BooleanField(default=False)
    trace = models.CharField(max_length=60, blank=True)
    created_at = models.DateTimeField()
    run_at = models.DateTimeField(null=True, blank=True)  # No stage is sent before then.
    expires_at = models.DateTimeField(null=True, blank=True)
    abandoned_at = models.DateTimeField(null=True, blank=True)
    settled_at = models.DateTimeField(null=True, blank=True)
    erased_at = models.DateTimeField(null=True, blank=True)
    purged_at = models.DateTimeField(null=True, blank=True)
    # Set at the purge, which removes the stages that would tell.
    was_partial = models.BooleanField(default=False, db_default=False)

    objects = OperationQuerySet.as_manager()

    class Meta(Table.Meta):
        db_table = "reconcile_operation"
        verbose_name = "operation"
        constraints = [
            UniqueConstraint(fields=["identity"], name="reconcile_one_identity"),
            CheckConstraint(
                condition=Q(status__in=[status.value for status in Status]), name="reconcile_known_status"
            ),
            CheckConstraint(condition=Q(purged_at=None) | _SETTLED, name="reconcile_open_work_is_kept"),
        ]
        indexes = [
            Index(fields=["key"], name="reconcile_op_key"),
            Index(fields=["status"], condition=Q(settled_at=None), name="reconcile_op_open"),
            Index(fields=["settled_at"], condition=Q(purged_at=None) & _SETTLED, name="reconcile_op_settled"),
            Index(
                fields=["settled_at"], condition=Q(erased_at=None) & _SETTLED, name="reconcile_op_unerased"
            ),
            Index(fields=["batch", "id"], condition=~Q(batch=""), name="reconcile_op_batch"),
            Index(fields=["subject"], condition=~Q(subject=""), name="reconcile_op_subject"),
            Index(
                fields=["parent", "parent_stage", "status"],
                condition=Q(parent__isnull=False),
                name="reconcile_op_children",
            ),
            Index(fields=["id"], condition=Q(parent_is_behind=True), name="reconcile_op_behind"),
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.key}"

    def get_absolute_url(self) -> str:
        """The path of its page in the console."""
        return reverse("reconcile:operation", args=[self.id])

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """What each stage has reported, as `call.results` gives it."""
        return ByStage({stage.name: stage.reported for stage in self.stages.order_by("position")})

    @property
    def definition(self) -> OperationDefinition | None:
        return registry.operations.get((self.name, self.version))

    @property
    def is_watched(self) -> bool:
        return self.version == watched.VERSION

    @property
    def declared(self) -> OperationDefinition | WatchedTask | None:
        """Its definition, or for a watched job what the settings say of its task."""
        if self.is_watched and conf.watching().watch:
            return conf.watching().task(self.name)
        return self.definition

    @property
    def is_safe_to_repeat(self) -> bool:
        return self.is_watched and conf.watching().task(self.name).safe_to_repeat

    @property
    def user_status(self) -> str:
        """What to tell the person who asked for it.

        It is "processing" while anything is in doubt, and "partial" if it stopped after an effect.
        """
        if not self.settled_at:
            return "processing"
        if self.status in (Status.DONE, Status.UNDONE):
            return self.status
        partial = self.was_partial or any(stage.has_had_effect for stage in self.stages.all())
        return "partial" if partial else self.status

    @property
    def times_amended(self) -> int:
        return len(self.amendments or ())

    @property
    def current_input(self) -> Any:
        return self.input_after(self.times_amended)

    def input_after(self, amendments: int) -> Any:
        return amended(self.input, (self.amendments or ())[:amendments]) if amendments else self.input

    def has_expired(self, now: datetime) -> bool:
        """Abandoned work sends only undos, which never expire."""
        return bool(self.expires_at and self.expires_at <= now and not self.abandoned_at)

    def is_scheduled(self, now: datetime) -> bool:
        return self.status == Status.PENDING and self.run_at is not None and self.run_at > now

    def ancestors(self) -> list["OperationRecord"]:
        """Its parent first."""
        return [self.parent, *self.parent.ancestors()] if self.parent else []

    def states(self) -> dict[str, str]:
        return dict(self.stages.order_by("position").values_list("name", "state"))


class Stage(Table):
    """One effect of an operation.

    A new column needs only its field here and a migration: the engine saves every column that is not `FIXED`.
    Give it a `db_default` or allow null, so that the last release can still insert rows during a deploy.
    """

    FIXED = (
        *("id", "operation", "name", "position", "after", "handler", "provider", "account", "tenant"),
        *("amount", "currency"),
    )

    operation = models.ForeignKey(OperationRecord, models.PROTECT, related_name="stages", db_index=False)
    name = models.CharField(max_length=60)
    position = models.PositiveSmallIntegerField()
    after = models.CharField(max_length=2000, blank=True)  # Names, with spaces between.
    handler = models.CharField(max_length=200)
    provider = models.CharField(max_length=60, blank=True)  # Blank for a local stage.
    account = models.CharField(max_length=200, blank=True)
    tenant = models.CharField(max_length=200, blank=True)
    amount = models.BigIntegerField(null=True, blank=True)
    currency = models.CharField(max_length=3, blank=True)

    reference = models.CharField(max_length=200)
    provider_ref = models.CharField(max_length=200, blank=True)
    state = models.CharField(max_length=12)
    concern = models.CharField(max_length=20, blank=True)
    troubled = models.BooleanField(default=False)  # It has had a case, or been in a proposal.
    revision = models.PositiveIntegerField(default=0)  # Rises with everything that would void an approval.
    # `Facts`, as JSON. Workers of format 1 drop unknown keys from `known`, so newer keys go in `known_extra`.
    known = models.JSONField(default=dict)
    known_extra = models.JSONField(default=dict, db_default={})
    # The version of those facts. A release does not run a stage whose format is newer than its own.
    format = models.PositiveSmallIntegerField(default=1, db_default=1)
    result = models.JSONField(default=dict)
    last_error = models.CharField(max_length=500, blank=True)
    last_error_code = models.JSONField(null=True, blank=True)  # See `core.reasons.dump`.
    changed_at = models.DateTimeField()

    lane = models.CharField(max_length=12)
    step = models.CharField(max_length=8, blank=True)
    due_at = models.DateTimeField(null=True, blank=True)
    leased_until = models.DateTimeField(null=True, blank=True)
    review_at = models.DateTimeField(null=True, blank=True)  # When time alone will change something.

    class Meta(Table.Meta):
        constraints = [
            UniqueConstraint(fields=["operation", "name"], name="reconcile_one_stage"),
            CheckConstraint(
                condition=Q(state__in=[state.value for state in State]), name="reconcile_known_state"
            ),
            CheckConstraint(
                condition=~Q(state=State.SENDING.value) | _LEASED, name="reconcile_sending_has_lease"
            ),
            CheckConstraint(
                condition=Q(step="", due_at=None)
                | (~Q(step="") & Q(due_at__isnull=False, leased_until=None)),
                name="reconcile_step_is_due_and_free",
            ),
            CheckConstraint(
                condition=~Q(step=Step.SEND.value) | _MAY_SEND, name="reconcile_no_send_after_effect"
            ),
        ]
        indexes = [
            Index(fields=["lane", "provider", "due_at"], condition=_SCHEDULED, name="reconcile_stage_due"),
            Index(
                fields=["lane", "provider", "tenant", "due_at"],
                condition=_SCHEDULED,
                name="reconcile_stage_turn",
            ),
            Index(
                fields=["provider", "account", "lane", "step", "due_at"],
                condition=Q(lane__in=list(HELD_LANES.values())),
                name="reconcile_stage_held",
            ),
            Index(fields=["leased_until"], condition=_LEASED, name="reconcile_stage_lease"),
            Index(fields=["review_at"], condition=Q(review_at__isnull=False), name="reconcile_stage_review"),
            Index(fields=["reference"], name="reconcile_stage_reference"),
            Index(fields=["provider_ref"], condition=~Q(provider_ref=""), name="reconcile_stage_their_ref"),
            Index(
                fields=["state", "changed_at"],
                condition=Q(state__in=["accepted", "unknown", "missing", "failed"]),
                name="reconcile_stage_unsettled",
            ),
            Index(fields=["concern"], condition=~Q(concern=""), name="reconcile_stage_concern"),
        ]

    def __str__(self) -> str:
        return f"{self.name} of operation {self.operation_id}"

    def refresh_from_db(self, *args: Any, **kwargs: Any) -> None:
        self.__dict__.pop("facts", None)
        super().refresh_from_db(*args, **kwargs)

    @cached_property
    def facts(self) -> Facts:
        return Facts.load(self.known, self.known_extra)

    @property
    def input(self) -> Any:
        """What it was sent with, or will be."""
        return self.operation.input_after(self.facts.amendments)

    @property
    def has_children(self) -> bool:
        """Whether it has started them, though there may have been none to start."""
        if self.provider or not (self.definition and self.definition.child):
            return False
        return any(send.verdict == AttemptResult.EFFECT for send in self.facts.sends)

    @property
    def may_outlast_a_restore(self) -> bool:
        """A local stage is restored along with its effect, unless that was to start children.

        Those are looked up when they are started again, which they never are once the work is abandoned.
        """
        if self.provider or not self.operation.abandoned_at:
            return bool(self.provider)
        return bool(self.definition and self.definition.child) and not self.facts.children

    @property
    def is_undo(self) -> bool:
        return self.operation.abandoned_at is not None and bool(self.facts.undoes)

    @property
    def expires_at(self) -> datetime | None:
        """Only calls to a provider expire, and what was done must be undone however late that is."""
        return self.operation.expires_at if self.provider and not self.is_undo else None

    def is_due(self, at: datetime) -> bool:
        return self.due_at is not None and self.due_at <= at

    @property
    def has_had_effect(self) -> bool:
        """Whether its user would notice an effect. A local stage with no amount only keeps our books."""
        if not self.provider and self.amount is None:
            return self.facts.children in (Children.DONE, Children.PARTIAL)
        is_harmless = self.definition is not None and self.definition.replaceable and not self.facts.risks
        left_something = bool(self.facts.mismatched or self.facts.several_writes)
        return self.state == State.DONE or (left_something and not is_harmless)

    @property
    def tenant_account(self) -> str | None:
        """The id of its account, or None unless its provider has `accounts`."""
        provider = registry.providers.get(self.provider)
        return self.account if provider and provider.accounts else None

    @property
    def gate_key(self) -> str:
        return key_of(self.provider, self.tenant_account)

    @property
    def is_urgent(self) -> bool:
        return self.definition is not None and self.definition.operation.urgent

    @property
    def usable_result(self) -> dict[str, Any]:
        """A copy of `result` as the provider gave it, for later steps."""
        return redaction.unseal_json(self.result)

    @property
    def reported(self) -> dict[str, Any]:
        """Its entry in `call.results`."""
        result = self.usable_result
        if self.provider_ref:
            result.setdefault("provider_ref", self.usable_provider_ref)
        return result

    @property
    def was_stopped_here(self) -> bool:
        return self.facts.was_stopped_here(self.reference)

    @property
    def usable_provider_ref(self) -> str:
        """The provider's whole id, for later steps. The column holds only the start of a long one."""
        whole = str(self.result.get("provider_ref", ""))
        is_cut = len(self.provider_ref) == MAX_TEXT and whole.startswith(self.provider_ref)
        return redaction.unseal(whole if is_cut else self.provider_ref) or ""

    @property
    def definition(self) -> StageDefinition | None:
        """None where this release does not know the stage, or cannot read its facts."""
        return registry.handlers.get(self.handler) if self.format <= FORMAT else None
