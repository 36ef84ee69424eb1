"""Calling the host's `on_change` functions, inside the transaction that changes their stages."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import IntegrityError, transaction

from reconcile import logs
from reconcile.core.calls import ByStage, Change
from reconcile.core.reasons import _
from reconcile.core.redaction import describe_error
from reconcile.core.states import Concern
from reconcile.db import clock
from reconcile.engine import after_commit, stuck_on_change
from reconcile.errors import NoSuchStage
from reconcile.models import Stage

FAILURES_BEFORE_A_CASE = 3
_WITHDRAWN = "withdrawn"  # In `last_notified`, in place of a concern.


def work_of(stage: Stage, siblings: dict[str, Stage]) -> dict[str, Any]:
    """The fields that a `Call` and a `Change` share."""
    record = stage.operation
    return {
        "operation": record.name,
        "operation_id": record.id,
        "tenant": record.tenant,
        "key": record.key,
        "version": record.version,
        "input": _copy(stage.input),
        "stage": stage.name,
        "reference": stage.reference,
        "provider_ref": stage.usable_provider_ref,
        "account_id": stage.account,
        "references": ByStage({name: sibling.reference for name, sibling in siblings.items()}),
        "results": ByStage({name: sibling.reported for name, sibling in siblings.items()}),
    }


def _copy(value: Any) -> Any:
    """Stages run side by side, and one must not change what another sends."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def note_withdrawal(stage: Stage) -> None:
    """Its function is told, even if the state stays, and is told again if it fails."""
    if told := stage.facts.last_notified:
        stage.facts.last_notified = f"{told.partition(' ')[0]} {_WITHDRAWN}"


def mark_as_told(stages: list[Stage]) -> list[tuple[Stage, str]]:
    """Returns the stages whose `on_change` has news, each with what that function was last told."""
    due = []
    for stage in stages:
        definition, news = stage.definition, f"{stage.state} {stage.concern}"
        if definition and definition.on_change_function and stage.facts.last_notified != news:
            due.append((stage, stage.facts.last_notified))
            stage.facts.last_notified = news
    return due


def tell(
    due: list[tuple[Stage, str]], stages_of: dict[int, dict[str, Stage]], time: float, *, skip: bool
) -> list[tuple[Stage, str]]:
    """Returns the stages whose function failed. What happened still stands, and it is called again later."""
    failed: list[tuple[Stage, str]] = []
    for stage, told in due:
        assert stage.definition and stage.definition.on_change_function
        work = work_of(stage, stages_of[stage.operation_id])
        previous, _space, note = told.partition(" ")
        withdrawn = note == _WITHDRAWN
        change = Change(
            **work, state=stage.state, previous=previous, concern=stage.concern, withdrawn=withdrawn
        )
        if failure := _call(stage.id, partial(stage.definition.on_change_function, change), skip):
            names = {"operation_id": stage.operation_id, "stage": stage.name}
            logs.event("on_change_failed", logging.ERROR, error=failure, **names)
            facts = stage.facts
            facts.last_notified = told
            facts.on_change_failures += 1
            again = clock.as_datetime(time + 2 ** min(facts.on_change_failures - 1, 10))
            stage.review_at = min(again, stage.review_at or again)
            if facts.on_change_failures >= FAILURES_BEFORE_A_CASE and not stage.concern:
                stage.concern, stage.troubled = Concern.HOOK_FAILED, True
            failed.append((stage, _("on_change raised %(error)s", error=failure)))
    return failed


def _call(stage_id: int, function: Callable[[], object], skip: bool) -> str:
    """Returns what the function raised, or "" if it returned."""
    if stuck_on_change.is_barred(stage_id):
        return TimeoutError.__name__
    if skip:  # Its writes are taken to be what made the last commit fail.
        return IntegrityError.__name__
    with stuck_on_change.watched(stage_id):
        try:
            with transaction.atomic(), after_commit.shielded():
                function()
        except BaseException as error:
            after_commit.raise_if_interrupt(error)
            return str(error) if isinstance(error, NoSuchStage) else describe_error(error)
    return ""
