from collections.abc import Sequence
from typing import Any

from django.core.checks import CheckMessage, Tags, Warning, register
from django.db import DEFAULT_DB_ALIAS

from reconcile.checks import check_section
from reconcile.engine import listeners
from reconcile.restores import detection
from reconcile.retention import erasure, pruning


@register("reconcile", Tags.database)
def check(databases: Sequence[str] | None = None, **_: Any) -> list[CheckMessage]:
    """It queries, so Django runs it with `migrate` and `check --database default`."""
    warning = detection.warning() if DEFAULT_DB_ALIAS in (databases or ()) else ""
    return [Warning(warning, hint=detection.ADVICE, id="reconcile.W070")] if warning else []


listeners.before_claims.append(detection.check)
listeners.observers.extend([detection.note_markers, erasure.blank_late_events])
listeners.sweeps.extend([detection.check, pruning.Schedule()])
check_section(pruning.options, "reconcile.E070")
