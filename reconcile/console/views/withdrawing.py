"""The page that shows what withdrawing a statement or a recorded outcome would do, and proposes it."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _

from reconcile import throttle
from reconcile.access import permissions
from reconcile.console.views.proposing import submitted
from reconcile.console.views.statements import MATCH_RATE
from reconcile.console.web.forms import LongText
from reconcile.console.web.links import url
from reconcile.console.web.pages import done, page, render
from reconcile.models import Evidence
from reconcile.models.proposals import Proposal
from reconcile.proposals import withdrawn_rulings
from reconcile.statements import service, undoing, withdrawing


class WithdrawForm(forms.Form):
    reason = LongText(label=_("What was wrong with it?"), max_length=500)


@page("propose")
def statement(request: HttpRequest, id: int) -> HttpResponse:
    found = get_object_or_404(service.visible_to(request.user), id=id)
    permissions.require(service.why_not_withdraw(request.user, found))
    throttle.check("statement", request, MATCH_RATE)
    form, back = WithdrawForm(request.POST or None), url("statement", id)
    if form.is_valid():
        return _next_page(request, service.withdraw(request.user, found, form.cleaned_data["reason"]), back)
    forecast = undoing.forecast(found)
    context = {"title": _("Withdraw this statement"), "subject": found.name, "forecast": forecast}
    context |= {"effects": withdrawing.effects(forecast), "proposal": withdrawing.open_proposal(found)}
    return _render(request, form, back, context)


@page("propose")
def ruling(request: HttpRequest, pk: int) -> HttpResponse:
    visible = permissions.scope(
        request.user, Evidence.objects.select_related("stage__operation"), "stage__tenant"
    )
    found = get_object_or_404(visible, pk=pk)
    permissions.require(withdrawn_rulings.why_not_withdraw(request.user, found))
    form, back = WithdrawForm(request.POST or None), url("operation", found.stage.operation_id)
    if form.is_valid():
        return _next_page(
            request, withdrawn_rulings.propose(request.user, found, form.cleaned_data["reason"]), back
        )
    forecast, subject = withdrawn_rulings.forecast(found), f"{found.stage.operation} / {found.stage.name}"
    context = {"title": _("Withdraw this recorded outcome"), "subject": subject, "forecast": forecast}
    context["effects"] = [*forecast.changes(), _("Nothing is sent.")]
    return _render(request, form, back, context | {"proposal": withdrawn_rulings.open_proposal(found)})


def _next_page(request: HttpRequest, proposal: Proposal, back: str) -> HttpResponse:
    if proposal.state == Proposal.State.DONE:
        return done(request, str(_("Submitted, and started.")), back)
    return submitted(request, proposal)


def _render(request: HttpRequest, form: WithdrawForm, back: str, context: dict[str, Any]) -> HttpResponse:
    context = context | {"form": form, "back": back}
    return render(request, "reconcile/withdraw.html", context, 400 if form.errors else 200)
