"""A watched job as an operation of one stage, and each of its runs as an attempt."""

import json
from collections.abc import Sequence

from reconcile.core import watched
from reconcile.core.attempt_logs import AttemptLog
from reconcile.core.facts import AttemptResult, Facts, PossibleSend
from reconcile.core.identity import digest_of, identity_of
from reconcile.core.reasons import _
from reconcile.core.states import Lane, Source, State, Status
from reconcile.core.transitions import Cause
from reconcile.core.watched import Ending
from reconcile.db import bulk, clock
from reconcile.engine import evidence
from reconcile.engine.batch import StageBatch
from reconcile.models import OperationRecord, Stage
from reconcile.models.watching import Run
from reconcile.outcomes import Done, Failed, Outcome, Unknown

MOST_ATTEMPTS = 50  # A queue may deliver a job for ever. Past this, a run that tells nothing new is counted.


def add_operations(batch: StageBatch, jobs: Sequence[tuple[Run, str, str]]) -> dict[str, Stage]:
    """One for each run, with its handler and team. Returns their stages by job. Follow with `take_runs`."""
    rows = {run.job: _operation_row(run, team, run.key) for run, _handler, team in jobs}
    ids = _insert(rows)
    # A queue may give an id to one job after another, and an identity is for ever.
    renamed = {
        run.job: _operation_row(run, team, f"{run.key[:189]} ({run.id[:8]})")
        for run, _handler, team in jobs
        if run.job not in ids
    }
    ids |= _insert(renamed)
    bulk.insert(Stage, [_stage_row(batch, run, handler, ids[run.job]) for run, handler, _team in jobs])
    batch.lock(ids.values())
    stages = {job: batch.stages_of[operation_id][watched.STAGE] for job, operation_id in ids.items()}
    for run, _handler, _team in jobs:
        batch.edit(stages[run.job]).no_message = not run.message
        batch.add_alias(stages[run.job], run.job, run.key)
    return stages


def _insert(rows: dict[str, bulk.Row]) -> dict[str, int]:
    made = bulk.insert_new(OperationRecord, list(rows.values()), "identity") if rows else {}
    return {job: made.pop(row["identity"]) for job, row in rows.items() if row["identity"] in made}


def _operation_row(run: Run, team: str, key: str) -> bulk.Row:
    return {
        "identity": identity_of(run.task, run.tenant, key),
        "name": run.task,
        "version": watched.VERSION,
        "tenant": run.tenant,
        "key": key,
        "input": run.arguments,
        "input_digest": digest_of(json.dumps(run.arguments, sort_keys=True)),
        "status": Status.PENDING,
        "team": team[:100],
        "lane": Lane.INTERACTIVE,
        "created_at": clock.as_datetime(run.started_at),
    }


def _stage_row(batch: StageBatch, run: Run, handler: str, operation_id: int) -> bulk.Row:
    return {
        "operation_id": operation_id,
        "name": watched.STAGE,
        "position": 0,
        "handler": handler,
        "provider": handler.rpartition(":")[2],
        "tenant": run.tenant,
        "reference": run.key,
        "state": State.READY,
        "changed_at": batch.now,
        "lane": Lane.INTERACTIVE,
    }


def take_runs(batch: StageBatch, stage: Stage, runs: Sequence[Run], retry_by: float) -> None:
    """Runs that have ended, oldest first. Until `retry_by`, a rerun would race the queue's own retry."""
    facts = batch.edit(stage)
    if all(send.at <= runs[-1].started_at for send in facts.sends):  # An earlier run's retry has happened.
        facts.queue_retries_by = retry_by
    rows = [row for run in runs if (row := _learn(batch, stage, run))]
    batch.advance(stage, Cause.EVIDENCE)
    for row in rows[-1:]:
        row["state_after"] = stage.state


def keep_waiting(batch: StageBatch, stage: Stage, until: float) -> None:
    """Its rerun has begun, so it is not overdue."""
    batch.edit(stage).queued_until = until
    batch.advance(stage)


def _learn(batch: StageBatch, stage: Stage, run: Run) -> bulk.Row | None:
    facts, log = stage.facts, AttemptLog.load(run.log)
    verdict, number = _verdict(run, log), facts.runs.get(run.id, 0)
    if number and (facts.sends[number - 1].verdict != AttemptResult.LAPSED or run.ending == Ending.LOST):
        return None  # Only a run that was given up as lost can have more to say.
    if not number and _tells_nothing_new(facts, verdict):
        facts.unlisted_runs += 1
        return None
    number = number or max(facts.awaiting_runs, default=0) or _add_attempt(batch, stage, run, verdict)
    facts.runs[run.id] = number
    if verdict != AttemptResult.NOT_SENT and run.started_at > facts.ruled_failed.get(stage.reference, 0):
        facts.ruled_failed = {}  # The ruling was about earlier runs.
    outcome = _outcome(run, log)
    row = evidence.learn(batch, stage, outcome, Source.QUEUE, attempt=number, present=True, log=log)
    facts.sends[number - 1].verdict = verdict  # It replaces whatever was known of putting it on its queue.
    row["at"] = clock.as_datetime(run.seen_at)
    row["took_ms"] = None
    if run.ending != Ending.LOST and log.saw_requests:
        row["took_ms"] = min(max(round((run.seen_at - run.started_at) * 1000), 0), 2**31 - 1)
    return row


def _verdict(run: Run, log: AttemptLog) -> AttemptResult:
    if run.ending == Ending.SUCCEEDED:
        return AttemptResult.EFFECT
    if run.ending == Ending.LOST:
        return AttemptResult.LAPSED
    is_unclear = run.ending == Ending.TIMED_OUT or log.may_have_effect
    return AttemptResult.UNCLEAR if is_unclear else AttemptResult.NOT_SENT


def _tells_nothing_new(facts: Facts, verdict: AttemptResult) -> bool:
    alike = [send for send in facts.sends if send.round == facts.round and send.verdict == verdict]
    ruled_at = max(facts.ruled_absent_at, facts.ruled_done_at, *facts.ruled_failed.values())
    is_full = len(facts.sends) >= MOST_ATTEMPTS and not facts.awaiting_runs
    return is_full and sum(send.at > ruled_at for send in alike) > 1


def _add_attempt(batch: StageBatch, stage: Stage, run: Run, verdict: AttemptResult) -> int:
    facts = stage.facts
    number = len(facts.sends) + 1
    if facts.sends and verdict == facts.sends[-1].verdict == AttemptResult.NOT_SENT:
        facts.repeated_failures.append(number)
    facts.sends.append(PossibleSend(run.started_at, run.seen_at, round=facts.round))
    batch.attempts.append(
        {
            "stage_id": stage.id,
            "number": number,
            "reference": stage.reference,
            "started_at": clock.as_datetime(run.started_at),
            "worker": run.worker,
            "grant": "",
        }
    )
    return number


def _outcome(run: Run, log: AttemptLog) -> Outcome:
    request_id = next((request.request_id for request in reversed(log.requests) if request.request_id), None)
    if run.ending == Ending.SUCCEEDED:
        return Done(request_id=request_id)
    if run.ending == Ending.LOST:
        reason = _("Its worker was killed, or stopped answering.")
    elif run.ending == Ending.TIMED_OUT:
        reason = _("It ran past its time limit.")
    else:
        error = ": ".join(filter(None, (log.error.rpartition(".")[2], log.message.partition("\n")[0][:200])))
        reason = _("It raised %(error)s", error=error)
    if sent := _last_write(log):
        reason = _("%(reason)s %(ending)s", reason=sent, ending=reason)
    kind = Failed if _verdict(run, log) == AttemptResult.NOT_SENT else Unknown
    return kind(reason=reason, request_id=request_id)


def _last_write(log: AttemptLog) -> str | None:
    writes = [request for request in log.requests if request.may_have_effect]
    if not writes:
        return None
    last = ([request for request in writes if request.is_unanswered_write] or writes)[-1]
    values = {"method": last.method, "host": last.host}
    if last.method == "SMTP" and last.status is None:
        return _("It sent an email through %(host)s and got no reply.", host=last.host)
    if last.method == "SMTP":
        return _("It sent an email through %(host)s.", host=last.host)
    if last.status is None:
        return _("It sent a %(method)s to %(host)s and got no reply.", **values)
    return _("It sent a %(method)s to %(host)s, which answered %(status)s.", **values, status=last.status)
