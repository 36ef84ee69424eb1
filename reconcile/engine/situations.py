"""What the plain core needs in order to decide, taken from a stage's rows and the settings."""

from reconcile import conf
from reconcile.decisions import Policy, Situation
from reconcile.identity import reference_for
from reconcile.models import Stage
from reconcile.states import State


def situation_of(stage: Stage, siblings: dict[str, Stage], time: float) -> Situation:
    """`siblings` are all the stages of its operation, by name."""
    definition = stage.definition
    earlier = {siblings[name].state for name in stage.after.split()}
    return Situation(
        stage.facts,
        definition.policy if definition else Policy(),
        stage.reference,
        time,
        unblocked=earlier <= {State.DONE},
        abandoned=State.CANCELLED in earlier,
        capped=stage.operation.erased_at is not None
        or (bool(stage.provider) and calls_left(stage, siblings) <= 0),
    )


def calls_left(stage: Stage, siblings: dict[str, Stage]) -> int:
    if stage.definition is None:
        return 1  # Only a release that knows the operation knows its cap.
    return stage.definition.operation.max_calls - sum([each.facts.requests for each in siblings.values()])


def derived_reference(identity: str, input_digest: str, stage: str, fresh_keys: int = 0) -> str:
    options = conf.options()
    scope = f"{'production' if options.production else options.environment}/{options.namespace}"
    return reference_for(scope, identity, input_digest, stage, fresh_keys)
