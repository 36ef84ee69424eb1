"""Reconcile: for work whose outcome is unknown."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reconcile.core.calls import AsyncCall, Call, Change
from reconcile.core.definitions import Account, Provider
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

if TYPE_CHECKING:
    from reconcile.protection.body import current_call
    from reconcile.protection.decorator import at_most_once

__all__ = [
    "Absent",
    "Accepted",
    "Account",
    "AsyncCall",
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

# These load Django, which the sandbox and the code review do without.
_ON_FIRST_USE = {
    "at_most_once": "reconcile.protection.decorator",
    "current_call": "reconcile.protection.body",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_ON_FIRST_USE[name]), name)
