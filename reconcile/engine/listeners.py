"""Who hears of changes: the layers above, through lists that `startup.py` fills; signals; logs; workers."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from django.db import transaction
from django.dispatch import Signal

from reconcile import logs, signals
from reconcile.core.states import SETTLED
from reconcile.engine import after_commit, wake
from reconcile.models import Evidence, OperationRecord, Stage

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
    was_leased: bool = False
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

# Given a ruling that was just withdrawn and its stage, each says whether it has a record that says the same.
agreed_with: list[Callable[[Evidence, Stage], bool]] = []

# Called before every transaction that may claim. It may pause. It must be cheap when all is well.
before_claims: list[Callable[[], None]] = []

# Called in the transaction of a process's own heartbeat, before it is written, with its name and time.
before_beats: list[Callable[[str, datetime], None]] = []


def announce(
    changes: list[StageChange], settled: list[OperationRecord], now: datetime, served_lane: str
) -> None:
    for observer in observers:
        observer(changes, now)
    for lane in {change.stage.lane for change in changes if change.stage.step} - {served_lane}:
        wake.lane(lane)
    for change in changes:
        stage = change.stage
        if stage.concern and stage.concern != change.concern_before:
            fields = {"operation_id": stage.operation_id, "stage": stage.name, "reason": stage.concern}
            transaction.on_commit(partial(logs.event, "needs_a_person", logging.WARNING, **fields))
        if signals.stage_settled.receivers and stage.state != change.state_before and stage.state in SETTLED:
            _after_commit(partial(_send, signals.stage_settled, stage.operation, stage=stage))
    if signals.operation_settled.receivers:
        for record in settled:
            _after_commit(partial(_send, signals.operation_settled, record))


def _after_commit(callback: after_commit.Callback) -> None:
    transaction.on_commit(partial(after_commit.run, callback))


def _send(signal: Signal, record: OperationRecord, **arguments: Any) -> None:
    send(signal, record.definition, record.id, record=record, **arguments)


def send(signal: Signal, sender: object, operation_id: int, /, **arguments: Any) -> None:
    token = logs.calling.set(True)  # Django would log a receiver's exception with its text.
    try:
        for _, error in signal.send_robust(sender=sender, **arguments):
            if isinstance(error, Exception):
                logs.failure("receiver_failed", error, operation_id=operation_id)
    finally:
        logs.calling.reset(token)


logs.hush("django.dispatch")
