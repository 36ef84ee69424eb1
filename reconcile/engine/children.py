"""Starting a stage's children, and telling parents what the children's own transactions could not."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from reconcile.core.calls import Call
from reconcile.core.definitions import StageDefinition
from reconcile.core.reasons import _
from reconcile.engine import start
from reconcile.engine.batch import tell_parents
from reconcile.errors import InvalidInput, KeyConflict, LimitExceeded
from reconcile.models import OperationRecord, Stage
from reconcile.outcomes import Done, Outcome, Rejected, Retry

CHUNK = 500


def start_all(definition: StageDefinition, call: Call) -> Outcome:
    """It runs in the transaction that records the stage, so the children start once, all or none."""
    assert definition.child is not None
    if Stage.objects.get(operation_id=call.operation_id, name=call.stage).facts.cancelled:
        return Retry(reason=_("Not sent: the work was no longer wanted."))
    given = definition.send(call)
    if isinstance(given, Rejected | Retry):
        return given
    if not isinstance(given, Iterable) or isinstance(given, Mapping | str | bytes):
        return Rejected(_("It returned %(type)s, not a list of children.", type=type(given).__name__))
    items = list(islice(given, definition.limit + 1))
    if len(items) > definition.limit:
        return Rejected(_("It has more children than its limit of %(limit)s.", limit=f"{definition.limit:,}"))
    try:
        return _start(definition, call, items)
    except (InvalidInput, KeyConflict, LimitExceeded) as error:
        if isinstance(error, LimitExceeded) and error.limit == "MAX_QUEUE_DEPTH":
            raise  # There may be room at the next attempt.
        return Rejected(_("No child was started. %(reason)s", reason=error))


def _start(definition: StageDefinition, call: Call, items: list[Any]) -> Outcome:
    child = definition.child
    assert child is not None
    if any(isinstance(item, Mapping) and "tenant" in item for item in items):
        raise InvalidInput("A child has its parent's tenant, so it cannot name one.")
    parent = {"parent_id": call.operation_id, "parent_stage": call.stage}
    expires_by = OperationRecord.objects.values_list("expires_at", flat=True).get(id=call.operation_id)
    new = start.start_many(
        child, items, tenant=call.tenant, lane=child.lane, batch="", parent=parent, expires_by=expires_by
    )
    if new < len(items):
        raise KeyConflict(
            f"Each {child.name} needs a key that no other has, and {len(items) - new:,} lack one."
        )
    return Done(details={"count": new})


def not_passed_on(now: datetime) -> QuerySet[OperationRecord]:
    return OperationRecord.objects.filter(parent_is_behind=True)


@transaction.atomic
def pass_on(now: datetime) -> bool:
    """The sweep's task. It waits for no lock. True if there may be more."""
    found = list(not_passed_on(now).select_for_update(no_key=True, skip_locked=True).defer("input")[:CHUNK])
    told = {record.id for record in found} - tell_parents(found)
    OperationRecord.objects.filter(id__in=told).update(parent_is_behind=False)
    return len(told) == CHUNK
