"""What a proposal can ask for: a redo, an outcome recorded by hand, or what another package registers."""

from collections.abc import Callable
from dataclasses import dataclass

from reconcile.errors import DefinitionError
from reconcile.models.proposals import Proposal

REDO, RECORD = "redo", "record"
ON_STAGES = (REDO, RECORD)


@dataclass(frozen=True)
class Action:
    name: str
    run: Callable[[Proposal], object]  # Called once, in the approving transaction. `Refused` voids it.
    describe: Callable[[Proposal], list[str]]  # Sentences for the approver. The first is the headline.
    changed: Callable[[Proposal], str] = lambda proposal: ""  # A sentence, if the facts are no longer so.


registered: dict[str, Action] = {}


def register(action: Action) -> Action:
    if action.name in ON_STAGES or not 0 < len(action.name) <= 40:
        raise DefinitionError(f"{action.name!r} cannot be the name of an action.")
    registered[action.name] = action
    return action
