"""Reconcile: for work whose outcome is unknown."""

from reconcile.core.calls import Call, Change
from reconcile.core.definitions import Provider
from reconcile.core.reasons import Reason
from reconcile.errors import (
    DefinitionError,
    InDoubt,
    InsideTransaction,
    InvalidInput,
    KeyConflict,
    LimitExceeded,
    NoSuchStage,
    NotDone,
    ReconcileError,
    SubjectInDoubt,
    Unfinished,
)
from reconcile.operation import Operation
from reconcile.outcomes import Absent, Accepted, Done, Mismatch, Outcome, Rejected, Retry, Unknown
from reconcile.protection.body import current_call
from reconcile.protection.decorator import at_most_once

__all__ = [
    "Absent",
    "Accepted",
    "Call",
    "Change",
    "DefinitionError",
    "Done",
    "InDoubt",
    "InsideTransaction",
    "InvalidInput",
    "KeyConflict",
    "LimitExceeded",
    "Mismatch",
    "NoSuchStage",
    "NotDone",
    "Operation",
    "Outcome",
    "Provider",
    "Reason",
    "ReconcileError",
    "Rejected",
    "Retry",
    "SubjectInDoubt",
    "Unfinished",
    "Unknown",
    "at_most_once",
    "current_call",
]
