"""The tables. Those of the engine are named here; the others are imported from their modules."""

from reconcile.models import access, api, cases, console, installation, proposals, statements, webhooks
from reconcile.models.controls import Gate, Pause, Worker
from reconcile.models.history import Alias, Attempt, Evidence
from reconcile.models.work import OperationRecord, Stage

__all__ = [
    "Alias",
    "Attempt",
    "Evidence",
    "Gate",
    "OperationRecord",
    "Pause",
    "Stage",
    "Worker",
    "access",
    "api",
    "cases",
    "console",
    "installation",
    "proposals",
    "statements",
    "webhooks",
]
