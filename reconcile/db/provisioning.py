"""Making databases ready: the standalone site's first migration, and the empty databases of a drill."""

import fcntl
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import DatabaseError, connection, connections

from reconcile.errors import Refused

Database = dict[str, Any]  # One entry of the DATABASES setting.

_SETUP_LOCK = 0x7265636F6E  # Any number that no other application takes.
_inherited: list[Any] = []  # Never closed, since that would end the parent process's sessions.


def has_server() -> bool:
    """A server that is down may come back. A SQLite file that cannot be opened will not."""
    return connection.vendor != "sqlite"


@contextmanager
def setup_lock() -> Iterator[None]:
    """Lets one process at a time set the database up."""
    if not has_server():
        with open(f"{connection.settings_dict['NAME']}-setup", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        return
    # A transaction's lock, on a connection of its own, also holds through a pooler.
    holder = connection.copy()
    try:
        with holder.cursor() as cursor:
            cursor.execute("BEGIN")
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_SETUP_LOCK])
        yield
    finally:
        holder.close()


@contextmanager
def empty_database(
    alias: str, folder: Path, on_own_server: Callable[[str], Database] | None
) -> Iterator[Database]:
    """A new database of the same kind as `alias`. For an unsupported kind, one that refuses queries.

    `on_own_server` makes a PostgreSQL database of a given name. Without it, the configured server is used.
    """
    configured, vendor = connections.settings[alias], connections[alias].vendor
    name, options = f"reconcile_drill_{secrets.token_hex(6)}", dict(configured["OPTIONS"])
    if vendor == "sqlite":
        # A drill kills only processes, so nothing need reach the disk.
        options["init_command"] = f"{options.get('init_command', '')}; PRAGMA synchronous = OFF"
        yield {**configured, "NAME": str(folder / f"{name}.sqlite3"), "OPTIONS": options}
    elif vendor != "postgresql":
        yield {}
    elif on_own_server:
        yield {"ENGINE": configured["ENGINE"], **on_own_server(name)}
    else:
        options = {key: value for key, value in options.items() if key not in ("pool", "dbname")}
        with _on_configured_server(connections[alias], name):
            yield {**configured, "NAME": name, "OPTIONS": options}


@contextmanager
def _on_configured_server(wrapper: Any, name: str) -> Iterator[None]:
    try:
        with wrapper._nodb_cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {name}")
    except DatabaseError as error:
        raise Refused(
            "The drill needs a database of its own. Put PostgreSQL's initdb on PATH, "
            f"or let the configured role create databases: {' '.join(str(error).split())}"
        ) from None
    try:
        yield
    finally:
        with wrapper._nodb_cursor() as cursor:
            cursor.execute(f"DROP DATABASE {name} WITH (FORCE)")


def switch_to(databases: dict[str, Database]) -> None:
    """Makes a forked process use these databases from now on. Django has no public way to do so."""
    for wrapper in connections.all(initialized_only=True):
        _inherited.append(wrapper)
        del connections[wrapper.alias]
    settings.DATABASES = completed = connections.configure_settings(databases)
    connections.__dict__.update(settings=completed, _settings=completed)
