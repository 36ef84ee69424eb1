"""Sign-ins and lockouts in the audit trail. A name that is nobody's is left out: it may be a password."""

from datetime import timedelta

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
    """One entry for the lockout, however many tries it refuses."""
    recently = clock.now() - timedelta(seconds=max(seconds, 60))
    theirs = AuditEntry.objects.filter(actor=permissions.name_of(user), action="locked_out")
    if user and not theirs.filter(at__gt=recently).exists():
        audit_trail.record(user, "locked_out")
