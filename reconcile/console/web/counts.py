"""How much waits for the viewer, beside the links in the navigation."""

from typing import Any

from django.db.models import QuerySet

from reconcile.access import permissions
from reconcile.access.permissions import User
from reconcile.db import clock
from reconcile.models.cases import Case
from reconcile.notifications import readers
from reconcile.proposals import approvals

MOST = 99


def of(user: User) -> dict[str, str]:
    """By the name of each route. Counting stops at `MOST`, so an outage slows no page."""
    waiting: dict[str, QuerySet[Any, Any]] = {"reconcile:inbox": readers.unread(user)}
    if permissions.can_own(user):
        theirs = Case.objects.awake(clock.as_datetime(clock.local_time())).filter(owner_id=user.pk)
        waiting["reconcile:queue"] = permissions.scope(user, theirs).works()
    if permissions.can(user, "approve"):
        waiting["reconcile:approvals"] = approvals.inbox(user)
    return {name: _shown(rows) for name, rows in waiting.items()}


def _shown(rows: QuerySet[Any, Any]) -> str:
    count = rows.order_by()[: MOST + 1].count()
    return f"{MOST}+" if count > MOST else str(count or "")
