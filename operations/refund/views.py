from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_http_methods, require_safe

from operations.conf import option
from operations.keys import new_key
from operations.pages import confirms_repeat, merchant_page
from operations.refund import requesting
from operations.refund.models import LedgerEntry, Payment
from reconcile import KeyConflict, ReconcileError, SubjectInDoubt, money, throttle


class RefundForm(forms.Form):
    """Each showing of the form has a key of its own, so sending it twice refunds once."""

    key = forms.SlugField(max_length=60, widget=forms.HiddenInput)

    def __init__(self, currency: str, data: Any) -> None:
        super().__init__(data, label_suffix="", initial={"key": new_key("R")})
        self.digits = money.digits(currency)
        self.fields["amount"] = forms.DecimalField(
            label=_("Amount in %s") % currency,
            min_value=money.to_major(1, currency),
            max_digits=15,
            decimal_places=self.digits,
        )

    def clean_amount(self) -> int:
        return int(self.cleaned_data["amount"].scaleb(self.digits))


def _payments_of(user: Any) -> QuerySet[Payment]:
    return Payment.objects.filter(tenant__in=user.merchants.values("slug")).order_by("-id")


def _warning(earlier: str) -> str:
    return _("Refund %s, of the same amount, was asked for within the last day.") % earlier if earlier else ""


@merchant_page
@require_safe
def payments(request: Any) -> HttpResponse:
    page = Paginator(_payments_of(request.user), 50).get_page(request.GET.get("page"))
    return render(request, "operations/refund/list.html", {"page": page, "rooms": requesting.room_of(page)})


@merchant_page
@require_http_methods(["GET", "HEAD", "POST"])
def payment(request: Any, pk: int) -> HttpResponse:
    found = get_object_or_404(_payments_of(request.user), pk=pk)
    form = RefundForm(found.currency, request.POST if request.method == "POST" else None)
    if form.is_valid():
        throttle.check("operations.refund", request, option("REFUND_RATE"))
        try:
            if confirms_repeat(form, _warning(requesting.asked_lately(found, **form.cleaned_data))):
                requesting.request_refund(found, **form.cleaned_data)
                return redirect("operations:payment", pk)
        except requesting.Frozen as error:
            form.add_error(None, str(error))
        except SubjectInDoubt as error:
            earlier = requesting.key_of(error.operation_id)
            sentence = _("Refund %s is not settled. No other can be made until it is.")
            form.add_error(None, sentence % earlier)
        except KeyConflict:
            sentence = _("This form has already started a refund. Check the list, then send it again.")
            form.add_error(None, sentence)
            form.data = {**request.POST.dict(), "key": form.initial["key"]}
        except ReconcileError as error:
            form.add_error(None, str(error))
    refunds = requesting.history(found)
    context = {
        "payment": found,
        "room": requesting.room_of([found])[0],
        "frozen": requesting.FROZEN,
        "form": form,
        "refunds": refunds,
        "processing": any(shown["tone"] == "busy" for shown in refunds),
        "entries": LedgerEntry.objects.filter(refund__payment=found).order_by("-id")[:200],
    }
    return render(request, "operations/refund/payment.html", context, status=400 if form.errors else 200)
