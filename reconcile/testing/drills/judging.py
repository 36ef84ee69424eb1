"""Judging a trial: whether any of its stages lost work, repeated it, or recorded something untrue."""

from collections.abc import Iterator
from itertools import islice

from reconcile.core.states import Concern, State
from reconcile.models import Stage
from reconcile.models.cases import Case
from reconcile.review.coverage import FAILED, PASSED, UNVERIFIED, Finding, tests_for
from reconcile.review.live import breaks_of
from reconcile.testing.drills.harness import Harness, Trial
from reconcile.testing.drills.proxy import SeenRequest

MAX_BREAKS = 1000


def judge(harness: Harness, trial: Trial, *more: str) -> Finding:
    """`more` is what the drill itself found wrong. Empty text is left out."""
    stages = list(trial.record.stages.order_by("position"))
    mistakes = list(filter(None, more))
    for stage in stages:
        prefix = "" if stage.name == trial.stage else f"In {stage.name}: "
        mistakes += [prefix + text for text in _mistakes(harness, stage, trial)]
    if mistakes:
        return Finding(trial.stage, FAILED, f"{trial.what}. {' '.join(mistakes)}")
    shown = [stage for stage in stages if trial.stage in ("", stage.name)]
    endings = [_ending(harness, stage, named=not trial.stage) for stage in shown]
    is_unseen = any(harness.why_unseen(harness.operation.stages[stage.name]) for stage in shown)
    return Finding(
        trial.stage, UNVERIFIED if is_unseen else PASSED, f"{trial.what}. Ended {'; '.join(endings)}."
    )


def unseen_stages(harness: Harness, test: str, findings: list[Finding]) -> Iterator[Finding]:
    """Says why, for each stage that the test concerns and could not watch."""
    for stage in harness.operation.stages.values():
        is_concerned = test in tests_for(stage) or any(finding.stage == stage.name for finding in findings)
        if is_concerned and (why := harness.why_unseen(stage)):
            yield Finding(stage.name, UNVERIFIED, why)


def lookup_mistake(harness: Harness, trial: Trial) -> str:
    """Tries the lookup on its own, since a resend or a case would hide that it never finds anything."""
    stage = trial.record.stages.get(name=trial.stage)
    definition = stage.definition
    if not (definition and definition.provider and definition.lookup_function and harness.effects(stage)):
        return ""
    if any({"done", "accepted"} & set(run["kinds"]) for run in harness.journal.runs(stage, "lookup")):
        return ""
    if stage.state == State.DONE or not stage.facts.absent_at:  # Otherwise `settle` has looked again.
        harness.look_again([stage])
    for last in harness.journal.runs(stage, "lookup")[-1:]:
        if not last["kinds"]:
            return f"Its lookup gave no outcome, though the provider answered: {last['gave']}."
        if "absent" in last["kinds"] and definition.policy.lookup_lag is not None:
            return "Its lookup reported absent, though it had its effect and lookup_lag had passed."
    return ""


def own_checks(harness: Harness) -> Iterator[Finding]:
    """Runs the operation's own checks. A break is reported only after the first drill that shows it."""
    if checks := harness.operation.checks:
        breaks = {text for check in checks for text in islice(breaks_of(check), MAX_BREAKS)}
        new = sorted(breaks - harness.reported_breaks)
        harness.reported_breaks |= breaks
        yield from (Finding("", FAILED, f"Its own check found a break. {text}") for text in new[:10])
        if not breaks:
            yield Finding("", PASSED, "Its own checks found no break.")


def _ending(harness: Harness, stage: Stage, named: bool) -> str:
    made, state = harness.effects(stage), f"{stage.name} {stage.state}" if named else stage.state
    if any(stages[stage.name].writes for stages in harness.baselines):
        where = "at the proxy"
    else:
        where = "by its own outcomes, unseen by the proxy" if stage.provider else "committed"
    return f"{state}{' with a case' if stage.concern else ''}, {made} effect{'s' * (made != 1)} {where}"


def _mistakes(harness: Harness, stage: Stage, trial: Trial) -> Iterator[str]:
    journal, requests = harness.journal, harness.proxy.of(stage)
    writes = [seen for seen in requests if seen.is_write]
    expected, made = harness.baselines[trial.sample][stage.name].effects, harness.effects(stage)
    allowed, fell_short = max(expected, 1), made < expected
    recorded_as_no_effect = stage.state in (State.MISSING, State.FAILED)
    unknown_in_part = stage.state == State.UNKNOWN and stage.facts.several_writes and fell_short
    if made > allowed:
        told = ", then ".join(str(write) for write in writes if write.took_effect)
        yield f"It had {made} effects, not {allowed}: {told or 'it ran again'}."
    elif stage.concern in (Concern.DUPLICATE, Concern.CONTRADICTION, Concern.MISMATCH):
        yield f"The provider's answers raised the concern {stage.concern!r}. {stage.last_error}"
    if _is_keyed(stage):
        yield from _key_mistakes(harness, writes)

    if fell_short and stage.state == State.DONE:
        yield "It is recorded as done, though the provider never got the request."
    elif fell_short and any(run["faults"] and "done" in run["kinds"] for run in journal.runs(stage, "send")):
        yield "It reported done, though the provider never got the request. Let the error rise."
    if recorded_as_no_effect and made >= allowed:
        yield f"It is recorded as {stage.state}, though it had its effect. A redo would repeat it."
    elif recorded_as_no_effect or unknown_in_part:
        yield from _done_in_part(stage, writes)

    lookups = [seen for seen in requests if seen.step == "lookup"]
    if writes and not _is_keyed(stage) and any(lookup.repeats(writes[-1]) for lookup in lookups):
        yield "Its lookup made the stage's own write again. A lookup may only read."
    for who, what in {call["who"]: call["what"] for call in journal.runs(stage, "call_out")}.items():
        yield f"{who} calls out inside a transaction ({what}), and would again after a rollback."
    for who, what in {call["who"]: call["what"] for call in journal.runs(stage, "in_atomic")}.items():
        yield (
            f"{who} calls out inside a transaction ({what}). The locks are held while it waits, "
            "and a rollback cannot undo the call. Leave the atomic block first."
        )
    guesses = [run for run in journal.runs(stage, "lookup") if run["faults"] and "absent" in run["kinds"]]
    if guesses:
        met = "was answered 500" if guesses[0]["faults"][0] == "500" else "got no answer"
        yield f"Its lookup reported absent after a request that {met}. Let the error rise."
    yield from _left_unattended(stage, trial)


def _left_unattended(stage: Stage, trial: Trial) -> Iterator[str]:
    if stage.facts.on_change_failures:
        yield "Its on_change function raised."
    if stage.state in (State.READY, State.SENDING, State.ACCEPTED):
        yield f"It was left {stage.state}."
    elif stage.state in (State.UNKNOWN, State.MISSING, State.FAILED):
        if not Case.objects.open().filter(stage=stage).exists():
            yield f"It is {stage.state}, and no case was opened."
        elif stage.name != trial.stage and stage.state == State.FAILED:
            yield f"It failed, though it met no fault. {stage.last_error}"


def _is_keyed(stage: Stage) -> bool:
    return bool(stage.definition and stage.definition.policy.dedupes_for)


def _done_in_part(stage: Stage, writes: list[SeenRequest]) -> Iterator[str]:
    assert stage.definition is not None
    made = [write for write in writes if write.made_something and not (write.key and _is_keyed(stage))]
    if made and not stage.definition.replaceable:
        yield (
            f"It is recorded as {stage.state} after {made[0]}, which a redo would repeat. "
            "Give each effect a stage of its own."
        )


def _key_mistakes(harness: Harness, writes: list[SeenRequest]) -> Iterator[str]:
    """A resend in doubt is safe only if the provider can tell it from other work, and sees it as a repeat."""
    last = list({write.attempt: write for write in writes}.values())  # The last write of each attempt.
    if len(keys := list(dict.fromkeys(write.key for write in last))) > 1:
        yield f"It makes a fresh key for each attempt ({keys[0]}, then {keys[1]}). Use call.reference."
    elif len({(write.target, write.digest) for write in last}) > len({write.target for write in last}):
        yield "Its request differs from one attempt to the next, so a provider refuses the key or acts again."
    if writes and harness.proxy.shares_its_key(writes[-1]):
        yield (
            f"Other work had the same key ({writes[-1].key}), so only the first takes effect. "
            "Use call.reference, or a samples function that makes each input new."
        )
