from reconcile.checks import check_section
from reconcile.engine import hooks
from reconcile.upkeep import erasure, retention, watch

hooks.before_claims.append(watch.check)
hooks.observers.extend([watch.note_markers, erasure.blank_late_events])
hooks.sweeps.extend([watch.check, retention.Schedule()])
check_section(retention.options, "reconcile.E070")
