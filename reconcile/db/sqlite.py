"""SQLite, where timers and files beside the database do a server's work. `base.py` has the interface."""

import fcntl
import json
import math
import os
import re
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from django.core.checks import Error
from django.db import DEFAULT_DB_ALIAS, OperationalError, connection, connections, transaction

from reconcile.db import django_internals
from reconcile.db.base import Database, Dialect, M, Marks, Row, RowsByModel, TimeLimit, converted_fields
from reconcile.guard import Guard

BUSY_MS = 30_000
FILE_POLL = 0.02
STEPS_BETWEEN_CHECKS = 100_000
_NEVER_SYNCS = re.compile(r"""synchronous\s*[=(]\s*['"]?(off|0|no|false)\b""", re.IGNORECASE)
# A worker is woken by touching one of these files. Only the call for a sweep has a file of its own.
_WAKE_FILES = {"": "wake", "sweep": "sweep"}

TRIGGER = """
CREATE TRIGGER {guard.name} BEFORE {guard.action} ON {guard.table}
FOR EACH ROW WHEN NOT ({guard.unless}) BEGIN SELECT RAISE(ABORT, '{guard.message}'); END
"""
# When the installation was last recorded, and how many send markers have ever been made.
COUNT_MARKERS = """
SELECT CAST(julianday(recorded_at) * 86400000 AS INTEGER),
    (SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'reconcile_attempt')
FROM reconcile_installation
"""


class Sqlite(Dialect):
    TRIGGERS_BLOCK_REBUILDS = True
    HAS_SERVER = False

    def configure(self, connection: Any) -> None:
        if connection.alias != DEFAULT_DB_ALIAS:
            return
        chosen, driver = connection.settings_dict["OPTIONS"], django_internals.driver_connection(connection)
        if "transaction_mode" not in chosen:
            django_internals.begin_immediately(connection)
        if "timeout" not in chosen:
            driver.execute(f"PRAGMA busy_timeout = {BUSY_MS}")
        if "journal_mode" not in chosen.get("init_command", "").lower():
            # If the file is busy or read-only, the next connection tries again.
            with suppress(sqlite3.OperationalError, OperationalError):
                driver.execute("PRAGMA journal_mode = WAL")

    def check_options(self, options: dict[str, Any]) -> Iterator[Error]:
        if str(options.get("transaction_mode", "IMMEDIATE")).upper() not in ("IMMEDIATE", "EXCLUSIVE"):
            yield Error('SQLite needs "transaction_mode": "IMMEDIATE" beside workers.', id="reconcile.E006")
        if _NEVER_SYNCS.search(options.get("init_command", "")):
            message = "With synchronous off, SQLite can forget a marker after its call."
            yield Error(message, id="reconcile.E007")

    def unpooled_options(self, options: dict[str, Any]) -> dict[str, Any]:
        return {**options, "init_command": f"{options.get('init_command', '')}; PRAGMA synchronous = NORMAL"}

    @contextmanager
    def rolling_back_at(self, limit: TimeLimit) -> Iterator[None]:
        driver, ended = django_internals.driver_connection(), False

        def roll_back() -> None:
            with limit.lock, suppress(sqlite3.ProgrammingError):  # The host's code may have closed it.
                if not ended:
                    limit.ends_at = -math.inf
                    driver.rollback()

        def should_interrupt() -> bool:
            return limit.is_up() and threading.current_thread() is not timer

        timer = threading.Timer(limit.seconds, roll_back)
        timer.daemon = True
        driver.set_progress_handler(should_interrupt, STEPS_BETWEEN_CHECKS)
        timer.start()
        try:
            yield
        finally:
            with limit.lock:
                ended = True
            timer.cancel()
            with suppress(sqlite3.ProgrammingError):
                driver.set_progress_handler(None, 0)

    def one_of(self, values: list[Any]) -> tuple[str, Any]:
        return "IN (SELECT value FROM json_each(%s))", json.dumps(values)

    def write(self, updates: RowsByModel, inserts: RowsByModel) -> None:
        with connection.cursor() as cursor:
            for model, rows in updates.items():
                key = model._meta.pk.attname
                columns = [column for column in rows[0] if column != key]
                changes = ", ".join(f'"{column}" = %s' for column in columns)
                sql = f"UPDATE {model._meta.db_table} SET {changes} WHERE {key} = %s"
                cursor.executemany(sql, _stored(model, rows, [*columns, key]))
            for model, rows in inserts.items():
                cursor.executemany(*_insert(model, rows))

    def insert_new(self, model: type[M], rows: list[Row], unique: str) -> dict[Any, int]:
        (sql, stored), made = _insert(model, rows), {}
        with connection.cursor() as cursor:
            for values in stored:
                cursor.execute(f'{sql} ON CONFLICT ("{unique}") DO NOTHING RETURNING "{unique}", id', values)
                made.update(cursor.fetchall())
        return made

    def load(self, model: type[M], columns: Sequence[str], rows: list[tuple[Any, ...]]) -> None:
        names, places = ", ".join(columns), ", ".join(["%s"] * len(columns))
        with connection.cursor() as cursor:
            cursor.executemany(f"INSERT INTO {model._meta.db_table} ({names}) VALUES ({places})", rows)

    def create_trigger(self, guard: Guard) -> list[str]:
        return [f"DROP TRIGGER IF EXISTS {guard.name}", TRIGGER.format(guard=guard)]

    @contextmanager
    def setup_lock(self) -> Iterator[None]:
        with _beside("setup").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def empty_database(self, like: Any, path: Path, own_server: Any) -> Iterator[Database]:
        options = dict(like.settings_dict["OPTIONS"])
        # A drill kills only processes, so nothing need reach the disk.
        options["init_command"] = f"{options.get('init_command', '')}; PRAGMA synchronous = OFF"
        yield {**like.settings_dict, "NAME": f"{path}.sqlite3", "OPTIONS": options}

    def notify(self, message: str) -> None:
        os.utime(_beside(_WAKE_FILES.get(message, "wake")))  # The file exists only where a worker has run.

    def listen(self, heard: Callable[[str], None], stopped: threading.Event) -> None:
        paths = {message: _beside(suffix) for message, suffix in _WAKE_FILES.items()}
        for path in paths.values():
            path.open("a").close()
        touched = dict.fromkeys(paths, 0)
        while not stopped.wait(FILE_POLL):
            for message, path in paths.items():
                if (at := path.stat().st_mtime_ns) != touched[message]:
                    touched[message] = at
                    heard(message)

    def read_marks(self, names: list[str]) -> Marks:
        """The file's inode, but not its device, whose number a reboot may change."""
        if not django_internals.is_in_memory():
            with suppress(OSError):
                return {"file": str(os.stat(connection.settings_dict["NAME"]).st_ino)}
        return {}

    def note_markers(self) -> None:
        transaction.on_commit(self.has_lost_markers, robust=True)

    def has_lost_markers(self) -> bool:
        """A backup that is copied over the file keeps its inode, so only a note outside the file can tell.

        Asking keeps the note up to date. A note from before the installation was last recorded is stale.
        """
        if django_internals.is_in_memory():
            return False
        note, noted = _beside("sends"), (0, 0)
        with suppress(OSError, ValueError):  # Read before the database, which can only move on meanwhile.
            recorded_at, count = note.read_text().split()
            noted = (int(recorded_at), int(count))
        with connection.cursor() as cursor:
            cursor.execute(COUNT_MARKERS)
            found = cursor.fetchone() or noted
        if found > noted:
            with suppress(OSError):
                draft = Path(f"{note}.{threading.get_native_id()}")
                draft.write_text(f"{found[0]} {found[1]}\n")
                draft.replace(note)
        return found < noted

    def forget_markers(self) -> None:
        with suppress(OSError):
            _beside("sends").unlink()


def _beside(suffix: str) -> Path:
    return Path(f"{connection.settings_dict['NAME']}-{suffix}")


def _insert(model: type[M], rows: list[Row]) -> tuple[str, list[list[Any]]]:
    columns = list(rows[0])
    names, places = ", ".join(f'"{column}"' for column in columns), ", ".join(["%s"] * len(columns))
    return f"INSERT INTO {model._meta.db_table} ({names}) VALUES ({places})", _stored(model, rows, columns)


def _stored(model: type[M], rows: list[Row], columns: list[str]) -> list[list[Any]]:
    link, fields = connections[DEFAULT_DB_ALIAS], {field.attname: field for field in converted_fields(model)}
    return [
        [fields[name].get_db_prep_save(row[name], link) if name in fields else row[name] for name in columns]
        for row in rows
    ]
