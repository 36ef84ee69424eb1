"""Marks of the database that an ordinary restart keeps, and a restore or a copy does not."""

from django.db import connection

from reconcile import db
from reconcile.core.reasons import _
from reconcile.db.base import Marks as Marks

_OTHER_TIMELINE = _("The server is on another timeline, as after a recovery or a failover.")

_MEANINGS = {
    "vendor": _("It has moved between SQLite and PostgreSQL."),
    "server": _("It is on another PostgreSQL server (system identifier)."),
    "database": _("It is in another database (oid)."),
    "tables": _("Its tables were made anew, as pg_restore does."),
    "timeline": _OTHER_TIMELINE,
    "saved_timeline": _OTHER_TIMELINE,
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
