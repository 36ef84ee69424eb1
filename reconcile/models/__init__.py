"""The tables. Those of the engine are named here; the others are imported from their modules."""

# These are imported so that Django finds their models.
from reconcile.models import (  # noqa: F401
    access,
    api,
    cases,
    console,
    derived,
    installation,
    messages,
    proposals,
    rotations,
    statements,
    watching,
    webhooks,
)
from reconcile.models.controls import AccountGate, AccountTenant, Gate, Pause, Worker
from reconcile.models.history import Alias, Attempt, Evidence
from reconcile.models.work import OperationRecord, Stage

__all__ = [
    "AccountGate",
    "AccountTenant",
    "Alias",
    "Attempt",
    "Evidence",
    "Gate",
    "OperationRecord",
    "Pause",
    "Stage",
    "Worker",
]
