"""The queue of cases."""

from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from reconcile import conf, throttle
from reconcile.access.permissions import name_of, scope
from reconcile.cases import notes
from reconcile.console import offers
from reconcile.console.lists import choosing, downloads, paging, totals
from reconcile.console.lists.filters import CLOSED_DAYS, QUEUE_VIEWS, CaseFilters, queue_view
from reconcile.console.lists.tables.cases import CaseTable, advice, last_error, present_state
from reconcile.console.web.links import outside, url
from reconcile.console.web.pages import page, render
from reconcile.console.wording import stage_summary, statements, stored
from reconcile.console.wording.masking import Mask, printable
from reconcile.db import clock
from reconcile.models.cases import Case
from reconcile.statements import service

LISTED = 500  # The most cases that a selection lists. Its download has them all.
# How the keys of our own findings begin. A host's details may name a statement that is not ours.
_OURS = ("statement:", "fetched:", "withdrawn:", "cleared:")


def _columns(table: CaseTable) -> downloads.Columns:
    return {
        "case": lambda case: case.id,
        "operation": lambda case: case.operation_name,
        "tenant": lambda case: case.tenant,
        "key": lambda case: case.operation.key if case.operation else "",
        "stage": lambda case: case.stage_name,
        "state": lambda case: "" if case.key else present_state(case, table.pauses),
        "reason": lambda case: case.reason,
        "next_action": lambda case: advice(case, table.now),
        "last_error": last_error,
        "provider": lambda case: case.provider,
        "reference": lambda case: case.stage.reference if case.stage else "",
        "provider_ref": lambda case: case.stage.provider_ref if case.stage else "",
        "amount": downloads.major_amount,
        **downloads.attributes("currency", "team"),
        "owner": lambda case: name_of(case.owner),
        "incident": lambda case: case.incident_id,
        **downloads.attributes("opened_at", "deadline", "acknowledged_at", "snoozed_until"),
        **downloads.attributes("closed_at", "resolution"),
    }


def _download(request: HttpRequest, table: CaseTable) -> HttpResponse:
    names = ("state", "leased_until", "reference", "provider_ref", "last_error", "last_error_code")
    of_stage = (f"stage__{name}" for name in names)
    shared = ("name", "version", "key", "input", "amendments", "parent", "expires_at", "abandoned_at")
    of_operation = (f"operation__{name}" for name in shared)
    own = (field.name for field in Case._meta.fields)
    source = Case.objects.select_related("operation", "stage").only(*own, *of_stage, *of_operation)
    return downloads.download(
        request, "cases", table.cases, _columns(table), source.prefetch_related("owner", "operation__parent")
    )


def _asked_for(request: HttpRequest) -> tuple[str, CaseFilters, CaseTable]:
    view = request.GET.get("view") or "open"
    if view not in QUEUE_VIEWS:
        raise Http404
    filters = CaseFilters(request, queue_view(request, view))
    default_sort = "-opened" if view in ("closed", "all") else "deadline"
    return view, filters, CaseTable(request, filters.rows, default_sort)


@page(methods=("GET",))
def queue(request: HttpRequest) -> HttpResponse:
    view, filters, table = _asked_for(request)
    assignees = offers.assignees()
    filters.fill(assignees["people"], assignees["teams"])
    context = {"view": view, "views": QUEUE_VIEWS, "filters": filters, "closed_days": CLOSED_DAYS}
    context |= {"why": offers.for_many(request.user), **assignees, **table.paged(request)}
    return render(request, "reconcile/queue.html", context, 200 if filters.is_valid() else 400)


@page(methods=("GET",))
def download(request: HttpRequest) -> HttpResponse:
    _view, filters, table = _asked_for(request)
    filters.require_valid()
    return _download(request, table)


@page()
def selection(request: HttpRequest) -> HttpResponse:
    """Every case of a view, frozen: an action from here covers their work, and no other."""
    if request.method == "POST":
        cases = choosing.chosen_cases(request)
        return _download(request, CaseTable(request, cases))
    throttle.check("console-report", request, conf.console().report_rate)
    _view, filters, table = _asked_for(request)
    filters.require_valid()
    ids = list(table.one_each.values_list("id", flat=True)[: choosing.MOST + 1])
    choosing.within_limit(len(ids))
    cases = choosing.whole(Case.objects.filter(id__in=ids))
    table.show(paging.in_chunks(Case.objects.select_related("operation", "stage", "owner"), ids[:LISTED]))
    context = {
        "ids": ",".join(map(str, ids)),
        "count": len(ids),
        "listed": LISTED,
        "reasons": totals.by_reason(cases),
        "currencies": totals.by_currency(cases.open()),
        "table": table,
        "why": offers.for_many(request.user),
        "back": f"{url('queue')}?{request.GET.urlencode()}",
    }
    return render(request, "reconcile/selection.html", context | offers.assignees())


@page(methods=("GET",))
def case(request: HttpRequest, pk: int) -> HttpResponse:
    """A stage's case is on its operation's page. A finding has a page of its own."""
    found = choosing.visible(request, Case.objects.select_related("owner", "operation"), pk)
    if found.stage_id:
        return HttpResponseRedirect(f"{url('operation', found.operation_id)}#stage-{found.stage_id}")
    mask = Mask(found.operation) if found.operation else None
    comparison = stage_summary.compare(found.details, mask)
    details = mask.json(found.details) if mask else found.details
    shown_apart = ("link", *(("expected", "found") if comparison else ()))
    others = [(name, printable(value)) for name, value in details.items() if name not in shown_apart]
    statement = found.details.get("statement") if found.key.startswith(_OURS) else None
    context = {
        "title": _("Case %d") % found.id,
        "case": found,
        "now": clock.now(),
        "summary": stored.translated(last_error(found)),
        "link": outside(str(found.details.get("link", ""))),
        "comparison": comparison,
        "statement": statement,
        "has_statement": statement and service.visible_to(request.user).filter(id=statement).exists(),
        "details": statements.row_of(details) if statement else others,
        "why": offers.for_case(request.user, found),
        "notes": scope(request.user, found.notes.order_by("-id"))[:100],
        "why_not_note": notes.why_not_add(request.user, found),
    }
    return render(request, "reconcile/finding.html", context | offers.assignees())
