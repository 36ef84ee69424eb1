"""The drills of a provider that misbehaves, and one that is shared with bulk work."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator

from reconcile.core.definitions import Provider, StageDefinition
from reconcile.core.quantities import Rate
from reconcile.core.states import State
from reconcile.models import OperationRecord, Stage
from reconcile.review.coverage import FAILED, NOT_APPLICABLE, PASSED, UNVERIFIED, Finding
from reconcile.testing.drills import worker
from reconcile.testing.drills.harness import Harness, Trial
from reconcile.testing.drills.judging import judge
from reconcile.testing.drills.processes import Stuck
from reconcile.testing.drills.proxy import RETRY_AFTER, SeenRequest
from reconcile.testing.drills.results import NotApplicable

# What the send meets, what its lookups meet, and how to say it.
_FAULTS = [
    ("slow", "", "The provider acted and never answered"),
    ("503", "", "The provider answered 503"),
    ("500_after", "", "The provider acted and answered 500"),
    ("429", "", "The provider answered 429"),
    ("lose_reply", "500", "The reply was lost, and lookups were answered 500"),
    ("503", "500", "The provider answered 503, and lookups were answered 500"),
    ("lose_reply", "drop", "The reply was lost, and lookups got no answer"),
]

MOST_PER_SECOND = 5  # A higher limit is lowered to this, so that few calls are needed to fill it.
TRIES = 3  # A busy machine can bunch requests that left in good order, but not every time.


def _proxied_stages(harness: Harness) -> list[StageDefinition]:
    return [stage for stage in harness.operation.stages.values() if harness.baseline(stage).writes]


def slow_provider(harness: Harness) -> Iterator[Finding]:
    stages = _proxied_stages(harness)
    if not any(stage.provider for stage in harness.operation.stages.values()):
        raise NotApplicable("It has no external stage.")
    trials = [
        harness.trial(what, stage, send, lookup)
        for stage in stages
        for send, lookup, what in _FAULTS
        if stage.lookup_function or not lookup or (send, lookup) == ("lose_reply", "500")
    ]
    harness.work(*trials, to_rest=False)
    in_doubt = OperationRecord.objects.filter(id__in=[trial.record.id for trial in trials], status="unknown")
    shown = {record.id: record.user_status for record in in_doubt}
    harness.settle(*trials)
    harness.proxy.release()
    for trial in trials:
        told = shown.get(trial.record.id, "processing")
        guess = "" if told == "processing" else f'While it was in doubt, its user was told "{told}".'
        yield judge(harness, trial, guess, _mishandled(harness, trial))


def _mishandled(harness: Harness, trial: Trial) -> str:
    stage = trial.record.stages.get(name=trial.stage)
    requests = harness.proxy.of(stage)
    assert stage.definition and stage.definition.provider
    struck = next((seen for seen in requests if seen.step == "send" and seen.fault), None)
    if struck is None:
        return "It never made the request that was to meet the fault."
    if struck.fault == "slow" and struck.timeout is None:
        return f"{struck.target} has no read timeout, so a slow provider holds a thread for ever."
    if struck.fault == "429":
        asked = min(RETRY_AFTER, stage.definition.provider.max_retry_after)
        waits = [seen.at - struck.at for seen in requests if seen.is_write]
        if early := [wait for wait in waits if 0 < wait < asked]:
            return f"It was told to wait {RETRY_AFTER} s, and sent again after {early[0]:.1f} s."
        if stage.state == State.FAILED and stage.concern not in ("exhausted", "code_error"):
            return "It took a request to wait for a refusal."
    return ""


def bulk_load(harness: Harness) -> Iterator[Finding]:
    stages = {
        stage.provider: stage for stage in _proxied_stages(harness) if stage.provider and stage.provider.rate
    }
    if not stages:
        raise NotApplicable("No provider that the proxy sees declares a rate, so there is no quota to share.")
    for provider, stage in stages.items():
        assert provider.rate is not None
        per_second = min(int(provider.rate.count / provider.rate.period), MOST_PER_SECOND)
        if not per_second:
            yield Finding(
                stage.name, NOT_APPLICABLE, "Its rate is under one call a second, too slow to fill."
            )
            continue
        for _ in range(TRIES):
            finding, trials = _share(harness, provider, stage, per_second)
            judged = [judge(harness, trial) for trial in trials]
            yield from (verdict for verdict in judged if verdict.status == FAILED)
            if finding.status == PASSED:
                break
        if finding.status == PASSED and harness.why_unseen(stage):
            finding.status = UNVERIFIED
        yield finding


def _share(
    harness: Harness, provider: Provider, stage: StageDefinition, limit: int
) -> tuple[Finding, list[Trial]]:
    processes, first = harness.processes, len(harness.proxy.seen)
    bulk = [harness.trial("In a bulk job", stage, lane="bulk") for _ in range(2 * limit + 3)]

    def calls() -> list[SeenRequest]:
        return [seen for seen in harness.proxy.seen[first:] if seen.provider == provider.name]

    pid = processes.start(worker.serve, {provider.name: Rate(limit, 1)})
    try:
        _wait(bulk, calls)
        user = harness.trial("Beside a bulk job", stage, lane="interactive")
        _wait([*bulk, user], lambda: False)
    finally:
        processes.kill(pid)
        processes.wait(pid)
    requests, trials = calls(), [*bulk, user]
    harness.work()
    times = sorted(seen.at for seen in requests)
    peak = max((bisect_left(times, at + 1) - index for index, at in enumerate(times)), default=0)
    earlier = user.record.stages.filter(name__in=stage.after).values_list("changed_at", flat=True)
    ready = max([user.record.created_at, *earlier]).timestamp()
    own = [seen.at for seen in requests if (seen.operation_id, seen.stage) == (user.record.id, stage.name)]
    if not own:
        return Finding(stage.name, FAILED, "The interactive call was not made beside the bulk job."), trials
    ahead = sum(ready < at < own[0] for at in times)
    text = (
        f"Under a limit of {limit} a second, the provider saw at most {peak} in any second. The interactive "
        f"call waited {max(own[0] - ready, 0):.2f} s, behind {ahead} of {len(bulk)} bulk operations' calls."
    )
    hint = " Call call.permit() before each request that an SDK makes." if peak > limit else ""
    return Finding(stage.name, FAILED if max(peak, ahead) > limit else PASSED, text + hint), trials


def _wait(trials: list[Trial], enough: Callable[[], object]) -> None:
    """Waits until `enough` is true, or until the trials have nothing left to send."""
    stages = Stage.objects.filter(operation__in=[trial.record for trial in trials])
    end = time.monotonic() + worker.PATIENCE * 2
    while not enough() and stages.filter(state__in=[State.READY, State.SENDING]).exists():
        if time.monotonic() > end:
            raise Stuck("The bulk job did not finish.")
        time.sleep(0.05)
