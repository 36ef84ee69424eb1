"""EXT-T1 and EXT-T2: a provider that misbehaves, and one that is shared with bulk work."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator

from reconcile.core.definitions import Provider, StageDefinition
from reconcile.core.quantities import Rate
from reconcile.core.states import State
from reconcile.models import OperationRecord, Stage
from reconcile.review.coverage import FAILED, NOT_APPLICABLE, PASSED
from reconcile.testing.drills import worker
from reconcile.testing.drills.harness import Bench, Trial
from reconcile.testing.drills.processes import Stuck
from reconcile.testing.drills.proxy import RETRY_AFTER, Seen
from reconcile.testing.drills.results import Finding, NotApplicable

UNSEEN = "No write of it passes the proxy, which carries call.http, httpx and requests."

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


def _seen_stages(bench: Bench) -> list[StageDefinition]:
    return [each for each in bench.operation.stages.values() if bench.sample_for(each)[1].writes]


def misbehaving(bench: Bench) -> Iterator[Finding]:
    external, stages = (
        [each for each in bench.operation.stages.values() if each.provider],
        _seen_stages(bench),
    )
    if not external:
        raise NotApplicable("It has no external stage.")
    trials = [
        bench.trial(what, stage, send, lookup)
        for stage in stages
        for send, lookup, what in _FAULTS
        if stage.lookup_function or not lookup or (send, lookup) == ("lose_reply", "500")
    ]
    bench.work(*trials, to_rest=False)
    in_doubt = OperationRecord.objects.filter(id__in=[each.record.id for each in trials], status="unknown")
    shown = {each.id: each.user_status for each in in_doubt}
    bench.settle(*trials)
    bench.wire.release()
    for trial in trials:
        told = shown.get(trial.record.id, "processing")
        guess = "" if told == "processing" else f'While it was in doubt, its user was told "{told}".'
        yield bench.judge(trial, guess, _mishandled(bench, trial))
    yield from (Finding(each.name, NOT_APPLICABLE, UNSEEN) for each in external if each not in stages)


def _mishandled(bench: Bench, trial: Trial) -> str:
    seen, stage = bench.wire.of(trial.record.id, trial.stage), trial.record.stages.get(name=trial.stage)
    assert stage.definition and stage.definition.provider
    struck = next((each for each in seen if each.step == "send" and each.fault), None)
    if struck is None:
        return "It never made the request that was to meet the fault."
    if struck.fault == "slow" and struck.timeout is None:
        return f"{struck.target} has no read timeout, so a slow provider holds a thread for ever."
    if struck.fault == "429":
        asked = min(RETRY_AFTER, stage.definition.provider.max_retry_after)
        if early := [
            each.at - struck.at for each in seen if each.is_write and 0 < each.at - struck.at < asked
        ]:
            return f"It was told to wait {RETRY_AFTER} s, and sent again after {early[0]:.1f} s."
        if stage.state == State.FAILED and stage.concern != "exhausted":
            return "It took a request to wait for a refusal."
    return ""


def beside_bulk(bench: Bench) -> Iterator[Finding]:
    stages = {each.provider: each for each in _seen_stages(bench) if each.provider and each.provider.rate}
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
            finding, trials = _share(bench, provider, stage, per_second)
            yield from (each for each in map(bench.judge, trials) if each.status == FAILED)
            if finding.status == PASSED:
                break
        yield finding


def _share(
    bench: Bench, provider: Provider, stage: StageDefinition, limit: int
) -> tuple[Finding, list[Trial]]:
    crew, first = bench.ground.crew, len(bench.wire.seen)
    bulk = [bench.trial("In a bulk job", stage, lane="bulk") for _ in range(2 * limit + 3)]

    def calls() -> list[Seen]:
        return [each for each in bench.wire.seen[first:] if each.provider == provider.name]

    pid = crew.start(worker.serve, {provider.name: Rate(limit, 1)})
    try:
        _wait(bulk, calls)
        user = bench.trial("Beside a bulk job", stage, lane="interactive")
        _wait([*bulk, user], lambda: False)
    finally:
        crew.kill(pid)
        crew.wait(pid)
    seen = calls()
    bench.work()
    times = sorted(each.at for each in seen)
    peak = max((bisect_left(times, at + 1) - index for index, at in enumerate(times)), default=0)
    earlier = user.record.stages.filter(name__in=stage.after).values_list("changed_at", flat=True)
    ready = max([user.record.created_at, *earlier]).timestamp()
    own = [each.at for each in seen if (each.operation_id, each.stage) == (user.record.id, stage.name)]
    if not own:
        return Finding(stage.name, FAILED, "The interactive call was not made beside the bulk job."), [
            *bulk,
            user,
        ]
    ahead = sum(ready < at < own[0] for at in times)
    text = (
        f"Under a limit of {limit} a second, the provider saw at most {peak} in any second. The interactive "
        f"call waited {max(own[0] - ready, 0):.2f} s, behind {ahead} of {len(bulk)} bulk operations' calls."
    )
    hint = " Call call.permit() before each request that an SDK makes." if peak > limit else ""
    return Finding(stage.name, FAILED if max(peak, ahead) > limit else PASSED, text + hint), [*bulk, user]


def _wait(trials: list[Trial], enough: Callable[[], object]) -> None:
    """Until `enough`, or until the trials have nothing left to send."""
    stages = Stage.objects.filter(operation__in=[each.record for each in trials])
    end = time.monotonic() + worker.PATIENCE * 2
    while not enough() and stages.filter(state__in=[State.READY, State.SENDING]).exists():
        if time.monotonic() > end:
            raise Stuck("The bulk job did not finish.")
        time.sleep(0.05)
