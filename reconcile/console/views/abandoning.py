"""The form in which a person asks for an operation to be abandoned. It becomes a proposal."""

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from reconcile.access import permissions
from reconcile.console.lists import choosing
from reconcile.console.views.proposing import submitted
from reconcile.console.web.forms import LongText
from reconcile.console.web.pages import page, render
from reconcile.models import OperationRecord
from reconcile.proposals import abandoning, undo_forecast


class AbandonForm(forms.Form):
    reason = LongText(label=_("Why is it no longer wanted?"), max_length=2000)


@page("propose")
def abandon(request: HttpRequest, pk: int) -> HttpResponse:
    record = choosing.visible(request, OperationRecord.objects.all(), pk)
    permissions.require(abandoning.why_not_abandon(request.user, record))
    form = AbandonForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        return submitted(request, abandoning.propose(request.user, record, form.cleaned_data["reason"]))
    context = {"record": record, "form": form, "sentences": undo_forecast.forecast(record)}
    return render(request, "reconcile/abandon.html", context, 400 if form.errors else 200)
