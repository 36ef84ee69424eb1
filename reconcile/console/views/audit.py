"""Every human action, newest first."""

from typing import Any

from django.http import HttpRequest, HttpResponse

from reconcile import conf, throttle
from reconcile.access.permissions import scope
from reconcile.cases import wording
from reconcile.console.lists import audit_entries, downloads, paging
from reconcile.console.lists.filters import AuditFilters
from reconcile.console.lists.tables.system import AuditTable
from reconcile.console.web.pages import page, render
from reconcile.console.wording.masking import printable
from reconcile.models.access import AuditEntry
from reconcile.models.cases import Note

COLUMNS: downloads.Columns = {
    **downloads.attributes("id", "at", "actor", "action", "tenant"),
    **downloads.attributes("operation_id", "case_id", "incident_id", "proposal_id", "target"),
}


def _asked_for(request: HttpRequest) -> tuple[AuditFilters, Any, int]:
    filters = AuditFilters(request, audit_entries.visible_to(request.user))
    top = None
    if until := filters.given.get("until"):
        earlier = AuditEntry.objects.filter(at__lte=until).order_by("-at", "-id")
        top = earlier.values_list("id", flat=True).first()
    indexed = bool(filters.given.keys() & {"actor", "tenant", "operation", "proposal"})
    return filters, *paging.window(request, filters.rows, indexed, top)


def _explain(request: HttpRequest, entries: list[AuditEntry]) -> None:
    """A deleted statement has no page left on which to give the reason."""
    notes = scope(request.user, Note.objects.all()).in_bulk(
        [entry.details["reason"] for entry in entries if _is_explained(entry)]
    )
    for entry in entries:
        entry.details = audit_entries.details_for(request.user, entry)
        if _is_explained(entry):
            entry.details = {"reason": note.text} if (note := notes.get(entry.details["reason"])) else {}


def _is_explained(entry: AuditEntry) -> bool:
    return entry.action == "statement.delete" and "reason" in entry.details


@page(methods=("GET",))
def index(request: HttpRequest) -> HttpResponse:
    throttle.check("console-report", request, conf.console().report_rate)
    filters, rows, floor = _asked_for(request)
    filters.offer("action", sorted(wording.audit_actions().items(), key=lambda pair: pair[1]))
    shown = paging.newest(rows.select_related("operation").defer("operation__input"), floor)
    _explain(request, shown.rows)
    context = {"filters": filters, "shown": shown, "table": AuditTable(shown.rows)}
    return render(request, "reconcile/audit.html", context, 200 if filters.is_valid() else 400)


@page(methods=("GET",))
def download(request: HttpRequest) -> HttpResponse:
    filters, rows, floor = _asked_for(request)
    filters.require_valid()
    columns = {**COLUMNS, "details": lambda entry: printable(audit_entries.details_for(request.user, entry))}
    return downloads.download(request, f"audit-from-{floor}" if floor else "audit", rows, columns)
