"""Imported at start-up: declares the job, the action and the sweep."""

from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from reconcile.cases import actions
from reconcile.engine import hooks

from . import approval, pruning
from .conf import settings

actions.register(
    actions.Action(approval.ACTION, run=approval.run, describe=approval.describe, changed=approval.changed)
)
hooks.sweeps.append(pruning.sweep)


@checks.register("reconcile")
def check_settings(**_: Any) -> list[checks.CheckMessage]:
    try:
        settings()
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="reconcile.E060")]
    return []
