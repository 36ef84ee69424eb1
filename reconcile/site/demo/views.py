"""The demo's own page: what to try, and the provider's side of each export."""

import secrets
from typing import Any

from django import forms
from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from operations.export.stages import export
from operations.fulfilment import demo as fulfilments
from reconcile.access import permissions
from reconcile.console.web.pages import done, page, render
from reconcile.site.demo import faults, killed_job, seed
from reconcile.statements import service as statements

_STORIES = {
    "E-42": _("Older code timed out half-way, and the export was adopted"),
    **{key: faults.FAULTS[fault].label for key, fault in seed.EXPORTS.items()},
}


class FaultForm(forms.Form):
    token = forms.RegexField(
        r"\A[0-9a-f]{4}\Z", widget=forms.HiddenInput, initial=lambda: secrets.token_hex(2)
    )
    fault = forms.ChoiceField(
        label=_("What goes wrong"),
        choices=[(name, fault.label) for name, fault in faults.FAULTS.items()],
        initial="reply_lost",
        widget=forms.RadioSelect,
    )


def _story(key: str) -> Any:
    fault = faults.FAULTS.get(key.removeprefix("E-").partition("-")[2])
    return _STORIES.get(key) or (fault.label if fault else "")


def _has_role(user: Any) -> bool:
    return not permissions.why_not_in(user, "view", faults.MERCHANT)


def _may_see(user: Any) -> bool:
    """All that the demo shows and starts is one merchant's."""
    return _has_role(user) or user.merchants.filter(slug=faults.MERCHANT).exists()


def _require_access(user: Any) -> None:
    if not _may_see(user):
        raise PermissionDenied(gettext("This belongs to a tenant that you have no access to."))


@login_required
@page(public=True)
def tour(request: Any) -> HttpResponse:
    if request.method != "POST" and not _may_see(request.user):
        return redirect("site:home")  # Everyone is sent here after signing in.
    _require_access(request.user)
    has_role = _has_role(request.user)
    form = FaultForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        fault = form.cleaned_data["fault"]
        record = faults.start_export(f"E-{form.cleaned_data['token']}-{fault}", fault)
        watch = reverse("reconcile:operation", args=[record.id]) if has_role else reverse("demo:tour")
        return done(request, gettext("%(key)s has started.") % {"key": record.key}, watch)
    ledger = faults.account("mail").effects()
    records = export.records().filter(tenant=faults.MERCHANT).prefetch_related("stages").order_by("id")
    rows = []
    for record in dict.fromkeys([*records[:5], *reversed(records.reverse()[:15])]):
        stages = sorted(record.stages.all(), key=lambda stage: stage.position)
        sent = faults.effects_of(stages[-1], ledger)
        rows.append({"record": record, "story": _story(record.key), "stages": stages, "messages": sent})
    context = {
        "form": form,
        "rows": rows,
        "orders": fulfilments.at_the_providers(faults.account("cards"), faults.account("carrier")),
        "has_role": has_role,
        "may_upload": not statements.why_not_handle(request.user, ""),
        "job": killed_job.record(),
        "charges": faults.account("billing").effects(),
        "e_42": export.get("E-42", faults.MERCHANT),
        "undelivered": any(effect["id"] == "N-42" and not effect["delivered"] for effect in ledger),
    }
    return render(request, "demo/tour.html", context)


@login_required
@page(public=True, methods=("POST",))
def deliver(request: Any) -> HttpResponse:
    _require_access(request.user)
    faults.account("mail").set_status("N-42", "delivered")
    return done(request, gettext("The provider has delivered N-42. On E-42, look the notice up now."))


@login_required
@page(public=True, methods=("GET",))
def statement(request: Any) -> HttpResponse:
    _require_access(request.user)
    headers = {"Content-Disposition": 'attachment; filename="payments-statement.csv"'}
    return HttpResponse(faults.account("payments").statement(), "text/csv; charset=utf-8", headers=headers)
