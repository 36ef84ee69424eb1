"""One operation under drill: starting its samples, running workers, and counting effects."""

import json
import secrets
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from django.db import transaction

from reconcile import Operation
from reconcile.core.definitions import StageDefinition
from reconcile.core.states import Concern, State
from reconcile.engine import redo
from reconcile.errors import ReconcileError
from reconcile.models import OperationRecord, Stage
from reconcile.testing.drills import worker
from reconcile.testing.drills.instrumentation import Faults
from reconcile.testing.drills.processes import KILLED, ForkServer, Stuck
from reconcile.testing.drills.proxy import DrillProxy, count_effects
from reconcile.testing.drills.results import NotApplicable
from reconcile.testing.samples import Sample, samples_of

LONGEST_LAG = 120.0


class SampleFailed(ReconcileError):
    pass


@dataclass
class Journal:
    """What the workers have written down about each function that they ran."""

    path: Path
    _entries: list[dict[str, Any]] = field(default_factory=list)

    def entries(self, **having: Any) -> list[dict[str, Any]]:
        self._entries += map(json.loads, self.path.read_bytes().split(b"\n")[len(self._entries) : -1])
        return [entry for entry in self._entries if having.items() <= entry.items()]

    def runs(self, stage: Stage, step: str) -> list[dict[str, Any]]:
        return self.entries(operation_id=stage.operation_id, stage=stage.name, step=step)


@dataclass
class Trial:
    """One record, and the faults that one of its stages meets."""

    what: str
    sample: int
    record: OperationRecord
    stage: str = ""
    faults: Faults = field(default_factory=Faults)


@dataclass
class Baseline:
    """What a stage did for one sample when it met no fault."""

    ran: bool
    writes: int
    effects: int


@dataclass
class Harness:
    operation: Operation
    processes: ForkServer
    proxy: DrillProxy
    journal: Journal
    log: Path
    baselines: list[dict[str, Baseline]] = field(default_factory=list)  # For each sample, by stage.
    reported_breaks: set[str] = field(default_factory=set)  # From the operation's own checks.

    def __post_init__(self) -> None:
        if not callable(self.operation.samples):
            # Every trial would have the same subject, and a doubt in one must not block the next.
            self.operation.subject = ""

    def rehearse(self) -> None:
        """Every sample must go through when nothing is wrong. That shows what one effect looks like."""
        if not (samples := samples_of(self.operation)):
            raise NotApplicable("Its samples hold no input.")
        records = [self._start(_with_key(sample)) for sample in samples]
        self.work()
        for number, record in enumerate(records, 1):
            self.baselines.append({})
            for stage in record.stages.order_by("position"):
                if stage.state not in (State.DONE, State.WAITING) and stage.concern != Concern.OVERDUE:
                    ended = f"{stage.name} of sample {number} ended {stage.state}"
                    raise SampleFailed(f"With no fault at all, {ended}. {stage.last_error}")
                attempts = len(stage.facts.sends)
                writes = [seen for seen in self.proxy.of(stage) if seen.is_write and seen.attempt == attempts]
                self.baselines[-1][stage.name] = Baseline(attempts > 0, len(writes), count_effects(writes))

    def sample(self, index: int) -> Sample:
        return _with_key(samples_of(self.operation)[index])

    def _start(self, sample: Sample, lane: str | None = None) -> OperationRecord:
        record = self.operation.start(sample.key, sample.input, sample.tenant, lane=lane)
        if not record.created:  # type: ignore[attr-defined]
            raise SampleFailed(f"A sample's key must be new each time, and {sample.key!r} came twice.")
        return record

    def sample_for(self, stage: StageDefinition) -> int:
        """The index of the first sample that takes the stage to its provider, or else that runs it."""
        reach = [(stages[stage.name].writes > 0, stages[stage.name].ran) for stages in self.baselines]
        return reach.index(max(reach))

    def baseline(self, stage: StageDefinition) -> Baseline:
        return self.baselines[self.sample_for(stage)][stage.name]

    def why_unseen(self, stage: StageDefinition) -> str:
        """Why the proxy's count may not be all that the stage did, or ""."""
        own = {"operation": self.operation.name, "version": self.operation.version, "stage": stage.name}
        if found := self.journal.entries(step="unseen", **own):
            return f"The proxy did not carry {found[0]['what']}, so a repeat there would go unnoticed."
        if stage.provider and self.baseline(stage).ran and not self.baseline(stage).writes:
            return "No write of it passed the proxy, so its effects were counted from what it returned."
        return ""

    def trial(
        self, what: str, stage: StageDefinition, send: str = "", lookup: str = "", lane: str | None = None
    ) -> Trial:
        index = self.sample_for(stage)
        with transaction.atomic():
            record = self._start(self.sample(index), lane)
        return Trial(what, index, record, stage.name, Faults(send, lookup, self.baseline(stage).writes))

    def work(self, *trials: Trial, to_rest: bool = True) -> bool:
        """Runs a worker with these trials' faults. Returns True if it was killed."""
        plan = {(trial.record.id, trial.stage): trial.faults for trial in trials}
        return self.wait_for(self.processes.start(worker.work, plan, to_rest))

    def wait_for(self, pid: int) -> bool:
        """Waits for a worker to end. Returns True if it was killed."""
        status = self.processes.wait(pid)
        if status not in (0, KILLED):
            last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise Stuck(f"A worker ended with status {status}: {last}")
        return status == KILLED

    def settle(self, *trials: Trial) -> None:
        """Runs the trials to rest, and looks again for any effect that was made but not found."""
        self.work(*trials)
        unfound = [
            stage
            for trial in trials
            for stage in trial.record.stages.filter(state__in=[State.MISSING, State.UNKNOWN])
            if stage.facts.absent_at and self.effects(stage)
        ]
        if unfound:
            self.look_again(unfound, *trials)

    def look_again(self, stages: list[Stage], *trials: Trial) -> None:
        """The drill's clock skips ahead and the provider's does not, so its lag is waited out first."""
        lags = [stage.definition.policy.lookup_lag or 0 for stage in stages if stage.definition]
        time.sleep(min(max(lags), LONGEST_LAG))
        redo.look_up_now([stage.id for stage in stages])
        self.work(*trials)

    def effects(self, stage: Stage) -> int:
        """Counted at the proxy, or from what the function returned if its calls do not pass there."""
        assert stage.definition is not None
        if not stage.provider:
            return stage.evidence.filter(source="reply", kind="done").count()
        requests = self.proxy.of(stage)
        if any(seen.is_write for seen in requests):
            return count_effects(requests)
        sends = [run for run in self.journal.runs(stage, "send") if {"done", "accepted"} & set(run["kinds"])]
        if stage.definition.policy.dedupes_for and sends:
            return max(len({provider_ref for run in sends for provider_ref in run["ids"]}), 1)
        return len(sends)


def _with_key(sample: Sample) -> Sample:
    """The test provider remembers earlier drills, so no key is used twice."""
    return replace(sample, key=sample.key or f"drill-{secrets.token_hex(10)}")
