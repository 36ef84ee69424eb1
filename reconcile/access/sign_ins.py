"""Sign-ins and lockouts in the audit trail. A name that is nobody's is left out: it may be a password."""

from datetime import timedelta

from django.db.models import Q

from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.db import clock
from reconcile.models.access import AuditEntry


def signed_in(user: User) -> None:
    audit_trail.record(user, "sign_in")


def signed_out(user: User) -> None:
    if permissions.can(user, "view"):  # A host's customers may sign out here too.
        audit_trail.record(user, "sign_out")


def locked_out(user: User, seconds: float) -> None:
    """One entry for the lockout, however many tries it refuses. One that follows an unlocking is another."""
    if not user:
        return
    name, recently = permissions.name_of(user), clock.now() - timedelta(seconds=max(seconds, 60))
    theirs = Q(action="locked_out", actor=name) | Q(action__in=("unlock_user", "set_password"), target=name)
    last = AuditEntry.objects.filter(theirs, at__gt=recently).order_by("id").last()
    if not last or last.action != "locked_out":
        audit_trail.record(user, "locked_out")
