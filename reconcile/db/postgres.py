"""PostgreSQL. `base.py` says what each method is for."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from django.conf import settings
from django.core.checks import Error
from django.core.serializers.json import DjangoJSONEncoder
from django.db import DatabaseError, OperationalError, connection, transaction
from django.db.models import DateTimeField, JSONField
from psycopg.pq import TransactionStatus

from reconcile.db import django_internals
from reconcile.db.base import (
    Database,
    Dialect,
    M,
    Marks,
    Opening,
    Promotion,
    Row,
    RowsByModel,
    converted_fields,
)
from reconcile.errors import Refused
from reconcile.guard import Guard

CHANNEL = "reconcile"
SETUP_LOCK = 0x7265636F6E  # Any number that no other application takes.
NOW = "extract(epoch FROM clock_timestamp())::float8"
SERVER = "CASE WHEN pg_is_in_recovery() THEN 0 ELSE date_part('epoch', pg_postmaster_start_time()) END"

# Settings are made for each transaction, because a pooler may give each another session.
LIMITS = """
    set_config('lock_timeout', '5s', true), set_config('idle_in_transaction_session_timeout', '15s', true),
    -- Compiling a query takes far longer than running any of ours.
    set_config('jit', 'off', true)
"""
LIMIT_STATEMENTS = """
SELECT set_config('statement_timeout', %s, true), set_config('idle_in_transaction_session_timeout', %s, true)
"""
OPEN_WORKER_TRANSACTION = f"""
SELECT {SERVER}, {NOW},
    NOT EXISTS (SELECT FROM reconcile_pause),
    NOT EXISTS (SELECT FROM reconcile_gate
        WHERE failures > 0 OR ramp > 0 OR opened_at IS NOT NULL OR hold_until > extract(epoch FROM now())),
    -- A queue changes faster than its statistics, so the planner is kept on the indexes.
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_sort', 'off', true),
    -- A frozen worker loses its locks.
    {LIMITS}, set_config('statement_timeout', '30s', true),
    -- A marker is on disk before its call, whatever the server's default.
    CASE current_setting('synchronous_commit') WHEN 'off'
        THEN set_config('synchronous_commit', 'on', true) END
"""
RUNNING_TRANSACTIONS = "SELECT pg_snapshot_xmin(pg_current_snapshot())::text, pg_current_xact_id()::text"
INSERT = """
INSERT INTO {table} ({columns}) SELECT {columns} FROM jsonb_populate_recordset(NULL::{table}, %s::jsonb)
"""
# Listing the keys as well keeps the planner on the primary key.
UPDATE = """
UPDATE {table} t SET {changes} FROM jsonb_populate_recordset(NULL::{table}, %s::jsonb) v
WHERE t.{key} = v.{key} AND t.{key} = ANY(%s)
"""
TRIGGER_FUNCTION = """
CREATE OR REPLACE FUNCTION {guard.name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF NOT ({guard.unless}) THEN RAISE '{guard.message}' USING ERRCODE = '23000'; END IF;
    RETURN {row};
END $$
"""
TRIGGER = """
CREATE OR REPLACE TRIGGER {guard.name} BEFORE {guard.action} ON {guard.table}
FOR EACH ROW EXECUTE FUNCTION {guard.name}()
"""

MARKS = {
    "server": "(SELECT system_identifier FROM pg_control_system())",
    "database": "(SELECT oid FROM pg_database WHERE datname = current_database())",
    "tables": "'reconcile_installation'::regclass::oid",
    "timeline": "left(pg_walfile_name(pg_current_wal_lsn()), 8)",
    # For a host that withholds the log's position. Until the first checkpoint after a promotion, only the
    # end of the recovery is on the new timeline. That checkpoint clears it, so it is read first.
    "saved_timeline": "greatest((SELECT min_recovery_end_timeline FROM pg_control_recovery()), "
    "(SELECT timeline_id FROM pg_control_checkpoint()))",
    # Neon stays on timeline 1, and gives each restore or branch an id of its own. Elsewhere this is null.
    "branch": "nullif(current_setting('neon.timeline_id', true), '')",
}
# Without one of these marks, some kind of restore leaves no sign. Each is given with its source.
_NEEDED = {"server": "pg_control_system()", "database": "pg_database", "timeline": "pg_current_wal_lsn()"}
# The functions keep their values after a promotion, and the settings theirs, until the server restarts.
# One that only tried to stream also has a received position, but holds no commit made since it started.
PROMOTION = """
SELECT extract(epoch FROM pg_last_xact_replay_timestamp())::float8,
    extract(epoch FROM clock_timestamp() - pg_postmaster_start_time())::float8
WHERE NOT pg_is_in_recovery() AND pg_last_xact_replay_timestamp() > pg_postmaster_start_time()
    AND pg_last_wal_receive_lsn() >= pg_last_wal_replay_lsn()
    AND '' = ALL (SELECT current_setting('recovery_target' || kind)
        FROM unnest(ARRAY['', '_time', '_xid', '_name', '_lsn']) kind)
"""
WAITS_FOR_A_STANDBY = """
SELECT current_setting('synchronous_standby_names') <> ''
    AND current_setting('synchronous_commit') NOT IN ('off', 'local')
"""


class Postgres(Dialect):
    NOW = NOW
    UNSYNCED = "set_config('synchronous_commit', 'off', true)"
    _servers: WeakKeyDictionary[Any, float] = WeakKeyDictionary()  # By the driver's connection.

    def check_options(self, options: dict[str, Any]) -> Iterator[Error]:
        if int(options.get("isolation_level", 2)) > 2:
            yield Error("Workers need PostgreSQL's default isolation, READ COMMITTED.", id="reconcile.E008")

    def unpooled_options(self, options: dict[str, Any]) -> dict[str, Any]:
        return {"connect_timeout": 5, "tcp_user_timeout": 15_000, **options, "pool": False}

    def time_now(self) -> float:
        return _run(f"SELECT {NOW}")[0][0]

    def open_worker_transaction(self) -> Opening:
        server, *learnt = _run(OPEN_WORKER_TRANSACTION)[0][:4]
        if self._servers.get(django_internals.driver_connection(), server) != server:
            connection.close()
            raise OperationalError("The database server was restarted or replaced under this connection.")
        return Opening(*learnt)

    def limit_waits(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        driver = django_internals.driver_connection()
        if sql is OPEN_WORKER_TRANSACTION or driver.pgconn.transaction_status != TransactionStatus.IDLE:
            return execute(sql, *arguments)
        if not driver.autocommit:  # This statement is the first of a transaction.
            with django_internals.driver_errors():
                driver.execute(f"SELECT {LIMITS}")
        elif str(sql).lstrip().startswith(("INSERT", "UPDATE", "DELETE")):  # A lone write can wait too.
            with transaction.atomic():
                return self.limit_waits(execute, sql, *arguments)
        return execute(sql, *arguments)

    def limit_statements(self, seconds: float) -> None:
        _run(LIMIT_STATEMENTS, [str(max(round(seconds * 1000), 1))] * 2)

    def is_aborted(self) -> bool:
        return django_internals.driver_connection().pgconn.transaction_status == TransactionStatus.INERROR

    def one_of(self, values: list[Any]) -> tuple[str, Any]:
        return "= ANY(%s)", _array(values)

    def row_lock(self, table: str, *, wait: bool) -> str:
        return f"FOR NO KEY UPDATE OF {table}" + ("" if wait else " SKIP LOCKED")

    def try_lock(self, name: str) -> bool:
        return _run("SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))", [f"reconcile/{name}"])[0][0]

    def running_transactions(self) -> range | None:
        """It ends with this one, since a snapshot leaves out those that began after the last to end."""
        return range(*map(int, _run(RUNNING_TRANSACTIONS)[0]))

    def select(self, model: type[M], sql: str, values: Sequence[Any]) -> list[M]:
        """The rows come as one JSON text, which is far quicker to read than the driver's rows."""
        rows = json.loads(_run(f"SELECT json_agg(q)::text FROM ({sql}) q", values)[0][0] or "[]")
        for field in converted_fields(model):
            if not isinstance(field, JSONField):
                parse = datetime.fromisoformat if isinstance(field, DateTimeField) else field.to_python
                for row in rows:
                    if row[field.attname] is not None:
                        row[field.attname] = parse(row[field.attname])
        return [django_internals.as_loaded(model, row) for row in rows]

    def write(self, updates: RowsByModel, inserts: RowsByModel) -> None:
        """All in one statement."""
        statements = [_update(model, rows) for model, rows in updates.items()]
        statements += [_insert(model, rows) for model, rows in inserts.items()]
        *first, last = [sql for sql, _ in statements]
        parts = ", ".join(f"w{index} AS ({sql})" for index, sql in enumerate(first))
        _run(f"WITH {parts} {last}" if first else last, [value for _, some in statements for value in some])

    def insert_new(self, model: type[M], rows: list[Row], unique: str) -> dict[Any, int]:
        sql, values = _insert(model, rows)
        return dict(_run(f'{sql} ON CONFLICT ("{unique}") DO NOTHING RETURNING "{unique}", id', values))

    def load(self, model: type[M], columns: Sequence[str], rows: list[tuple[Any, ...]]) -> None:
        sql = f"COPY {model._meta.db_table} ({', '.join(columns)}) FROM STDIN"
        with django_internals.driver_errors(), connection.cursor() as cursor, cursor.copy(sql) as copy:
            for row in rows:
                copy.write_row(row)

    def create_trigger(self, guard: Guard) -> list[str]:
        row = "OLD" if guard.action == "DELETE" else "NEW"
        return [TRIGGER_FUNCTION.format(guard=guard, row=row), TRIGGER.format(guard=guard)]

    @contextmanager
    def setup_lock(self) -> Iterator[None]:
        """A transaction's lock, on a connection of its own, also holds through a pooler."""
        with closing(django_internals.second_connection()) as holder, holder.cursor() as cursor:
            cursor.execute("BEGIN")
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [SETUP_LOCK])
            yield

    @contextmanager
    def empty_database(self, like: Any, path: Path, own_server: Any) -> Iterator[Database]:
        configured, name, options = like.settings_dict, path.name, like.settings_dict["OPTIONS"]
        if own_server:
            yield {"ENGINE": configured["ENGINE"], **own_server(name)}
            return
        options = {key: value for key, value in options.items() if key not in ("pool", "dbname")}
        try:
            django_internals.execute_on_server(like, f"CREATE DATABASE {name}")
        except DatabaseError as error:
            raise Refused(
                "The drill needs a database of its own. Put PostgreSQL's initdb on PATH, "
                f"or let the configured role create databases: {' '.join(str(error).split())}"
            ) from None
        try:
            yield {**configured, "NAME": name, "OPTIONS": options}
        finally:
            django_internals.execute_on_server(like, f"DROP DATABASE {name} WITH (FORCE)")

    def notify(self, message: str) -> None:
        _run("SELECT pg_notify(%s, %s)", [CHANNEL, message])

    def listen(self, heard: Callable[[str], None], stopped: threading.Event) -> None:
        with django_internals.connect_outside_pool(autocommit=True) as listener:
            listener.execute(f"LISTEN {CHANNEL}")
            heard("")  # For whatever was said while nobody listened.
            while not stopped.is_set():
                for message in listener.notifies(timeout=0.5):
                    heard(message.payload)

    def bind_to_server(self) -> float:
        server = self._servers[django_internals.driver_connection()] = _run(f"SELECT {SERVER}")[0][0]
        return server

    def readable_marks(self) -> list[str]:
        return list(MARKS) if self._can_read(*MARKS) else [name for name in MARKS if self._can_read(name)]

    def read_marks(self, names: list[str]) -> Marks:
        (values,) = _run(f"SELECT {', '.join(MARKS[name] for name in names)}") if names else [()]
        return {name: str(value) for name, value in zip(names, values, strict=True) if value is not None}

    def withheld_marks(self) -> list[str]:
        if self._can_read(*_NEEDED):
            return []
        return [source for name, source in _NEEDED.items() if not self._can_read(name)]

    def promotion(self) -> Promotion | None:
        zone = UTC if settings.USE_TZ else None
        found = (Promotion(datetime.fromtimestamp(at, zone), up) for at, up in _unless_withheld(PROMOTION))
        return next(found, None)

    def waits_for_a_standby(self) -> bool:
        return _run(WAITS_FOR_A_STANDBY)[0][0]

    def _can_read(self, *names: str) -> bool:
        try:
            with transaction.atomic():
                self.read_marks(list(names))
        except DatabaseError:
            if not django_internals.is_usable():
                raise
            return False
        return True


def _run(sql: str, values: Sequence[Any] = ()) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, list(values) or None)
        return cursor.fetchall() if cursor.description else []


def _unless_withheld(sql: str) -> list[Any]:
    try:
        with transaction.atomic():
            return _run(sql)
    except DatabaseError:
        if not django_internals.is_usable():
            raise
        return []


def _array(values: list[Any]) -> Any:
    """Ids are written out here, because psycopg is slow to adapt a list."""
    are_ids = all(isinstance(value, int) for value in values)
    return "{" + ",".join(map(str, values)) + "}" if are_ids else values


def _as_text(value: Any) -> str:
    """Django's encoder would cut a time to milliseconds."""
    return value.isoformat() if hasattr(value, "isoformat") else DjangoJSONEncoder().default(value)


_encode = json.JSONEncoder(default=_as_text, separators=(",", ":"), check_circular=False).encode


def _insert(model: type[M], rows: list[Row]) -> tuple[str, list[Any]]:
    columns = ", ".join(f'"{column}"' for column in rows[0])
    return INSERT.format(table=model._meta.db_table, columns=columns), [_encode(rows)]


def _update(model: type[M], rows: list[Row]) -> tuple[str, list[Any]]:
    key = model._meta.pk.attname
    changes = ", ".join(f'"{column}" = v."{column}"' for column in rows[0] if column != key)
    sql = UPDATE.format(table=model._meta.db_table, changes=changes, key=key)
    return sql, [_encode(rows), _array([row[key] for row in rows])]
