from collections.abc import Sequence
from typing import Any

from django.core.checks import CheckMessage, Tags, Warning, register
from django.db import DEFAULT_DB_ALIAS

from reconcile.checks import check_section
from reconcile.engine import listeners
from reconcile.upkeep import erasure, retention, watch


@register("reconcile", Tags.database)
def check(databases: Sequence[str] | None = None, **_: Any) -> list[CheckMessage]:
    """It queries, so Django runs it with `migrate` and `check --database default`."""
    warning = watch.warning() if DEFAULT_DB_ALIAS in (databases or ()) else ""
    return [Warning(warning, hint=watch.ADVICE, id="reconcile.W070")] if warning else []


listeners.before_claims.append(watch.check)
listeners.observers.extend([watch.note_markers, erasure.blank_late_events])
listeners.sweeps.extend([watch.check, retention.Schedule()])
check_section(retention.options, "reconcile.E070")
