"""The queries that find work: what is due, whose turn it is, and when to look again."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import connection
from django.utils import timezone

from reconcile import conf, registry
from reconcile.engine import clock, rows
from reconcile.engine.pauses import Pauses
from reconcile.engine.unit import Unit
from reconcile.models import OperationRecord

_JOIN = "reconcile_stage s JOIN reconcile_operation o ON o.id = s.operation_id"
_SELECT = f"SELECT o.*, s.id AS due_stage FROM {_JOIN}"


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
    backlog: bool = False
    tenant: str | None = None  # Whose turn it was last.
    turns: int = 0

    def where(self, pauses: Pauses) -> tuple[str, list[Any]]:
        paused, values = pauses.filter()
        sql = f"s.lane = %s AND s.provider = %s AND s.handler IN ({rows.marks(self.handlers)}){paused}"
        return sql, [self.lane, self.provider, *self.handlers, *values]

    def lock_next(self, unit: Unit, pauses: Pauses, count: int, step: str = "") -> list[int]:
        """Lock and load the operations of up to `count` due stages. Returns the stages' ids."""
        if step:
            return self._lock(unit, pauses, count, " AND s.step = %s ORDER BY s.due_at", step)
        self.turns += 1
        found: list[int] = []
        if self.backlog and self.turns % 2:
            # Every other claim goes round the tenants, so that the oldest backlog cannot starve the rest.
            by_turn = " ORDER BY s.tenant, s.due_at"
            if self.tenant is not None:
                found = self._lock(unit, pauses, count, f" AND s.tenant > %s{by_turn}", self.tenant)
            found = found or self._lock(unit, pauses, count, by_turn)
            self.tenant = unit.stages[found[-1]].tenant if found else None
        if len(found) < count:
            found = list(dict.fromkeys(found + self._lock(unit, pauses, count, " ORDER BY s.due_at")))[:count]
        self.backlog = len(found) == count
        return found

    def _lock(self, unit: Unit, pauses: Pauses, count: int, order: str, *more: str) -> list[int]:
        where, values = self.where(pauses)
        # This transaction has not yet written what it did with these.
        if mine := [each for each, change in unit.changes.items() if change.stage.provider == self.provider]:
            changed, ids = rows.among("s.id", mine)
            where, values = f"{where} AND NOT ({changed})", values + ids
        sql = f"{_SELECT} WHERE {where} AND s.due_at <= %s{order} LIMIT %s"
        return _hold(unit, sql, [*values, rows.moment(unit.now), *more, count])


def _hold(unit: Unit, sql: str, values: list[Any]) -> list[int]:
    found: list[Any] = rows.select(OperationRecord, sql + rows.locking("o", wait=False), values)
    unit.hold(found)
    return [each.due_stage for each in found if each.due_stage in unit.stages]


def lock_timed_out(unit: Unit, count: int) -> list[int]:
    """Likewise for stages whose lease has run out or whose review is due."""
    handlers, found = list(registry.handlers), []
    for column in ("leased_until", "review_at") if handlers else ():
        sql = (
            f"{_SELECT} WHERE s.{column} <= %s "
            f"AND s.handler IN ({rows.marks(handlers)}) ORDER BY s.{column} LIMIT {count}"
        )
        found += _hold(unit, sql, [rows.moment(unit.now), *handlers])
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
        where = f"s.{column} IS NOT NULL AND s.handler IN ({rows.marks(handlers)})"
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
