"""What a process remembers of its own commits, and reports once it finds itself on another server.

Commits are known by their rows' content, because a new timeline gives every kind of id out again.
The log is replayed in order, so a commit that is there vouches for all that came before it.
"""

import os
import threading
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections, transaction

from reconcile import db
from reconcile.core.reasons import _
from reconcile.db import clock, django_internals
from reconcile.engine import unended_sends, wake
from reconcile.engine.listeners import StageChange
from reconcile.models import Attempt, Worker
from reconcile.models.installation import UpkeepEntry, Witness
from reconcile.restores import fingerprint, holds
from reconcile.restores.fingerprint import Marks

Finding = Witness.Finding
MARKERS_KEPT_FOR = 3600.0  # Retention may purge an older one.
MOST_MARKERS = 16  # The last would do, but threads need not note theirs in the order of their commits.
_REPLACED = "This connection was made to the database that a failover has replaced."


class _Marker(NamedTuple):
    stage_id: int
    number: int
    started_at: datetime
    ticks: float  # After its commit.


class _Beat(NamedTuple):
    name: str
    seen_at: datetime
    ticks: float  # Before its commit.
    waited_for_a_standby: bool


@dataclass
class _Stay:
    """This process's time with one database."""

    marks: Marks
    server: float
    used_at: datetime
    markers: deque[_Marker] = field(default_factory=lambda: deque(maxlen=MOST_MARKERS))
    beat: _Beat | None = None
    was_left: bool = False  # For another timeline, or for a server that lacks its markers.


@dataclass
class _Report:
    database: str
    finding: Finding
    used_at: datetime
    reason: str  # For a hold, if it finds a commit lost and calls have gone on.
    calls_end_at: float | None  # In ticks. None once its calls have ended, or if it is no worker.
    is_stored: bool = False


class _Memory:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.stay: _Stay | None = None
        self.report: _Report | None = None
        self.is_a_worker = False
        self.connections: WeakKeyDictionary[Any, tuple[Any, _Stay]] = WeakKeyDictionary()


_memory = _Memory()


def forget() -> None:
    global _memory
    _memory = _Memory()


os.register_at_fork(after_in_child=forget)


def _stay_of_the_connection() -> _Stay | None:
    driver, stay = _memory.connections.get(connections[DEFAULT_DB_ALIAS], (None, None))
    return stay if driver is django_internals.driver_connection() else None


def leave_the_old_server() -> None:
    """The old primary may still answer this thread, though another thread has found the new one."""
    if (stay := _stay_of_the_connection()) and stay.was_left:
        if django_internals.is_in_atomic():
            raise OperationalError(_REPLACED)
        db.disconnect()


def look(marks: Marks, server: float) -> None:
    """Both were just read on this thread's connection."""
    with _memory.lock:
        if (earlier_stay := _stay_of_the_connection()) and earlier_stay.was_left:
            raise OperationalError(_REPLACED)  # The marks may be from before another thread's.
        stay = _memory.stay
        if stay and (moved := fingerprint.timelines_moved(stay.marks, marks)):
            _report_on(stay, marks, moved)
            stay.was_left = True
        elif stay and server not in (0, stay.server) and not fingerprint.differences(stay.marks, marks):
            # A restart, a snapshot, or a second standby that was promoted to the same timeline.
            stay.was_left, stay.server = _report_on(stay, marks, 0) == Finding.LOST, server
        if stay is None or stay.was_left or fingerprint.differences(stay.marks, marks):
            stay = _memory.stay = _Stay(marks, server, clock.as_datetime(clock.local_time()))
        _memory.connections[connections[DEFAULT_DB_ALIAS]] = django_internals.driver_connection(), stay


def note_markers(changes: list[StageChange], now: datetime) -> None:
    """One marker stands for its whole commit. It costs no statement."""
    for stage in (change.stage for change in reversed(changes)):
        if (send := stage.facts.running) and clock.as_datetime(send.at) == now:
            if stay := _stay_of_the_connection():
                transaction.on_commit(partial(_remember_marker, stay, stage.id, len(stage.facts.sends), now))
            return


def _remember_marker(stay: _Stay, stage_id: int, number: int, started_at: datetime) -> None:
    with _memory.lock:
        if stay.was_left:  # The report does not cover it, so its call must not be made.
            raise OperationalError(_REPLACED)
        stay.markers.append(_Marker(stage_id, number, started_at, clock.ticks()))
        stay.used_at = started_at


def note_beat(name: str, now: datetime) -> None:
    """In the heartbeat's transaction, after a look at the marks, so that both are of one server."""
    _memory.is_a_worker = True
    if stay := _stay_of_the_connection():
        beat = _Beat(name, now, clock.ticks(), db.dialect().waits_for_a_standby())
        transaction.on_commit(partial(_remember_beat, stay, beat))


def _remember_beat(stay: _Stay, beat: _Beat) -> None:
    with _memory.lock:
        stay.beat, stay.used_at = beat, beat.seen_at


def _report_on(stay: _Stay, marks: Marks, moved: int) -> Finding:
    promotion, beat = db.dialect().promotion(), stay.beat
    reason = _("A process finds that a commit was lost, though calls had gone on.")
    if promotion:
        time = promotion.last_commit_at.isoformat(timespec="seconds")
        reason = _("%(reason)s The last commit that survived was at %(time)s.", reason=reason, time=time)
    if moved < 0:
        finding, reason = (
            Finding.LOST,
            _("A process has used a later timeline, so this is the old primary or a restore."),
        )
    # A crash alone may lose a heartbeat, which need not wait for the disk.
    elif not _has_its_markers(stay) or (moved and beat and not _has(beat)):
        finding = Finding.LOST
    elif moved == 1 and promotion and beat and beat.waited_for_a_standby:
        # A server that holds a commit made after it started was following the primary, as no backup does.
        finding = Finding.KEPT if promotion.up_for > clock.ticks() - beat.ticks else Finding.UNSURE
    else:
        finding = Finding.UNSURE
    calls_end_at = clock.ticks() + holds.longest_call().total_seconds() if _memory.is_a_worker else None
    if not ((earlier := _memory.report) and earlier.finding == Finding.LOST and not earlier.is_stored):
        _memory.report = _Report(fingerprint.digest(marks), finding, stay.used_at, reason, calls_end_at)
    return finding


def _has(beat: _Beat) -> bool:
    return Worker.objects.filter(name=beat.name, seen_at__gte=beat.seen_at).exists()


def _has_its_markers(stay: _Stay) -> bool:
    recent = {marker[:3] for marker in stay.markers if clock.ticks() - marker.ticks < MARKERS_KEPT_FOR}
    found = Attempt.objects.filter(stage_id__in={stage_id for stage_id, _number, _at in recent})
    return recent <= set(found.values_list("stage_id", "number", "started_at"))


def store_report() -> None:
    """Call it once a change of database has its hold. A worker reports again when its calls have ended."""
    if not (report := _memory.report):
        return
    calls_ended = report.calls_end_at is None or (
        report.calls_end_at <= clock.ticks() and not unended_sends.calls
    )
    if report.is_stored and not calls_ended:
        return
    with transaction.atomic():
        if report.finding == Finding.LOST and not report.is_stored:
            _hold_unless_put_in_doubt(report)
        if is_held := holds.current() is not None:
            said = {"finding": report.finding, "may_be_calling": not calls_ended}
            who = {"database": report.database, "process": unended_sends.worker_name()}
            if Witness.objects.filter(finding=Finding.LOST, **who).exists():
                said["finding"] = Finding.LOST  # A later report knows only of later commits.
            Witness.objects.update_or_create(said, {**said, "at": clock.now()}, **who)
            wake.sweep()
        transaction.on_commit(partial(_stored, report, is_last=calls_ended or not is_held))


def _stored(report: _Report, *, is_last: bool) -> None:
    with _memory.lock:
        report.is_stored = True
        if is_last and _memory.report is report:
            _memory.report = None


def _hold_unless_put_in_doubt(report: _Report) -> None:
    """A process that comes late, such as a web process, can still show that "nothing lost" was wrong."""
    holds.lock()
    cautious = UpkeepEntry.objects.filter(action__in=["restore_confirmed", "copy_confirmed"])
    if not cautious.filter(at__gt=report.used_at).exists():
        holds.begin(report.reason, actor=unended_sends.worker_name())
