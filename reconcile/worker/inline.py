"""Running an operation in the calling process, through the same markers, leases and limits as a worker."""

import contextvars
import threading
from typing import Any

from reconcile import db, logs
from reconcile.core.definitions import OperationDefinition
from reconcile.core.states import REMOTE_LANES
from reconcile.db import clock, django_internals, transactions
from reconcile.engine import after_commit, claims, results, start
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.models import OperationRecord, Stage
from reconcile.worker.in_flight import OVERRUN
from reconcile.worker.perform import perform


def start_and_run(
    definition: OperationDefinition, key: Any, input: Any, tenant: Any, wait: float
) -> OperationRecord:
    transactions.refuse_open("run()")
    record = start.start(definition, start.Request(key, input, tenant))
    run_due(record.id, wait)
    record.refresh_from_db()
    return record


def run_due(operation_id: int, wait: float = 0) -> int:
    """Take every step of the operation that is due, or comes due within `wait` seconds in all.

    A stage that a worker has claimed first is waited for likewise. Returns how many steps it took.
    """
    transactions.refuse_open("An external stage")
    steps = 0
    while True:
        stages = Stage.objects.filter(operation_id=operation_id).exclude(lane__in=REMOTE_LANES)
        waits, before, now = [], steps, clock.now()
        for stage in stages.order_by("position"):
            if stage.due_at and stage.due_at > now:
                waits.append((stage.due_at - now).total_seconds())
                continue
            # Under a live lease a local stage holds the row, and claiming would time out on its lock.
            free = stage.due_at or (stage.leased_until and stage.leased_until <= now)
            claimed = _take_step(stage.id) if free else None
            if isinstance(claimed, ClaimedStep):
                steps += 1
            elif claimed is not None:
                waits.append(max(claimed, 0.005))
            elif stage.due_at or stage.leased_until:
                waits.append(0.02)
        if steps == before:
            if not waits or min(waits) > wait:
                return steps
            wait -= min(waits)
            clock.sleep(min(waits))


def _take_step(stage_id: int) -> ClaimedStep | float | None:
    """Returns what the claim gave."""
    with after_commit.deferred():
        claimed = claims.claim_stage(stage_id)
        if isinstance(claimed, ClaimedStep):
            report(within_deadline(claimed))
    return claimed


def within_deadline(claimed: ClaimedStep) -> StepResult:
    """It runs in a thread, so that the deadline holds against an SDK that hangs."""
    if claimed.definition.atomic or django_internals.is_in_atomic() or not clock.is_real():
        return perform(claimed)  # A test's transaction and clock are not to be shared with another thread.
    finished: list[StepResult] = []
    lock, abandoned = threading.Lock(), threading.Event()

    def work() -> None:
        result = perform(claimed)
        with lock:
            finished.append(result)
        if abandoned.is_set():
            report(result)
        db.disconnect()

    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    thread.start()
    thread.join(claimed.deadline + OVERRUN - clock.ticks())
    with lock:
        if not finished:
            abandoned.set()
        return finished[0] if finished else StepResult(claimed, healthy=False, overran=True)


def report(result: StepResult) -> None:
    for last_try in (False, True):
        try:
            return results.report(result)
        except Exception as error:
            # The marker stands, so the lease runs out and the stage is looked up.
            logs.failure("result_not_recorded", error, operation_id=result.operation_id)
            db.disconnect()
            if last_try:
                raise
