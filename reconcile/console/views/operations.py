"""The list of operations."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Prefetch
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from reconcile import conf, throttle
from reconcile.access.permissions import can, scope
from reconcile.cases import doubt
from reconcile.console.lists import downloads, paging
from reconcile.console.lists.filters import OperationFilters, operation_names
from reconcile.console.lists.tables.work import OperationTable
from reconcile.console.web.pages import page, render
from reconcile.console.wording.terms import STATES
from reconcile.core.states import State
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses
from reconcile.models import OperationRecord, Stage

UNSETTLED = ("unknown", "incomplete", "pending")
VIEWS = {
    "all": _("All"),
    **{name: STATES[name][0] for name in (*UNSETTLED, "scheduled", "failed", "cancelled", "undone", "done")},
}

COLUMNS: downloads.Columns = {
    "id": lambda record: record.id,
    "operation": lambda record: record.name,
    **downloads.attributes("tenant", "key", "batch", "status"),
    "stages": lambda record: " ".join(f"{stage.name}:{stage.state}" for stage in record.stages.all()),
    **downloads.attributes("created_at", "settled_at"),
}


def listed(request: HttpRequest) -> Any:
    stages = Stage.objects.only("operation_id", "name", "state", "position").order_by("position")
    records = OperationRecord.objects.defer("input").prefetch_related(Prefetch("stages", stages))
    return scope(request.user, records)


def asked_for(request: HttpRequest) -> tuple[str, OperationFilters, Any, int]:
    view = request.GET.get("view") or "all"
    if view not in VIEWS:
        raise Http404
    records = listed(request)
    if view != "all":
        records = records.scheduled(clock.now()) if view == "scheduled" else records.filter(status=view)
    filters = OperationFilters(request, records.filter(settled_at=None) if view in UNSETTLED else records)
    indexed = view in (*UNSETTLED, "scheduled") or bool(filters.given.keys() & {"batch", "parent"})
    return view, filters, *paging.window(request, filters.rows, indexed)


def show_doubt(records: Iterable[OperationRecord]) -> None:
    """Each stage is listed as its own page shows it. Nothing is saved."""
    pauses = Pauses.load()
    shown = {stage.id: stage for record in records for stage in record.stages.all()}
    if doubt.follows_a_restore(pauses) or any(stage.state == State.SENDING for stage in shown.values()):
        for pk in doubt.ids_shown_as_unknown(Stage.objects.filter(id__in=shown), pauses, clock.now()):
            shown[pk].state = State.UNKNOWN


@page(methods=("GET",))
def index(request: HttpRequest) -> HttpResponse:
    view, filters, rows, floor = asked_for(request)
    if filters.given:
        throttle.check("console-search", request, conf.console().search_rate)
    filters.offer("operation", operation_names())
    shown = paging.newest(rows, floor)
    show_doubt(shown.rows)
    table = OperationTable(shown.rows)
    context = {"view": view, "views": VIEWS, "filters": filters, "shown": shown, "table": table}
    is_narrowed, is_over = filters.given or view != "all", view in ("done", "cancelled", "undone")
    context["may_cancel"] = is_narrowed and not is_over and can(request.user, "cancel")
    return render(request, "reconcile/operations.html", context, 200 if filters.is_valid() else 400)


@page(methods=("GET",))
def download(request: HttpRequest) -> HttpResponse:
    _view, filters, rows, floor = asked_for(request)
    filters.require_valid()
    name = f"operations-from-{floor}" if floor else "operations"
    return downloads.download(request, name, rows, COLUMNS, prepare=show_doubt)
