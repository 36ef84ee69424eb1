"""Recording who did what. Entries hold ids and codes, and people's own words go in notes."""

import getpass
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from reconcile import logs
from reconcile.access.permissions import User, name_of
from reconcile.db import clock
from reconcile.models.access import AuditEntry
from reconcile.models.installation import UpkeepEntry

COMMAND_LINE = "command line"  # The actor where no user is named.

_COLUMNS = ("tenant", "operation_id", "case_id", "incident_id", "proposal_id", "target")


def actor_name(user: User | str) -> str:
    return user[:200] if isinstance(user, str) else name_of(user)


def record(user: User | str, action: str, **about: Any) -> None:
    """`about` is any of the entry's columns. Whatever else it holds goes to `details`.

    Call it in the transaction of the action. A name in place of a user is for the command line.
    """
    record_many(user, action, [about])


def record_many(user: User | str, action: str, abouts: Iterable[dict[str, Any]]) -> None:
    pk = "" if isinstance(user, str) else str(user.pk)
    shared = {"at": clock.now(), "actor": actor_name(user), "actor_pk": pk, "action": action}
    entries = []
    for about in abouts:
        columns = {name: value for name, value in about.items() if name in _COLUMNS}
        details = {name: value for name, value in about.items() if name not in _COLUMNS}
        entries.append(AuditEntry(**shared, **columns, details=details))
    AuditEntry.objects.bulk_create(entries)


def record_upkeep(action: str, actor: str, summary: str, target: str = "") -> None:
    """A restore or an erasure, which someone at a shell does to the whole installation."""
    UpkeepEntry.objects.create(
        at=clock.now(), action=action, actor=actor[:200], summary=summary[:500], target=target
    )
    logs.event(action, logging.WARNING)


def shell_user() -> str:
    with suppress(OSError, KeyError):  # A container's user may have no name.
        return f"shell:{getpass.getuser()}"
    return "shell"
