"""Writing the audit trail. Entries hold ids and codes. People's own words go in notes."""

from collections.abc import Iterable
from typing import Any

from reconcile.access.permissions import User, name_of
from reconcile.db import clock
from reconcile.models.access import AuditEntry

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
    AuditEntry.objects.bulk_create(
        AuditEntry(
            **shared,
            **{name: value for name, value in about.items() if name in _COLUMNS},
            details={name: value for name, value in about.items() if name not in _COLUMNS},
        )
        for about in abouts
    )
