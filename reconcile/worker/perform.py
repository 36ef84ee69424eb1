"""Running a job's function, and saying what its return or its exception means. It never raises."""

import logging
from typing import Any

from django.db import transaction

from reconcile import logs
from reconcile.core import tracing
from reconcile.core.redaction import describe_error
from reconcile.core.states import Step
from reconcile.db import clock, sqlite, transactions
from reconcile.engine import after_commit, results, unended_sends
from reconcile.engine.batch import locked_batch
from reconcile.engine.interpret import Observed, interpret
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.errors import ReconcileError
from reconcile.outcomes import Absent, Done, Mismatch, Outcome, Rejected, Retry, Unknown
from reconcile.worker.call_guard import CallGuard


def perform(job: ClaimedStep) -> StepResult:
    call, provider = job.call, job.definition.provider
    names: dict[str, Any] = {
        "operation": call.operation,
        "operation_id": call.operation_id,
        "stage": call.stage,
    }
    token, send = logs.calling.set(True), (job.stage_id, call.attempt) if job.step == Step.SEND else None
    if send:
        unended_sends.calls.add(send)
    try:
        with tracing.span(job.trace, f"{call.operation}.{call.stage} {job.step}", **names) as label:
            result = _external(job) if provider else _local(job)
            outcome = result.outcomes[0][1]
            label("outcome", outcome.kind)
    except Exception as error:  # A malformed outcome, say.
        outcome = Unknown(f"What the stage reported could not be read: {describe_error(error)}")
        result = StepResult(job, [(call.reference, outcome)])
    finally:
        logs.calling.reset(token)
        if send:
            unended_sends.calls.discard(send)
    logs.event(
        job.step,
        logging.WARNING if isinstance(outcome, Unknown) else logging.INFO,
        **names,
        provider=job.definition.provider_name,
        attempt=call.attempt,
        outcome=outcome.kind,
        request_id=outcome.request_id,
        took_ms=result.took_ms,
    )
    return result


def _external(job: ClaimedStep) -> StepResult:
    job.call.line = line = CallGuard(job)
    with line.in_use():
        seen = _send(job, line) if job.step == Step.SEND else _look(job, line)
    seen.exchanges, seen.held_back, seen.ran = line.record.exchanges, line.held_back, line.began is not None
    if line.began is not None:
        seen.took_ms = round((clock.ticks() - line.began) * 1000)
    return interpret(job, seen)


def ask_if_wanted(job: ClaimedStep) -> Observed | None:
    """What to record in place of the send, or None if it is to go ahead."""
    wanted, had_time = job.definition.operation.still_wanted_function, clock.ticks() < job.deadline
    if wanted is None:
        return None
    try:
        if not wanted(job.call):
            return Observed(
                [Retry(reason="Not sent: the work was no longer wanted.")], ran=False, unwanted=True
            )
    except BaseException as error:
        return Observed([Retry(reason=f"Not sent: {_explain(error)}")], ran=False)
    if had_time and clock.ticks() >= job.deadline:
        reason = f"Not sent: still_wanted ran past the deadline of {job.definition.policy.deadline:g} s."
        return Observed([Retry(reason=reason)], ran=False)
    return None


def _send(job: ClaimedStep, line: CallGuard) -> Observed:
    try:
        sqlite.refuse_transaction("An external stage")
        line.wait_for_slot()
        if instead := ask_if_wanted(job):
            return instead
        line.begin()
    except BaseException as error:
        return Observed([Retry(reason=f"Not sent: {_explain(error)}")])
    try:
        outcome = job.definition.send(job.call)
    except BaseException as error:
        return _raised(error, line)
    if not isinstance(outcome, Outcome) or isinstance(outcome, Absent):
        outcome = Unknown(f"The stage returned {type(outcome).__name__}, which is not the outcome of a send.")
    return Observed([outcome])


def _look(job: ClaimedStep, line: CallGuard | None) -> Observed:
    try:
        if line:
            sqlite.refuse_transaction("A lookup")
            line.wait_for_slot()
            line.begin()
        found = _found(job, job.call.reference)
        return Observed(found, _found(job, job.next_reference) if job.next_reference else [])
    except BaseException as error:
        return _raised(error, line)


def _found(job: ClaimedStep, reference: str) -> list[Outcome]:
    assert job.definition.lookup_function is not None
    answer = job.definition.lookup_function(
        job.call if reference == job.call.reference else job.call.asking_for(reference)
    )
    found = list(answer) if isinstance(answer, list | tuple) else [answer]
    if not found or not all(isinstance(each, Outcome) for each in found):
        return [Unknown(f"The lookup returned {type(answer).__name__}, not an outcome or a list of them.")]
    return found


def _raised(error: BaseException, line: CallGuard | None) -> Observed:
    meaning = line.meaning_of(error) if line else None
    return Observed([meaning or Unknown(_explain(error), status=_status_of(error))], raised=error)


def _local(job: ClaimedStep) -> StepResult:
    began = clock.ticks()
    result = StepResult(job)
    if job.step == Step.LOOKUP:
        result = interpret(job, _look(job, None))
        if isinstance(result.outcomes[0][1], Unknown):
            sqlite.disconnect()  # The connection may be what failed.
        return result
    try:
        with (
            locked_batch() as batch,
            transactions.until_deadline(job.deadline, job.definition.policy.deadline),
        ):
            batch.lock([job.call.operation_id])
            facts = batch.stages[job.stage_id].facts
            # The lock is a true fence here: a lease that was given up cannot commit.
            ours = facts.running is not None and len(facts.sends) == job.call.attempt
            outcome = _run_local(job) if ours else Retry(reason="Not run: its lease had run out.")
            result.outcomes, result.took_ms = (
                [(job.call.reference, outcome)],
                round((clock.ticks() - began) * 1000),
            )
            if ours:
                results.report(result)
        result.recorded = True
    except BaseException as error:
        result.outcomes = [(job.call.reference, Retry(reason=_explain(error)))]
        sqlite.disconnect()
    return result


def _run_local(job: ClaimedStep) -> Outcome:
    with transaction.atomic(), after_commit.shielded():
        outcome = job.definition.send(job.call)
        outcome = Done() if outcome is None else outcome
        if not isinstance(outcome, Done | Rejected | Retry | Mismatch):
            raise ReconcileError(
                f"A local stage returns Done, Rejected, Retry or None, not {type(outcome).__name__}."
            )
        if clock.ticks() > job.deadline:
            raise ReconcileError(
                f"It ran past its deadline of {job.definition.policy.deadline:g} s, and was undone."
            )
        transaction.set_rollback(not isinstance(outcome, Done))
    return outcome


def _explain(error: BaseException) -> str:
    own_words = type(error).__module__.startswith("reconcile.") and isinstance(error, ReconcileError)
    return str(error) if own_words else describe_error(error)


def _status_of(error: BaseException) -> int | None:
    """The HTTP status on an SDK's exception, under the names that they commonly use."""
    statuses = (getattr(error, name, None) for name in ("http_status", "status_code", "status"))
    return next((status for status in statuses if isinstance(status, int)), None)
