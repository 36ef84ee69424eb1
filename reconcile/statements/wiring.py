"""Imported at start-up: declares the job, the action, the sweep and its part in erasure."""

from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from reconcile import signals
from reconcile.cases import actions
from reconcile.engine import hooks
from reconcile.upkeep import retention

from . import approval, erasure, pruning
from .conf import settings

actions.register(
    actions.Action(approval.ACTION, run=approval.run, describe=approval.describe, changed=approval.changed)
)
hooks.sweeps.append(pruning.sweep)
retention.contents["statements erased"] = retention.Content(erasure.older_than, erasure.erase)
signals.value_sought.connect(erasure.copies)


@checks.register("reconcile")
def check_settings(**_: Any) -> list[checks.CheckMessage]:
    try:
        settings()
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="reconcile.E060")]
    return []
