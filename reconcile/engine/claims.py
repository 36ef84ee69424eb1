"""Claiming a step: the permit, then the marker and the lease, all committed before any call."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from reconcile import conf
from reconcile.core.calls import Call
from reconcile.core.facts import PossibleSend
from reconcile.core.situation import Situation
from reconcile.core.states import HELD_LANES, Concern, Lane, Source, Step
from reconcile.core.transitions import Cause
from reconcile.db import clock
from reconcile.engine import accounts, listeners, on_change, rounds, subjects, undo_check
from reconcile.engine.account_claims import AccountClaims
from reconcile.engine.batch import EvidenceKind, StageBatch, locked_batch
from reconcile.engine.capacity import breaker, held
from reconcile.engine.capacity.limits import Capacity, ProviderLimits
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.capacity.threads import Threads
from reconcile.engine.due import Queue, handlers_by_provider
from reconcile.engine.redo import doubt_restored
from reconcile.engine.situations import calls_left
from reconcile.engine.steps import ClaimedStep
from reconcile.engine.timeouts import apply_timeouts
from reconcile.engine.unended_sends import worker_name
from reconcile.errors import ReconcileError
from reconcile.models import Stage
from reconcile.models.controls import BaseGate


def prepare() -> None:
    """Call this before each transaction that may claim."""
    if not listeners.observers:
        raise ReconcileError(
            "No listener is installed, so unknown work would get no case. Run django.setup()."
        )
    for check in listeners.before_claims:
        check()


def claim_from(
    batch: StageBatch, queue: Queue, limits: ProviderLimits, pauses: Pauses, allowed: Capacity
) -> list[ClaimedStep]:
    """Up to the capacity: first what this transaction has itself made due, then what is waiting."""
    claimer = Claimer(batch, limits, pauses, queue.lane, worker_name(), allowed.probe)
    claimed: list[ClaimedStep] = []
    if allowed.probe:
        claimed = claimer.claim(_lock_probe(batch, queue, limits.rows[queue.provider], pauses), 1)
    at_hand = queue.admit(stage for stage in batch.changed_stages() if stage.handler in queue.handlers)
    claimed += claimer.claim(at_hand, allowed.count - len(claimed))
    if (room := allowed.count - len(claimed)) > 0:
        claimed += claimer.claim(queue.lock_next(batch, pauses, room), room)
    return claimed


def claim_by_account(
    batch: StageBatch,
    queue: Queue,
    limits: ProviderLimits,
    pauses: Pauses,
    allowed: Capacity,
    threads: Threads,
) -> list[ClaimedStep]:
    """Like `claim_from`, for a provider that has `accounts`."""

    def claim(stages: list[Stage], room: int, probe: bool) -> list[ClaimedStep]:
        claimer = Claimer(batch, limits, pauses, queue.lane, worker_name(), probe or allowed.probe)
        return claimer.claim(queue.admit(stage for stage in stages if stage.handler in queue.handlers), room)

    by_account = AccountClaims(batch, limits, pauses, queue.lane, claim, threads)
    at_hand = [stage for stage in batch.changed_stages() if stage.handler in queue.handlers]
    sources: list[Callable[[int], list[ClaimedStep]]] = [
        lambda room: by_account.from_due(queue.lock_next(batch, pauses, room), room),
        lambda room: by_account.from_held(queue.provider, room),
    ]
    queue.held_goes_first = not queue.held_goes_first  # So that neither can starve the other.
    claimed = by_account.from_due(at_hand, allowed.count)
    for source in reversed(sources) if queue.held_goes_first else sources:
        if (room := allowed.count - len(claimed)) > 0:
            claimed += source(room)
    if by_account.has_held:
        queue.held_at = batch.ticks
    return claimed


def release_for_services(provider: str, lane: str, count: int) -> None:
    """Put some held work back where a service that polls will find it."""
    if held.keys_to_release(provider, Lane.REMOTE, clock.time_now(), 1):
        with locked_batch(worker=True) as batch:
            limits = ProviderLimits([provider], lane, (), wait=False)
            AccountClaims(batch, limits, Pauses.load(), Lane.REMOTE, lambda *_: []).from_held(provider, count)
            limits.save()


def claim_stage(
    stage_id: int, *, step: str = "", remote: bool = False, worker: str = "", skip_on_change: bool = False
) -> ClaimedStep | float | None:
    """Claim one stage's next step in a transaction of its own, under the same limits as a worker.

    Returns the step; or the seconds until it is worth asking again; or None if there is no such step.
    """
    prepare()
    with locked_batch(worker=True, skip_on_change=skip_on_change) as batch:
        stage = next(iter(batch.lock_stages([stage_id])), None)
        if stage is None or stage.handler not in handlers_by_provider().get(stage.provider, ()):
            return None
        # Deciding it again would close its case though it may not be taken, and the sweep would open another.
        only_waits = stage.due_at and not (stage.review_at and stage.review_at <= batch.now)
        is_held = stage.lane in HELD_LANES.values()  # Only deciding it puts it back in its lane.
        if is_held or not (only_waits and stage.concern in (Concern.NO_WORKER, Concern.STALLED)):
            apply_timeouts(batch, stage)
        if stage.due_at is None or (step and stage.step != step) or remote != (stage.lane == Lane.REMOTE):
            return None
        pauses = Pauses.load()
        if (pause := pauses.holding(stage)) and pause.scope != pause.Scope.ACCOUNT:
            return conf.options().poll_interval
        if stage.due_at > batch.now:
            return (stage.due_at - batch.now).total_seconds()
        limits = ProviderLimits([stage.provider, stage.gate_key], stage.operation.lane, (), wait=True)
        batch.read_clock()
        allowed = limits.capacity(stage.provider, 1, batch.time)
        if allowed.count and stage.tenant_account is not None:
            by_account = AccountClaims(batch, limits, pauses, stage.lane, lambda *_: [])
            of_account = by_account.capacity(stage.gate_key, 1)
            allowed = replace(of_account, probe=allowed.probe or of_account.probe)
            if not allowed.count:
                by_account.hold({stage.gate_key: [stage]})
        claimer = Claimer(batch, limits, pauses, stage.lane, worker or worker_name(), allowed.probe, step)
        claimed = claimer.claim([stage], allowed.count)
        limits.save()
        return claimed[0] if claimed else allowed.again_in


def _lock_probe(batch: StageBatch, queue: Queue, gate: BaseGate, pauses: Pauses) -> list[Stage]:
    """The best stage with which an open breaker can probe, or none if no step of the best kind is due."""
    step = breaker.probe_step(gate)
    if gate.key_refused_at and step == Step.SEND:
        # One tenant or one endpoint may be all that is refused, and its backlog must not hold the others.
        return queue.lock_other_send(batch, pauses, gate.refused_stage)
    return queue.lock_next(batch, pauses, 1, step)


def _is_a_repeat(batch: StageBatch, stage: Stage) -> bool:
    has_history = len(stage.facts.sends) > 1 or stage.facts.adopted or stage.facts.restored
    return bool(has_history) and batch.situation(stage).is_a_repeat


def _id_may_be_of_another_try(stage: Situation) -> bool:
    return bool(stage.failed_effects) and not stage.standing and stage.has_unexplained_send


class Claimer:
    """Claims stages that a batch holds. With `step`, it claims only steps of that kind."""

    def __init__(
        self,
        batch: StageBatch,
        limits: ProviderLimits,
        pauses: Pauses,
        lane: str,
        worker: str,
        probe: bool,
        step: str = "",
    ) -> None:
        self.batch, self.limits, self.pauses = batch, limits, pauses
        self.lane, self.worker, self.probe, self.step = lane, worker[:100], probe, step

    def claim(self, candidates: Iterable[Stage], room: int) -> list[ClaimedStep]:
        stages = [stage for stage in candidates if self._is_due(stage)][: max(room, 0)]
        # Decided afresh: a key's window, an expiry and an approval are all checked when sending.
        rounds.check_again(self.batch, [stage for stage in stages if stage.facts.grant])
        claimed = []
        for stage in stages:
            if subjects.was_replaced(stage, self.batch.stages_of[stage.operation_id].values()):
                self.batch.edit(stage).rounds_replaced = stage.facts.round + 1
                self.batch.add_evidence(stage, EvidenceKind.LATER_WORK, Source.ENGINE)
            apply_timeouts(self.batch, stage)
            if stage.is_undo and stage.step == Step.SEND:
                undo_check.check(self.batch, stage)
            backup_at = self.pauses.unchecked_backup(stage)
            if backup_at is not None and (stage.step == Step.SEND or stage.facts.look_now):
                doubt_restored(self.batch, stage, backup_at)
            if self._is_due(stage):
                claimed.append(self._begin(stage))
        return claimed

    def _is_due(self, stage: Stage) -> bool:
        if not stage.is_due(self.batch.now) or stage.lane != self.lane:
            return False
        return self.step in ("", stage.step) and not self.pauses.holding(stage)

    def _begin(self, stage: Stage) -> ClaimedStep:
        batch, definition, step, record = self.batch, stage.definition, stage.step, stage.operation
        assert definition is not None
        facts, siblings = batch.edit(stage), batch.stages_of[stage.operation_id]
        span = min(definition.policy.deadline, conf.options().max_run_time)
        slot = self.limits.take(definition.provider, stage.tenant_account, batch.time, span)
        by_a_person = facts.grant is not None or facts.look_now
        budget = definition.provider.max_requests if definition.provider else 0
        if not by_a_person:
            budget = min(budget, calls_left(stage, siblings))

        next_reference, hides_id, allowed_keys = "", False, None
        if step == Step.SEND:
            self._mark(stage, slot + span)
            allowed_keys = tuple(facts.own_keys or [""]) if _is_a_repeat(batch, stage) else None
        else:
            next_reference = rounds.forgotten_reference(stage) if facts.restored else ""
            hides_id = _id_may_be_of_another_try(batch.situation(stage))
            facts.looked_at, facts.looking_until = batch.time, slot + span + conf.options().lease_grace
            facts.lookups += not by_a_person
            facts.lookup_overtaken = False
        batch.advance(stage, Cause.MARKER)
        call = Call(
            **on_change.work_of(stage, siblings),
            attempt=len(facts.sends),
            redo=facts.round > 0,
            started_at=0 if record.adopted or facts.restored else record.created_at.timestamp(),
        )
        if hides_id:
            call = call.asking_for(call.reference)
        local_slot = batch.ticks + slot - batch.time
        return ClaimedStep(
            stage.id,
            step,
            definition,
            call,
            lane=record.lane,
            began=batch.time,
            lease=facts.looking_until,
            slot=local_slot,
            deadline=local_slot + span,
            max_requests=budget,
            probe=self.probe,
            next_reference=next_reference,
            failed_references=rounds.failed_references(stage) if step == Step.LOOKUP and by_a_person else (),
            by_reference=hides_id or not (stage.provider_ref or stage.result),
            allowed_keys=allowed_keys,
            trace=record.trace,
            account_id=stage.tenant_account,
            address=facts.address,
            may_have_moved=bool(facts.restored) and not accounts.has_arrived(stage),
        )

    def _mark(self, stage: Stage, until: float) -> None:
        batch, facts = self.batch, stage.facts
        assert stage.definition is not None
        token = rounds.open_round(batch, stage) if facts.grant else ""
        keyed = stage.definition.policy.dedupes_for is not None
        facts.sends.append(PossibleSend(batch.time, until, round=facts.round, keyed=keyed))
        facts.lookups = 0
        batch.attempts.append(
            {
                "stage_id": stage.id,
                "number": len(facts.sends),
                "reference": stage.reference,
                "started_at": clock.as_datetime(batch.time),
                "worker": self.worker,
                "grant": token,
            }
        )
