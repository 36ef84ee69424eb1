"""The earlier names of two functions of the audit trail."""

from reconcile.access import audit_trail

write, shell_user = audit_trail.record_upkeep, audit_trail.shell_user
