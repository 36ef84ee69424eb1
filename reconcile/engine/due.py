"""Finding work: what is due, which tenant's turn it is, and when to look again."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from reconcile import conf, db
from reconcile.core import registry
from reconcile.core.facts import FORMAT
from reconcile.db import clock, django_internals, queries
from reconcile.engine.batch import StageBatch
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.suspects import Suspects, is_suspect
from reconcile.models import OperationRecord, Stage


def handlers_by_provider() -> dict[str, list[str]]:
    """What this process may run. Outside production that leaves out any provider with a live key."""
    found = defaultdict(list)
    for handler, stage in registry.handlers.items():
        if conf.options().production or not (stage.provider and stage.provider.live):
            found[stage.provider_name].append(handler)
    return dict(found)


@dataclass
class Queue:
    """One provider's work in one lane, as one worker sees it."""

    lane: str
    provider: str
    handlers: list[str]
    suspects: Suspects | None = None
    passed_on_at: float = -math.inf  # When it last passed a suspect on, in local ticks.
    held_at: float = -math.inf  # Likewise, when it last held or released an account's work.
    held_goes_first: bool = False
    has_backlog: bool = False
    last_tenant: str | None = None
    claims: int = 0

    @property
    def has_accounts(self) -> bool:
        return bool(getattr(registry.providers.get(self.provider), "accounts", None))

    def values(self, pauses: Pauses, skipped: Iterable[int] = ()) -> dict[str, Any]:
        """What every query about this queue is given."""
        skipped = [*skipped, *(self.suspects.passed_on if self.suspects else ())]
        ours = {"handlers": self.handlers, "format": FORMAT, "skipped": skipped}
        return {"lane": self.lane, "provider": self.provider, **ours, **pauses.query_values}

    def admit(self, stages: Iterable[Stage]) -> list[Stage]:
        """The stages that this process may claim. Suspects are passed on instead."""
        admitted = []
        for stage in stages:
            suspect = False
            with suppress(Exception):  # Facts that cannot be read are dealt with when they are claimed.
                suspect = self.suspects is not None and is_suspect(stage)
            if not suspect:
                admitted.append(stage)
            elif self.suspects and stage.due_at and stage.lane == self.lane:
                self.suspects.pass_on(stage.id)
                self.passed_on_at = clock.ticks()
        return admitted

    def peek(
        self,
        pauses: Pauses,
        now: datetime,
        count: int,
        step: Sequence[str] | None = None,
        tenant: Sequence[str] | None = None,
    ) -> list[tuple[Any, int, str]]:
        """The time, id and step of the first stages, among these steps and tenants. It takes no lock."""
        values: dict[str, Any] = self.values(pauses) | {"any_step": step is None, "steps": step or ()}
        values |= {"any_tenant": tenant is None, "tenants": tenant or ()}
        return queries.rows(*queries.bind(queries.PEEK, now=now, count=count, **values))

    def lock_unflagged(self, batch: StageBatch, pauses: Pauses, late: datetime, count: int) -> list[Stage]:
        """Stages that were due by `late` and have no concern yet."""
        return _lock(batch, queries.DUE_UNFLAGGED, now=late, count=count, **self.values(pauses))

    def lock_next(self, batch: StageBatch, pauses: Pauses, count: int, step: str = "") -> list[Stage]:
        """Lock and load the operations of up to `count` due stages."""
        if step:
            return self.admit(self._lock(batch, pauses, queries.OLDEST_DUE_OF_STEP, count=count, step=step))
        self.claims += 1
        # Every other claim goes round the tenants, so that the oldest backlog cannot starve the rest.
        found = self._lock_by_tenant(batch, pauses, count) if self.has_backlog and self.claims % 2 else []
        if len(found) < count:
            oldest = self._lock(batch, pauses, queries.OLDEST_DUE, count=count)
            found = list(dict.fromkeys(found + oldest))[:count]
        self.has_backlog = len(found) == count
        return self.admit(found)

    def _lock_by_tenant(self, batch: StageBatch, pauses: Pauses, count: int) -> list[Stage]:
        found: list[Stage] = []
        if (tenant := self.last_tenant) is not None:
            found = self._lock(batch, pauses, queries.DUE_OF_NEXT_TENANTS, count=count, tenant=tenant)
        found = found or self._lock(batch, pauses, queries.DUE_OF_FIRST_TENANTS, count=count)
        self.last_tenant = found[-1].tenant if found else None
        return found

    def lock_other_send(self, batch: StageBatch, pauses: Pauses, stage_id: int) -> list[Stage]:
        """Like `lock_next`, for one send of the tenant and handler whose turn comes after this stage's."""
        found = self._lock(batch, pauses, queries.SEND_AFTER_STAGE, stage_id=stage_id)
        return self.admit(found or self._lock(batch, pauses, queries.FIRST_SEND))

    def _lock(self, batch: StageBatch, pauses: Pauses, query: str, **values: Any) -> list[Stage]:
        # The batch has not yet written its changes to these, so the database may still show them as due.
        changed = [stage.id for stage in batch.changed_stages() if stage.provider == self.provider]
        return _lock(batch, query, now=batch.now, **values, **self.values(pauses, changed))


def _lock(batch: StageBatch, query: str, **values: Any) -> list[Stage]:
    found: list[Any] = queries.instances(OperationRecord, query, lock="skip", **values)
    batch.hold(found)
    return [batch.stages[record.due_stage] for record in found if record.due_stage in batch.stages]


def lock_timed_out(batch: StageBatch, count: int, skipped: Collection[int] = ()) -> list[Stage]:
    """Stages whose lease has run out, or that time has changed in another way."""
    values: dict[str, Any] = {"now": batch.now, "count": count, **_every_handler(skipped)}
    return [stage for query in queries.TIMED_OUT for stage in _lock(batch, query, **values)]


def _every_handler(skipped: Collection[int] = ()) -> dict[str, Any]:
    return {"handlers": registry.handlers, "format": FORMAT, "skipped": skipped}


@dataclass
class Poll:
    """Seconds until each provider's next step and until the next timeout, where there is one."""

    due_in: dict[str, float]
    timeout_in: float | None
    pauses_signature: tuple[int, int]
    release_in: float = math.inf  # Until some account's limits let held work go.


def poll(queues: Iterable[Queue], pauses: Pauses) -> Poll:
    """One query, which is all that an idle worker makes."""
    queues = [queue for queue in queues if not pauses.of_provider(queue.provider)]
    next_due = queries.NEXT_UNPAUSED_DUE if pauses.query_values else queries.NEXT_DUE
    by_account = [queue for queue in queues if queue.has_accounts]
    time, pause_count, last_pause, *moments = queries.one_value_each(
        [
            *((sql, []) for sql in (db.dialect().NOW, *queries.PAUSES_SIGNATURE)),
            *(queries.bind(query, **_every_handler()) for query in queries.NEXT_TIMEOUTS),
            *(queries.bind(next_due, **queue.values(pauses)) for queue in queues),
            *(
                queries.bind(queries.NEXT_RELEASE[queue.lane], provider=queue.provider)
                for queue in by_account
            ),
        ]
    )
    time = clock.time_now(time)
    moments, releases = moments[: 2 + len(queues)], moments[2 + len(queues) :]
    lease, other, *due = [django_internals.as_timestamp(at) - time if at else None for at in moments]
    due_in = {queue.provider: wait for queue, wait in zip(queues, due, strict=True) if wait is not None}
    for queue, at in zip(by_account, releases, strict=True):
        if at is not None:
            due_in[queue.provider] = min(due_in.get(queue.provider, math.inf), at - time)
    return Poll(
        due_in,
        min((wait for wait in (lease, other) if wait is not None), default=None),
        (pause_count, last_pause),
        min((at - time for at in releases if at is not None), default=math.inf),
    )
