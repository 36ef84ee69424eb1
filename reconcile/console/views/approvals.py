"""The approvers' inbox, and a proposal from its draft to its receipt."""

from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reconcile.access import permissions
from reconcile.access.permissions import scope
from reconcile.cases import wording
from reconcile.console.lists import choosing, downloads, paging
from reconcile.console.views.proposing import decision, submitted
from reconcile.console.web.pages import done, page, render
from reconcile.console.wording import stage_summary, stored
from reconcile.console.wording.masking import Mask
from reconcile.core.states import Risk
from reconcile.models import Evidence, Stage
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import approvals, policy, proposing, summary

State = Proposal.State
VIEWS = {
    "inbox": gettext_lazy("For me"),
    "pending": gettext_lazy("Waiting"),
    "running": gettext_lazy("Running"),
    "draft": gettext_lazy("Drafts"),
    "ended": gettext_lazy("Ended"),
}
WITH_EVIDENCE = 5  # Stages. The others' evidence is a click away.

COLUMNS: downloads.Columns = {
    "operation": lambda item: item.operation.name,
    "tenant": lambda item: item.tenant,
    "key": lambda item: item.operation.key,
    "stage": lambda item: item.stage_name,
    "amount": downloads.major,
    "currency": lambda item: item.currency,
    "risk": lambda item: item.risk,
    "state_before": lambda item: item.state_before,
    "status": lambda item: item.status,
    "receipt": wording.receipt,
    "state_after": lambda item: item.state_after,
    "provider_ref": lambda item: item.stage.provider_ref if item.stage else "",
    "ended_at": lambda item: item.ended_at,
}


@page(methods=("GET",))
def index(request: HttpRequest) -> HttpResponse:
    user = request.user
    views = {
        name: label for name, label in VIEWS.items() if name != "inbox" or permissions.can(user, "approve")
    }
    view = request.GET.get("view") or next(iter(views))
    if view not in VIEWS:
        raise Http404
    mine = scope(user, Proposal.objects.all())
    rows = {
        "inbox": lambda: approvals.inbox(user),
        "ended": lambda: mine.exclude(state__in=Proposal.OPEN_STATES),
    }.get(view, lambda: mine.filter(state=view))()
    rows = rows.select_related("operation").defer("operation__input")
    shown = paging.newest(*paging.window(request, rows, indexed=view != "ended"))
    return render(request, "reconcile/approvals.html", {"view": view, "views": views, "shown": shown})


def _items(found: Proposal) -> Any:
    return found.items.select_related("operation", "stage").order_by("id")


@page()
def proposal(request: HttpRequest, pk: int) -> HttpResponse:
    user = request.user
    found = choosing.visible(request, Proposal.objects.select_related("operation"), pk)
    if request.method == "POST":
        return _decide(request, found)
    status = request.GET.get("status", "")
    shown = paging.numbered(request, _items(found).filter(status=status) if status else _items(found))
    progress = summary.progress(found)
    # The summary reads every row, which is too much to repeat every few seconds.
    only_progress = found.state == State.RUNNING and "X-Refresh" in request.headers
    decides = found.state == State.PENDING or (
        found.state == State.DRAFT and not policy.requirements(found, found.totals)
    )
    context = {
        "proposal": found,
        "summary": None if only_progress else summary.summarise(found),
        "digest": proposing.digest_of(found) if found.state == State.DRAFT else found.digest,
        "phrase": policy.acknowledgement() if decides and found.risk == Risk.MAY_DUPLICATE else "",
        "progress": progress,
        "statuses": [(each.value, progress[each]) for each in Item.Status if progress[each]],
        "status": status,
        "shown": shown,
        "evidence": _evidence([item.stage for item in _items(found)[:WITH_EVIDENCE] if item.stage])
        if found.state in (State.DRAFT, State.PENDING)
        else [],
        "why": {
            "submit": proposing.why_not_submit(user, found),
            "approve": approvals.why_not_approve(user, found),
            "reject": approvals.why_not_reject(user, found),
            "revoke": approvals.why_not_revoke(user, found),
            "stop": approvals.why_not_stop(user, found),
            "shrink": proposing.why_not_shrink(user, found),
        },
    }
    return render(request, "reconcile/proposal.html", context)


def _evidence(stages: list[Stage]) -> list[dict[str, Any]]:
    lines = list(Evidence.objects.filter(stage__in=stages).order_by("-id")[:200])
    records = {
        each.id: each
        for each in Stage.objects.filter(id__in=[s.id for s in stages]).select_related("operation")
    }
    found = []
    for stage in records.values():
        line = stage_summary.decisive(stage, [each for each in lines if each.stage_id == stage.id])
        found.append(
            {
                "stage": stage,
                "text": stage_summary.sentence(line) if line else "",
                "at": line and line.at,
                "detail": stored.reason_of(line, Mask(stage.operation)) if line else "",
            }
        )
    return found


def _decide(request: HttpRequest, found: Proposal) -> HttpResponse:
    action = choosing.asked(request, "submit", "approve", "reject", "revoke", "stop", "shrink")
    user, reason = request.user, request.POST.get("reason", "")
    if action == "submit":
        return submitted(request, proposing.submit(user, found, reason, **decision(request)))
    if action == "approve":
        waits = approvals.approve(user, found, **decision(request)).state == State.PENDING
        message = _("Approved. It still needs another approver.") if waits else _("Approved, and started.")
    elif action == "shrink":
        stages = choosing.chosen(request, Stage.objects.filter(items__proposal=found), "stage")
        message = _("Stages taken out: %s.") % proposing.shrink(user, found, stages)
    elif action == "reject":
        approvals.reject(user, found, reason)
        message = _("Rejected. Nothing is sent.")
    else:
        (approvals.revoke if action == "revoke" else approvals.stop)(user, found, reason)
        message = _("No more stages will start. Those under way still finish, retries included.")
    return done(request, message, request.path)


@page(methods=("GET",))
def receipt(request: HttpRequest, pk: int) -> HttpResponse:
    found = choosing.visible(request, Proposal.objects.all(), pk)
    return downloads.download(request, f"proposal-{found.id}", _items(found), COLUMNS)
