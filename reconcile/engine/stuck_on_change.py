"""`on_change` functions that hang, or kill their process.

Such a function runs before the commit, so the database never learns that it was called. A worker's processes
therefore note each call in shared memory, and for a while do not repeat a call that never came back.
"""

import ctypes
import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from reconcile.core.reasons import _
from reconcile.db import clock, transactions

BARRED_FOR = 600.0
_PLACES = 4096


class _Call(ctypes.Structure):
    _fields_ = [
        ("stage_id", ctypes.c_int64),
        ("pid", ctypes.c_int64),
        ("tries", ctypes.c_int64),
        ("began", ctypes.c_double),
    ]


_calls: Any = None


def share_with_children() -> None:
    global _calls
    _calls = multiprocessing.RawArray(_Call, _PLACES)


def _open_call(stage_id: int) -> _Call | None:
    """The call that occupies this stage's place. It may be another stage's."""
    call = _calls[stage_id % _PLACES] if _calls else None
    return call if call and call.tries and clock.ticks() - call.began < BARRED_FOR else None


def is_barred(stage_id: int) -> bool:
    call = _open_call(stage_id)
    if call is None or call.stage_id != stage_id or not transactions.can_be_timed():
        return False
    return call.tries > 1 or psutil.pid_exists(call.pid)  # One death may have had another cause.


@contextmanager
def watched(stage_id: int) -> Iterator[None]:
    """Around one call. In a worker, a call that takes too long ends the whole transaction."""
    if not transactions.can_be_timed():
        yield
        return
    earlier = _open_call(stage_id)
    noted = _calls is not None and (earlier is None or earlier.stage_id == stage_id)
    if noted:
        tries = earlier.tries + 1 if earlier else 1
        _calls[stage_id % _PLACES] = _Call(stage_id, os.getpid(), tries, clock.ticks())
    too_slow = _("on_change took over %(seconds)s s.", seconds=transactions.IDLE)
    with transactions.ended_after(transactions.IDLE, too_slow):
        yield
    if noted:
        _calls[stage_id % _PLACES].tries = 0
