import re
from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.http import HttpResponse, HttpResponseBadRequest
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy
from django.views.decorators.http import require_http_methods

from operations.campaign import sending
from operations.campaign.models import Campaign
from operations.conf import option
from operations.pages import MerchantForm, Text, confirms_repeat, merchant_page
from reconcile import ReconcileError, throttle

# An address in angle brackets with the name before it, or else a word.
RECIPIENT = re.compile(r"""(?:"[^"\n]{0,200}" *|[^,;<>@"\n]{0,200})<[^<>\s]{0,320}>|[^\s,;]+""")


class CampaignForm(MerchantForm):
    key_prefix = "C"

    subject = forms.RegexField(
        r"\A[^\r\n]*\Z", label=pgettext_lazy("email", "Subject"), max_length=200, strip=True
    )
    text = Text(label=pgettext_lazy("email", "Message"), max_length=2000, widget=forms.Textarea({"rows": 4}))
    recipients = forms.CharField(
        label=_("Recipients"),
        help_text=_("Email addresses, separated by lines, commas or semicolons. Each gets one notice."),
        widget=forms.Textarea({"rows": 4}),
    )

    def clean_recipients(self) -> list[str]:
        return RECIPIENT.findall(self.cleaned_data["recipients"])


class CancelForm(forms.Form):
    reason = Text(label=_("Why is it no longer wanted?"), max_length=500, widget=forms.Textarea({"rows": 2}))


def _warning(repeats: int) -> str:
    sentence = _("You sent this same message within the last day. Recipients who may get it twice: %s.")
    return sentence % f"{repeats:,}" if repeats else ""


@merchant_page
@require_http_methods(["GET", "HEAD", "POST"])
def campaigns(request: Any) -> HttpResponse:
    form = CampaignForm(request.user, request.POST if request.method == "POST" else None)
    if form.is_valid():
        throttle.check("operations.campaign", request, option("CAMPAIGN_RATE"))
        try:
            if confirms_repeat(form, _warning(sending.sent_lately(**form.cleaned_data))):
                return redirect("operations:campaign", sending.launch(**form.cleaned_data).pk)
        except ReconcileError as error:
            form.refuse(error)
    own = Campaign.objects.filter(merchant__members=request.user).select_related("merchant")
    page = Paginator(own, 20).get_page(request.GET.get("page"))
    context = {"form": form, "page": page, "paused": [each for each in page if sending.is_paused(each)]}
    context["cancelled"] = [each for each in page if sending.is_cancelled(each)]
    return render(request, "operations/campaign/list.html", context, status=400 if form.errors else 200)


@merchant_page
@require_http_methods(["GET", "HEAD", "POST"])
def campaign(request: Any, pk: int) -> HttpResponse:
    found = get_object_or_404(Campaign, pk=pk, merchant__members=request.user)
    action, actor = request.POST.get("action"), request.user.get_username()
    form = CancelForm(request.POST if action == "cancel" else None)
    if request.method != "POST" or form.errors:
        progress = sending.progress(found)
        context = {"campaign": found, "progress": progress, "form": form}
        # A cancel that was cut short has left its pause, and can be given again.
        context["may_cancel"] = progress.processing and (progress.paused or not found.cancelled_at)
        context["paused_by_us"] = progress.paused and not (found.cancelled_at or sending.own_pause(found))
        context["is_cancelled"] = sending.is_cancelled(found)
        return render(request, "operations/campaign/detail.html", context, status=400 if form.errors else 200)
    if action == "cancel":
        sending.cancel(found, actor, form.cleaned_data["reason"])
    elif action == "pause":
        sending.pause(found, actor)
    elif action == "resume":
        sending.resume(found, actor)
    else:
        message = _("The action is pause, resume or cancel.")
        return HttpResponseBadRequest(message, "text/plain; charset=utf-8")
    return redirect("operations:campaign", pk)
