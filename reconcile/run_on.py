"""`RUN_ON`: the messages by which the host's queue takes our steps.

The tables say what is due, and a message only says where to look. So a late or repeated one finds nothing to
do, and the periodic `sweep` makes up for a lost one. Messages are stored by dotted path: keep these names.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

from django.apps import apps

from reconcile import conf, db, logs
from reconcile.core.states import WORKER_LANES, Lane
from reconcile.engine import wake
from reconcile.queues.running import DJANGO_Q, LIBRARIES
from reconcile.worker import inline, turns

_functions: dict[str, Callable[..., None]] = {}


def _message(function: Callable[..., None]) -> Any:
    """It never raises, since the queue would retry it, and keep the text of the error."""

    @wraps(function)
    def run(*arguments: Any) -> None:
        try:
            function(*arguments)
        except Exception as error:
            logs.failure("message_failed", error, task=function.__name__)
            db.disconnect()

    _functions[function.__name__] = run
    with suppress(Exception):  # No queue is chosen, or the system checks say what is wrong.
        return _task(conf.options().run_on, function.__name__)
    return run


@cache
def _task(queue: str, name: str) -> Any:
    return LIBRARIES[queue].declare(_functions[name])


@_message
def advance(operation_id: int) -> None:
    """Take the due steps of one operation."""
    inline.run_due(operation_id)


@_message
def drain(lane: str) -> None:
    """Take a lane's due steps for one turn."""
    _drain(lane)


@_message
def sweep(periodic: bool = True) -> None:
    """What `reconcile sweep` does, without keeping the worker for long. Run it every minute."""
    turns.keep_house(_worker_name(), periodic=periodic)
    if periodic:
        _send("drain", Lane.BULK, Lane.BULK.value)
        _drain(Lane.INTERACTIVE.value)


def _drain(lane: str) -> None:
    if turns.take_turn(_worker_name(), lane):
        _send("drain", lane, lane)  # Behind the host's jobs that have been waiting.


def _worker_name() -> str:
    return conf.options().run_on or "queue"


def tell(addressee: str, operation_id: int) -> None:
    """Hears what `engine/wake.py` tells Reconcile's own workers."""
    if addressee == wake.SWEEP:
        _send("sweep", Lane.INTERACTIVE, False)
    elif addressee == Lane.INTERACTIVE and operation_id:
        _send("advance", Lane.INTERACTIVE, operation_id)
    else:
        for lane in WORKER_LANES:
            if addressee in (lane, wake.EVERYONE):
                _send("drain", lane, lane.value)


def _send(name: str, lane: str, *arguments: Any) -> None:
    if queue := conf.options().run_on:
        try:
            LIBRARIES[queue].send(_task(queue, name), arguments, lane)
        except Exception as error:
            logs.failure("message_not_queued", error, task=name)


def fault() -> str:
    """Why no message could be sent, or ""."""
    try:
        if queue := conf.options().run_on:
            LIBRARIES[queue].check(_functions["sweep"])
    except Exception as error:
        return f"RUN_ON is {queue!r}, which cannot be used. {type(error).__name__}: {error}"
    return ""


def schedule_when_started() -> None:
    with suppress(Exception):  # The system checks report it.
        if conf.options().run_on == "django_q" and apps.is_installed("django_q"):
            DJANGO_Q.on_start(schedule)


def schedule(**_: Any) -> None:
    """Keep django-q2's schedule in step with the setting. It follows `migrate` and the start of a worker."""
    try:
        if apps.is_installed("django_q"):
            DJANGO_Q.schedule(sweep if conf.options().run_on == "django_q" else None)
    except Exception as error:
        logs.failure("sweep_not_scheduled", error)
