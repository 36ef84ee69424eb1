"""Waking workers after a commit. It only saves time: they poll as well, so a lost message is harmless."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from django.db import DatabaseError, transaction

from reconcile import conf, db, logs

SWEEP = "sweep"
EVERYONE = ""

_RECONNECT = 1.0


def lane(name: str, providers: Iterable[str] = ()) -> None:
    """Naming the providers that have work due now saves the worker a query."""
    transaction.on_commit(partial(_send, ",".join([name, *providers])))


def everyone() -> None:
    lane(EVERYONE)


def sweep() -> None:
    """Have a worker run the sweep now, without waiting for its interval."""
    lane(SWEEP)


def _send(message: str) -> None:
    if conf.options().listen:
        with suppress(DatabaseError, OSError):
            db.dialect().notify(message)


def listen(heard: Callable[[str], None], stopped: threading.Event) -> None:
    """Call `heard` with each message until `stopped`. It needs a thread of its own."""
    while conf.options().listen and not stopped.is_set():
        try:
            db.dialect().listen(heard, stopped)
        except Exception as error:
            logs.failure("listen_failed", error)
            stopped.wait(_RECONNECT)
        finally:
            db.disconnect()
