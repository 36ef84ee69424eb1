"""Each function says what is wrong, in words that anyone may read, or returns ""."""

from datetime import timedelta

from django.db import DatabaseError

from reconcile import conf
from reconcile.core.states import WORKER_LANES
from reconcile.db import clock, django_internals
from reconcile.engine.capacity import pauses
from reconcile.models import Pause, Worker

NO_DATABASE = "The database does not answer."
SWEEP_IS_LATE_AFTER = 600.0  # As long as a sweep from cron counts as alive.

_migrated = False


def not_ready() -> str:
    """Readiness ignores providers and workers, because without them work is still accepted and waits."""
    global _migrated
    try:
        # Reading the migrations is slow, and once they are applied they stay so.
        if not _migrated and django_internals.has_migrations_due("reconcile"):
            return "Migrations are waiting."
        _migrated = True
        Pause.objects.exists()
    except DatabaseError:
        return NO_DATABASE
    return ""


def not_working() -> str:
    try:
        now = clock.now()
        if pauses.is_paused(Pause.Scope.RESTORE):
            return "A restore is waiting to be confirmed."
        served = set(Worker.objects.alive(now).values_list("lane", flat=True))
        swept = Worker.objects.last_sweep(now)
    except DatabaseError:
        return NO_DATABASE
    if unserved := [lane for lane in WORKER_LANES if lane not in served]:
        return f"No worker serves: {', '.join(unserved)}."
    patience = timedelta(seconds=max(SWEEP_IS_LATE_AFTER, 3 * conf.options().sweep_interval))
    return "The sweep is not running." if swept is None or now - swept > patience else ""
