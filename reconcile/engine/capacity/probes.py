"""Choosing the work with which an open breaker probes its provider."""

from reconcile.core.states import Step
from reconcile.engine.batch import StageBatch
from reconcile.engine.capacity import breaker
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.due import Queue
from reconcile.models import Gate, Stage


def lock_next(batch: StageBatch, queue: Queue, gate: Gate, pauses: Pauses) -> list[Stage]:
    """The best stage to probe with, or none if no step of the best kind is due."""
    step = breaker.probe_step(gate)
    if gate.key_refused_at and step == Step.SEND:
        # One tenant or one endpoint may be all that is refused, and its backlog must not hold the others.
        return queue.lock_other_send(batch, pauses, gate.refused_stage)
    return queue.lock_next(batch, pauses, 1, step)
