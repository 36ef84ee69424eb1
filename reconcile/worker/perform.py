"""Running a step's function, and saying what its return or its exception means. It never raises."""

import logging
from dataclasses import replace
from typing import Any

from django.db import Error as DatabaseError
from django.db import transaction

from reconcile import db, logs
from reconcile.core import tracing
from reconcile.core.calls import Call
from reconcile.core.reasons import _, not_sent, ran_past
from reconcile.core.redaction import describe_error
from reconcile.core.states import Step
from reconcile.db import clock, transactions
from reconcile.engine import abandon, after_commit, children, own_code, results, unended_sends
from reconcile.engine.batch import locked_batch
from reconcile.engine.interpret import Observed, interpret
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.errors import ReconcileError
from reconcile.outcomes import Absent, Done, Mismatch, Outcome, Rejected, Retry, Unknown
from reconcile.providers.other_errors import status_of
from reconcile.worker import awaiting, debugging, event_loop, resolving, waiting
from reconcile.worker.async_guard import AsyncGuard
from reconcile.worker.call_guard import CallGuard, LocalLimits

LEASE_RAN_OUT = _("Not run: its lease had run out.")


def perform(claimed: ClaimedStep) -> StepResult:
    """It blocks, whatever the kind of function. The coroutines here serve both kinds: see `waiting.py`."""
    to_its_end = event_loop.wait_for if claimed.runs_on_loop else waiting.now
    with claimed.hiding_secrets():
        return debugging.explain(to_its_end(_perform(claimed)))


async def perform_async(claimed: ClaimedStep) -> StepResult:
    with claimed.hiding_secrets():
        result = await _perform(claimed)
        if result.raised is None:
            return debugging.explain(result)
        return await waiting.blocking(debugging.explain, result)  # Receivers may block, or use the database.


async def _perform(claimed: ClaimedStep) -> StepResult:
    call, definition = claimed.call, claimed.definition
    names: dict[str, Any] = {
        "operation": call.operation,
        "operation_id": call.operation_id,
        "stage": call.stage,
    }
    send = (claimed.stage_id, call.attempt) if claimed.step == Step.SEND else None
    token = logs.calling.set(True)
    if send:
        unended_sends.calls.add(send)
    try:
        with tracing.span(claimed.trace, f"{call.operation}.{call.stage} {claimed.step}", **names) as label:
            result = await (_external(claimed) if definition.provider else _local(claimed))
            outcome = result.outcomes[0][1]
            label("outcome", outcome.kind)
    except Exception as error:  # A malformed outcome, say.
        reason = _("What the stage reported could not be read: %(error)s", error=describe_error(error))
        outcome = Unknown(reason)
        result = StepResult(claimed, [(call.reference, outcome)], raised=error, is_bug=True)
    finally:
        logs.calling.reset(token)
        if send:
            unended_sends.calls.discard(send)
    logs.event(
        claimed.step,
        logging.WARNING if isinstance(outcome, Unknown) else logging.INFO,
        **names,
        provider=definition.provider_name,
        attempt=call.attempt,
        outcome=outcome.kind,
        request_id=outcome.request_id,
        took_ms=result.took_ms,
    )
    return result


async def _external(claimed: ClaimedStep) -> StepResult:
    if claimed.account_id is not None and (instead := await waiting.blocking(resolving.resolve, claimed)):
        return instead
    guard = (AsyncGuard if event_loop.is_current() else CallGuard)(claimed)
    call = replace(claimed.call, line=guard)  # A copy, or the step would be a cycle and slow to free.
    with guard.in_use():
        try:
            seen = await (_send if claimed.step == Step.SEND else _look)(claimed, call, guard)
        finally:
            await guard.end()
    seen.exchanges, seen.held_back = guard.record.exchanges, guard.held_back
    seen.noticed = guard.noticed.requests
    seen.ran = guard.began is not None
    if guard.began is not None:
        seen.took_ms = _ms_since(guard.began)
    result = interpret(claimed, seen)
    reported, result.traceback = guard.reported
    result.exchanges = [*seen.exchanges, *seen.noticed, *reported]
    if result.raised:
        claimed.call = call  # For receivers of `stage_raised`.
    return result


def ask_if_wanted(claimed: ClaimedStep, call: Call) -> Observed | None:
    """What to record in place of the send, or None if it is to go ahead."""
    wanted, had_time = claimed.definition.operation.still_wanted_function, clock.ticks() < claimed.deadline
    if wanted is None or claimed.definition.undoes:
        return None
    try:
        if not wanted(call):
            reason = _("Not sent: the work was no longer wanted.")
            return Observed([Retry(reason=reason)], ran=False, unwanted=True)
    except BaseException as error:
        unsent = Retry(reason=not_sent(_explain(error)))
        return Observed([unsent], is_bug=own_code.is_bug(error), raised_before=error, ran=False)
    if had_time and clock.ticks() >= claimed.deadline:
        seconds = f"{claimed.definition.policy.deadline:g}"
        reason = _("Not sent: still_wanted ran past the deadline of %(seconds)s s.", seconds=seconds)
        return Observed([Retry(reason=reason)], ran=False)
    return None


async def _send(claimed: ClaimedStep, call: Call, guard: CallGuard) -> Observed:
    try:
        transactions.refuse_open("An external stage")
        await guard.wait_for_slot()
        may_be_unwanted = claimed.definition.operation.still_wanted_function is not None
        if may_be_unwanted and (instead := await waiting.blocking(ask_if_wanted, claimed, call)):
            return instead
        await guard.begin()
    except BaseException as error:
        return Observed([Retry(reason=not_sent(_explain(error)))])
    try:
        outcome = await guard.answer(claimed.definition.send(call))
    except BaseException as error:
        return _raised(error, guard)
    if not isinstance(outcome, Outcome) or isinstance(outcome, Absent):
        kind = type(outcome).__name__
        outcome = Unknown(_("The stage returned %(type)s, which is not the outcome of a send.", type=kind))
    return Observed([outcome])


async def _look(claimed: ClaimedStep, call: Call, guard: CallGuard | None) -> Observed:
    look_up, found = claimed.definition.lookup_function, []
    assert look_up is not None
    try:
        if guard:
            transactions.refuse_open("A lookup")
            await guard.wait_for_slot()
            await guard.begin()
        for asking in [call, *map(call.asking_for, claimed.other_references)]:
            returned = look_up(asking)
            found.append(_found(await guard.answer(returned) if guard else _local_answer(claimed, returned)))
        return Observed(found[0], dict(zip(claimed.other_references, found[1:], strict=True)))
    except BaseException as error:
        return _raised(error, guard)


def _found(answer: Any) -> list[Outcome]:
    found = list(answer) if isinstance(answer, list | tuple) else [answer]
    if not found or not all(isinstance(outcome, Outcome) for outcome in found):
        kind = type(answer).__name__
        return [Unknown(_("The lookup returned %(type)s, not one or more outcomes.", type=kind))]
    return found


def _raised(error: BaseException, guard: CallGuard | None) -> Observed:
    meaning = guard.meaning_of(error) if guard else None
    is_bug = own_code.is_bug(error, has_meaning=meaning is not None)
    meaning = meaning or Unknown(_explain(error))
    if isinstance(meaning, Unknown) and meaning.status is None:
        meaning = replace(meaning, status=status_of(error))
    return Observed([meaning], raised=error, is_bug=is_bug)


async def _local(claimed: ClaimedStep) -> StepResult:
    if not claimed.definition.atomic:
        claimed.call.line = LocalLimits(claimed)
    if claimed.step == Step.SEND:
        return _atomic(claimed) if claimed.definition.atomic else _repeatable(claimed)
    result = interpret(claimed, await _look(claimed, claimed.call, None))
    if isinstance(result.outcomes[0][1], Unknown):
        db.disconnect()  # The connection may be what failed.
    return result


def _atomic(claimed: ClaimedStep) -> StepResult:
    """The stage's writes and its result are committed together, or not at all."""
    call, began, result = claimed.call, clock.ticks(), StepResult(claimed)
    span = claimed.definition.policy.deadline
    try:
        with locked_batch() as batch, transactions.until_deadline(claimed.deadline, span):
            batch.lock([call.operation_id])
            facts = batch.stages[claimed.stage_id].facts
            # The lock is a true fence here: a lease that was given up cannot commit.
            ours = facts.running is not None and len(facts.sends) == call.attempt
            outcome = _run_in_savepoint(claimed) if ours else Retry(reason=LEASE_RAN_OUT)
            result.outcomes, result.took_ms = [(call.reference, outcome)], _ms_since(began)
            if ours:
                results.report(result)
        result.recorded = True
    except BaseException as error:
        result.outcomes = [(call.reference, Retry(reason=_explain(error)))]
        is_deadline = isinstance(error, DatabaseError | ReconcileError) and clock.ticks() >= claimed.deadline
        result.raised, result.is_bug = error, own_code.is_bug(error, has_meaning=is_deadline)
        db.disconnect()
    return result


def _run_in_savepoint(claimed: ClaimedStep) -> Outcome:
    with transaction.atomic(), after_commit.shielded():
        outcome = _run_local(claimed)
        if clock.ticks() > claimed.deadline:
            raise ReconcileError(ran_past(claimed.definition.policy.deadline))
        transaction.set_rollback(not isinstance(outcome, Done))
    return outcome


def _repeatable(claimed: ClaimedStep) -> StepResult:
    """A stage with `atomic=False`. Nothing undoes its work, so an exception leaves it in doubt."""
    reference, began = claimed.call.reference, clock.ticks()
    if began >= claimed.deadline:
        return StepResult(claimed, [(reference, Retry(reason=LEASE_RAN_OUT))], free=True)
    result = StepResult(claimed)
    try:
        outcome = _run_local(claimed)
    except BaseException as error:
        outcome, result.raised, result.is_bug = Unknown(_explain(error)), error, own_code.is_bug(error)
    result.outcomes, result.took_ms = [(reference, outcome)], _ms_since(began)
    return result


def _run_local(claimed: ClaimedStep) -> Outcome:
    definition = claimed.definition
    if definition.child:
        return children.start_all(definition, claimed.call)
    if definition.undoes and definition.undoes.child:
        abandon.release_children(claimed.call.operation_id, definition.undoes.name)
    outcome = _local_answer(claimed, definition.send(claimed.call))
    if not isinstance(outcome, Done | Rejected | Retry | Mismatch | None):
        raise ReconcileError(
            f"A local stage returns Done, Rejected, Retry or None, not {type(outcome).__name__}."
        )
    return Done() if outcome is None else outcome


def _local_answer(claimed: ClaimedStep, returned: Any) -> Any:
    return awaiting.from_thread(claimed, returned) if claimed.is_async else returned


def _ms_since(began: float) -> int:
    return round((clock.ticks() - began) * 1000)


def _explain(error: BaseException) -> str:
    own_words = type(error).__module__.startswith("reconcile.") and isinstance(error, ReconcileError)
    return str(error) if own_words else describe_error(error)
