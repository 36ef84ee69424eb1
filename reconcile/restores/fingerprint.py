"""Marks of the database that an ordinary restart keeps, and a restore or a copy does not."""

from django.db import connection

from reconcile import db
from reconcile.core.identity import digest_of
from reconcile.core.reasons import _
from reconcile.db.base import Marks as Marks

OTHER_TIMELINE = _("The server is on another timeline, as after a recovery or a failover.")

_MEANINGS = {
    "vendor": _("It has moved between SQLite and PostgreSQL."),
    "server": _("It is on another PostgreSQL server (system identifier)."),
    "database": _("It is in another database (oid)."),
    "tables": _("Its tables were made anew, as pg_restore does."),
    "timeline": OTHER_TIMELINE,
    "saved_timeline": OTHER_TIMELINE,
    "branch": _("It is on another Neon branch, as after a restore."),
    "file": _("It is in another SQLite file (inode)."),
}


def withheld() -> list[str]:
    return db.dialect().withheld_marks()


def read(names: list[str] | None = None) -> Marks:
    """The marks with these names, or all that this role may read."""
    dialect = db.dialect()
    names = dialect.readable_marks() if names is None else names
    return {"vendor": connection.vendor, **dialect.read_marks(names)}


def differences(recorded: Marks, found: Marks) -> list[str]:
    changed = {name for name in recorded.keys() & found.keys() if recorded[name] != found[name]}
    return list(dict.fromkeys(meaning for name, meaning in _MEANINGS.items() if name in changed))


def digest(marks: Marks) -> str:
    """It names one database on one timeline, whichever of the timeline's two marks a role may read."""
    others = sorted((name, value) for name, value in marks.items() if _MEANINGS[name] != OTHER_TIMELINE)
    return digest_of(repr((others, _timeline(marks))))


def timelines_moved(recorded: Marks, found: Marks) -> int:
    """By how many timelines it has moved on, or back. It is 0 if anything else has changed too."""
    before, now = _timeline(recorded), _timeline(found)
    return now - before if before and now and differences(recorded, found) == [OTHER_TIMELINE] else 0


def _timeline(marks: Marks) -> int:
    return int(marks["timeline"], 16) if "timeline" in marks else int(marks.get("saved_timeline", 0))
