"""Who is told when stages change: `on_change` functions, the layers above, signals, logs and workers."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import Any

from django.db import IntegrityError, transaction
from django.dispatch import Signal

from reconcile import logs, signals
from reconcile.core.calls import Change
from reconcile.core.redaction import describe_error
from reconcile.core.states import SETTLED, Concern
from reconcile.db import clock
from reconcile.engine import after_commit, listeners, wake
from reconcile.engine.listeners import StageChange
from reconcile.models import OperationRecord, Stage
from reconcile.worker import stuck_on_change

HOOK_FAILURES_BEFORE_A_CASE = 3

hooks_broken: ContextVar[bool] = ContextVar("reconcile_hooks_broken", default=False)


def work_of(stage: Stage, siblings: dict[str, Stage]) -> dict[str, Any]:
    """The fields that a `Call` and a `Change` share."""
    record = stage.operation
    return {
        "operation": record.name,
        "operation_id": record.id,
        "tenant": record.tenant,
        "key": record.key,
        "version": record.version,
        "input": _copy(record.input),
        "stage": stage.name,
        "reference": stage.reference,
        "provider_ref": stage.usable_provider_ref,
        "references": {name: each.reference for name, each in siblings.items()},
        "results": {name: _result_of(each) for name, each in siblings.items()},
    }


def _result_of(stage: Stage) -> dict[str, Any]:
    result = stage.usable_result
    if stage.provider_ref:
        result.setdefault("provider_ref", stage.usable_provider_ref)
    return result


def _copy(value: Any) -> Any:
    """Stages run side by side, and one must not change what another sends."""
    if isinstance(value, dict):
        return {key: _copy(each) for key, each in value.items()}
    return [_copy(each) for each in value] if isinstance(value, list) else value


def due_for_hooks(changes: list[StageChange]) -> list[tuple[Stage, str]]:
    """The stages whose `on_change` has news, each with what it was last told. They are marked as told."""
    due = []
    for change in changes:
        stage, definition = change.stage, change.stage.definition
        news = f"{stage.state} {stage.concern}"
        if definition and definition.on_change_function and stage.facts.hooked != news:
            due.append((stage, stage.facts.hooked))
            stage.facts.hooked = news
    return due


def run_hooks(
    due: list[tuple[Stage, str]], stages_of: dict[int, dict[str, Stage]], time: float
) -> list[tuple[Stage, str]]:
    """Returns the stages whose function failed. What happened still stands, and it is called again later."""
    failed = []
    for stage, told in due:
        assert stage.definition and stage.definition.on_change_function
        work = work_of(stage, stages_of[stage.operation_id])
        change = Change(**work, state=stage.state, previous=told.partition(" ")[0], concern=stage.concern)
        if failure := _call_hook(stage.id, partial(stage.definition.on_change_function, change)):
            names = {"operation_id": stage.operation_id, "stage": stage.name}
            logs.event("on_change_failed", logging.ERROR, error=failure, **names)
            facts = stage.facts
            facts.hooked = told
            facts.hook_failures += 1
            again = clock.as_datetime(time + 2 ** min(facts.hook_failures - 1, 10))
            stage.review_at = min(again, stage.review_at or again)
            if facts.hook_failures >= HOOK_FAILURES_BEFORE_A_CASE and not stage.concern:
                stage.concern, stage.troubled = Concern.HOOK_FAILED, True
            failed.append((stage, f"on_change raised {failure}"))
    return failed


def _call_hook(stage_id: int, hook: Callable[[], object]) -> str:
    """What it raised, if anything."""
    if stuck_on_change.is_barred(stage_id):
        return TimeoutError.__name__
    if hooks_broken.get():
        return IntegrityError.__name__
    with stuck_on_change.watched(stage_id):
        try:
            with transaction.atomic(), after_commit.shielded():
                hook()
        except BaseException as error:
            after_commit.raise_if_interrupt(error)
            return describe_error(error)
    return ""


def announce(
    changes: list[StageChange], settled: list[OperationRecord], now: datetime, served_lane: str
) -> None:
    for observer in listeners.observers:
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
    token = logs.calling.set(True)  # Django would log a receiver's exception with its text.
    try:
        for _, error in signal.send_robust(sender=record.definition, record=record, **arguments):
            if isinstance(error, Exception):
                logs.failure("receiver_failed", error, operation_id=record.id)
    finally:
        logs.calling.reset(token)


logs.hush("django.dispatch")
