"""Imported at start-up: declares the job, the action and the sweep."""

from reconcile.cases import actions
from reconcile.engine import hooks

from . import approval, pruning

actions.register(
    actions.Action(approval.ACTION, run=approval.run, describe=approval.describe, changed=approval.changed)
)
hooks.sweeps.append(pruning.sweep)
