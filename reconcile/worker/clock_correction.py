"""After the clock was ahead and has been put right: bringing back the waits that it wrote."""

from datetime import datetime
from itertools import chain

from django.db import transaction
from django.db.models import QuerySet

from reconcile.db import clock
from reconcile.engine import wake
from reconcile.engine.capacity import account_health
from reconcile.models import AccountGate, Gate
from reconcile.models.controls import SKEW, BaseGate

_TIMES = ("next_slot", "next_bulk_slot", "hold_until", "probe_at")
_PAST_TIMES = ("key_refused_at", "key_worked_at", "lookups_work_since")


def limits_ahead(now: datetime) -> QuerySet[Gate]:
    return Gate.objects.filter(written_at__gt=(now + SKEW).timestamp())


def accounts_ahead(now: datetime) -> QuerySet[AccountGate]:
    return AccountGate.objects.filter(written_at__gt=(now + SKEW).timestamp())


@transaction.atomic
def rewind_limits(now: datetime) -> None:
    """Each wait keeps the length that it had when the row was written."""
    found = (
        rows(now).select_for_update(no_key=True, skip_locked=True) for rows in (limits_ahead, accounts_ahead)
    )
    for gate in chain[BaseGate](*found):
        time = clock.time_now()  # A sweep may have been slow, and `now` long past.
        ahead = max(gate.written_at - time, 0)
        for column in _TIMES:
            setattr(gate, column, max(getattr(gate, column) - ahead, 0))
        for column in (*_PAST_TIMES, "written_at"):
            setattr(gate, column, min(getattr(gate, column), time))
        gate.opened_at = gate.opened_at and min(gate.opened_at, clock.as_datetime(time))
        if isinstance(gate, AccountGate):
            gate.throttled_since = min(gate.throttled_since, time)
            account_health.reconsider(gate, time)
        gate.save()
    wake.everyone()
