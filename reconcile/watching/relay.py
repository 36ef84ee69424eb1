"""A process that is forked for one job has its parent write for it, since connecting would cost too much."""

import os
import pickle
import socket
import threading
from contextlib import suppress

from reconcile.core.watched import Ending
from reconcile.db import clock
from reconcile.watching import journal
from reconcile.watching.journal import Row


class Relay:
    """It is made in the parent, before the fork."""

    def __init__(self) -> None:
        self._parent = os.getpid()
        self._parents_end, self._childs_end = socket.socketpair()
        self._childs_end.settimeout(2 * journal.PATIENCE)
        self._journal, self._is_broken = journal.of_this_process(), False
        self._thread = threading.Thread(target=self._serve, name="reconcile-relay", daemon=True)
        self._thread.start()

    def pass_on(self, row: Row, wait: bool) -> bool:
        """In the child. False if it must write for itself."""
        if self._is_broken or os.getppid() != self._parent:
            return False
        wait = wait and not row["ending"]  # The parent outlives this process, so it does that waiting.
        try:
            self._childs_end.sendall(pickle.dumps((row, wait)))
        except OSError:
            self._is_broken = True
            return False
        with suppress(OSError):  # The parent is slow, and will still write it.
            if wait:
                self._childs_end.recv(1)
        return True

    def close(self) -> None:
        """In the parent, once the child has ended. Its own children may still hold the socket open."""
        self._childs_end.shutdown(socket.SHUT_WR)
        self._thread.join(2 * journal.PATIENCE)
        self._childs_end.close()

    def _serve(self) -> None:
        latest: dict[str, Row] = {}
        ended = suppress(EOFError, OSError, pickle.UnpicklingError)
        with self._parents_end, self._parents_end.makefile("rb") as notes, ended:
            while True:
                row, wait = pickle.load(notes)
                latest[row["id"]] = row
                self._journal.note(row, wait or bool(row["ending"]))
                if wait:
                    self._parents_end.sendall(b".")
        for row in latest.values():
            if not row["ending"]:
                self._journal.note(row | {"ending": Ending.LOST, "seen_at": clock.ticks()}, True)
