"""The form in which a person records what they found at the provider. It becomes a proposal."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from reconcile.cases import doubt
from reconcile.console.lists import choosing
from reconcile.console.views.proposing import submitted
from reconcile.console.web.forms import LongText
from reconcile.console.web.pages import page, render
from reconcile.console.wording import stage_summary
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses
from reconcile.errors import Refused
from reconcile.models import Stage
from reconcile.money import digits
from reconcile.proposals import proposing

OUTCOMES = {
    "done": _("It happened"),
    "absent": _("It never happened. It may then be sent again, if it is still wanted."),
    "failed": _("The provider refused or reversed it"),
}


class RecordForm(forms.Form):
    outcome = forms.ChoiceField(label=_("What did you find?"), choices=OUTCOMES, widget=forms.RadioSelect)
    provider_ref = forms.CharField(label=_("Provider’s id, if it has one"), max_length=200, required=False)
    amount = forms.DecimalField(
        label=_("Amount that you found, if it differs"), min_value=0, max_digits=18, required=False
    )
    evidence = LongText(
        label=_("Evidence"),
        help_text=_("Where you looked and what you saw, so that an approver can check it."),
        rows=4,
        max_length=2000,
    )
    revision = forms.IntegerField(widget=forms.HiddenInput)

    def __init__(self, stage: Stage, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.stage = stage
        if stage.amount is None:
            del self.fields["amount"]

    def clean_amount(self) -> int | None:
        """In minor units, with the sign of the stage's own."""
        if (major := self.cleaned_data["amount"]) is None:
            return None
        minor = major.scaleb(digits(self.stage.currency))
        if minor != int(minor):
            raise forms.ValidationError(_("The currency has fewer decimals than that."))
        return int(minor) * (-1 if (self.stage.amount or 0) < 0 else 1)


@page("propose")
def record_outcome(request: HttpRequest, pk: int) -> HttpResponse:
    stage = choosing.visible(request, Stage.objects.select_related("operation"), pk)
    provider_ref = request.GET.get("provider_ref", stage.provider_ref)
    initial = {"provider_ref": provider_ref, "revision": stage.revision}
    form = RecordForm(stage, request.POST or None, initial=initial)
    if form.is_valid():
        try:
            return _propose(request, stage, form.cleaned_data)
        except Refused as refusal:
            form.add_error(None, str(refusal))
            form.data = {**request.POST.dict(), "revision": stage.revision}  # The page shows this revision.
    dashboard = stage_summary.dashboard(stage, stage.provider_ref)
    context = {"stage": stage, "record": stage.operation, "form": form, "dashboard": dashboard}
    context["state"] = doubt.shown_state(stage, Pauses.load(), clock.now())
    return render(request, "reconcile/record.html", context, 400 if form.errors else 200)


def _propose(request: HttpRequest, stage: Stage, given: dict[str, Any]) -> HttpResponse:
    if given["revision"] != stage.revision:
        message = _("The stage changed while you were writing. Check the state above, then submit again.")
        raise Refused(str(message))
    params = {
        "outcome": given["outcome"],
        "provider_ref": given["provider_ref"],
        "amount": given.get("amount"),
    }
    proposal = proposing.propose(request.user, [stage.id], "record", params, reason=given["evidence"])
    return submitted(request, proposal)
