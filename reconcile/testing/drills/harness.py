"""One operation under drill: starting its samples, running workers, and judging what came of them."""

import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from django.db import transaction

from reconcile import Operation
from reconcile.core.definitions import StageDefinition
from reconcile.core.states import Concern, State
from reconcile.engine import redo
from reconcile.errors import ReconcileError
from reconcile.models import OperationRecord, Stage
from reconcile.models.cases import Case
from reconcile.review.coverage import FAILED, PASSED
from reconcile.review.live import breaks_of
from reconcile.testing.drills import proxy, worker
from reconcile.testing.drills.instrumentation import Strike
from reconcile.testing.drills.processes import KILLED, Crew, Stuck
from reconcile.testing.drills.results import Finding, NotApplicable
from reconcile.testing.drills.sampling import samples_of
from reconcile.testing.samples import Sample

LONGEST_LAG = 120.0
MAX_BREAKS = 1000


class SampleFailed(ReconcileError):
    pass


@dataclass
class Ground:
    crew: Crew
    proxy: proxy.Wire
    journal: Path
    log: Path
    _entries: list[dict[str, Any]] = field(default_factory=list)

    def notes(self, **having: Any) -> list[dict[str, Any]]:
        lines = self.journal.read_bytes().split(b"\n")[len(self._entries) : -1]
        self._entries += map(json.loads, lines)
        return [each for each in self._entries if having.items() <= each.items()]

    def finish(self, pid: int) -> bool:
        """Wait for a worker. True if it was killed."""
        status = self.crew.wait(pid)
        if status not in (0, KILLED):
            last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise Stuck(f"A worker ended with status {status}: {last}")
        return status == KILLED


@dataclass
class Trial:
    """One record, and the fault that one of its stages meets."""

    what: str
    sample: int
    record: OperationRecord
    stage: str = ""
    strike: Strike = field(default_factory=Strike)


@dataclass
class Clean:
    """What a stage did for one sample, with no fault."""

    ran: bool
    writes: int
    effects: int


class Bench:
    def __init__(self, operation: Operation, ground: Ground) -> None:
        self.operation, self.ground, self.wire = operation, ground, ground.wire
        self.clean: list[dict[str, Clean]] = []
        self._breaks: set[str] = set()
        if not callable(operation.samples):
            operation.subject = ""  # Each trial has the same one, and a doubt in one must not bar the next.

    def rehearse(self) -> None:
        """Every sample must go through when nothing is wrong. That shows what one effect looks like."""
        if not (samples := samples_of(self.operation)):
            raise NotApplicable("Its samples hold no input.")
        records = [self._start(self._keyed(each)) for each in samples]
        self.work()
        for number, record in enumerate(records, 1):
            self.clean.append({})
            for stage in record.stages.order_by("position"):
                if (
                    stage.state != State.DONE
                    and stage.concern != Concern.OVERDUE
                    and stage.state != State.WAITING
                ):
                    ended = f"{stage.name} of sample {number} ended {stage.state}"
                    raise SampleFailed(f"With no fault at all, {ended}. {stage.last_error}")
                seen = self.wire.of(record.id, stage.name)
                last = [each for each in seen if each.is_write and each.attempt == len(stage.facts.sends)]
                self.clean[-1][stage.name] = Clean(bool(stage.facts.sends), len(last), proxy.effects(last))

    def sample(self, index: int) -> Sample:
        return self._keyed(samples_of(self.operation)[index])

    def _keyed(self, sample: Sample) -> Sample:
        """The test provider remembers earlier drills, so no key is used twice."""
        return replace(sample, key=sample.key or f"drill-{secrets.token_hex(10)}")

    def _start(self, sample: Sample, lane: str | None = None) -> OperationRecord:
        record = self.operation.start(sample.key, sample.input, sample.tenant, lane=lane)
        if not record.created:  # type: ignore[attr-defined]
            raise SampleFailed(f"A sample's key must be new each time, and {sample.key!r} came twice.")
        return record

    def sample_for(self, stage: StageDefinition) -> tuple[int, Clean]:
        """The first sample that takes the stage to its provider, or else that runs it."""
        each = [(index, clean[stage.name]) for index, clean in enumerate(self.clean)]
        return max(each, key=lambda pair: (pair[1].writes > 0, pair[1].ran))

    def trial(
        self, what: str, stage: StageDefinition, send: str = "", lookup: str = "", lane: str | None = None
    ) -> Trial:
        index, clean = self.sample_for(stage)
        with transaction.atomic():
            record = self._start(self.sample(index), lane)
        return Trial(what, index, record, stage.name, Strike(send, lookup, clean.writes))

    def work(self, *trials: Trial, to_rest: bool = True) -> bool:
        """Run a worker with these trials' faults. True if it was killed."""
        plan = {(each.record.id, each.stage): each.strike for each in trials}
        return self.ground.finish(self.ground.crew.start(worker.work, plan, to_rest))

    def settle(self, *trials: Trial) -> None:
        """To rest. The drill's clock outruns a provider's lag, so an effect not found gets real time."""
        self.work(*trials)
        unfound = [
            stage
            for trial in trials
            for stage in trial.record.stages.filter(state__in=[State.MISSING, State.UNKNOWN])
            if stage.facts.absent_at and self._made(stage)
        ]
        if unfound:
            self._look_again(unfound, *trials)

    def _look_again(self, stages: list[Stage], *trials: Trial) -> None:
        lags = [each.definition.policy.lookup_lag or 0 for each in stages if each.definition]
        time.sleep(min(max(lags), LONGEST_LAG))
        redo.look_up_now([each.id for each in stages])
        self.work(*trials)

    def try_the_lookup(self, trial: Trial) -> str:
        """What is wrong with it. A resend under the key, or a case, would hide that it finds nothing."""
        stage = trial.record.stages.get(name=trial.stage)
        definition = stage.definition
        if not (definition and definition.provider and definition.lookup_function and self._made(stage)):
            return ""
        runs = partial(self.ground.notes, operation_id=stage.operation_id, stage=stage.name, step="lookup")
        if any({"done", "accepted"} & set(run["kinds"]) for run in runs()):
            return ""
        if stage.state == State.DONE or not stage.facts.absent_at:  # Otherwise `settle` has done this.
            self._look_again([stage])
        for last in runs()[-1:]:
            if not last["kinds"]:
                return f"Its lookup gave no outcome, though the provider answered: {last['gave']}."
            if "absent" in last["kinds"] and definition.policy.lookup_lag is not None:
                return "Its lookup reported absent, though it had its effect and lookup_lag had passed."
        return ""

    def _sends(self, stage: Stage) -> list[dict[str, Any]]:
        runs = self.ground.notes(operation_id=stage.operation_id, stage=stage.name, step="send")
        return [run for run in runs if {"done", "accepted"} & set(run["kinds"])]

    def _made(self, stage: Stage) -> int:
        """Effects: at the proxy, or by the function's own word where its calls do not pass there."""
        assert stage.definition is not None
        if not stage.provider:
            return stage.evidence.filter(source="reply", kind="done").count()
        seen, sends = self.wire.of(stage.operation_id, stage.name), self._sends(stage)
        if any(each.is_write for each in seen):
            return proxy.effects(seen)
        if stage.definition.policy.dedupes_for and sends:
            return max(len({each for run in sends for each in run["ids"]}), 1)
        return len(sends)

    def judge(self, trial: Trial, *more: str) -> Finding:
        """`more` is what the test itself found wrong."""
        stages = list(trial.record.stages.order_by("position"))
        wrong = list(filter(None, more))
        for stage in stages:
            named = "" if stage.name == trial.stage else f"In {stage.name}: "
            wrong += [named + text for text in self._wrong_with(stage, trial)]
        if wrong:
            return Finding(trial.stage, FAILED, f"{trial.what}. {' '.join(wrong)}")
        shown = [each for each in stages if trial.stage in ("", each.name)]
        ends = [self._ending(each, named=not trial.stage) for each in shown]
        return Finding(trial.stage, PASSED, f"{trial.what}. Ended {'; '.join(ends)}.")

    def _ending(self, stage: Stage, named: bool) -> str:
        made, state = self._made(stage), f"{stage.name} {stage.state}" if named else stage.state
        if any(clean[stage.name].writes for clean in self.clean):
            where = "at the proxy"
        else:
            where = "by its own outcomes, unseen by the proxy" if stage.provider else "committed"
        return f"{state}{' with a case' if stage.concern else ''}, {made} effect{'s' * (made != 1)} {where}"

    def _wrong_with(self, stage: Stage, trial: Trial) -> Iterator[str]:
        clean, made = self.clean[trial.sample][stage.name], self._made(stage)
        seen = self.wire.of(stage.operation_id, stage.name)
        writes = [each for each in seen if each.is_write]
        if made > max(clean.effects, 1):
            told = ", then ".join(str(each) for each in writes if each.took_effect)
            yield f"It had {made} effects, not {max(clean.effects, 1)}: {told or 'it ran again'}."
        elif stage.concern in (Concern.DUPLICATE, Concern.CONTRADICTION, Concern.MISMATCH):
            yield f"The provider's answers raised the concern {stage.concern!r}. {stage.last_error}"
        yield from _changed_on_resend(stage, writes)
        if _is_keyed(stage) and writes and self.wire.shares_its_key(writes[-1]):
            yield (
                f"Other work had the same key ({writes[-1].key}), so only the first takes effect. "
                "Use call.reference, or a samples function that makes each input new."
            )
        sends = self.ground.notes(operation_id=stage.operation_id, stage=stage.name, step="send")
        if stage.state == State.DONE and made < clean.effects:
            yield "It is recorded as done, though the provider never got the request."
        elif made < clean.effects and any(run["faults"] and "done" in run["kinds"] for run in sends):
            yield "It reported done, though the provider never got the request. Let the error rise."
        if stage.state in (State.MISSING, State.FAILED) and made >= max(clean.effects, 1):
            yield f"It is recorded as {stage.state}, though it had its effect. A redo would repeat it."
        elif stage.state in (State.MISSING, State.FAILED) or (
            stage.state == State.UNKNOWN and stage.facts.several_writes and made < clean.effects
        ):
            yield from _done_in_part(stage, writes)
        if not _is_keyed(stage) and any(
            each.step == "lookup" and each.repeats(write) for each in seen for write in writes[-1:]
        ):
            yield "Its lookup made the stage's own write again. A lookup may only read."
        outside = self.ground.notes(operation_id=stage.operation_id, stage=stage.name, step="call_out")
        for who, what in {each["who"]: each["what"] for each in outside}.items():
            yield f"{who} calls out inside a transaction ({what}), and would again after a rollback."
        lookups = self.ground.notes(operation_id=stage.operation_id, stage=stage.name, step="lookup")
        if blind := [run["faults"][0] for run in lookups if run["faults"] and "absent" in run["kinds"]]:
            met = "was answered 500" if blind[0] == "500" else "got no answer"
            yield f"Its lookup reported absent after a request that {met}. Let the error rise."
        if stage.facts.hook_failures:
            yield "Its on_change function raised."
        if stage.state in (State.READY, State.SENDING, State.ACCEPTED):
            yield f"It was left {stage.state}."
        elif stage.state in (State.UNKNOWN, State.MISSING, State.FAILED):
            if not Case.objects.open().filter(stage=stage).exists():
                yield f"It is {stage.state}, and no case was opened."
            elif stage.name != trial.stage and stage.state == State.FAILED:
                yield f"It failed, though it met no fault. {stage.last_error}"

    def check_the_books(self) -> Iterator[Finding]:
        """Each break is laid at the test after which it first showed."""
        if self.operation.checks:
            found = {each for check in self.operation.checks for each in islice(breaks_of(check), MAX_BREAKS)}
            new, self._breaks = sorted(found - self._breaks), self._breaks | found
            yield from (Finding("", FAILED, f"Its own check found a break. {each}") for each in new[:10])
            if not found:
                yield Finding("", PASSED, "Its own checks found no break.")


def _is_keyed(stage: Stage) -> bool:
    return bool(stage.definition and stage.definition.policy.dedupes_for)


def _done_in_part(stage: Stage, writes: list[proxy.Seen]) -> Iterator[str]:
    assert stage.definition is not None
    made = [each for each in writes if each.made_something and not (each.key and _is_keyed(stage))]
    if made and not stage.definition.replaceable:
        yield (
            f"It is recorded as {stage.state} after {made[0]}, which a redo would repeat. "
            "Give each effect a stage of its own."
        )


def _changed_on_resend(stage: Stage, writes: list[proxy.Seen]) -> Iterator[str]:
    """The engine sends again while in doubt only because the provider will know the request."""
    if not _is_keyed(stage):
        return
    last = list({each.attempt: each for each in writes}.values())
    if len(keys := list(dict.fromkeys(each.key for each in last))) > 1:
        yield f"It makes a fresh key for each attempt ({keys[0]}, then {keys[1]}). Use call.reference."
    elif len({(each.target, each.digest) for each in last}) > len({each.target for each in last}):
        yield "Its request differs from one attempt to the next, so a provider refuses the key or acts again."
