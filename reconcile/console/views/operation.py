"""One operation: its stages side by side, the one safe next step, and what a person can do to it."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reconcile import conf
from reconcile.access.permissions import User, scope
from reconcile.cases import controls, notes
from reconcile.console import offers
from reconcile.console.lists import choosing
from reconcile.console.views.proposing import submitted
from reconcile.console.views.providers import pause_offer
from reconcile.console.web.links import outside
from reconcile.console.web.pages import done, page, render
from reconcile.console.wording import next_step, stage_summary, timeline
from reconcile.console.wording.masking import Mask
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses, Scope
from reconcile.errors import Refused
from reconcile.models import Gate, OperationRecord, Stage
from reconcile.proposals import proposing


@page()
def operation(request: HttpRequest, pk: int) -> HttpResponse:
    user, now = request.user, clock.now()
    record = choosing.visible(request, OperationRecord.objects.all(), pk)
    if request.method == "POST":
        return _act(request, record)
    stages = {stage.name: stage for stage in record.stages.order_by("position")}
    names = {stage.id: name for name, stage in stages.items()}
    most = conf.console().max_rows if "history" in request.GET else timeline.MOST
    evidence = timeline.evidence_of(names, most)
    cases = list(record.cases.select_related("owner").order_by("-id")[:most])
    open_cases = {case.stage_id: case for case in cases if case.stage_id and not case.closed_at}
    gates = Gate.objects.in_bulk({stage.provider for stage in stages.values()})
    pauses, mask = Pauses.load(), Mask(record)

    cards = []
    for stage in stages.values():
        own = [line for line in evidence if line.stage_id == stage.id]
        told = stage_summary.tell(stage, stages, own, pauses, gates.get(stage.provider), mask, now)
        case = open_cases.get(stage.id)
        why = _offers(user, stage, stages) | (offers.for_case(user, case) if case else {})
        cards.append(next_step.Card(told, case, why))
    open_proposals = list(scope(user, proposing.open_for(record)))
    events, older = timeline.events(user, record, names, evidence, cases, mask, most)
    context = {
        "record": record,
        "now": now,
        "cards": cards,
        "busy": any(each.leased_until or (each.due_at and each.due_at <= now) for each in stages.values()),
        "step": next_step.of_operation(user, record, cards, open_proposals, now),
        "case_ids": ",".join(str(case.id) for case in open_cases.values()),
        "all_cases": next_step.for_all_cases(cards),
        "findings": [case for case in cases if not case.stage_id and not case.closed_at],
        "events": events,
        "older": older,
        "input": [] if mask.everything else mask.fields(record.input),
        "masks_everything": mask.everything,
        "subject": mask.text(record.subject),
        "runbook": outside(record.definition.runbook) if record.definition else "",
        "notes": scope(user, record.notes.order_by("-id"))[:100],
        "why_not_note": notes.why_not_add(user, record),
        "why_not_cancel": controls.why_not_cancel(user, record, list(stages.values())),
        "pause": pause_offer(user, pauses, Scope.RECORD, str(record.id)),
        "batch_pause": record.batch
        and pause_offer(user, pauses, Scope.BATCH, f"{record.name}/{record.batch}"),
    }
    return render(request, "reconcile/operation.html", context | offers.assignees())


def _offers(user: User, stage: Stage, siblings: dict[str, Stage]) -> dict[str, str]:
    to_record = [proposing.why_not_propose(user, stage, "record", {"outcome": o}, siblings) for o in OUTCOMES]
    return {
        "look_up": controls.why_not_look_up(user, stage),
        "redo": proposing.why_not_propose(user, stage, siblings=siblings),
        "record": to_record[0] if all(to_record) else "",
    }


def _act(request: HttpRequest, record: OperationRecord) -> HttpResponse:
    if choosing.asked(request, "look-up", "cancel") == "look-up":
        controls.look_up_now(request.user, choosing.chosen(request, record.stages.all(), "stage"))
        return done(request, _("A worker will look it up now. This page shows the answer."), request.path)
    controls.cancel(request.user, record, request.POST.get("reason", ""))
    message = _("Nothing more will be sent. What is in doubt stays in doubt, and is still looked up.")
    return done(request, message, request.path)


OUTCOMES = {
    "done": gettext_lazy("It happened"),
    "absent": gettext_lazy("It never happened. This allows it to be sent again."),
    "failed": gettext_lazy("The provider refused or reversed it"),
}


class RecordForm(forms.Form):
    outcome = forms.ChoiceField(
        label=gettext_lazy("What did you find?"), choices=list(OUTCOMES.items()), widget=forms.RadioSelect
    )
    provider_ref = forms.CharField(
        label=gettext_lazy("Provider’s id, if it has one"), max_length=200, required=False
    )
    evidence = forms.CharField(
        label=gettext_lazy("Evidence"),
        help_text=gettext_lazy("Where you looked and what you saw, so that an approver can check it."),
        max_length=2000,
        widget=forms.Textarea({"rows": 4}),
    )
    revision = forms.IntegerField(widget=forms.HiddenInput)


@page("propose")
def record_outcome(request: HttpRequest, pk: int) -> HttpResponse:
    stage = choosing.visible(request, Stage.objects.select_related("operation"), pk)
    initial = {
        "provider_ref": request.GET.get("provider_ref", stage.provider_ref),
        "revision": stage.revision,
    }
    form = RecordForm(request.POST or None, initial=initial)
    if form.is_valid():
        try:
            return _propose_record(request, stage, form.cleaned_data)
        except Refused as refusal:
            form.add_error(None, str(refusal))
            form.data = form.data.copy()  # type: ignore[attr-defined]
            form.data["revision"] = stage.revision  # type: ignore[index]
    dashboard = stage_summary.dashboard(stage, stage.provider_ref)
    context = {"stage": stage, "record": stage.operation, "form": form, "dashboard": dashboard}
    return render(request, "reconcile/record.html", context, 400 if form.errors else 200)


def _propose_record(request: HttpRequest, stage: Stage, given: dict[str, Any]) -> HttpResponse:
    if given["revision"] != stage.revision:
        raise Refused(
            _("New evidence arrived while you were writing. Check the state above, then submit again.")
        )
    params = {"outcome": given["outcome"], "provider_ref": given["provider_ref"]}
    proposal = proposing.propose(request.user, [stage.id], "record", params, reason=given["evidence"])
    return submitted(request, proposal)
