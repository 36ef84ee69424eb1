"""When a batch fails, its stages are taken one at a time, so that one bad row holds up no other."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeVar

from django.db import InterfaceError, OperationalError, transaction

from reconcile import db, logs
from reconcile.core import reasons
from reconcile.core.facts import Facts
from reconcile.core.reasons import _
from reconcile.core.redaction import describe_error
from reconcile.core.states import Concern
from reconcile.db import clock
from reconcile.engine import listeners
from reconcile.engine.listeners import StageChange
from reconcile.models import OperationRecord, Stage

T = TypeVar("T")

OUTAGE = (OperationalError, InterfaceError)  # The database's fault, not the row's.
PARKED_FOR = timedelta(seconds=60)


def alone(stage_id: int, action: Callable[..., T]) -> T | None:
    """Try the action, then try it without `on_change`, whose writes can fail at the commit, then park."""
    for skip_on_change in (False, True):
        try:
            return action(skip_on_change=skip_on_change)
        except Exception as error:
            db.disconnect()
            if skip_on_change and isinstance(error, OUTAGE):
                raise
            logs.failure("stage_failed", error, stage_id=stage_id)
            why = describe_error(error)
    _park(stage_id, why)
    return None


def _park(stage_id: int, why: str) -> None:
    """Take the stage out of the queue for a while, and call a person. Its state and facts are left alone."""
    with transaction.atomic():
        found = Stage.objects.filter(id=stage_id)
        list(OperationRecord.objects.select_for_update().filter(id__in=found.values("operation_id")))
        stage, now = found.select_related("operation").get(), clock.now()
        stage.step, stage.due_at, stage.review_at = "", None, now + PARKED_FOR
        stage.leased_until = stage.leased_until and max(stage.leased_until, now + PARKED_FOR)
        error = _("The engine could not move this stage on: %(reason)s", reason=why)
        stage.last_error, stage.last_error_code = reasons.dump(error)
        scheduling = ["step", "due_at", "review_at", "leased_until"]
        stage.save(update_fields=[*scheduling, "last_error", "last_error_code"])
        flag_unreadable(stage, stage.concern or Concern.STALLED, now)


def flag_unreadable(stage: Stage, concern: str, now: datetime) -> None:
    """Like `StageBatch.flag`, where the facts can be neither read nor written. A case needs none of them."""
    change = StageChange(stage, stage.state, stage.concern, stage.revision)
    stage.concern, stage.troubled = concern, True
    stage.save(update_fields=["concern", "troubled"])
    stage.facts = Facts()
    for observer in listeners.observers:
        with suppress(Exception), transaction.atomic():  # This observer may be what failed.
            observer([change], now)
