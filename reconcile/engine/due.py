"""The queries that find work: what is due, whose turn it is, and when to look again."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import connection
from django.utils import timezone

from reconcile import conf
from reconcile.core import registry
from reconcile.core.facts import FORMAT
from reconcile.db import bulk, clock
from reconcile.engine.batch import StageBatch
from reconcile.engine.capacity.pauses import Pauses
from reconcile.engine.suspects import Suspects, is_suspect
from reconcile.models import OperationRecord, Stage

_JOIN = "reconcile_stage s JOIN reconcile_operation o ON o.id = s.operation_id"
_SELECT = f"SELECT o.*, s.id AS due_stage FROM {_JOIN}"
_READABLE = f"s.format <= {FORMAT}"  # What a later release has written is left for that release.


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
    backlog: bool = False
    tenant: str | None = None  # Whose turn it was last.
    turns: int = 0

    def where(self, pauses: Pauses) -> tuple[str, list[Any]]:
        paused, values = pauses.filter()
        sql = f"s.lane = %s AND s.provider = %s AND s.handler IN ({bulk.marks(self.handlers)}){paused}"
        others, ids = _without(self.suspects.passed_on if self.suspects else ())
        return f"{sql} AND {_READABLE}{others}", [self.lane, self.provider, *self.handlers, *values, *ids]

    def admit(self, stages: Iterable[Stage]) -> list[Stage]:
        """Those that this process may claim. Suspects are passed on instead."""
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

    def _due(
        self, select: str, pauses: Pauses, now: datetime, count: int, ending: str, more: Sequence[Any]
    ) -> tuple[str, list[Any]]:
        """The one query for due work. `ending` has any further conditions, and the order."""
        where, values = self.where(pauses)
        return f"{select} WHERE {where} AND s.due_at <= %s{ending} LIMIT %s", [
            *values,
            bulk.moment(now),
            *more,
            count,
        ]

    def peek(
        self, pauses: Pauses, now: datetime, count: int, **only: Sequence[str] | None
    ) -> list[tuple[Any, int, str]]:
        """The time, id and step of the stages that are first, with no lock. `only` narrows it by column."""
        chosen = {column: values for column, values in only.items() if values is not None}
        tests = "".join(
            f" AND s.{column} IN ({bulk.marks(values) or 'NULL'})" for column, values in chosen.items()
        )
        more = [value for values in chosen.values() for value in values]
        select = f"SELECT s.due_at, s.id, s.step FROM {_JOIN}"
        with connection.cursor() as cursor:
            cursor.execute(*self._due(select, pauses, now, count, f"{tests} ORDER BY s.due_at", more))
            return cursor.fetchall()

    def lock_unflagged(self, batch: StageBatch, pauses: Pauses, late: datetime, count: int) -> list[int]:
        """Stages that were due by `late` and have no concern yet."""
        ending = " AND s.concern = '' AND s.changed_at <= %s ORDER BY s.due_at"
        return _hold(batch, *self._due(_SELECT, pauses, late, count, ending, [bulk.moment(late)]))

    def lock_next(self, batch: StageBatch, pauses: Pauses, count: int, step: str = "") -> list[int]:
        """Lock and load the operations of up to `count` due stages. Returns the stages' ids."""
        found = [batch.stages[each] for each in self._lock_in_turn(batch, pauses, count, step)]
        return [stage.id for stage in self.admit(found)]

    def _lock_in_turn(self, batch: StageBatch, pauses: Pauses, count: int, step: str) -> list[int]:
        if step:
            return self._lock(batch, pauses, count, " AND s.step = %s ORDER BY s.due_at", step)
        self.turns += 1
        found: list[int] = []
        if self.backlog and self.turns % 2:
            # Every other claim goes round the tenants, so that the oldest backlog cannot starve the rest.
            by_turn = " ORDER BY s.tenant, s.due_at"
            if self.tenant is not None:
                found = self._lock(batch, pauses, count, f" AND s.tenant > %s{by_turn}", self.tenant)
            found = found or self._lock(batch, pauses, count, by_turn)
            self.tenant = batch.stages[found[-1]].tenant if found else None
        if len(found) < count:
            found = list(dict.fromkeys(found + self._lock(batch, pauses, count, " ORDER BY s.due_at")))[
                :count
            ]
        self.backlog = len(found) == count
        return found

    def lock_other_send(self, batch: StageBatch, pauses: Pauses, stage_id: int) -> list[int]:
        """Like `lock_next`, for one send of the tenant and handler whose turn comes after this stage's."""
        sends, by_turn = " AND s.step = 'send'", " ORDER BY s.tenant, s.handler, s.due_at"
        later = " AND (s.tenant, s.handler) > (SELECT tenant, handler FROM reconcile_stage WHERE id = %s)"
        found = self._lock(batch, pauses, 1, sends + later + by_turn, stage_id)
        found = found or self._lock(batch, pauses, 1, sends + by_turn)
        return [stage.id for stage in self.admit(batch.stages[each] for each in found)]

    def _lock(self, batch: StageBatch, pauses: Pauses, count: int, order: str, *more: str | int) -> list[int]:
        # This transaction has not yet written what it did with these.
        others, ids = _without(
            [each for each, change in batch.changes.items() if change.stage.provider == self.provider]
        )
        return _hold(batch, *self._due(_SELECT, pauses, batch.now, count, others + order, [*ids, *more]))


def _without(stage_ids: Collection[int]) -> tuple[str, list[str]]:
    if not stage_ids:
        return "", []
    among, values = bulk.among("s.id", stage_ids)
    return f" AND NOT ({among})", values


def _hold(batch: StageBatch, sql: str, values: list[Any]) -> list[int]:
    found: list[Any] = bulk.select(OperationRecord, sql + bulk.locking("o", wait=False), values)
    batch.hold(found)
    return [each.due_stage for each in found if each.due_stage in batch.stages]


def lock_timed_out(batch: StageBatch, count: int, spare: Collection[int] = ()) -> list[int]:
    """Likewise for stages whose lease has run out or whose review is due."""
    handlers, found = list(registry.handlers), []
    others, ids = _without(spare)
    for column in ("leased_until", "review_at") if handlers else ():
        sql = (
            f"{_SELECT} WHERE s.{column} <= %s AND {_READABLE}{others} "
            f"AND s.handler IN ({bulk.marks(handlers)}) ORDER BY s.{column} LIMIT {count}"
        )
        found += _hold(batch, sql, [bulk.moment(batch.now), *ids, *handlers])
    return found


@dataclass
class Survey:
    """Seconds until each provider's next step and the next review. Where there is none, it is left out."""

    due_in: dict[str, float]
    review_in: float | None
    pauses: tuple[int, int]


def survey(queues: list[Queue], pauses: Pauses) -> Survey:
    """One query, which is all that an idle worker makes."""
    queues = [queue for queue in queues if not pauses.of_provider(queue.provider)]
    tables = _JOIN if pauses.filter()[0] else "reconcile_stage s"
    handlers = list(registry.handlers) or [""]
    parts, values = ["(SELECT count(*) FROM reconcile_pause)", "(SELECT max(id) FROM reconcile_pause)"], []
    for column in ("leased_until", "review_at"):
        where = f"s.{column} IS NOT NULL AND {_READABLE} AND s.handler IN ({bulk.marks(handlers)})"
        parts.append(f"(SELECT s.{column} FROM reconcile_stage s WHERE {where} ORDER BY s.{column} LIMIT 1)")
        values += handlers
    for queue in queues:
        where, more = queue.where(pauses)
        parts.append(
            f"(SELECT s.due_at FROM {tables} WHERE {where} AND s.due_at IS NOT NULL "
            "ORDER BY s.due_at LIMIT 1)"
        )
        values += more
    own_clock = connection.vendor == "postgresql" and not clock.override
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {clock.NOW_SQL if own_clock else 'NULL'}, {', '.join(parts)}", values)
        time, pause_count, last_pause, *moments = cursor.fetchone()
    time = time or clock.time_now()
    waits = [None if each is None else _seconds(each) - time for each in moments]
    return Survey(
        {queue.provider: wait for queue, wait in zip(queues, waits[2:], strict=True) if wait is not None},
        min((wait for wait in waits[:2] if wait is not None), default=None),
        (pause_count, last_pause or 0),
    )


def _seconds(value: datetime | str) -> float:
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    if moment.tzinfo is None and connection.timezone:
        moment = timezone.make_aware(moment, connection.timezone)
    return moment.timestamp()
