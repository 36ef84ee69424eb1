from typing import Any

from django.core.checks import CheckMessage, Error, register
from django.core.exceptions import ImproperlyConfigured

from reconcile.engine import hooks
from reconcile.upkeep import retention, watch

hooks.before_claims.append(watch.check)
hooks.observers.append(watch.note_markers)
hooks.sweeps.extend([watch.check, retention.Schedule()])


@register("reconcile")
def check_retention(**_: Any) -> list[CheckMessage]:
    try:
        retention.options()
    except ImproperlyConfigured as error:
        return [Error(str(error), id="reconcile.E060")]
    return []
