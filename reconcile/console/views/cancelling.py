"""Cancelling many operations: a preview, and then exactly those that it showed."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reconcile import conf, throttle
from reconcile.cases import controls
from reconcile.cases.doubt import may_have_been_redone
from reconcile.console.lists import choosing, paging
from reconcile.console.lists.tables.work import CancelTable
from reconcile.console.views import operations
from reconcile.console.web.links import url
from reconcile.console.web.pages import done, page, render, way_back
from reconcile.console.wording.stage_summary import may_have_run_in_part
from reconcile.core.states import State, Status
from reconcile.db import clock
from reconcile.engine import family
from reconcile.engine.cancel import cancellable
from reconcile.engine.capacity.pauses import Pauses
from reconcile.errors import Refused
from reconcile.models import OperationRecord, Stage
from reconcile.models.proposals import Item
from reconcile.proposals import actions

LISTED = 200
PARENTS_TOO = gettext_lazy(
    "Work of a parent that waits for these is not sent either, unless they turn out to have happened. "
    "It is not counted here."
)


@page("cancel")
def cancel(request: HttpRequest) -> HttpResponse:
    """A GET takes the filters of the list of operations, and a POST the rows of the queue."""
    throttle.check("console-report", request, conf.console().report_rate)
    if request.method != "POST":
        _view, filters, rows, floor = operations.asked_for(request)
        filters.require_valid()
        unfinished = rows.exclude(status__in=[Status.DONE, Status.CANCELLED, Status.UNDONE])
        return _preview(request, unfinished, f"{url('operations')}?{request.GET.urlencode()}", bool(floor))
    if choosing.asked(request, "preview", "cancel") == "preview":
        ids = choosing.chosen_cases(request).exclude(stage=None).values("operation_id")
        return _preview(request, OperationRecord.objects.filter(id__in=ids), way_back(request))
    records = choosing.chosen(request, OperationRecord.objects.all(), "operation")
    try:
        reason = controls.reason_to_cancel(request.POST.get("reason", ""))
    except Refused as refusal:
        return _preview(request, records, way_back(request), error=str(refusal))
    count = controls.cancel_many(request.user, records, reason)
    message = _("Operations cancelled: %s.") % f"{count:,}"
    if count and _have_other_parents(list(records.only("parent_id"))):
        message += " " + str(PARENTS_TOO)
    if left := records.count() - count:
        message += " " + _("Left as they were, because it did not apply to them: %s.") % f"{left:,}"
    return done(request, message, tone="warn" if left else "good")


def _have_other_parents(records: list[OperationRecord]) -> bool:
    return bool({each.parent_id for each in records} - {None, *(each.id for each in records)})


def _preview(
    request: HttpRequest, rows: QuerySet[Any], back: str, partial: bool = False, error: str = ""
) -> HttpResponse:
    ids = list(rows.values_list("id", flat=True)[: choosing.MOST + 1])
    choosing.within_limit(len(ids))
    included: list[OperationRecord] = []
    excluded: list[OperationRecord] = []
    for record in paging.in_chunks(controls.with_stages(OperationRecord.objects.all()), ids):
        record.why_left_out = controls.why_not_cancel_with_others(request.user, record)
        (excluded if record.why_left_out else included).append(record)
    stopped, staying, money = Counter[tuple[str, str]](), Counter[str](), Counter[str]()
    pauses, now = Pauses.load(), clock.now()
    # A stage that is redone takes its corrected amount only when it is sent.
    granted = Item.objects.filter(proposal__action=actions.AMEND, status=Item.Status.GRANTED, ended_at=None)
    corrected = {item.stage_id: item for item in granted}
    for record in chain(included, _descendants(included)):
        chosen = cancellable(record.stages.all())
        for stage in record.stages.all():
            if stage.facts.children:
                continue  # Their own stages are counted.
            if stage.state == State.DONE or record.is_watched or _may_have_happened(stage, pauses, now):
                staying["done" if stage.state == State.DONE else "doubtful"] += 1
            elif stage in chosen:
                stopped[record.name, stage.name] += 1
                to_send = corrected.get(stage.id, stage)
                money.update({to_send.currency: abs(to_send.amount)} if to_send.amount else {})
    operations.show_doubt(included[:LISTED])
    context = {
        "count": len(included),
        "ids": ",".join(str(record.id) for record in included),
        "stopped": [(f"{name} / {stage}", count) for (name, stage), count in sorted(stopped.items())],
        "money": sorted(money.items()),
        "staying": staying,
        "parents": PARENTS_TOO if _have_other_parents(included) else "",
        "included": CancelTable(included[:LISTED], exclude=["why"]),
        "excluded": CancelTable(excluded[:LISTED], exclude=["stages"]),
        "excluded_count": len(excluded),
        "listed": LISTED,
        "partial": partial,
        "error": error,
        "back": back,
    }
    return render(request, "reconcile/cancel.html", context, 400 if error else 200)


def _descendants(records: list[OperationRecord]) -> Iterator[OperationRecord]:
    """Cancelling reaches them too, unless they are abandoned."""
    counted = {record.id for record in records}
    parents = [record.id for record in records if any(stage.facts.children for stage in record.stages.all())]
    for children in family.generations(OperationRecord.objects.filter(parent_id__in=parents)):
        ids = sorted(set(children.filter(abandoned_at=None).values_list("id", flat=True)) - counted)
        counted.update(ids)
        yield from paging.in_chunks(controls.with_stages(OperationRecord.objects.all()), ids)


def _may_have_happened(stage: Stage, pauses: Pauses, now: datetime) -> bool:
    if stage.state in (State.SENDING, State.ACCEPTED, State.UNKNOWN) or stage.has_had_effect:
        return True
    is_forgotten = pauses.may_have_forgotten(stage, now) or may_have_been_redone(stage, pauses)
    return is_forgotten or may_have_run_in_part(stage)
