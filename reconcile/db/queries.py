"""The engine's hand-written queries, by name. They are on its hot path, where the ORM costs too much.

`:name` is a value and `IN :name` a list. `{lock}` is the database's clause for locking the rows read, and
`{unpaused}` is `UNPAUSED` while any sends are paused. A stage is `s`, and the table to lock is `o`.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import QuerySet

from reconcile.core.states import HELD_LANES, Lane
from reconcile.db import dialect, django_internals
from reconcile.db.base import M

LOCK_OPERATIONS = "SELECT * FROM reconcile_operation o WHERE id IN :ids ORDER BY id {lock}"
STAGES_OF_OPERATIONS = "SELECT * FROM reconcile_stage WHERE operation_id IN :ids"
GATES = "SELECT * FROM reconcile_gate o WHERE provider IN :providers ORDER BY provider {lock}"
ACCOUNT_GATES = "SELECT * FROM reconcile_accountgate o WHERE key IN :keys ORDER BY key {lock}"
PAUSES = "SELECT * FROM reconcile_pause"

# A queue's worker makes these for every watched job. `{unsynced}` is the dialect's `UNSYNCED`.
_RUN_PROGRESS = """log = :log, has_own_operation = :has_own_operation, ending = :ending, seen_at = :seen_at,
    retry_in = :retry_in, patience = :patience, review_at = :review_at"""
_RUN_VALUES = """:id, :job, :queue, :task, :key, :key_may_be_reused, :tenant, :arguments, :message, :worker,
    :started_at, :succeeded_before, :protected, :log, :has_own_operation, :ending, :seen_at, :retry_in,
    :patience, :review_at"""
INSERT_RUN = f"""INSERT INTO reconcile_run ({_RUN_VALUES.replace(":", "")}) VALUES ({_RUN_VALUES})
    ON CONFLICT (id) DO UPDATE SET {_RUN_PROGRESS} RETURNING {{unsynced}}"""
UPDATE_RUN = f"UPDATE reconcile_run SET {_RUN_PROGRESS} WHERE id = :id RETURNING {{unsynced}}"
# A success is kept for the sweep if the job has other runs or an operation, or may be a rerun with a new id.
FORGET_RUN = """DELETE FROM reconcile_run WHERE id = :id
    AND NOT EXISTS (SELECT 1 FROM reconcile_run WHERE job = :job AND id <> :id)
    AND NOT EXISTS (SELECT 1 FROM reconcile_alias WHERE value = :job)
    AND NOT EXISTS (SELECT 1 FROM reconcile_stage WHERE leased_until IS NOT NULL AND provider = :provider)
    RETURNING {unsynced}"""

UNPAUSED = """AND NOT (s.step = 'send' AND (o.name IN :paused_operations
    OR o.name || '/' || o.batch IN :paused_batches OR o.id IN :paused_records
    OR coalesce(o.parent_id, 0) IN :paused_records))"""

_JOINED = "reconcile_stage s JOIN reconcile_operation o ON o.id = s.operation_id"
# A stage whose handler this release lacks, or that a later release has written, is left for that release.
_OURS = "s.handler IN :handlers AND s.format <= :format AND NOT (s.id IN :skipped)"
_IN_QUEUE = f"s.lane = :lane AND s.provider = :provider AND {_OURS} {{unpaused}}"
_DUE = f"SELECT o.*, s.id AS due_stage FROM {_JOINED} WHERE {_IN_QUEUE} AND s.due_at <= :now"

# Each of these locks the operations of a queue's next stages.
OLDEST_DUE = _DUE + " ORDER BY s.due_at LIMIT :count {lock}"
OLDEST_DUE_OF_STEP = _DUE + " AND s.step = :step ORDER BY s.due_at LIMIT :count {lock}"
DUE_OF_FIRST_TENANTS = _DUE + " ORDER BY s.tenant, s.due_at LIMIT :count {lock}"
DUE_OF_NEXT_TENANTS = _DUE + " AND s.tenant > :tenant ORDER BY s.tenant, s.due_at LIMIT :count {lock}"
DUE_UNFLAGGED = _DUE + " AND s.concern = '' AND s.changed_at <= :now ORDER BY s.due_at LIMIT :count {lock}"
FIRST_SEND = _DUE + " AND s.step = 'send' ORDER BY s.tenant, s.handler, s.due_at LIMIT 1 {lock}"
SEND_AFTER_STAGE = f"""{_DUE} AND s.step = 'send'
    AND (s.tenant, s.handler) > (SELECT tenant, handler FROM reconcile_stage WHERE id = :stage_id)
ORDER BY s.tenant, s.handler, s.due_at LIMIT 1 {{lock}}"""

# A tenant's due stages that are to be held, and an account's held stages: lookups first, or sends alone.
DUE_OF_ACCOUNT = f"""SELECT s.id FROM {_JOINED}
WHERE s.lane = :lane AND s.provider = :provider AND s.tenant = :tenant AND s.due_at <= :now
    AND s.account || '' = :account
ORDER BY s.due_at LIMIT :count {{lock}}"""
# The list of lanes repeats the condition of the index, without which SQLite would not use it.
_IS_HELD = f"""s.lane IN {tuple(HELD_LANES.values())} AND s.provider = :provider AND s.account = :account
    AND s.lane = :lane AND s.step >= :first_step"""
HELD = f"""SELECT o.*, s.id AS due_stage FROM {_JOINED} WHERE {_IS_HELD}
ORDER BY s.step, s.due_at LIMIT :count {{lock}}"""
ANY_HELD = f"SELECT 1 FROM reconcile_stage s WHERE {_IS_HELD} ORDER BY s.step, s.due_at LIMIT 1"
# By lane: the accounts whose held work is worth asking about, and when the next will be.
_HAS_HELD = "FROM reconcile_accountgate WHERE provider = :provider AND {0}_at IS NOT NULL"
TO_RELEASE: dict[str, str] = {
    lane: f"SELECT key {_HAS_HELD} AND {{0}}_at <= :time ORDER BY {{0}}_at LIMIT :count".format(lane)
    for lane in Lane
}
NEXT_RELEASE: dict[str, str] = {
    lane: f"SELECT {{0}}_at {_HAS_HELD} ORDER BY {{0}}_at LIMIT 1".format(lane) for lane in Lane
}

PEEK = f"""
SELECT s.due_at, s.id, s.step FROM {_JOINED}
WHERE {_IN_QUEUE} AND s.due_at <= :now
    AND (:any_step OR s.step IN :steps) AND (:any_tenant OR s.tenant IN :tenants)
ORDER BY s.due_at LIMIT :count"""

# For each column at whose time a stage changes by itself: lock those that are late, and find the next.
_TIMEOUTS = ("s.leased_until", "s.review_at")
TIMED_OUT = [
    f"SELECT o.*, s.id AS due_stage FROM {_JOINED} WHERE {at} <= :now AND {_OURS} "
    f"ORDER BY {at} LIMIT :count {{lock}}"
    for at in _TIMEOUTS
]
NEXT_TIMEOUTS = [
    f"SELECT {at} FROM reconcile_stage s WHERE {at} IS NOT NULL AND {_OURS} ORDER BY {at} LIMIT 1"
    for at in _TIMEOUTS
]
_FIRST_IN_QUEUE = f"WHERE {_IN_QUEUE} AND s.due_at IS NOT NULL ORDER BY s.due_at LIMIT 1"
NEXT_DUE = f"SELECT s.due_at FROM reconcile_stage s {_FIRST_IN_QUEUE}"
NEXT_UNPAUSED_DUE = f"SELECT s.due_at FROM {_JOINED} {_FIRST_IN_QUEUE}"
PAUSES_SIGNATURE = [
    "SELECT count(*) FROM reconcile_pause",
    "SELECT coalesce(max(id), 0) FROM reconcile_pause",
]

_PLACE = re.compile(r"(IN )?:(\w+)")
Bound = tuple[str, list[Any]]


def bind(query: str, *, lock: str = "", unpaused: str = "", **values: Any) -> Bound:
    """The query as the database takes it. `lock` is "wait", or "skip" to leave out rows that others hold."""
    database, parameters = dialect(), []

    def place(found: re.Match[str]) -> str:
        sql, value = database.one_of(list(values[found[2]])) if found[1] else ("%s", values[found[2]])
        parameters.append(django_internals.as_parameter(value) if isinstance(value, datetime) else value)
        return sql

    clause = database.row_lock("o", wait=lock == "wait") if lock else ""
    return _PLACE.sub(place, query.format(lock=clause, unpaused=unpaused)), parameters


def instances(model: type[M], query: str, **values: Any) -> list[M]:
    """For a query of all the model's columns. Any other column becomes an attribute."""
    return dialect().select(model, *bind(query, **values))


def rows(sql: str, parameters: Any) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


def one_value_each(queries: list[Bound]) -> tuple[Any, ...]:
    """Ask several queries, each of one value, in one statement."""
    sql = "SELECT " + ", ".join(f"({text})" for text, _ in queries)
    return rows(sql, [value for _, parameters in queries for value in parameters])[0]


def id_chunks(found: QuerySet[Any], size: int) -> Iterator[list[int]]:
    """Each chunk is read when it is wanted, so the rows may be changed in between."""
    last = 0
    while ids := list(found.filter(id__gt=last).order_by("id").values_list("id", flat=True)[:size]):
        yield ids
        last = ids[-1]
