"""factory-boy factories. Records come from the real engine, so none is in a state that it could not reach."""

import secrets
from typing import Any

import factory
from django.conf import settings

from reconcile import Done, Operation, Outcome, Rejected, Unknown
from reconcile.access import roles
from reconcile.cases import teams
from reconcile.core import registry
from reconcile.core.states import Step
from reconcile.db import clock
from reconcile.engine import claims, results
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.errors import DefinitionError, Refused
from reconcile.models import OperationRecord
from reconcile.models.cases import Case, Team
from reconcile.outcomes import Unsendable
from reconcile.testing.clock import run_to_rest, skipping
from reconcile.testing.samples import samples_of
from reconcile.worker.perform import perform


class UserFactory(factory.django.DjangoModelFactory):
    """`UserFactory(roles=["approver"])`, of whatever the user model is. The default role is operator."""

    class Meta:
        model = settings.AUTH_USER_MODEL

    roles = ("operator",)
    login = factory.Sequence(lambda number: f"user-{number}@example.com")

    @classmethod
    def _create(cls, model_class: Any, *args: Any, **fields: Any) -> Any:
        given = fields.pop("roles")
        user = cls._build(model_class, **fields)
        user.save()
        roles.give(user, *given)
        return user

    @classmethod
    def _build(cls, model_class: Any, *args: Any, **fields: Any) -> Any:
        fields.pop("roles", None)
        login = fields.pop("login")
        user = model_class(**{model_class.USERNAME_FIELD: login, **fields})
        user.set_unusable_password()
        return user


class _ThroughTheEngine(factory.Factory):
    class Meta:
        abstract = True

    @classmethod
    def _build(cls, model_class: Any, *args: Any, **fields: Any) -> Any:
        raise Refused(f"{cls.__name__} works through the engine, so it has create() and no build().")


class TeamFactory(_ThroughTheEngine):
    class Meta:
        model = Team

    name = factory.Sequence(lambda number: f"team-{number}")
    on_call = factory.SubFactory(UserFactory, roles=["on-call"])

    @classmethod
    def _create(cls, model_class: Any, *args: Any, **fields: Any) -> Team:
        return teams.set_up(**fields)


class OperationFactory(_ThroughTheEngine):
    """Starts `operation`, by default with its first sample.

    `replies` gives stages, in order, the outcome of a send that is never made. `at_rest` then runs the rest.
    """

    class Meta:
        model = OperationRecord

    # Not a sequence: a test provider remembers the references of earlier runs.
    fallback_key = factory.LazyFunction(lambda: f"record-{secrets.token_hex(8)}")

    @classmethod
    def _create(cls, model_class: Any, *args: Any, **fields: Any) -> Any:
        return _make(**fields)


class CaseFactory(OperationFactory):
    """The open case of a record whose `stage`, by default the first external one, got `reply`."""

    class Meta:
        model = Case

    stage = ""
    reply = Rejected("The provider refused it.")

    @classmethod
    def _create(cls, model_class: Any, *args: Any, **fields: Any) -> Any:
        stages, reply = _named(fields.get("operation")).stages, fields.pop("reply")
        name = fields.pop("stage") or next((name for name in stages if stages[name].provider), "")
        name = name or next(iter(stages))
        before = list(stages)[: list(stages).index(name)]
        earlier = {other: Done() for other in before if stages[other].provider}
        record = _make(**{**fields, "replies": {**earlier, **fields.get("replies", {}), name: reply}})
        if not (case := Case.objects.open().filter(operation=record, stage_name=name).first()):
            hint = " It is still to be looked up or sent again." if isinstance(reply, Unknown) else ""
            raise Refused(f"After that reply {name!r} needs no person, so it has no case.{hint}")
        return case


def _named(operation: Any) -> Operation:
    found = registry.latest(operation) if isinstance(operation, str) else operation
    if not isinstance(found, Operation):
        raise DefinitionError(f"operation must be a declared Operation or its name, not {operation!r}.")
    return found


def _make(
    fallback_key: str,
    operation: Any = None,
    key: Any = None,
    input: Any = None,
    tenant: Any = None,
    replies: dict[str, Outcome] | None = None,
    at_rest: bool = False,
    **options: Any,
) -> OperationRecord:
    operation = _named(operation)
    if unknown := (replies or {}).keys() - operation.stages.keys():
        raise DefinitionError(f"{operation.name} has no stage {min(unknown)!r}.")
    if input is None and (samples := samples_of(operation)):
        input, key, tenant = samples[0].input, key or samples[0].key, tenant or samples[0].tenant
    record = operation.start(key or fallback_key, input, tenant, **options)
    if replies:
        _reply(record, operation, replies)
    record.refresh_from_db()
    return run_to_rest(record) if at_rest else record


def _reply(record: OperationRecord, operation: Operation, replies: dict[str, Outcome]) -> None:
    """Local stages on the way are really run, since later ones rest on their rows."""
    left = dict(replies)
    with skipping():
        for stage in record.stages.order_by("position"):
            if not left or (stage.name not in left and stage.provider):
                continue
            remote = Step.SEND in operation.stages[stage.name].remote
            while isinstance(step := claims.claim_stage(stage.id, step=Step.SEND, remote=remote), float):
                if step > 3600 or operation.is_paused():
                    break
                clock.sleep(max(step, 0.005))
            if isinstance(step, ClaimedStep):
                outcome = left.pop(stage.name, None)
                if type(outcome) is Rejected:  # No request was made, so there is nothing to look up.
                    outcome = Unsendable(**vars(outcome))
                result = StepResult(step, [(step.call.reference, outcome)]) if outcome else perform(step)
                results.report(result)
    if left:
        raise Refused(f"{min(left)!r} is not ready to send. Give its earlier external stages a Done reply.")
