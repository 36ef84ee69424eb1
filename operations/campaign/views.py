import re
from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.http import HttpResponse, HttpResponseBadRequest
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_http_methods

from operations.campaign import sending
from operations.campaign.models import Campaign
from operations.conf import option
from operations.pages import MerchantForm, merchant_page
from reconcile import ReconcileError, throttle

ACTIONS = {"pause": sending.pause, "resume": sending.resume, "cancel": sending.cancel}


class CampaignForm(MerchantForm):
    key_prefix = "C"

    subject = forms.RegexField(r"\A[^\r\n]*\Z", label=_("Subject"), max_length=200, strip=True)
    text = forms.CharField(label=_("Message"), max_length=2000, widget=forms.Textarea({"rows": 4}))
    recipients = forms.CharField(
        label=_("Recipients"),
        help_text=_("Email addresses, separated by lines, commas or semicolons. Each gets one notice."),
        widget=forms.Textarea({"rows": 4}),
    )

    def clean_recipients(self) -> list[str]:
        return re.findall(r"[^\s,;]+", self.cleaned_data["recipients"])


@merchant_page
@require_http_methods(["GET", "HEAD", "POST"])
def campaigns(request: Any) -> HttpResponse:
    form = CampaignForm(request.user, request.POST if request.method == "POST" else None)
    if form.is_valid():
        throttle.check("operations.campaign", request, option("CAMPAIGN_RATE"))
        try:
            return redirect("operations:campaign", sending.launch(**form.cleaned_data).pk)
        except ReconcileError as error:
            form.refuse(error)
    own = Campaign.objects.filter(merchant__members=request.user).select_related("merchant")
    context = {"form": form, "page": Paginator(own, 20).get_page(request.GET.get("page"))}
    return render(request, "operations/campaign/list.html", context, status=400 if form.errors else 200)


@merchant_page
@require_http_methods(["GET", "HEAD", "POST"])
def campaign(request: Any, pk: int) -> HttpResponse:
    found = get_object_or_404(Campaign, pk=pk, merchant__members=request.user)
    if request.method != "POST":
        context = {"campaign": found, "progress": sending.progress(found)}
        return render(request, "operations/campaign/detail.html", context)
    if (action := ACTIONS.get(request.POST.get("action"))) is None:
        message = _("The action is pause, resume or cancel.")
        return HttpResponseBadRequest(message, "text/plain; charset=utf-8")
    action(found, request.user.get_username())
    return redirect("operations:campaign", pk)
