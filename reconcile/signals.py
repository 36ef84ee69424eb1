"""Signals for the host project. They are sent after the commit, so a crash can lose one."""

from django.dispatch import Signal

# sender is the Operation. Arguments: record, stage. The stage is done, failed or cancelled.
stage_settled = Signal()

# sender is the Operation. Arguments: record. Its status is done, failed or cancelled.
operation_settled = Signal()

# Arguments: records. This one is sent inside the transaction, before their content goes, so that a host
# can erase its own copies with it.
operations_erased = Signal()
