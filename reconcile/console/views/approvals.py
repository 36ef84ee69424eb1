"""The approvers' inbox, and a proposal from its draft to its receipt."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, pgettext

from reconcile.access import permissions
from reconcile.access.permissions import scope
from reconcile.access.refusals import Refusal
from reconcile.cases import doubt, wording
from reconcile.console.lists import choosing, downloads, paging
from reconcile.console.lists.tables.work import ItemTable, ProposalTable
from reconcile.console.views.proposing import decision, submitted
from reconcile.console.web.pages import done, page, render
from reconcile.console.wording import earlier, stage_next, stage_summary, stored
from reconcile.console.wording.masking import Mask
from reconcile.core.states import Risk
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses
from reconcile.errors import Refused
from reconcile.models import Evidence, Stage
from reconcile.models.proposals import Item, Proposal
from reconcile.notifications import delivery
from reconcile.proposals import actions, approvals, policy, preview, proposing, results, summary, timers
from reconcile.proposals.items import UNSENT
from reconcile.proposals.preview import Preview

State = Proposal.State
VIEWS = {
    "inbox": gettext_lazy("For me"),
    "pending": gettext_lazy("Waiting"),
    "running": gettext_lazy("Running"),
    "draft": gettext_lazy("Drafts"),
    "ended": gettext_lazy("Ended"),
}
WITH_EVIDENCE = 5  # The summary gives the evidence of this many stages.

COLUMNS: downloads.Columns = {
    "operation": lambda item: item.operation.name,
    "tenant": lambda item: item.tenant,
    "key": lambda item: item.operation.key,
    "stage": lambda item: item.stage_name,
    "amount": downloads.major_amount,
    "currency": lambda item: item.currency,
    "risk": lambda item: "" if item.proposal.state == State.DRAFT else item.risk,  # It is judged afresh.
    **downloads.attributes("state_before", "status"),
    "receipt": wording.receipt,
    "state_after": lambda item: item.state_after,
    "provider_ref": lambda item: item.stage.provider_ref if item.stage else "",
    "ended_at": lambda item: item.ended_at,
}


@page(methods=("GET",))
def index(request: HttpRequest) -> HttpResponse:
    user = request.user
    has_inbox = permissions.can(user, "approve")
    views = {name: label for name, label in VIEWS.items() if has_inbox or name != "inbox"}
    view = request.GET.get("view") or next(iter(views))
    if view not in VIEWS:
        raise Http404
    late = timers.late(clock.now())
    if view == "inbox":
        rows = approvals.inbox(user)
    elif view == "ended":
        rows = scope(user, Proposal.objects.filter(~Q(state__in=Proposal.OPEN_STATES) | late))
    else:
        rows = scope(user, Proposal.objects.filter(~late, state=view))
    rows = rows.select_related("operation").defer("operation__input")
    shown = paging.newest(*paging.window(request, rows, indexed=view != "ended"))
    figures = results.Results(shown.rows)
    for row in shown.rows:
        if view == "ended":  # No other view lists one that is late.
            approvals.show_lapse(row)
        row.present = figures.present(row)
    left_out = {"ended": ["risk"], "draft": ["risk", "state"]}.get(view, ["state"])
    table = ProposalTable(shown.rows, exclude=left_out)
    context = {"view": view, "views": views, "shown": shown, "table": table}
    return render(request, "reconcile/approvals.html", context)


def _items(found: Proposal) -> Any:
    return found.items.select_related("operation", "stage").order_by("id")


@page()
def proposal(request: HttpRequest, pk: int) -> HttpResponse:
    user = request.user
    found = choosing.visible(request, Proposal.objects.select_related("operation"), pk)
    if request.method == "POST":
        return _decide(request, found)
    approvals.show_lapse(found)
    status = request.GET.get("status", "")
    unswept = UNSENT if (status, found.state) == (Item.Status.DROPPED, State.EXPIRED) else ()
    rows = _items(found).filter(status__in=[status, *unswept]) if status else _items(found)
    shown = paging.numbered(request, rows)
    progress, figures = summary.progress(found), results.Results([found])
    _note_what_waits(shown.rows)
    approvals.show_lapse_of_items(found, shown.rows)
    # The summary reads every row, which is too much to repeat every few seconds.
    only_progress = found.state == State.RUNNING and "X-Refresh" in request.headers
    afresh = proposing.judged_afresh(user, found)
    undecided = found.state in (State.DRAFT, State.PENDING)
    operation_ids = (
        list(found.items.filter(ended_at=None).values_list("operation_id", flat=True)) if undecided else []
    )
    context = {
        "proposal": found,
        "summary": None if only_progress else _summary(found, afresh),
        **_to_decide(found, afresh, figures),
        "progress": progress,
        "under_way": bool(found.approved_at) and (found.is_open or progress["ended"] < progress["total"]),
        "figures": _figures(found, figures),
        "earlier": operation_ids and earlier.about(user, operation_ids),
        "statuses": [(name, progress[name]) for name in Item.Status.values if progress[name]],
        "status": status,
        "shown": shown,
        "table": ItemTable(shown.rows, exclude=_columns_left_out(found)),
        "evidence": list(_evidence(found)) if undecided else [],
        "told": [] if only_progress else delivery.about(user, found),
        "why": {
            "submit": proposing.why_not_submit(user, found) or _why_none_is_left(afresh),
            "approve": approvals.why_not_approve(user, found),
            "reject": approvals.why_not_reject(user, found),
            "revoke": approvals.why_not_revoke(user, found),
            "stop": approvals.why_not_stop(user, found),
            "shrink": proposing.why_not_shrink(user, found),
        },
    }
    return render(request, "reconcile/proposal.html", context)


def _summary(found: Proposal, afresh: Preview | None) -> summary.Summary:
    said = summary.summarise(afresh if afresh and afresh.items else found)
    if afresh:
        said.risk = said.risk if afresh.items else ""  # With nothing to submit, it would be an old one.
        said.changes = [f"{left.stage.name}: {left.why}" for left in afresh.excluded if left.stage]
    return said


def _to_decide(found: Proposal, afresh: Preview | None, figures: results.Results) -> dict[str, str]:
    """What the form carries, and the phrase that whoever starts it must type."""
    if afresh:
        digest, needs_phrase = afresh.digest, afresh.needs_acknowledgement
    else:
        is_draft = found.state == State.DRAFT
        digest = proposing.digest_of(found) if is_draft else found.digest
        decides = found.state == State.PENDING or (is_draft and not policy.requirements(found, found.totals))
        needs_phrase = decides and figures.present(found).risk == Risk.MAY_DUPLICATE
    return {"digest": digest, "phrase": policy.acknowledgement() if needs_phrase else ""}


def _why_none_is_left(afresh: Preview | None) -> Refusal:
    return wording.refusal(afresh.excluded[0].code if afresh and afresh.excluded and not afresh.items else "")


def _columns_left_out(found: Proposal) -> list[str]:
    """A draft's rows keep the risk that they were drafted with."""
    if found.state == State.DRAFT:
        return ["risk", "result"]
    return ["risk" if found.approved_at or found.ended_at else "result"]


def _figures(found: Proposal, figures: results.Results) -> list[tuple[str, results.Figures]]:
    # A receipt does not follow a stage beyond a ruling, or beyond a correction that needed no redo.
    if found.action == actions.RECORD or figures.of(found, [Item.Status.RECORDED]).count:
        return []
    return [
        (pgettext("number of stages", "Proposed"), figures.of(found)),
        (_("Attempted"), figures.of(found, results.SENT)),
        (_("Done"), figures.of(found, [Item.Status.DONE])),
    ]


def _note_what_waits(items: list[Any]) -> None:
    granted = [
        item for item in items if item.status == Item.Status.GRANTED and item.stage and item.stage.after
    ]
    siblings = preview.siblings_of([item.stage for item in granted])
    for item in granted:
        if names := stage_next.waits_for(item.stage, siblings[item.operation_id]):
            item.waits = stage_next.approved_but_waiting(names)


def _evidence(proposal: Proposal) -> Iterator[dict[str, Any]]:
    ids = [item.stage_id for item in _items(proposal).filter(ended_at=None)[:WITH_EVIDENCE] if item.stage]
    newest = list(Evidence.objects.filter(stage__in=ids).order_by("-id")[:200])
    pauses, now = Pauses.load(), clock.now()
    for stage in Stage.objects.filter(id__in=ids).select_related("operation").order_by("id"):
        entry = stage_summary.decisive(stage, [entry for entry in newest if entry.stage_id == stage.id])
        text = stage_summary.sentence(entry, stage) if entry else ""
        detail = stored.reason_of(entry, Mask(stage.operation)) if entry else ""
        state = doubt.shown_state(stage, pauses, now)
        yield {"stage": stage, "state": state, "text": text, "at": entry and entry.at, "detail": detail}


def _decide(request: HttpRequest, found: Proposal) -> HttpResponse:
    action = choosing.asked(request, "submit", "approve", "reject", "revoke", "stop", "shrink")
    user, reason = request.user, request.POST.get("reason", "")
    if action == "submit":
        return submitted(request, proposing.submit(user, found, reason, **decision(request)))
    if action == "approve":
        return _approve(request, found)
    if request.POST.get("seen") == State.DRAFT and found.submitted_at:  # Dismissing it would now revoke it.
        raise Refused(_("The facts have changed since you saw this. Look at it again."))
    if action == "shrink":
        stages = choosing.chosen(request, Stage.objects.filter(items__proposal=found), "stage")
        message = _("Stages taken out: %s.") % proposing.shrink(user, found, stages)
    elif action == "reject":
        approvals.reject(user, found, reason)
        message = _("Rejected. It will not be carried out.")
    else:
        found = (approvals.revoke if action == "revoke" else approvals.stop)(user, found, reason)
        message = _("It sends nothing more.") if found.approved_at else _("It will not be carried out.")
        if found.items.filter(status__in=results.SENT).exists():
            message = _("No more redos start. Those under way finish, with their retries and later stages.")
        if results.has_corrected(found):
            message = _(
                "No more redos start. The correction stands, and any stage that runs from now on may use it."
            )
    return done(request, message, request.path)


def _approve(request: HttpRequest, found: Proposal) -> HttpResponse:
    """The page says how it then goes, which may have changed by the time that it is shown."""
    found = approvals.approve(request.user, found, **decision(request))
    if not found.approvals.filter(approver_id=request.user.pk).exists():
        message = _("It was approved already, so your approval is not recorded.")
        return done(request, message, request.path, "warn")
    if found.state == State.PENDING:
        return done(request, _("Approved. It still needs more approval."), request.path)
    return done(request, _("Your approval is recorded."), request.path)


@page(methods=("GET",))
def receipt(request: HttpRequest, pk: int) -> HttpResponse:
    found = choosing.visible(request, Proposal.objects.all(), pk)
    approvals.show_lapse(found)
    prepare = partial(approvals.show_lapse_of_items, found)
    return downloads.download(request, f"proposal-{found.id}", _items(found), COLUMNS, prepare=prepare)
