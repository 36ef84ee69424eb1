"""What the plain core needs in order to decide, taken from a stage's rows and the settings."""

import math
from typing import Any

from reconcile import conf, money
from reconcile.core.definitions import StageDefinition
from reconcile.core.identity import field_of, reference_for
from reconcile.core.situation import Policy, Situation
from reconcile.core.states import OF_OUR_SET_UP, State
from reconcile.errors import InvalidInput
from reconcile.models import Stage


def situation_of(stage: Stage, siblings: dict[str, Stage], time: float) -> Situation:
    """`siblings` are all the stages of its operation, by name."""
    definition = stage.definition
    earlier = {siblings[name].state for name in stage.after.split()}
    calls = calls_left(stage, siblings) if stage.provider else math.inf
    return Situation(
        stage.facts,
        definition.policy if definition else Policy(),
        stage.reference,
        time,
        unblocked=earlier <= {State.DONE},
        abandoned=State.CANCELLED in earlier,
        capped=stage.operation.erased_at is not None or calls <= 0,
        has_spare_calls=definition is not None and calls > definition.operation.max_calls / 2,
        is_settling=stage.state in (State.ACCEPTED, State.UNKNOWN) and stage.concern in ("", *OF_OUR_SET_UP),
        others_stand=stage.facts.cancelled and any(other.has_had_effect for other in siblings.values()),
        safe_to_repeat=stage.operation.is_safe_to_repeat,
    )


def calls_left(stage: Stage, siblings: dict[str, Stage]) -> int:
    if stage.definition is None:
        return 1  # Only a release that knows the operation knows its cap.
    return stage.definition.operation.max_calls - sum([other.facts.requests for other in siblings.values()])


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
