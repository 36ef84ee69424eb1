"""Waking workers after a commit. It only saves time: they poll as well, so a lost message is harmless."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from django.db import DatabaseError, transaction

from reconcile import conf, db, logs
from reconcile.engine import after_commit

SWEEP = "sweep"
EVERYONE = ""

_RECONNECT = 1.0

# Under RUN_ON, each is told the addressee, and the operation's id or 0. `startup.py` fills it.
messengers: list[Callable[[str, int], None]] = []


def lane(name: str, providers: Iterable[str] = (), operation_id: int = 0) -> None:
    """Naming the providers that have work due now saves the worker a query."""
    transaction.on_commit(partial(_send, name, providers, operation_id))


def everyone() -> None:
    lane(EVERYONE)


def sweep() -> None:
    """Have a worker run the sweep now, without waiting for its interval."""
    lane(SWEEP)


def _send(name: str, providers: Iterable[str], operation_id: int) -> None:
    if conf.options().listen:
        with suppress(DatabaseError, OSError):
            db.dialect().notify(",".join([name, *providers]))
    if conf.options().run_on:
        for messenger in messengers:  # A broker may be slow, and this commit may hold markers.
            after_commit.run(partial(messenger, name, operation_id))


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
