"""JOB-T1 to JOB-T5: work is neither lost nor repeated."""

import secrets
import time
from collections.abc import Iterator

from django.core.exceptions import ValidationError
from django.db import transaction

from reconcile import Accepted, Done, ReconcileError
from reconcile.core.definitions import StageDefinition
from reconcile.core.states import State
from reconcile.models import OperationRecord, Stage
from reconcile.models.cases import Case
from reconcile.models.webhooks import WebhookEvent
from reconcile.providers.events import Event
from reconcile.review.coverage import FAILED, NOT_APPLICABLE, PASSED
from reconcile.testing.drills import instrumentation, worker
from reconcile.testing.drills.harness import Bench, Trial
from reconcile.testing.drills.results import Finding, NotApplicable
from reconcile.testing.drills.sampling import limits_of
from reconcile.testing.samples import Limit
from reconcile.webhooks import matching, storing

NOT_KILLED = "The worker never got to the point where it was to be killed."
OWN_WORD = "Counting its effects. No write of it passes the proxy, so what it returned was believed."


def _reached(bench: Bench) -> list[StageDefinition]:
    return [each for each in bench.operation.stages.values() if bench.sample_for(each)[1].ran]


def _unreached(bench: Bench) -> Iterator[Finding]:
    for stage in bench.operation.stages.values():
        if not bench.sample_for(stage)[1].ran:
            yield Finding(stage.name, NOT_APPLICABLE, "An earlier stage was accepted and never finished.")


def _activity(bench: Bench, record: OperationRecord) -> tuple[object, ...]:
    sends = bench.ground.notes(operation_id=record.id, step="send")
    return len(sends), record.states()


def delivered_twice(bench: Bench) -> Iterator[Finding]:
    operation, ground = bench.operation, bench.ground
    for index in range(len(bench.clean)):
        sample, at = bench.sample(index), time.time() + 0.1
        pids = [
            ground.crew.start(worker.deliver, operation.name, operation.version, sample, at) for _ in "ab"
        ]
        for pid in pids:
            ground.finish(pid)
        starts = [note for pid in pids for note in ground.notes(pid=pid) if "record" in note]
        record = operation.start(sample.key, sample.input, sample.tenant)
        trial = Trial(
            f"Sample {index + 1} was started and run by two workers at once, then again", index, record
        )
        bench.work()
        before = _activity(bench, record)
        again = operation.run(sample.key, sample.input, sample.tenant, wait=0)
        one = {note["record"] for note in starts} == {again.id} and sum(n["created"] for n in starts) == 1
        yield bench.judge(
            trial,
            "" if one else "The deliveries did not share one record.",
            "" if _activity(bench, record) == before else "The replay ran a stage again.",
        )


def killed(bench: Bench) -> Iterator[Finding]:
    operation, ground, sample = bench.operation, bench.ground, bench.sample(0)
    died = ground.finish(
        ground.crew.start(worker.die_before_the_enqueue, operation.name, operation.version, sample)
    )
    if record := operation.get(sample.key, sample.tenant):
        bench.work()
        yield bench.judge(
            Trial("Killed between the commit and the enqueue", 0, record), "" if died else NOT_KILLED
        )
    else:
        yield Finding("", FAILED, "Killed between the commit and the enqueue. The record was lost.")
    for stage in _reached(bench):
        points = {"kill": "Killed after the provider accepted"} if bench.sample_for(stage)[1].writes else {}
        points[instrumentation.KILL_BEFORE_RECORDING] = "Killed before the outcome was recorded"
        for fault, what in points.items():
            trial = bench.trial(what, stage, fault)
            died = bench.work(trial)
            bench.settle(trial)
            lookup = bench.try_the_lookup(trial) if fault == instrumentation.KILL_BEFORE_RECORDING else ""
            yield bench.judge(trial, "" if died else NOT_KILLED, lookup)
        if stage.provider and not bench.sample_for(stage)[1].writes:
            yield Finding(stage.name, NOT_APPLICABLE, OWN_WORD)
    yield from _unreached(bench)


def late_callbacks(bench: Bench) -> Iterator[Finding]:
    """Only a provider can sign a delivery, so events come in just after `verify` and `events`."""
    stages = [each for each in _reached(bench) if each.provider and each.provider.webhook]
    if not stages:
        raise NotApplicable("None of its providers takes webhooks.")
    trials = [bench.trial("Done three times over, then an older event", each) for each in stages]
    bench.work()
    for trial in trials:
        stage, name = trial.record.stages.get(name=trial.stage), secrets.token_hex(8)
        theirs = stage.provider_ref or None
        done = Event(f"{name}-done", outcome=Done(provider_ref=theirs), reference=stage.reference)
        older = Event(f"{name}-older", outcome=Accepted(provider_ref=theirs), reference=stage.reference)
        by_their_id = Event(
            f"{name}-again", outcome=done.outcome, reference="" if theirs else stage.reference
        )
        _deliver(bench, stage, done)
        before = _activity(bench, trial.record)
        _deliver(bench, stage, done, by_their_id, older)
        found = list(
            WebhookEvent.objects.filter(event_id__startswith=name).values_list("stage_id", flat=True)
        )
        settled = _activity(bench, trial.record) == before and trial.record.states()[stage.name] == State.DONE
        yield bench.judge(
            trial,
            "" if found == [stage.id] * 3 else "Not every event found its stage. Is its provider_ref unique?",
            "" if settled else "A late event changed a state or ran a stage.",
        )
    yield Finding("", NOT_APPLICABLE, "Signatures and parsing, since only the provider can make a delivery.")


def _deliver(bench: Bench, stage: Stage, *events: Event) -> None:
    for event in events:
        storing.store(stage.provider, [event])
        matching.match_events()
    bench.work()


def retries_used_up(bench: Bench) -> Iterator[Finding]:
    trials = [
        bench.trial(
            "Every attempt was refused",
            each,
            instrumentation.EVERY_ATTEMPT if bench.sample_for(each)[1].writes else instrumentation.NEVER_SENT,
        )
        for each in _reached(bench)
    ]
    bench.settle(*trials)
    for trial in trials:
        stage, record = trial.record.stages.get(name=trial.stage), trial.record
        case, allowed = (
            Case.objects.open().filter(stage=stage).first(),
            bench.operation.stages[stage.name].policy.attempts,
        )
        made = sum(not send.free for send in stage.facts.sends)
        trial.what += f" ({made} of {allowed} made)"
        kept = bench.operation.get(record.key, record.tenant) == record
        yield bench.judge(
            trial,
            "" if made <= allowed else "It made more attempts than it may.",
            "" if kept and stage.last_error else "The record did not keep its identity and its error.",
            "" if case and case.team and case.next_action else "No case names a team and a next action.",
        )
    yield from _unreached(bench)


def at_the_limit(bench: Bench) -> Iterator[Finding]:
    if not (limits := limits_of(bench.operation)):
        raise NotApplicable("Its samples declare no Limit, so it has no size to test.")
    for limit in limits:
        yield from _largest(bench, limit)
        yield _one_over(limit)


def _largest(bench: Bench, limit: Limit) -> Iterator[Finding]:
    stage = next(iter(bench.operation.stages.values()))
    beside = [bench.trial("Normal traffic beside the largest", stage, lane="interactive") for _ in range(2)]
    with transaction.atomic():
        limit.largest()
    started = OperationRecord.objects.filter(id__gt=beside[-1].record.id)
    pid = bench.ground.crew.start(worker.work, {})
    died = bench.ground.finish(pid)
    grew = 0 if died else bench.ground.notes(pid=pid)[-1]["grew_mb"]
    unfinished = (
        Stage.objects.filter(operation__in=started).exclude(state=State.DONE).exclude(concern="overdue")
    )
    what = f"The largest ({limit.description})"
    if died or not started.exists():
        yield Finding("", FAILED, f"{what} {'got its worker killed' if died else 'started no operation'}.")
    elif first := unfinished.order_by("id").first():
        yield Finding("", FAILED, f"{what} left {first.name} {first.state}. {first.last_error}")
    else:
        status = PASSED if grew <= limit.memory_mb else FAILED
        yield Finding(
            "", status, f"{what} finished. Its worker grew by {grew:.0f} MB of {limit.memory_mb:g} allowed."
        )
    yield from map(bench.judge, beside)


def _one_over(limit: Limit) -> Finding:
    before, what = OperationRecord.objects.count(), f"One over ({limit.description})"
    try:
        limit.over()
    except (ReconcileError, ValidationError, ValueError) as error:
        if OperationRecord.objects.count() == before:
            return Finding("", PASSED, f"{what} was refused: {error}")
        return Finding("", FAILED, f"{what} was refused, but left work behind.")
    return Finding("", FAILED, f"{what} was not refused.")
