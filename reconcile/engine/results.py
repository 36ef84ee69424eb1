"""Recording what came of a claimed step."""

import random
from collections.abc import Collection
from datetime import timedelta

from reconcile.core import proofs
from reconcile.core.reasons import _
from reconcile.core.states import Source, Step
from reconcile.core.transitions import Cause
from reconcile.db import transactions
from reconcile.db.bulk import Row
from reconcile.engine import accounts, evidence
from reconcile.engine.batch import EvidenceKind, StageBatch, locked_batch
from reconcile.engine.capacity import breaker
from reconcile.engine.capacity.limits import ProviderLimits
from reconcile.engine.steps import StepResult
from reconcile.engine.timeouts import expire_lease
from reconcile.models import OperationRecord, Stage
from reconcile.outcomes import Absent, Accepted, Done, Outcome, Rejected, Retry, Unknown, Unsendable

PATIENT_FOR = 25  # After so many requests a throttled lookup counts, so that a person is called.
MOST_FOUND = 100  # A lookup with more outcomes than this has had its filter ignored by the provider.
_KEPT_FIRST = ("done", "accepted", "mismatch", "unknown", "retry", "rejected", "absent")
LONGEST_WAIT = 10 * 365 * 86_400.0
NO_ANSWER = _("The lookup did not answer within its deadline.")

jitter = random.Random()  # The simulation seeds it.


def report(result: StepResult, *, skip_on_change: bool = False) -> None:
    """Record one result in a transaction of its own. Recording it again changes no state."""
    if result.recorded:
        return
    with transactions.limited(), locked_batch(skip_on_change=skip_on_change) as batch:
        batch.lock([result.operation_id])
        record(batch, result)
        limits = ProviderLimits((), result.claimed.lane, [result], wait=True)
        limits.observe(result, batch.time)
        limits.save()


def record(batch: StageBatch, result: StepResult) -> None:
    """The batch must hold the step's operation."""
    stage = batch.stages.get(result.claimed.stage_id)
    if stage is not None and _is_about(result, stage):  # It may have been purged while its worker slept.
        batch.edit(stage).requests += result.requests
        if account := result.claimed.account:
            result.outcomes = [(under, account.in_its_mode(said)) for under, said in result.outcomes]
            accounts.doubt_absence(stage, result)
        with result.claimed.hiding_secrets():
            (_sent if result.claimed.step == Step.SEND else _looked_up)(batch, stage, result)
        accounts.follow(batch, stage, result)


def orphans(waiting: Collection[StepResult]) -> list[StepResult]:
    """The results whose operation a failover has lost."""
    if not waiting:
        return []
    records = OperationRecord.objects.filter(id__in={result.operation_id for result in waiting})
    there = set(records.values_list("id", flat=True))
    return [result for result in waiting if result.operation_id not in there]


def _is_about(result: StepResult, stage: Stage) -> bool:
    """A failover that loses commits gives their ids to other work."""
    call, record = result.claimed.call, stage.operation
    if call.reference == stage.reference or record.erased_at:
        return True
    same_work = (call.operation, call.tenant, call.key) == (record.name, record.tenant, record.key)
    return same_work and call.stage == stage.name


def _sent(batch: StageBatch, stage: Stage, result: StepResult) -> None:
    claimed, facts = result.claimed, stage.facts
    number, facts.send_lapses = claimed.call.attempt, 0
    if number > len(facts.sends) or (facts.restored and facts.sends[number - 1].at != claimed.began):
        # A restore has lost the marker, and a later send may have its number.
        number = 0  # What the provider said is evidence all the same.
    if result.overran:
        if number and number == len(facts.sends):
            span = claimed.definition.policy.deadline
            reason = _("There was no answer within the deadline of %(seconds)s s.", seconds=f"{span:g}")
            expire_lease(batch, stage, reason)
        return
    ((reference, outcome),) = result.outcomes
    if number and number == len(facts.sends):
        send = facts.sends[-1]
        breaker.blame_refusal(stage, result)
        send.free = isinstance(outcome, Retry) and (result.free or claimed.probe)
        facts.ended_at = batch.time
        if claimed.allowed_keys is not None and not result.keys <= set(claimed.allowed_keys):
            send.keyed = False  # The stage's keys change, so the provider cannot know a repeat.
        elif (facts.own_keys or any(result.keys)) and not isinstance(outcome, Retry):
            facts.own_keys = sorted({*facts.own_keys, *result.keys})
        if isinstance(outcome, Retry | Unknown):
            facts.retry_at = batch.time + _wait(stage, result, outcome)
    if result.several_writes and number not in facts.several_writes:
        facts.several_writes.append(number)
    if result.stopped_here and number and number not in facts.stopped_here:
        facts.stopped_here.append(number)
    facts.unsent_by_declaration |= result.unsent_by_declaration
    facts.sighted |= result.sighted
    facts.unnamed_try |= result.several_tries
    facts.turned_away |= result.turned_away
    if isinstance(outcome, Rejected) and not isinstance(outcome, Unsendable) and stage.provider:
        facts.check_at = batch.time
    if result.unwanted and not facts.cancelled:
        facts.cancelled = True
        batch.add_evidence(stage, EvidenceKind.CANCELLED, Source.ENGINE, _("The work was no longer wanted."))
    how = {"reference": reference, "attempt": number, "took_ms": result.took_ms, "log": result.log}
    evidence.apply(batch, stage, outcome, Source.REPLY, **how)


def asked_wait(outcome: Outcome) -> float | None:
    after = getattr(outcome, "after", None)
    after = after.total_seconds() if isinstance(after, timedelta) else after
    return float(after) if isinstance(after, int | float) and after >= 0 else None


def _wait(stage: Stage, result: StepResult, outcome: Outcome) -> float:
    definition, facts = result.claimed.definition, stage.facts
    policy, asked = definition.policy, asked_wait(outcome)
    if asked is not None:
        # A provider's Retry-After is capped. A wait that the stage itself asks for is not.
        is_providers = isinstance(outcome, Unknown) or (isinstance(outcome, Retry) and outcome.throttled)
        return min(
            asked,
            definition.provider.max_retry_after if definition.provider and is_providers else LONGEST_WAIT,
        )
    used = sum(send.round == facts.round and not send.free for send in facts.sends)
    return min(policy.backoff * 2 ** min(max(used - 1, 0), 40), policy.max_backoff) * jitter.uniform(0.8, 1.2)


def _looked_up(batch: StageBatch, stage: Stage, result: StepResult) -> None:
    claimed, facts = result.claimed, stage.facts
    facts.lookup_lapses = 0
    outcomes = result.outcomes or [(claimed.call.reference, Unknown(NO_ANSWER))]
    is_awaited = facts.looking_until == claimed.lease
    rows = _learn_answer(batch, stage, result, outcomes, present=is_awaited and not facts.lookup_overtaken)
    if is_awaited:
        inconclusive = any(
            isinstance(outcome, Unknown | Retry) or evidence.foreign(stage, outcome)
            for _, outcome in outcomes
        )
        was_held_back = inconclusive and (result.free or result.hold) and facts.requests <= PATIENT_FOR
        if was_held_back and not (facts.look_now or facts.grant):
            # A limit or a refused key stopped it, so it is asked again.
            facts.lookups = max(facts.lookups - 1, 0)
        if facts.grant and claimed.began >= facts.grant.at:
            if inconclusive and proofs.needs_a_last_lookup(batch.situation(stage)):
                facts.grant.failed_checks += not claimed.probe
            else:
                facts.grant.checked_at = claimed.began
        if facts.last_lookup:
            facts.last_lookup = "failed" if inconclusive else ""
        facts.looking_until, facts.look_now, facts.lookup_overtaken = 0, False, False
    batch.advance(stage, Cause.EVIDENCE)
    for row in rows:
        row["state_after"] = stage.state


def _learn_answer(
    batch: StageBatch, stage: Stage, result: StepResult, outcomes: list[tuple[str, Outcome]], present: bool
) -> list[Row]:
    """A lookup's list is one answer, so no part of it overrules another."""
    claimed, facts = result.claimed, stage.facts
    if len(outcomes) > MOST_FOUND:  # What stands comes first, since leaving it out could hide an effect.
        outcomes = sorted(outcomes, key=lambda found: _KEPT_FIRST.index(found[1].kind))[:MOST_FOUND]
    failed = {str(found.provider_ref or "") for _, found in outcomes if isinstance(found, Rejected)}
    standing = {str(found.provider_ref or "") for _, found in outcomes if isinstance(found, Done | Accepted)}
    contradicts_itself = bool(failed & standing - {""})
    if standing and "" in failed | standing:  # With no id, a failed row would be merged with a live one.
        outcomes = [(reference, found) for reference, found in outcomes if not isinstance(found, Rejected)]
    # An absence under a key that a redo has since replaced says nothing of the present one.
    is_outdated = claimed.call.reference != stage.reference
    if claimed.by_reference and not is_outdated and all(_is_a_failure(stage, found) for _, found in outcomes):
        facts.only_failures_at = max(facts.only_failures_at, claimed.began)
    # A lookup that lags may still show the failure that came before a "done" or other news.
    news_at = max(facts.done_at, facts.sighted_at if facts.sighted else 0)
    settled_from = max(facts.check_at, news_at) + (claimed.definition.policy.lookup_lag or 0)
    is_too_early = bool(news_at) and not standing and claimed.began < settled_from
    logs = iter([result.log])  # One row has it.
    rows = [
        evidence.learn(
            batch,
            stage,
            outcome,
            Source.LOOKUP,
            reference=reference,
            observed=claimed.began,
            present=present and not contradicts_itself and not is_too_early,
            took_ms=result.took_ms,
            log=next(logs, None),
        )
        # What is not understood goes last, so that no other row clears it.
        for reference, outcome in sorted(outcomes, key=lambda found: isinstance(found[1], Unknown))
        if not (is_outdated and isinstance(outcome, Absent))
    ]
    if not present and not contradicts_itself:
        for reference in {reference for reference, outcome in outcomes if isinstance(outcome, Done)}:
            facts.question_final_failures(reference, batch.time)
        if facts.weighing:
            rows[-1]["weighing"] = (rows[-1]["weighing"] or {}) | facts.take_weighing()
    return rows


def _is_a_failure(stage: Stage, outcome: Outcome) -> bool:
    return isinstance(outcome, Rejected) and not evidence.foreign(stage, outcome)
