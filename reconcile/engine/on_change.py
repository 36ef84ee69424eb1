"""Calling the host's `on_change` functions, inside the transaction that changes their stages."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import IntegrityError, transaction

from reconcile import logs, signals
from reconcile.core import attempt_logs, hiding, sentry
from reconcile.core.calls import ByStage, Change
from reconcile.core.reasons import _
from reconcile.core.redaction import describe_error
from reconcile.core.states import Concern
from reconcile.core.tracebacks import message_of, traceback_of
from reconcile.db import clock
from reconcile.engine import after_commit, listeners, stuck_on_change
from reconcile.errors import NoSuchStage
from reconcile.models import Stage

FAILURES_BEFORE_A_CASE = 3
LOG_EVERY = 10  # After those. It is tried for ever, and the same traceback would fill the table.
STEP = "on_change"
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
) -> list[tuple[Stage, str, dict[str, Any]]]:
    """Returns each failure's stage, reason and details. The change stands, and is told again later."""
    failed: list[tuple[Stage, str, dict[str, Any]]] = []
    for stage, told in due:
        assert stage.definition and stage.definition.on_change_function
        work = work_of(stage, stages_of[stage.operation_id])
        previous, _space, note = told.partition(" ")
        withdrawn = note == _WITHDRAWN
        change = Change(
            **work, state=stage.state, previous=previous, concern=stage.concern, withdrawn=withdrawn
        )
        failure, error = _call(stage.id, partial(stage.definition.on_change_function, change), skip)
        if failure:
            names = {"operation_id": stage.operation_id, "stage": stage.name}
            logs.event("on_change_failed", logging.ERROR, error=failure, **names)
            facts = stage.facts
            facts.last_notified = told
            facts.on_change_failures += 1
            again = clock.as_datetime(time + 2 ** min(facts.on_change_failures - 1, 10))
            stage.review_at = min(again, stage.review_at or again)
            if facts.on_change_failures >= FAILURES_BEFORE_A_CASE and not stage.concern:
                stage.concern, stage.troubled = Concern.HOOK_FAILED, True
            details = {} if error is None else _explain(error, stage, change)
            failed.append((stage, _("on_change raised %(error)s", error=failure), details))
    return failed


def _explain(error: BaseException, stage: Stage, change: Change) -> dict[str, Any]:
    """Tells of the exception, and returns its evidence's details. No failure here may cost the change."""
    assert stage.definition
    operation = stage.definition.operation
    told = {"exception": error, "call": change, "step": STEP, "bug": True}
    send = partial(listeners.send, signals.stage_raised, operation, change.operation_id, **told)
    failures = stage.facts.on_change_failures
    try:
        with transaction.atomic():  # Outside a worker it is sent at once, and a receiver's query may fail.
            after_commit.run(send)
        if failures > FAILURES_BEFORE_A_CASE and failures % LOG_EVERY:
            return {}
        masked = list(hiding.masked_in(change, operation.masked))
        sentry.report(error, change, masked, step=STEP)
        hide = hiding.Hider(masked)
        log = attempt_logs.AttemptLog(is_bug=True).with_traceback(traceback_of(error), hide)
        return {attempt_logs.KEY: log.with_error(type(error).__name__, message_of(error), hide).dump()}
    except Exception as failure:
        logs.failure("attempt_log_failed", failure, operation_id=change.operation_id)
        return {}


def _call(stage_id: int, function: Callable[[], object], skip: bool) -> tuple[str, BaseException | None]:
    """Why the function failed, or "" if it returned, and its exception if it was called."""
    if stuck_on_change.is_barred(stage_id):
        return TimeoutError.__name__, None
    if skip:  # Its writes are taken to be what made the last commit fail.
        return IntegrityError.__name__, None
    with stuck_on_change.watched(stage_id):
        try:
            with transaction.atomic(), after_commit.shielded():
                function()
        except BaseException as error:
            after_commit.raise_if_interrupt(error)
            return str(error) if isinstance(error, NoSuchStage) else describe_error(error), error
    return "", None
