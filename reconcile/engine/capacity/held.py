"""Holding the due work of accounts that may not be called now, and releasing it.

Held stages are in a lane of their own, so the search for other accounts' work never reads them. Their
account's gate says when to ask about them again. Both change only while that gate is locked, so no held
stage is forgotten. Any other change to a stage releases it too, and it is held again when it is next met.
"""

from collections import Counter
from functools import reduce
from operator import or_

from django.db.models import Q

from reconcile import conf
from reconcile.core.states import HELD_LANES, Lane, Step
from reconcile.db import clock, queries
from reconcile.engine.batch import StageBatch, locked_batch
from reconcile.models import AccountGate, OperationRecord, Stage

CHUNK = 1000
GATES_AT_ONCE = 100


def hold(batch: StageBatch, lane: str, met: list[Stage]) -> None:
    """Hold these stages. Of a tenant that has several, the rest of the backlog is held with them."""
    ids = {stage.id for stage in met}
    counts = Counter((stage.provider, stage.account, stage.tenant) for stage in met)
    for provider, account, tenant in [whose for whose, count in counts.items() if count > 1 or len(met) == 1]:
        values = {"lane": lane, "provider": provider, "account": account, "tenant": tenant}
        query = queries.bind(queries.DUE_OF_ACCOUNT, lock="skip", now=batch.now, count=CHUNK, **values)
        # The batch may have changed those that it holds, and the database would not yet show it.
        ids.update(stage_id for (stage_id,) in queries.rows(*query) if stage_id not in batch.stages)
    Stage.objects.filter(id__in=ids).update(lane=HELD_LANES[lane])
    for stage in met:
        stage.lane = HELD_LANES[lane]


def keys_to_release(provider: str, lane: str, time: float, count: int) -> list[str]:
    query = queries.bind(queries.TO_RELEASE[lane], provider=provider, time=time, count=count)
    return [key for (key,) in queries.rows(*query)]


def release(batch: StageBatch, gate: AccountGate, lane: str, count: int, step: str = "") -> list[Stage]:
    """Lock some held stages and put them back in their lane: lookups first, unless `step` is a send."""
    values = {"provider": gate.provider, "account": gate.account, "lane": HELD_LANES[lane]}
    found: list[OperationRecord] = []
    for first_step in dict.fromkeys([step or Step.LOOKUP, Step.LOOKUP]):
        found = found or queries.instances(
            OperationRecord, queries.HELD, lock="skip", count=count, first_step=str(first_step), **values
        )
    batch.hold(found)
    stages = [batch.stages[record.due_stage] for record in found]  # type: ignore[attr-defined]
    Stage.objects.filter(id__in=[stage.id for stage in stages]).update(lane=lane)
    for stage in stages:
        if stage.lane == HELD_LANES[lane]:  # Otherwise the batch has just decided it afresh.
            stage.lane = lane
    return stages


def release_unserved() -> bool:
    """A sweep task. Work that no worker has come to release goes back to its lane, and so gets its case."""
    late = clock.time_now() - conf.options().no_worker_after
    overdue = AccountGate.objects.filter(reduce(or_, (Q(**{f"{lane}_at__lt": late}) for lane in Lane)))
    if not overdue.exists():
        return False
    with locked_batch(worker=True) as batch:
        for gate in overdue.select_for_update(no_key=True, skip_locked=True)[:GATES_AT_ONCE]:
            for lane in Lane:
                if (at := gate.release_at(lane)) is not None and at < late and len(batch.stages) < CHUNK:
                    release(batch, gate, lane.value, CHUNK)
                    gate.set_release(lane, at if has_any(gate, lane) else None)
            gate.save()
        return bool(batch.stages)


def has_any(gate: AccountGate, lane: str) -> bool:
    values = {"provider": gate.provider, "account": gate.account, "lane": HELD_LANES[lane]}
    return bool(queries.rows(*queries.bind(queries.ANY_HELD, first_step=Step.LOOKUP.value, **values)))
