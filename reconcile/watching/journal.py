"""Writing runs to the database, on a thread and a connection of their own.

So no row rides on a job's transaction, and a job never waits long for a database that is slow or down.
"""

import json
import math
import os
import threading
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, reset_queries

from reconcile import conf, db, logs
from reconcile.core.watched import Ending
from reconcile.db import clock, queries
from reconcile.engine import wake
from reconcile.watching import reruns

Row = dict[str, Any]  # The columns of a `Run`. `started_at` and `seen_at` are in local ticks.

PATIENCE = 2.0  # The longest that a job waits. After that, none waits until writing is quick again.
TICK = 1.0
MOST_HELD = 2000  # Runs that are kept in memory while the database is down.


@dataclass
class _Entry:
    row: Row
    due: float = 0  # When to write it next.
    stored: bool = False


class Journal:
    def __init__(self) -> None:
        self._notes: SimpleQueue[tuple[Row, threading.Event | None]] = SimpleQueue()
        self._entries: dict[str, _Entry] = {}
        self._writing = threading.Lock()
        self._connection: Any = None
        self._is_behind = self._is_down = self._sweep_is_wanted = self._held_for_fork = False
        self._retry_at = self._woke_at = self._clock_read_at = -math.inf
        self._offset = 0.0  # From local ticks to the database's clock.
        threading.Thread(target=self._serve, name="reconcile-watch", daemon=True).start()

    @property
    def is_full(self) -> bool:
        return self._notes.qsize() + len(self._entries) > 2 * MOST_HELD

    def note(self, row: Row, wait: bool) -> None:
        written = threading.Event() if wait and not self._is_behind else None
        self._notes.put((row, written))
        if written and not written.wait(PATIENCE):
            self._is_behind = True

    def _serve(self) -> None:
        self._connection = connections[DEFAULT_DB_ALIAS] = db.unpooled_connection()
        self._connection.inc_thread_sharing()  # For `before_fork`.
        while True:
            waiting = self._collect()
            if clock.ticks() >= self._retry_at:
                with self._writing:
                    self._write_or_wait()
            for written in waiting:
                written.set()
            reset_queries()

    def _collect(self) -> list[threading.Event]:
        waiting = []
        try:
            note = self._notes.get(timeout=TICK if self._entries or self._sweep_is_wanted else None)
            while True:
                row, written = note
                entry = self._entries.setdefault(row["id"], _Entry(row))
                entry.row, entry.due = row, 0
                waiting += [written] if written else []
                note = self._notes.get_nowait()
        except Empty:
            return waiting

    def _write_or_wait(self) -> None:
        began = clock.ticks()
        for last_try in (self._is_down, True):  # The server may have closed an idle connection.
            try:
                self._write_due()
                self._is_behind, self._is_down = clock.ticks() - began > PATIENCE / 2, False
                return
            except Exception as error:
                db.disconnect()
                if last_try:
                    self._give_up_for_now(error)
                    return

    def _give_up_for_now(self, error: Exception) -> None:
        if not self._is_down:
            logs.failure("watching_failed", error)
        self._is_behind = self._is_down = True
        self._retry_at = clock.ticks() + TICK
        unstored = [key for key, entry in self._entries.items() if not entry.stored]
        for key in unstored[: max(len(self._entries) - MOST_HELD, 0)]:
            if self._entries[key].row["ending"] == Ending.SUCCEEDED:
                del self._entries[key]

    def _write_due(self) -> None:
        lost_after = conf.watching().watch_lost_after
        for key, entry in list(self._entries.items()):
            if entry.due <= clock.ticks():
                # It moves to the back first, so that a row which the database refuses holds up no other.
                self._entries[key] = self._entries.pop(key)
                self._write(entry, lost_after)
                entry.stored, entry.due = True, clock.ticks() + lost_after / 4
                if entry.row["ending"]:
                    del self._entries[key]
        if self._sweep_is_wanted and clock.ticks() >= self._woke_at + TICK:
            self._sweep_is_wanted, self._woke_at = False, clock.ticks()
            wake.sweep()

    def _write(self, entry: _Entry, lost_after: float) -> None:
        row = entry.row
        is_plain_success = row["ending"] == Ending.SUCCEEDED and not row["succeeded_before"]
        if is_plain_success and entry.stored and row["retry_in"] is None:
            ours = {"id": row["id"], "job": row["job"], "provider": reruns.provider_name(row["queue"])}
            if _run(queries.FORGET_RUN, ours):
                return
        if clock.ticks() > self._clock_read_at + lost_after:
            self._offset, self._clock_read_at = clock.time_now() - clock.ticks(), clock.ticks()
        seen_at = (row["seen_at"] if row["ending"] else clock.ticks()) + self._offset
        values = row | {
            "log": json.dumps(row["log"]),
            "started_at": row["started_at"] + self._offset,
            "seen_at": seen_at,
            "review_at": 0 if row["ending"] else seen_at + lost_after,
        }
        # The sweep removes the row of a run that it takes for lost.
        if not (entry.stored and _run(queries.UPDATE_RUN, values)):
            _run(queries.INSERT_RUN, values | {"arguments": json.dumps(row["arguments"])})
        self._sweep_is_wanted |= bool(row["ending"]) and not (is_plain_success and row["retry_in"])

    def before_fork(self) -> None:
        """A child must not inherit a lock that this thread holds, nor an open SQLite file."""
        self._held_for_fork = self._writing.acquire(timeout=0 if self._is_behind else PATIENCE)
        if self._held_for_fork and self._connection and not db.dialect(self._connection).HAS_SERVER:
            self._connection.close()

    def after_fork(self) -> None:
        if self._held_for_fork:
            self._held_for_fork = False
            self._writing.release()


def _run(query: str, values: Row) -> bool:
    return bool(queries.rows(*queries.bind(query.replace("{unsynced}", db.dialect().UNSYNCED), **values)))


_journals: dict[
    int, Journal
] = {}  # By process. Those inherited are kept, so that nothing closes their sockets.
_starting = threading.Lock()


def of_this_process() -> Journal:
    if os.getpid() not in _journals:
        with _starting:
            _journals[os.getpid()] = _journals.get(os.getpid()) or Journal()
    return _journals[os.getpid()]


def is_full() -> bool:
    return os.getpid() in _journals and _journals[os.getpid()].is_full


def _before_fork() -> None:
    if journal := _journals.get(os.getpid()):
        journal.before_fork()


def _after_fork() -> None:
    if journal := _journals.get(os.getpid()):
        journal.after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)
