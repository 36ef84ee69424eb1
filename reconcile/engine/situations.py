"""What the plain core needs in order to decide, taken from a stage's rows and the settings."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from reconcile import conf, money
from reconcile.core import registry
from reconcile.core.definitions import StageDefinition
from reconcile.core.definitions.accounts import unknown_id
from reconcile.core.identity import field_of, reference_for
from reconcile.core.situation import Policy, Situation
from reconcile.core.states import OF_OUR_SET_UP, State
from reconcile.engine import undos
from reconcile.errors import InvalidInput
from reconcile.models import Stage


def situation_of(stage: Stage, siblings: dict[str, Stage], time: float) -> Situation:
    """`siblings` are all the stages of its operation, by name."""
    definition = stage.definition
    earlier = {siblings[name].state for name in stage.after.split()}
    unblocked, called_off, undoing = earlier <= {State.DONE}, State.CANCELLED in earlier, None
    if stage.is_undo:
        done = siblings[stage.facts.undoes]
        unblocked, called_off = undos.is_due(done, siblings), undos.is_called_off(done, siblings)
    elif stage.operation.abandoned_at:
        called_off, undoing = True, undos.undoing(stage, siblings)
    calls = calls_left(stage, siblings) if stage.provider else math.inf
    return Situation(
        stage.facts,
        definition.policy if definition else Policy(),
        stage.reference,
        time,
        unblocked=unblocked,
        called_off=called_off,
        undoing=undoing,
        capped=stage.operation.erased_at is not None or calls <= 0,
        has_spare_calls=definition is not None and calls > definition.operation.max_calls / 2,
        is_settling=stage.state in (State.ACCEPTED, State.UNKNOWN) and stage.concern in ("", *OF_OUR_SET_UP),
        others_stand=bool(stage.facts.cancelled or stage.facts.children)
        and any(other.has_had_effect for other in siblings.values()),
        safe_to_repeat=stage.operation.is_safe_to_repeat,
    )


def calls_left(stage: Stage, siblings: dict[str, Stage]) -> int:
    if stage.definition is None:
        return 1  # Only a release that knows the operation knows its cap.
    sharing: Iterable[Stage] = siblings.values()
    if stage.operation.abandoned_at:  # Undos have as many again, so that spent work can still be undone.
        sharing = [other for other in sharing if other.is_undo == stage.is_undo]
    return stage.definition.operation.max_calls - sum([other.facts.requests for other in sharing])


def undo_row(stage: Stage, now: datetime) -> Stage:
    """It has the input that the stage was sent with, and goes to the account that the stage went to."""
    assert stage.definition and stage.definition.undo_stage
    record, undo = stage.operation, stage.definition.undo_stage
    account = undo.provider.account if undo.provider else ""
    if undo.provider and undo.provider.accounts:  # The host's code cannot be asked here.
        others = Stage.objects.filter(operation=record, provider=undo.provider_name)
        account = next(iter(others.values_list("account", flat=True)), unknown_id(stage.tenant))
    is_at_its_address = stage.facts.address and undo.provider_name == stage.provider
    address = {"address": stage.facts.address} if is_at_its_address else {}
    return Stage(
        operation=record,
        name=undo.name,
        after=stage.name,
        handler=registry.handler_name(record.name, record.version, undo.name, undo.provider_name),
        provider=undo.provider_name,
        account=stage.account if undo.provider_name == stage.provider else account,
        tenant=stage.tenant,
        amount=stage.amount if undo.amount else None,
        currency=stage.currency if undo.amount else "",
        reference=derived_reference(record.identity, record.input_digest, undo.name),
        state=State.WAITING,
        known_extra={"undoes": stage.name, "amendments": stage.facts.amendments, **address},
        changed_at=now,
        lane=record.lane,
    )


def money_of(stage: StageDefinition, value: Any) -> dict[str, Any]:
    if not stage.amount:
        return {}
    amount, currency = field_of(value, stage.amount), field_of(value, stage.currency)
    if isinstance(amount, bool) or not isinstance(amount, int) or abs(amount) >= 2**53:
        raise InvalidInput(f"input[{stage.amount!r}] must be a whole number of minor units, such as cents.")
    if not isinstance(currency, str) or not money.is_currency(currency.upper()):
        raise InvalidInput(f"input[{stage.currency!r}] must be an ISO 4217 currency code, such as USD.")
    return {"amount": amount, "currency": currency.upper()}


def derived_reference(identity: str, input_digest: str, stage: str, fresh_keys: int = 0) -> str:
    options = conf.options()
    scope = f"{'production' if options.production else options.environment}/{options.namespace}"
    return reference_for(scope, identity, input_digest, stage, fresh_keys)
