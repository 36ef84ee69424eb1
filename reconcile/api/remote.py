"""Handing a step to another service, and recording what it says came of it."""

import hashlib
import json
import secrets
from dataclasses import dataclass

from django.db import transaction

from reconcile import conf, logs
from reconcile.api.reports import Report
from reconcile.calls import Call
from reconcile.engine import announcing, claims, clock, results
from reconcile.engine.jobs import Job, Result
from reconcile.errors import Refused
from reconcile.models import Stage
from reconcile.models.api import Claim, Token
from reconcile.outcomes import Absent, Outcome, Retry, Unknown
from reconcile.states import Step

MAX_REPORTS = 20


@dataclass(frozen=True)
class Claimed:
    id: str
    job: Job


def claim(token: Token, stage_id: int, step: str) -> Claimed | float | None:
    """As `claims.claim_stage`. A claim is never handed out again: its first reply may have arrived."""
    with transaction.atomic():
        job = claims.claim_stage(stage_id, step=step, remote=True, worker=str(token))
        if not isinstance(job, Job):
            return job
        row = Claim.objects.create(
            id=f"claim_{secrets.token_hex(16)}",
            stage_id=job.stage_id,
            step=job.step,
            attempt=job.call.attempt,
            reference=job.call.reference,
            next_reference=job.next_reference,
            began=job.began,
            lease=job.lease,
            probe=job.probe,
        )
    clock.sleep(job.slot - clock.ticks())  # The rate limit's permit may be a moment ahead.
    if job.step == Step.SEND and not _still_wanted(job):
        return None
    return Claimed(row.id, job)


def _still_wanted(job: Job) -> bool:
    wanted, unwanted = job.definition.operation.wanted, True
    try:
        if wanted is None or wanted(job.call):
            return True
    except Exception as error:
        logs.failure("still_wanted_failed", error, operation_id=job.call.operation_id)
        unwanted = False
    why = "the work was no longer wanted" if unwanted else "still_wanted raised an error"
    outcome = Retry(reason=f"Not sent: {why}.")
    results.report(Result(job, [(job.call.reference, outcome)], free=unwanted, unwanted=unwanted))
    return False


def report(claim_id: str, stage: Stage, said: Report) -> None:
    """It may come late, or twice. A repeat is dropped, and anything new is evidence."""
    digest = hashlib.sha256(json.dumps(said.model_dump(), sort_keys=True).encode()).hexdigest()[:16]
    with transaction.atomic():
        row = Claim.objects.select_for_update().get(id=claim_id)
        if digest in row.reports:
            return
        if len(row.reports) >= MAX_REPORTS:
            raise Refused(f"This claim has had {MAX_REPORTS} different reports, which is the limit.")
        result = _result(_job(row, stage), said, first=not row.reports)
        results.report(result)
        row.reports.append(digest)
        row.save(update_fields=["reports"])
    logs.event(
        row.step,
        operation=stage.operation.name,
        operation_id=stage.operation_id,
        stage=stage.name,
        provider=stage.provider,
        attempt=row.attempt,
        outcome=said.outcome,
        request_id=said.request_id,
        took_ms=result.took_ms,
    )


def _job(row: Claim, stage: Stage) -> Job:
    assert stage.definition is not None
    work = {**announcing.work_of(stage, {}), "reference": row.reference}
    return Job(
        stage.id,
        row.step,
        stage.definition,
        Call(**work, attempt=row.attempt),
        lane=stage.operation.lane,
        began=row.began,
        lease=row.lease,
        slot=0,
        deadline=0,
        max_requests=0,
        probe=row.probe,
        next_reference=row.next_reference,
    )


def _result(job: Job, said: Report, first: bool) -> Result:
    result = Result(job, [(job.call.reference, each) for each in said.outcomes(job.step)])
    if job.next_reference:
        unasked = Unknown("The service did not say what is under next_reference.")
        there = said.next_outcome.as_outcome() if said.next_outcome else unasked
        if not isinstance(there, Absent):
            result.outcomes.append((job.next_reference, there))
    took = clock.time_now() - job.began
    if first:
        result.requests = 1
    # Old news says nothing of how the provider is now.
    if first and took <= job.definition.policy.deadline + conf.options().lease_grace:
        outcome = result.outcomes[0][1]
        result.took_ms = max(round(took * 1000), 0)
        result.healthy, result.hold = _health(job, outcome), _hold(job, outcome)
    return result


def _health(job: Job, outcome: Outcome) -> bool | None:
    if isinstance(outcome, Retry):
        return None if outcome.throttled or outcome.after is not None else False
    if isinstance(outcome, Unknown):
        return False if job.step == Step.SEND else None
    return True


def _hold(job: Job, outcome: Outcome) -> float:
    provider, asked = job.definition.provider, results.asked_wait(outcome)
    if provider is None or not (isinstance(outcome, Retry) and outcome.throttled):
        return 0
    return min(min(provider.backoff, 1) if asked is None else asked, provider.max_retry_after)
