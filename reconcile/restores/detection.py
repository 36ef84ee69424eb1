"""Noticing that the database is a restore or a copy, before anything is claimed from it."""

import logging
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from reconcile import conf, db, logs
from reconcile.core.reasons import _
from reconcile.db import clock, django_internals
from reconcile.engine.listeners import StageChange
from reconcile.models import Pause
from reconcile.models.installation import Installation
from reconcile.restores import fingerprint, holds, witness

# A restore in one transaction can change the database under a live connection.
RECHECK_AFTER = 1.0

ADVICE = "After every restore, run `reconcile restore declare` before a worker starts."


@dataclass
class _Checked:
    driver: Any
    server: float
    readable: list[str]
    marks: fingerprint.Marks
    at: float


_checked: WeakKeyDictionary[Any, _Checked] = WeakKeyDictionary()


def environment() -> str:
    options = conf.options()
    return "production" if options.production else options.environment


def check(*, afresh: bool = False) -> None:
    """Stop every call if this is not the database that was recorded."""
    witness.leave_the_old_server()
    wrapper, now = connections[DEFAULT_DB_ALIAS], time.monotonic()
    last, driver = _checked.get(wrapper), django_internals.driver_connection(wrapper)
    if last and last.driver is driver and now - last.at < RECHECK_AFTER and not afresh:
        return
    _checked.pop(wrapper, None)
    server = db.dialect().bind_to_server()
    # Two standbys of one primary can be promoted to the same timeline, and then have the same marks.
    if last and not (last.driver is driver and last.server == server):
        last = None
    readable = last.readable if last else db.dialect().readable_marks()
    marks = fingerprint.read(readable)
    witness.look(marks, server)
    is_unchanged = last and marks == last.marks and not db.dialect().has_lost_markers()
    is_original = is_unchanged or _compare_with_the_record(marks)
    witness.store_report()
    if is_original:
        _checked[wrapper] = _Checked(django_internals.driver_connection(), server, readable, marks, now)


def _compare_with_the_record(marks: fingerprint.Marks) -> bool:
    """True if they agree. Otherwise the first record is made, or calls are held."""
    recorded = Installation.objects.first()
    if recorded and not signs(recorded, marks):
        if marks.keys() - recorded.marks.keys():  # An earlier release, or another role, read fewer.
            same = Installation.objects.filter(recorded_at=recorded.recorded_at)
            same.update(marks=marks | recorded.marks)
        return True
    if not (recorded and holds.current()):  # During a hold, workers need not queue for the row.
        _record_or_stop(marks)
    return False


def warning() -> str:
    """Why a restore of this database may go unnoticed, or ""."""
    if sources := fingerprint.withheld():
        return f"The database withholds {' and '.join(sources)}, so a restore may go unnoticed."
    return ""


def note_markers(changes: list[StageChange], now: datetime) -> None:
    """Where the database keeps a note of its markers, the note learns of each before its call is made."""
    if any(change.stage.facts.running for change in changes):
        db.dialect().note_markers()


def _record_or_stop(marks: fingerprint.Marks) -> None:
    with transaction.atomic():
        # Locked, so that a confirmation which commits just now is not undone.
        locked = Installation.objects.select_for_update()
        recorded, created = locked.get_or_create(id=1, defaults=_here(marks))
        if created:
            db.dialect().forget_markers()
        elif (found := signs(recorded, marks)) and not holds.current():
            holds.begin(" ".join(found))
            logs.event("restore_noticed", logging.ERROR, reason=" ".join(found))


def signs(recorded: Installation, marks: fingerprint.Marks) -> list[str]:
    """Each sign that this is a restore or a copy, as a sentence."""
    found = fingerprint.differences(recorded.marks, marks)
    if recorded.environment != environment():
        names = {"theirs": repr(recorded.environment), "ours": repr(environment())}
        found.append(_("It belongs to %(theirs)s, and was used with ENVIRONMENT %(ours)s.", **names))
    if not found and db.dialect().has_lost_markers():
        found.append(_("It has fewer send markers than it once had."))
    return found


def reasons_for(held: Pause) -> list[str]:
    """Why calls are held. The database may have changed again since the hold began."""
    recorded = Installation.objects.first()
    found = signs(recorded, fingerprint.read()) if recorded else []
    return [held.reason, *found] if held.actor or not found else found


def is_of_another_environment() -> bool:
    return Installation.objects.exclude(environment=environment()).exists()


def record() -> None:
    """From now on, this database in this environment is the original."""
    Installation.objects.update_or_create(id=1, defaults=_here(fingerprint.read()))
    transaction.on_commit(db.dialect().forget_markers)


def _here(marks: fingerprint.Marks) -> dict[str, Any]:
    return {"environment": environment(), "marks": marks, "recorded_at": clock.now()}


def forget() -> None:
    """Make the next check a full one."""
    _checked.clear()
