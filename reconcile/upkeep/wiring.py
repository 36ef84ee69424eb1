from typing import Any

from django.core.checks import CheckMessage, Error, register
from django.core.exceptions import ImproperlyConfigured

from reconcile.engine import hooks
from reconcile.upkeep import erasure, retention, watch

hooks.before_claims.append(watch.check)
hooks.observers.extend([watch.note_markers, erasure.blank_late_events])
hooks.sweeps.extend([watch.check, retention.Schedule()])


@register("reconcile")
def check_retention(**_: Any) -> list[CheckMessage]:
    try:
        retention.options()
    except ImproperlyConfigured as error:
        return [Error(str(error), id="reconcile.E060")]
    return []
