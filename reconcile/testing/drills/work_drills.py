"""The drills that show that work is neither lost nor repeated."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import replace

from django.core.exceptions import ValidationError
from django.db import transaction

from reconcile import Accepted, Done, ReconcileError
from reconcile.core import registry
from reconcile.core.definitions import StageDefinition
from reconcile.core.identity import checked_text
from reconcile.core.states import State
from reconcile.engine import accounts
from reconcile.models import OperationRecord, Stage
from reconcile.models.cases import Case
from reconcile.models.webhooks import WebhookEvent
from reconcile.providers.events import Event
from reconcile.review.coverage import FAILED, NOT_APPLICABLE, PASSED, Finding
from reconcile.testing.drills import instrumentation, worker
from reconcile.testing.drills.harness import Harness, Trial
from reconcile.testing.drills.judging import judge, lookup_mistake
from reconcile.testing.drills.results import NotApplicable
from reconcile.testing.samples import Limit, limits_of
from reconcile.webhooks import matching, storing

NOT_KILLED = "The worker never got to the point where it was to be killed."


def _reached(harness: Harness) -> list[StageDefinition]:
    return [stage for stage in harness.operation.stages.values() if harness.baseline(stage).ran]


def _unreached(harness: Harness) -> Iterator[Finding]:
    for stage in harness.operation.stages.values():
        if not harness.baseline(stage).ran:
            yield Finding(stage.name, NOT_APPLICABLE, "An earlier stage was accepted and never finished.")


def _activity(harness: Harness, record: OperationRecord) -> tuple[object, ...]:
    sends = harness.journal.entries(operation_id=record.id, step="send")
    return len(sends), record.states()


def duplicate_start(harness: Harness) -> Iterator[Finding]:
    operation = harness.operation
    for index in range(len(harness.baselines)):
        sample, at = harness.sample(index), time.time() + 0.1
        pids = [
            harness.processes.start(worker.deliver, operation.name, operation.version, sample, at)
            for _ in range(2)
        ]
        for pid in pids:
            harness.wait_for(pid)
        starts = [entry for pid in pids for entry in harness.journal.entries(pid=pid) if "record" in entry]
        record = operation.start(sample.key, sample.input, sample.tenant)
        what = f"Sample {index + 1} was started and run by two workers at once, then again"
        trial = Trial(what, index, record)
        harness.work()
        before = _activity(harness, record)
        again = operation.run(sample.key, sample.input, sample.tenant, wait=0)
        records = {start["record"] for start in starts}
        shared = records == {again.id} and sum(start["created"] for start in starts) == 1
        yield judge(
            harness,
            trial,
            "" if shared else "The deliveries did not share one record.",
            "" if _activity(harness, record) == before else "The replay ran a stage again.",
        )


def crash(harness: Harness) -> Iterator[Finding]:
    operation, sample = harness.operation, harness.sample(0)
    pid = harness.processes.start(worker.die_before_the_enqueue, operation.name, operation.version, sample)
    died, what = harness.wait_for(pid), "Killed between the commit and the enqueue"
    if record := operation.get(sample.key, sample.tenant):
        harness.work()
        yield judge(harness, Trial(what, 0, record), "" if died else NOT_KILLED)
    else:
        yield Finding("", FAILED, f"{what}. The record was lost.")
    for stage in _reached(harness):
        points = {"kill": "Killed after the provider accepted"} if harness.baseline(stage).writes else {}
        points[instrumentation.KILL_BEFORE_RECORDING] = "Killed before the outcome was recorded"
        for fault, what in points.items():
            trial = harness.trial(what, stage, fault)
            died = harness.work(trial)
            harness.settle(trial)
            lookup = lookup_mistake(harness, trial) if fault == instrumentation.KILL_BEFORE_RECORDING else ""
            yield judge(harness, trial, "" if died else NOT_KILLED, lookup)
    yield from _unreached(harness)


def late_webhook(harness: Harness) -> Iterator[Finding]:
    """Only a provider can sign a webhook, so events are stored as if already verified and parsed."""
    stages = [stage for stage in _reached(harness) if _takes_webhooks(harness, stage)]
    if not stages:
        raise NotApplicable("None of its providers takes webhooks.")
    trials = [harness.trial("Done three times over, then an older event", stage) for stage in stages]
    harness.work()
    for trial in trials:
        stage, name = trial.record.stages.get(name=trial.stage), secrets.token_hex(8)
        theirs = stage.provider_ref or None
        done = Event(f"{name}-done", outcome=Done(provider_ref=theirs), reference=stage.reference)
        older = Event(f"{name}-older", outcome=Accepted(provider_ref=theirs), reference=stage.reference)
        by_their_id = replace(done, id=f"{name}-again", reference="" if theirs else stage.reference)
        _deliver(harness, stage, done)
        before = _activity(harness, trial.record)
        _deliver(harness, stage, done, by_their_id, older)
        matched = WebhookEvent.objects.filter(event_id__contains=name).values_list("stage_id", flat=True)
        all_matched = list(matched) == [stage.id] * 3
        is_done = trial.record.states()[stage.name] == State.DONE
        settled = is_done and _activity(harness, trial.record) == before
        yield judge(
            harness,
            trial,
            "" if all_matched else "Not every event found its stage. Is its provider_ref unique?",
            "" if settled else "A late event changed a state or ran a stage.",
        )
    yield Finding("", NOT_APPLICABLE, "Signatures and parsing, since only the provider can make a delivery.")


def _takes_webhooks(harness: Harness, stage: StageDefinition) -> bool:
    if stage.provider is None:
        return False
    tenant = checked_text(harness.sample(harness.sample_for(stage)).tenant, "tenant")
    return bool(stage.provider.webhook) or any(one.webhook for one in stage.provider.accounts_of(tenant))


def _deliver(harness: Harness, stage: Stage, *events: Event) -> None:
    account = accounts.find(registry.providers[stage.provider], stage.account)
    for event in events:
        storing.store(stage.provider, [event], account)
        matching.match_events()
    harness.work()


def out_of_retries(harness: Harness) -> Iterator[Finding]:
    trials = []
    for definition in _reached(harness):
        passes_the_proxy = harness.baseline(definition).writes
        fault = instrumentation.EVERY_ATTEMPT if passes_the_proxy else instrumentation.NEVER_SENT
        trials.append(harness.trial("Every attempt was refused", definition, fault))
    harness.settle(*trials)
    for trial in trials:
        stage, record = trial.record.stages.get(name=trial.stage), trial.record
        case = Case.objects.open().filter(stage=stage).first()
        allowed = harness.operation.stages[stage.name].policy.attempts
        made = sum(not send.free for send in stage.facts.sends)
        trial.what += f" ({made} of {allowed} made)"
        kept = harness.operation.get(record.key, record.tenant) == record
        yield judge(
            harness,
            trial,
            "" if made <= allowed else "It made more attempts than it may.",
            "" if kept and stage.last_error else "The record did not keep its identity and its error.",
            "" if case and case.team and case.next_action else "No case names a team and a next action.",
        )
    yield from _unreached(harness)


def size_limit(harness: Harness) -> Iterator[Finding]:
    if not (limits := limits_of(harness.operation)):
        raise NotApplicable("Its samples declare no Limit, so it has no size to test.")
    for limit in limits:
        yield from _largest(harness, limit)
        yield _one_over(limit)


def _largest(harness: Harness, limit: Limit) -> Iterator[Finding]:
    stage = next(iter(harness.operation.stages.values()))
    beside = [harness.trial("Normal traffic beside the largest", stage, lane="interactive") for _ in range(2)]
    with transaction.atomic():
        limit.largest()
    started = OperationRecord.objects.filter(id__gt=beside[-1].record.id)
    pid = harness.processes.start(worker.work, {})
    died = harness.wait_for(pid)
    grew = 0 if died else harness.journal.entries(pid=pid)[-1]["grew_mb"]
    stages = Stage.objects.filter(operation__in=started)
    unfinished = stages.exclude(state=State.DONE).exclude(concern="overdue")
    what = f"The largest ({limit.description})"
    if died or not started.exists():
        yield Finding("", FAILED, f"{what} {'got its worker killed' if died else 'started no operation'}.")
    elif first := unfinished.order_by("id").first():
        yield Finding("", FAILED, f"{what} left {first.name} {first.state}. {first.last_error}")
    else:
        text = f"{what} finished. Its worker grew by {grew:.0f} MB of {limit.memory_mb:g} allowed."
        yield Finding("", PASSED if grew <= limit.memory_mb else FAILED, text)
    yield from (judge(harness, trial) for trial in beside)


def _one_over(limit: Limit) -> Finding:
    before, what = OperationRecord.objects.count(), f"One over ({limit.description})"
    try:
        limit.over()
    except (ReconcileError, ValidationError, ValueError) as error:
        if OperationRecord.objects.count() == before:
            return Finding("", PASSED, f"{what} was refused: {error}")
        return Finding("", FAILED, f"{what} was refused, but left work behind.")
    return Finding("", FAILED, f"{what} was not refused.")
