"""Marks of the database that an ordinary restart keeps, and a restore or a copy does not."""

import threading
from contextlib import suppress
from pathlib import Path

from django.db import DatabaseError, connection, transaction

Marks = dict[str, str]

_POSTGRES = {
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
# Without one of these, some kind of restore leaves no sign that we know to be there.
_NEEDED = {"server": "pg_control_system()", "database": "pg_database", "timeline": "pg_current_wal_lsn()"}
_OTHER_TIMELINE = "The server is on another timeline, as after a recovery or a failover."

_MEANINGS = {
    "vendor": "It has moved between SQLite and PostgreSQL.",
    "server": "It is on another PostgreSQL server (system identifier).",
    "database": "It is in another database (oid).",
    "tables": "Its tables were made anew, as pg_restore does.",
    "timeline": _OTHER_TIMELINE,
    "saved_timeline": _OTHER_TIMELINE,
    "branch": "It is on another Neon branch, as after a restore.",
    "file": "It is in another SQLite file (inode).",
}


def readable() -> list[str]:
    """The PostgreSQL marks that this role may read. Any role can read all, unless the host withholds some."""
    if connection.vendor != "postgresql":
        return []
    if _can_read(list(_POSTGRES)):
        return list(_POSTGRES)
    return [name for name in _POSTGRES if _can_read([name])]


def withheld() -> list[str]:
    """What this role may not read, and a restore may therefore get past."""
    if connection.vendor != "postgresql" or _can_read(list(_NEEDED)):
        return []
    return [source for name, source in _NEEDED.items() if not _can_read([name])]


def _can_read(names: list[str]) -> bool:
    try:
        with transaction.atomic():
            read(names)
    except DatabaseError:
        if not connection.is_usable():
            raise
        return False
    return True


def read(names: list[str]) -> Marks:
    marks = {"vendor": connection.vendor}
    if names:
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT {', '.join(_POSTGRES[name] for name in names)}")
            values = zip(names, cursor.fetchone(), strict=True)
            marks |= {name: str(value) for name, value in values if value is not None}
    elif path := _sqlite_file():
        with suppress(OSError):
            marks["file"] = str(path.stat().st_ino)  # Not the device, whose number a reboot may change.
    return marks


def differences(recorded: Marks, found: Marks) -> list[str]:
    changed = [
        name for name in _MEANINGS if name in recorded and name in found and recorded[name] != found[name]
    ]
    return list(dict.fromkeys(_MEANINGS[name] for name in changed))


def _sqlite_file() -> Path | None:
    if connection.vendor != "sqlite" or connection.is_in_memory_db():  # type: ignore[attr-defined]
        return None
    return Path(connection.settings_dict["NAME"])


def went_back() -> bool:
    """Whether a SQLite file has made fewer send markers than the note beside it remembers.

    A backup that is copied over the file keeps its inode, so only something outside the file can tell.
    Asking keeps the note up to date. A note from before the installation was last recorded is stale.
    """
    path = _sqlite_file()
    if path is None:
        return False
    note, noted = Path(f"{path}-sends"), (0, 0)
    with suppress(OSError, ValueError):  # Read before the database, which can only move on meanwhile.
        era, count = note.read_text().split()
        noted = (int(era), int(count))
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT CAST(julianday(recorded_at) * 86400000 AS INTEGER), "
            "(SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'reconcile_attempt') "
            "FROM reconcile_installation"
        )
        found = cursor.fetchone() or noted
    if found > noted:
        with suppress(OSError):
            draft = Path(f"{note}.{threading.get_native_id()}")
            draft.write_text(f"{found[0]} {found[1]}\n")
            draft.replace(note)
    return found < noted


def forget_sends() -> None:
    if path := _sqlite_file():
        with suppress(OSError):
            Path(f"{path}-sends").unlink()
