"""What a proposal can ask for: a redo, a ruling, an amendment, or one that `startup.py` names."""

from collections.abc import Callable
from dataclasses import dataclass

from reconcile.models.proposals import Proposal

REDO, RECORD, AMEND = "redo", "record", "amend"
ON_STAGES = (REDO, RECORD, AMEND)
CONFIRM_RESTORE = (
    "confirm_restore"  # A registered action, whose alerts must pass the hold that it would lift.
)


@dataclass(frozen=True)
class Action:
    run: Callable[[Proposal], object]  # Called once, in the approving transaction. `Refused` voids it.
    describe: Callable[[Proposal], list[str]]  # Sentences for the approver. The first is the headline.
    changed: Callable[[Proposal], str] = lambda proposal: ""  # A sentence, if the facts are no longer so.


registered: dict[str, Action] = {}
