"""The preview of a redo, and its submission. The form names every stage shown, and carries their digest."""

from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from reconcile import conf, throttle
from reconcile.access import audit_trail, permissions
from reconcile.cases import doubt, incidents, notes
from reconcile.console.lists import choosing, downloads
from reconcile.console.lists.paging import whole_number
from reconcile.console.lists.tables.work import PreviewTable
from reconcile.console.web.links import url
from reconcile.console.web.pages import done, page, render, way_back
from reconcile.console.wording import earlier
from reconcile.core.states import Risk
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses
from reconcile.errors import Refused
from reconcile.models import Stage
from reconcile.models.cases import Case, Incident
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import policy, preview, proposing, summary
from reconcile.proposals.preview import Preview

LISTED = 200  # The most rows in each of the page's two lists. The download has them all.


class Row(NamedTuple):
    stage: Stage
    risk: str = ""
    why_left_out: str = ""
    state: str = ""  # As its own page shows it.


COLUMNS: downloads.Columns = {
    "operation": lambda row: row.stage.operation.name,
    "tenant": lambda row: row.stage.tenant,
    "key": lambda row: row.stage.operation.key,
    "stage": lambda row: row.stage.name,
    "state": lambda row: row.state,
    "amount": lambda row: downloads.major_amount(row.stage),
    "currency": lambda row: row.stage.currency,
    "risk": lambda row: row.risk,
    "left_out": lambda row: row.why_left_out,
}


@page("propose")
def propose(request: HttpRequest) -> HttpResponse:
    throttle.check("console-report", request, conf.console().report_rate)
    posted = request.method == "POST"
    action = choosing.asked(request, "preview", "safe", "download", "submit") if posted else ""
    error = ""
    if action == "submit":
        try:
            return _submit(request)
        except permissions.Forbidden:
            raise
        except Refused as refusal:
            error = str(refusal)
    ids, beyond = _stages(request)
    only_safe = action == "safe" or request.POST.get("only", request.GET.get("only")) == "safe"
    found, included, excluded = _rows(request, ids, only_safe)
    included, excluded = _with_states(included), _with_states(excluded)
    if action == "download":
        throttle.check("console-export", request, conf.console().export_rate)
        audit_trail.record(request.user, "download", target="preview", rows=len(included) + len(excluded))
        return downloads.as_csv("preview", [*included, *excluded], COLUMNS)  # type: ignore[return-value]
    context = {
        "preview": found,
        "summary": summary.summarise(found),
        "earlier": earlier.about(request.user, [row.stage.operation_id for row in included]),
        "asked": ",".join(map(str, ids)),
        "shown_ids": ",".join(map(str, found.stage_ids)),
        "only_safe": only_safe,
        "some_safe": len({row.risk for row in included}) > 1,
        "included": included and PreviewTable(included[:LISTED], exclude=["why"]),
        "excluded": excluded and PreviewTable(excluded[:LISTED], exclude=["risk"]),
        "excluded_count": len(excluded),
        "listed": LISTED,
        "beyond": beyond,
        "phrase": policy.acknowledgement() if found.needs_acknowledgement else "",
        "error": error,
        "back": way_back(request),
    }
    return render(request, "reconcile/preview.html", context, 409 if error else 200)


def _stages(request: HttpRequest) -> tuple[list[int], int]:
    """The stages asked for, and how many of an incident's must wait for another proposal."""
    if "case" in request.POST:
        cases: QuerySet[Case] = choosing.chosen_cases(request)
    elif request.method == "GET" and "incident" in request.GET:
        pk = whole_number(request.GET["incident"], "incident")
        cases = incidents.cases_of(request.user, choosing.visible(request, Incident.objects.all(), pk))
    else:
        return list(choosing.chosen(request, Stage.objects.all(), "stage").values_list("id", flat=True)), 0
    cases, limit = cases.exclude(stage=None), conf.approvals().max_stages
    count = cases.count()
    if count > limit and request.method == "GET":
        taken = Item.objects.filter(ended_at=None, proposal__state__in=("pending", "running"))
        cases = cases.exclude(stage__in=taken.exclude(stage=None).values("stage"))
        ids = list(cases.order_by("stage_id").values_list("stage_id", flat=True)[:limit])
        return ids, cases.count() - len(ids)
    if not count:
        raise Refused(_("None of these cases is about a stage that could be redone."))
    return list(cases.values_list("stage_id", flat=True).distinct()), 0


def _rows(request: HttpRequest, ids: list[int], only_safe: bool) -> tuple[Preview, list[Row], list[Row]]:
    """The preview, the rows that it includes and the rows that it leaves out."""
    found = preview.preview(request.user, ids)
    included = [Row(item.stage, item.risk) for item in found.items if item.stage]
    excluded = [Row(left.stage, why_left_out=left.why) for left in found.excluded if left.stage]
    risky = [Row(row.stage, "", _("It may duplicate.")) for row in included if row.risk != Risk.SAFE]
    if only_safe and risky:
        safe_ids = [row.stage.id for row in included if row.risk == Risk.SAFE]
        found, included, also_excluded = _rows(request, safe_ids, only_safe=False)
        excluded += risky + also_excluded
    return found, included, excluded


def _with_states(rows: list[Row]) -> list[Row]:
    pauses, now = Pauses.load(), clock.now()
    return [row._replace(state=doubt.shown_state(row.stage, pauses, now)) for row in rows]


def _submit(request: HttpRequest) -> HttpResponse:
    shown = choosing.chosen(request, Stage.objects.all(), "shown")
    reason = request.POST.get("reason", "")
    return submitted(request, proposing.propose(request.user, shown, **decision(request), reason=reason))


def decision(request: HttpRequest) -> dict[str, Any]:
    """A blank digest would switch its check off, so a form without one gets one that cannot match."""
    return {"digest": request.POST.get("digest") or "-", "acknowledgement": request.POST.get("typed", "")}


def submitted(request: HttpRequest, proposal: Proposal) -> HttpResponse:
    """The page says how it then goes, which may have changed by the time that it is shown."""
    if proposal.proposer_id != request.user.pk:
        message = _("%s has proposed this already, so your request is not recorded.") % proposal.proposer_name
        return done(request, message, url("proposal", proposal.id), "warn")
    if notes.checked(request.POST.get("reason", "")) not in ("", proposal.reason):
        message = _("You have submitted this already, so your new reason is not recorded.")
        return done(request, message, url("proposal", proposal.id), "warn")
    if proposal.state == Proposal.State.PENDING:
        message = _("Submitted. It is not carried out until it is approved.")
    elif proposal.requires:
        message = _("You have submitted this already.")
    else:
        message = _("Submitted. It needed no approval here.")
    return done(request, message, url("proposal", proposal.id))
