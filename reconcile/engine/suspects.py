"""Stages whose last step ended with no word from its worker. Any of them may be what killed the process.

A lane's process does not claim one. It passes the id down a pipe, to processes that each take one step at
a time. So a suspect waits with no lease, and a crash takes no other work with it. The pipe is only a hint:
the stage stays due in its lane, and is passed on again until someone claims it.
"""

import os
import select
import struct
from contextlib import suppress

from reconcile.db import clock
from reconcile.models import Stage

PASS_AGAIN_AFTER = 1.0
_ID = struct.Struct("q")  # So short a write to a pipe is never split.


def is_suspect(stage: Stage) -> bool:
    return stage.facts.lapses > 0


class Suspects:
    def __init__(self) -> None:
        self._reading, self._writing = os.pipe()
        os.set_blocking(self._reading, False)
        os.set_blocking(self._writing, False)
        self.passed_on: set[int] = set()  # By this process, whose queries leave them out.
        self._passed_at = 0.0

    def pass_on(self, stage_id: int) -> None:
        if stage_id not in self.passed_on:
            self.passed_on.add(stage_id)
            self._passed_at = clock.ticks()
            with suppress(BlockingIOError):
                os.write(self._writing, _ID.pack(stage_id))

    def forget_taken(self) -> bool:
        """Once the pipe is empty, let queries find the suspects that are still due. True if it did so."""
        if not self.passed_on or clock.ticks() - self._passed_at < PASS_AGAIN_AFTER or self.are_waiting():
            return False
        self.passed_on.clear()
        return True

    def are_waiting(self) -> bool:
        poll = select.poll()
        poll.register(self._reading, select.POLLIN)
        return bool(poll.poll(0))

    def take(self) -> int | None:
        try:
            return _ID.unpack(os.read(self._reading, _ID.size))[0]
        except BlockingIOError:
            return None

    def close(self) -> None:
        os.close(self._reading)
        os.close(self._writing)
