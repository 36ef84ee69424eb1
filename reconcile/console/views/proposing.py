"""The preview of a redo, and its submission. The form names every stage shown, and carries their digest."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from reconcile import conf, throttle
from reconcile.access import audit_trail, permissions
from reconcile.cases import incidents
from reconcile.console.lists import choosing, downloads
from reconcile.console.lists.paging import whole_number
from reconcile.console.web.links import url
from reconcile.console.web.pages import done, page, render, way_back
from reconcile.core.states import Risk
from reconcile.errors import Refused
from reconcile.models import Stage
from reconcile.models.cases import Case, Incident
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import policy, proposing, summary
from reconcile.proposals import preview as selection

LISTED = 200  # Of each kind of row. The download has them all.

Row = tuple[Stage, str, str]  # A stage, its risk if it is included, and why it is left out if it is not.
COLUMNS: downloads.Columns = {
    "operation": lambda row: row[0].operation.name,
    "tenant": lambda row: row[0].tenant,
    "key": lambda row: row[0].operation.key,
    "stage": lambda row: row[0].name,
    "state": lambda row: row[0].state,
    "amount": lambda row: downloads.major(row[0]),
    "currency": lambda row: row[0].currency,
    "risk": lambda row: row[1],
    "left_out": lambda row: row[2],
}


@page("propose")
def preview(request: HttpRequest) -> HttpResponse:
    throttle.check("console-report", request, conf.console().report_rate)
    action = (
        choosing.asked(request, "preview", "safe", "download", "submit") if request.method == "POST" else ""
    )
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
    found, included, excluded = _look(request, ids, only_safe)
    if action == "download":
        downloads.allow(request)
        audit_trail.record(request.user, "download", target="preview", rows=len(included) + len(excluded))
        return downloads.as_csv("preview", [*included, *excluded], COLUMNS)  # type: ignore[return-value]
    context = {
        "preview": found,
        "summary": summary.summarise(found),
        "asked": ",".join(map(str, ids)),
        "shown_ids": ",".join(map(str, found.stage_ids)),
        "only_safe": only_safe,
        "some_safe": len({risk for _stage, risk, _why in included}) > 1,
        "included": included[:LISTED],
        "excluded": excluded[:LISTED],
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
        cases = choosing.chosen(request, Case.objects.all(), "case")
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


def _look(request: HttpRequest, ids: list[int], only_safe: bool) -> tuple[Any, list[Row], list[Row]]:
    found = selection.preview(request.user, ids)
    excluded: list[Row] = [(each.stage, "", each.why) for each in found.excluded if each.stage]
    risky = [item for item in found.items if item.risk != Risk.SAFE]
    if only_safe and risky:
        excluded += [(item.stage, "", _("It may duplicate.")) for item in risky if item.stage]
        found = selection.preview(
            request.user, [each.stage_id for each in found.items if each.risk == Risk.SAFE]
        )
        excluded += [(each.stage, "", each.why) for each in found.excluded if each.stage]
    return found, [(item.stage, item.risk, "") for item in found.items if item.stage], excluded


def _submit(request: HttpRequest) -> HttpResponse:
    shown = choosing.chosen(request, Stage.objects.all(), "shown")
    proposal = proposing.propose(
        request.user, shown, **decision(request), reason=request.POST.get("reason", "")
    )
    return submitted(request, proposal)


def decision(request: HttpRequest) -> dict[str, Any]:
    """A blank digest would switch its check off, so a form without one gets one that cannot match."""
    return {"digest": request.POST.get("digest") or "-", "acknowledgement": request.POST.get("typed", "")}


def submitted(request: HttpRequest, proposal: Proposal) -> HttpResponse:
    waits = proposal.state == Proposal.State.PENDING
    message = _("Submitted. Nothing happens until it is approved.") if waits else _("Submitted, and started.")
    return done(request, message, url("proposal", proposal.id))
