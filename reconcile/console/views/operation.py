"""One operation: what happened, the one safe next step, its case, and the evidence for each stage."""

from collections.abc import Collection

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access import permissions
from reconcile.access.permissions import User, scope
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import controls, notes, triage
from reconcile.console import flows, offers, revealing
from reconcile.console.lists import choosing
from reconcile.console.views.providers import pause_offer
from reconcile.console.views.ruling import OUTCOMES
from reconcile.console.web.links import outside
from reconcile.console.web.pages import done, page, render
from reconcile.console.wording import attempts, headline, next_step, stage_summary, timeline
from reconcile.console.wording.masking import Mask
from reconcile.console.wording.stage_next import listed
from reconcile.core.states import State, Status
from reconcile.db import clock
from reconcile.engine.cancel import cancellable
from reconcile.engine.capacity.pauses import Pauses, Scope
from reconcile.errors import Refused
from reconcile.models import AccountGate, Evidence, Gate, OperationRecord, Stage
from reconcile.proposals import closing, proposing

RELATED = 20


@page()
def operation(request: HttpRequest, pk: int) -> HttpResponse:
    record = choosing.visible(request, OperationRecord.objects.all(), pk)
    return _act(request, record) if request.method == "POST" else _show(request, record)


def _show(request: HttpRequest, record: OperationRecord, revealed: str | None = None) -> HttpResponse:
    user, now = request.user, clock.now()
    stages = {stage.name: stage for stage in record.stages.order_by("position")}
    by_id = {stage.id: stage for stage in stages.values()}
    most = conf.console().max_rows if "history" in request.GET else timeline.MOST
    evidence = list(Evidence.objects.filter(stage_id__in=by_id).order_by("-id")[:most])
    cases = list(record.cases.select_related("owner").order_by("-id")[:most])
    open_cases = {case.stage_id: case for case in cases if case.stage_id and not case.closed_at}
    gates = Gate.objects.in_bulk({stage.provider for stage in stages.values()})
    of_accounts = AccountGate.objects.in_bulk(
        {stage.gate_key for stage in stages.values()} - {stage.provider for stage in stages.values()}
    )
    pauses, mask, flow = Pauses.load(), Mask(record), flows.Flow(user, record)

    cards = []
    for stage in stages.values():
        own = [entry for entry in evidence if entry.stage_id == stage.id]
        gate = stage_summary.holding(of_accounts.get(stage.gate_key), gates.get(stage.provider))
        story = stage_summary.tell(stage, stages, own, pauses, gate, mask, now)
        case = open_cases.get(stage.id)
        why = _offers(user, stage, stages) | ({"close": triage.why_not_close(user, case)} if case else {})
        obstacle = next_step.obstacle_to_redo(why["redo"], stage, stages) if case else ""
        cards.append(next_step.Card(story, case, why, obstacle))
    open_proposals = list(proposing.open_for(record))
    findings = [case for case in cases if not case.stage_id and not case.closed_at]
    events, older = timeline.events(user, record, by_id, evidence, cases, mask, most)
    is_due = any(stage.is_due(now) for stage in stages.values())
    batch = f"{record.name}/{record.batch}"
    why_no_logs = permissions.why_not(user, "view_logs")
    why_not_cancel = controls.why_not_cancel(user, record, list(stages.values()))
    context = {
        "record": record,
        "now": now,
        "cards": cards,
        "busy": is_due or any(stage.leased_until for stage in stages.values()),
        "step": next_step.of_operation(user, record, cards, findings, open_proposals, pauses, now),
        "headline": headline.of(stages.values(), pauses, now),
        "why_adopted": timeline.why_adopted(evidence, mask),
        "case": min(open_cases.values(), key=lambda case: case.deadline, default=None),
        "why": offers.for_case(user, *open_cases.values()) if open_cases else {},
        "several_cases": len(open_cases) > 1,
        "related": _on_the_same_subject(record),
        "may_reveal": permissions.can(user, "reveal"),
        "findings": findings,
        "attempts": attempts.with_logs(evidence, stages.values(), mask, whole=not why_no_logs),
        "why_no_logs": why_no_logs,
        "unlisted_runs": sum(stage.facts.unlisted_runs for stage in stages.values()),
        "events": events,
        "older": older,
        "input": revealing.fields(record, mask, revealed),
        "flow": flow,
        "masks_everything": mask.everything,
        "subject": mask.text(record.subject),
        "runbook": outside(record.declared.runbook) if record.declared else "",
        "notes": scope(user, record.notes.order_by("-id"))[:100],
        "why_not_note": notes.why_not_add(user, record),
        "why_not_cancel": why_not_cancel,
        "cancelling": "" if why_not_cancel else _what_cancelling_does(flow, stages.values()),
        "status": "scheduled" if record.is_scheduled(now) else record.status,
        "may_send": not record.settled_at or (record.status == Status.FAILED and not record.erased_at),
        "pause": pause_offer(user, pauses, Scope.RECORD, str(record.id)),
        "batch_pause": record.batch and pause_offer(user, pauses, Scope.BATCH, batch),
    }
    return render(request, "reconcile/operation.html", context | offers.assignees())


def _on_the_same_subject(record: OperationRecord) -> list[OperationRecord]:
    if not record.subject:
        return []
    found = OperationRecord.objects.filter(tenant=record.tenant, subject=record.subject).exclude(subject="")
    return list(found.exclude(id=record.id).defer("input").order_by("-id")[:RELATED])


def _offers(user: User, stage: Stage, siblings: dict[str, Stage]) -> dict[str, Refusal]:
    to_record = [
        proposing.why_not_propose(user, stage, "record", {"outcome": name}, siblings) for name in OUTCOMES
    ]
    return {
        "look_up": controls.why_not_look_up(user, stage),
        "redo": proposing.why_not_propose(user, stage, siblings=siblings),
        "record": to_record[0] if all(to_record) else ALLOWED,
    }


def _act(request: HttpRequest, record: OperationRecord) -> HttpResponse:
    action = choosing.asked(request, "look-up", "close", "reveal", "cancel")
    if action == "reveal":  # It is shown in this reply alone, so that no session or address holds it.
        revealing.reveal(request.user, record, name := request.POST.get("field", ""))
        return _show(request, record, name)
    if action == "close":
        case = choosing.chosen(request, record.cases.all(), "case")
        closing.close_cases(request.user, case, request.POST.get("note", ""))
        return done(request, _("Closed for that stage. Its state was not changed."), request.path)
    if action == "look-up":
        controls.look_up_now(request.user, choosing.chosen(request, record.stages.all(), "stage"))
        message = _(
            "The lookup is asked for. Its stage says when it is due, and the timeline gives the answer."
        )
        return done(request, message, request.path)
    permissions.require(controls.why_not_cancel(request.user, record))
    if record.abandoned_at and request.POST.get("seen") == "not abandoned":  # It would now stop the undos.
        raise Refused(_("The facts have changed since you saw this. Look at it again."))
    controls.cancel(request.user, record, controls.reason_to_cancel(request.POST.get("reason", "")))
    message = _what_cancelling_does(flows.Flow(request.user, record), record.stages.all())
    return done(request, message, request.path)


def _follows_in_our_books(stage: Stage, stages: Collection[Stage]) -> bool:
    return not (
        stage.state in (State.DONE, State.CANCELLED) or stage.facts.cancelled or stage in cancellable(stages)
    )


def _what_cancelling_does(flow: flows.Flow, stages: Collection[Stage]) -> str:
    """For the dialog before it, and the message after."""
    if flow.record.is_watched:
        return _("Cancelling stops only a redo from here. Its queue may still run the job.")
    said = [_("Nothing more is sent for it.")]
    if flow.record.abandoned_at:
        said = [
            _("Its own undos that now wait are not sent. Others may follow, once what is open is settled.")
        ]
    elif flow.is_undoing_children:
        said = [_("The undos of its abandoned children go on. Nothing else is sent for it.")]
    elif flow.can_undo:
        said = [_("Nothing more is sent for it, except to undo work that is abandoned.")]
    if spared := [stage.name for stage in stages if _follows_in_our_books(stage, stages)]:
        said.append(
            _("These are local, and may still run if what they follow has happened: %s.") % listed(spared)
        )
    if not flow.record.abandoned_at and any(stage.state == State.DONE for stage in stages):
        said.append(
            _("Cancelling does not bar the redo of a stage that is done, if it proves to have failed.")
        )
    if flow.record.parent_id:
        said.append(_("What waits for it in its parent is not sent, unless this turns out to have happened."))
    return " ".join([*said, _("Cancelling reverses nothing, and what is in doubt stays in doubt.")])
