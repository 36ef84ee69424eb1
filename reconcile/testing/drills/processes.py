"""The drill's processes. They are forked, so each has the project's declarations and costs little."""

import gc
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from reconcile.errors import ReconcileError

KILLED = -signal.SIGKILL
PATIENCE = 3600.0


class Stuck(ReconcileError):
    pass


def fork(function: Callable[..., Any], *arguments: Any) -> int:
    """The child never returns, so it runs none of its parent's clean-up."""
    if pid := os.fork():
        return pid
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


class ForkServer:
    """Forks workers from a copy of this process. Make it before there are any threads or connections."""

    def __init__(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._lock = threading.Lock()
        gc.freeze()  # Or each worker's collector would copy all the memory that it shares.
        self._pid = fork(self._serve, theirs)
        theirs.close()

    def close(self) -> None:
        self._pipe.close()
        os.waitpid(self._pid, 0)

    def start(self, function: Callable[..., Any], *arguments: Any) -> int:
        return self._ask("start", function, *arguments)

    def kill(self, pid: int) -> None:
        self._ask("kill", pid)

    def wait(self, pid: int) -> int:
        """The exit status, which is `KILLED` after SIGKILL."""
        end = time.monotonic() + PATIENCE
        while (status := self._ask("poll", pid)) is None:
            if time.monotonic() > end:
                self.kill(pid)
            time.sleep(0.02)
        return status

    def _ask(self, *request: Any) -> Any:
        with self._lock:
            self._pipe.send(request)
            return self._pipe.recv()

    def _serve(self, pipe: Connection) -> None:
        self._pipe.close()
        running: set[int] = set()  # Not yet reaped, so no other process can have taken the id.
        while True:
            try:
                what, first, *rest = pipe.recv()
            except EOFError:
                for pid in running:
                    os.kill(pid, signal.SIGKILL)
                return
            answer = None
            if what == "start":
                running.add(answer := fork(first, *rest))
            elif what == "kill" and first in running:
                os.kill(first, signal.SIGKILL)
            elif what == "poll" and (ended := os.waitpid(first, os.WNOHANG))[0]:
                running.remove(first)
                answer = os.waitstatus_to_exitcode(ended[1])
            pipe.send(answer)
