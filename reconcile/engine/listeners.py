"""What the layers above do inside the engine's transactions. `startup.py` fills these lists."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from reconcile.models import Stage

if TYPE_CHECKING:
    from reconcile.engine.evidence import Report

SENT = "sent"


@dataclass(slots=True)
class StageChange:
    """A stage as just written, and how it was when the transaction began. `stage.operation` is loaded."""

    stage: Stage
    state_before: str
    concern_before: str
    revision_before: int
    grant_ended: tuple[str, str] | None = None  # Its token, and SENT or why it was dropped.
    later_work: bool = False  # Its revision rose only because more work began on its subject.

    @property
    def concerns_people(self) -> bool:
        """Healthy work, and a poll that learns nothing, cost the listeners no query."""
        stage = self.stage
        if not stage.troubled:
            return False
        moved = (stage.revision, stage.concern) != (self.revision_before, self.concern_before)
        return moved or self.grant_ended is not None or stage.facts.grant is not None


# Called inside the transaction, with the operations locked. On the hot path: make no query without need.
observers: list[Callable[[list[StageChange], datetime], None]] = []

# Given the tokens of grants about to be used, each returns a reason for every one that must not be.
redo_checks: list[Callable[[list[str]], dict[str, str]]] = []

# Given some stages, each returns the evidence about them that it has stored and not yet passed on.
unread: list[Callable[[list[Stage]], list["Report"]]] = []

# Likewise for evidence that only a person may pass on. Each returns the ids of the stages that it is about.
unapplied: list[Callable[[list[Stage]], set[int]]] = []

# Called before every transaction that may claim. It may pause. It must be cheap when all is well.
before_claims: list[Callable[[], None]] = []
