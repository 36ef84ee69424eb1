"""Waking workers after a commit. It only saves time: they poll as well, so a lost message is harmless."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from django.db import DatabaseError, connection, connections, transaction

from reconcile import conf, logs
from reconcile.db import sqlite

CHANNEL = "reconcile"
SWEEP = "sweep"
EVERYONE = ""

_FILE_POLL = 0.02
_RECONNECT = 1.0


def lane(name: str, providers: Iterable[str] = ()) -> None:
    """Naming the providers that have work due now saves the worker a query."""
    transaction.on_commit(partial(_send, ",".join([name, *providers])))


def everyone() -> None:
    lane(EVERYONE)


def sweep() -> None:
    """Have a worker run the sweep now rather than at its next turn."""
    lane(SWEEP)


def _send(message: str) -> None:
    with suppress(DatabaseError, OSError):
        if connection.vendor == "postgresql":
            if conf.options().listen:
                with connection.cursor() as cursor:
                    cursor.execute("SELECT pg_notify(%s, %s)", [CHANNEL, message])
        else:
            os.utime(_bell(message == SWEEP))  # The file exists only where a worker has run.


def _bell(for_sweep: bool) -> str:
    return f"{connection.settings_dict['NAME']}-{'sweep' if for_sweep else 'wake'}"


def listen(heard: Callable[[str], None], stopped: threading.Event) -> None:
    """Call `heard` with each message until `stopped`. It needs a thread of its own."""
    while conf.options().listen and not stopped.is_set():
        try:
            (_listen if connection.vendor == "postgresql" else _watch_files)(heard, stopped)
        except Exception as error:
            logs.failure("listen_failed", error)
            stopped.wait(_RECONNECT)
        finally:
            sqlite.disconnect()


def _listen(heard: Callable[[str], None], stopped: threading.Event) -> None:
    wrapper = connections["default"]
    # Not Django's own connection, which may belong to a pool.
    with wrapper.Database.connect(**wrapper.get_connection_params(), autocommit=True) as listener:  # type: ignore[attr-defined]
        listener.execute(f"LISTEN {CHANNEL}")
        heard(EVERYONE)  # Whatever was said while nobody listened.
        while not stopped.is_set():
            for message in listener.notifies(timeout=0.5):
                heard(message.payload)


def _watch_files(heard: Callable[[str], None], stopped: threading.Event) -> None:
    bells = {_bell(False): EVERYONE, _bell(True): SWEEP}
    for path in bells:
        open(path, "a").close()
    rung = dict.fromkeys(bells, 0)
    while not stopped.wait(_FILE_POLL):
        for path, message in bells.items():
            if (at := os.stat(path).st_mtime_ns) != rung[path]:
                rung[path] = at
                heard(message)
