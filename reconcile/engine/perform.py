"""Running a job's function, and saying what its return or its exception means. It never raises."""

import logging
from dataclasses import replace
from typing import Any

from django.db import connection, transaction

from reconcile import logs, tracing
from reconcile.engine import clock, database, results
from reconcile.engine.jobs import Job, Result
from reconcile.engine.line import Line
from reconcile.engine.unit import unit_of_work
from reconcile.errors import ReconcileError
from reconcile.outcomes import Absent, Done, Mismatch, Outcome, Rejected, Retry, Unknown
from reconcile.redaction import describe_error
from reconcile.states import Step


def perform(job: Job) -> Result:
    call, provider = job.call, job.definition.provider
    names: dict[str, Any] = {
        "operation": call.operation,
        "operation_id": call.operation_id,
        "stage": call.stage,
    }
    token = logs.calling.set(True)
    try:
        with tracing.span(job.trace, f"{call.operation}.{call.stage} {job.step}", **names) as label:
            result = _external(job) if provider else _local(job)
            outcome = result.outcomes[0][1]
            label("outcome", outcome.kind)
    except Exception as error:  # A malformed outcome, say.
        outcome = Unknown(f"What the stage reported could not be read: {describe_error(error)}")
        result = Result(job, [(call.reference, outcome)])
    finally:
        logs.calling.reset(token)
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


def _external(job: Job) -> Result:
    result, line = Result(job), Line(job)
    job.call.line = line
    try:
        result.outcomes = (
            [(job.call.reference, _send(job, line, result))] if job.step == Step.SEND else _look(job, line)
        )
    finally:
        line.close()
    if line.request_id:
        result.outcomes = [
            (ref, replace(each, request_id=each.request_id or line.request_id))
            for ref, each in result.outcomes
        ]
    line.sum_up(result)
    return result


def _send(job: Job, line: Line, result: Result) -> Outcome:
    wanted = job.definition.operation.wanted
    try:
        database.refuse_transaction("An external stage")
        line.wait_for_slot()
        if wanted is not None and not wanted(job.call):
            result.unwanted = result.free = True
            return Retry(reason="Not sent: the work was no longer wanted.")
        line.begin()
    except BaseException as error:
        result.free = line.held_back
        return Retry(reason=f"Not sent: {_explain(error)}")
    try:
        outcome = job.definition.send(job.call)
    except BaseException as error:
        return line.meaning_of(error) or Unknown(_explain(error), status=_status_of(error))
    if not isinstance(outcome, Outcome) or isinstance(outcome, Absent):
        return Unknown(f"The stage returned {type(outcome).__name__}, which is not the outcome of a send.")
    if line.in_doubt and isinstance(outcome, Retry | Rejected):
        return Unknown(f"The stage reported {outcome.kind} after a request that got no answer.")
    return outcome


def _look(job: Job, line: Line | None) -> list[tuple[str, Outcome]]:
    reference = job.call.reference
    try:
        if line:
            database.refuse_transaction("A lookup")
            line.wait_for_slot()
            line.begin()
        found = [(reference, each) for each in _found(job, reference, line)]
        if job.next_reference:
            also = _found(job, job.next_reference, line)
            # A wrong result that is there to be replaced must not spoil the key of its replacement.
            skipped = Absent | Mismatch if job.definition.replaceable else Absent
            found += [(job.next_reference, each) for each in also if not isinstance(each, skipped)]
        return found
    except BaseException as error:
        meaning = line.meaning_of(error) if line else None
        reason = getattr(meaning, "reason", "") or _explain(error)
        return [
            (
                reference,
                Unknown(f"The lookup failed: {reason}", request_id=getattr(meaning, "request_id", None)),
            )
        ]


def _found(job: Job, reference: str, line: Line | None) -> list[Outcome]:
    assert job.definition.find is not None
    call = job.call
    if reference != call.reference:
        call = replace(call, reference=reference, provider_ref="", results={**call.results, call.stage: {}})
    answer = job.definition.find(call)
    found = list(answer) if isinstance(answer, list | tuple) else [answer]
    if not found or not all(isinstance(each, Outcome) for each in found):
        return [Unknown(f"The lookup returned {type(answer).__name__}, not an outcome or a list of them.")]
    if line and line.failed and any(isinstance(each, Absent) for each in found):
        return [
            Unknown(
                "The lookup reported absent after a request that failed.", details={"overruled": "absent"}
            )
        ]
    return found


def _local(job: Job) -> Result:
    began = clock.ticks()
    result = Result(job)
    if job.step == Step.LOOKUP:
        result.outcomes = _look(job, None)
        if isinstance(result.outcomes[0][1], Unknown):
            database.disconnect()  # The connection may be what failed.
        return result
    try:
        with unit_of_work() as unit:
            _limit_run_time(job)
            unit.lock([job.call.operation_id])
            facts = unit.stages[job.stage_id].facts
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
        database.disconnect()
    return result


def _limit_run_time(job: Job) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT set_config('statement_timeout', %s, true), "
                "set_config('idle_in_transaction_session_timeout', %s, true)",
                [str(round(job.definition.policy.deadline * 1000))] * 2,
            )


def _run_local(job: Job) -> Outcome:
    with transaction.atomic(), database.shielded_callbacks():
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
