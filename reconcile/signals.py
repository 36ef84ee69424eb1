"""Signals for the host project."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from django.dispatch import Signal

# These two are sent after the commit, so a crash can lose one.

# sender is the Operation. Arguments: record, stage. The stage is done, failed or cancelled.
stage_settled = Signal()

# sender is the Operation. Arguments: record. Its status is done, failed or cancelled.
operation_settled = Signal()

# sender is the Operation. Arguments: exception, call, step ("send", "lookup" or "on_change"), and bug, which
# is false for a timeout, an error status and the like. It may be sent before the step's result is recorded.
stage_raised = Signal()

# Arguments: records. It is sent inside the transaction, before their content goes, so that a host can
# erase its own copies with it.
operations_erased = Signal()

# Arguments: value, and tenant, which is None for all. `reconcile erase --value` asks who else holds the
# value. It also asks in a dry run, so a receiver changes nothing: it returns a list of `Copies`.
value_sought = Signal()


@dataclass(frozen=True)
class Copies:
    what: str  # Such as "2 orders". It is printed and recorded, so must not hold the value.
    erase: Callable[[], object]  # Called in a transaction. It may raise a `ReconcileError`, saying why not.
    operations: Collection[int] = ()  # Ids of operations that hold or need them. These are erased first.
