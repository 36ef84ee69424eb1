"""Reconcile: for work whose outcome is unknown."""

from reconcile.core.calls import Call, Change
from reconcile.core.definitions import Provider
from reconcile.core.reasons import Reason
from reconcile.errors import (
    DefinitionError,
    InsideTransaction,
    InvalidInput,
    KeyConflict,
    LimitExceeded,
    ReconcileError,
    SubjectInDoubt,
)
from reconcile.operation import Operation
from reconcile.outcomes import Absent, Accepted, Done, Mismatch, Outcome, Rejected, Retry, Unknown

__all__ = [
    "Absent",
    "Accepted",
    "Call",
    "Change",
    "DefinitionError",
    "Done",
    "InsideTransaction",
    "InvalidInput",
    "KeyConflict",
    "LimitExceeded",
    "Mismatch",
    "Operation",
    "Outcome",
    "Provider",
    "Reason",
    "ReconcileError",
    "Rejected",
    "Retry",
    "SubjectInDoubt",
    "Unknown",
]
