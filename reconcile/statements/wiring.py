"""Imported at start-up: declares the job, the action, and its part in retention and erasure."""

from reconcile import signals
from reconcile.checks import check_section
from reconcile.engine import listeners
from reconcile.proposals import actions
from reconcile.retention import pruning
from reconcile.statements import approval, erasure, unapplied
from reconcile.statements.conf import settings

actions.register(
    actions.Action(approval.ACTION, run=approval.run, describe=approval.describe, changed=approval.changed)
)
pruning.contents["statements erased"] = pruning.Content(
    erasure.older_than, erasure.erase, lambda: settings().keep_for
)
listeners.unapplied.append(unapplied.listed)
signals.value_sought.connect(erasure.copies)
check_section(settings, "reconcile.E060")
