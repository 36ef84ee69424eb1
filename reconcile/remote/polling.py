"""Finding the next step for a service that polls."""

import hashlib
from collections import defaultdict
from collections.abc import Collection

from reconcile import conf
from reconcile.core import registry
from reconcile.core.states import HELD_LANES, Lane, Step
from reconcile.db import clock
from reconcile.engine import claims
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.due import Queue, handlers_by_provider
from reconcile.models import Stage
from reconcile.models.api import Token
from reconcile.remote.steps import Claimed, claim
from reconcile.worker import heartbeat

CANDIDATES = 8  # Other services are polling too, and may take the first few stages.

_beat_at: dict[str, float] = {}


def claim_next(
    token: Token, operations: Collection[str], stages: Collection[str], steps: Collection[str]
) -> Claimed | float:
    """The step that has waited longest, interactive work first; or the seconds until it is worth asking."""
    pauses, waits = Pauses.load(), [conf.options().poll_interval]
    queues = _queues(token, operations, stages)
    _show_presence(token, [handler for queue in queues.values() for handler in queue.handlers], steps)
    for (lane, provider), queue in queues.items():
        if queue.has_accounts and not pauses.of_provider(provider):
            claims.release_for_services(provider, lane, CANDIDATES)
    now, only = clock.now(), {"step": list(steps) or None, "tenant": token.tenants}
    due = [
        (lane == Lane.BULK, found, queue.has_accounts)
        for (lane, provider), queue in queues.items()
        if not pauses.of_provider(provider) and (found := queue.peek(pauses, now, CANDIDATES, **only))
    ]
    for _, found, has_accounts in sorted(due):
        for _, stage_id, step in found:
            claimed = claim(token, stage_id, step)
            if isinstance(claimed, Claimed):
                return claimed
            if claimed is not None and not (has_accounts and _is_held(stage_id)):
                # The provider's limits hold back the rest of this queue as well.
                waits.append(claimed)
                break
        else:
            waits.append(0)
    return min(waits)


def _is_held(stage_id: int) -> bool:
    return Stage.objects.filter(id=stage_id, lane=HELD_LANES[Lane.REMOTE]).exists()


def _queues(
    token: Token, operations: Collection[str], stages: Collection[str]
) -> dict[tuple[str, str], Queue]:
    """The queues that this poll may take from, keyed by the operation's lane and the provider."""
    found = defaultdict(list)
    for provider, handlers in handlers_by_provider().items():
        for handler in handlers:
            stage = registry.handlers[handler]
            name = stage.operation.name
            asked = (not operations or name in operations) and (not stages or stage.name in stages)
            if stage.remote and asked and (token.operations is None or name in token.operations):
                found[stage.operation.lane, provider].append(handler)
    return {key: Queue(Lane.REMOTE, key[1], handlers) for key, handlers in found.items()}


def _show_presence(token: Token, handlers: list[str], steps: Collection[str]) -> None:
    """Counts the service as a worker, so that what it polls for in full gets no case for lack of one."""
    served = [handler for handler in handlers if not steps or _remote_steps(handler) <= set(steps)]
    if not served or token.tenants is not None:
        return
    name = f"{token} {token.id}.{hashlib.sha256(' '.join(served).encode()).hexdigest()[:8]}"
    if abs(clock.ticks() - _beat_at.get(name, float("-inf"))) >= heartbeat.BEAT_EVERY:
        heartbeat.beat(Lane.REMOTE, alive_for=conf.options().no_worker_after, name=name, handlers=served)
        _beat_at[name] = clock.ticks()


def _remote_steps(handler: str) -> set[str]:
    return {Step.LOOKUP if role == "lookup" else Step.SEND for role in registry.handlers[handler].remote}
