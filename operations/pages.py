"""What the merchants' pages share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django import forms
from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.http import Http404, HttpRequest
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect

from operations.keys import new_key
from operations.merchants import Merchant
from reconcile import KeyConflict, ReconcileError, throttle

POLICY = "default-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"


def merchant_page(view: Callable[..., Any]) -> Callable[..., Any]:
    """Sign-in, CSRF and headers. A caller who is over a rate gets 429."""

    # A refused request must still count against its caller's rate, so it is never rolled back.
    @transaction.non_atomic_requests
    @never_cache
    @login_required
    @csrf_protect
    @wraps(view)
    def page(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        if "\0" in request.path:
            raise Http404
        try:
            response = view(request, *args, **kwargs)
        except throttle.Throttled as refusal:
            response = refusal.response()
        response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    return page


def confirms_repeat(form: forms.Form, warning: str) -> bool:
    """After Back, a browser fills a form in again under a new key, so what looks the same needs a yes."""
    if warning and not form.data.get("again"):
        form.fields["again"] = forms.BooleanField(label=_("Yes, do it again"), required=False)
        form.add_error(None, warning)
    return not form.errors


class Text(forms.CharField):
    """A browser counts a line break as one character, and then sends it as two."""

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class MerchantForm(forms.Form):
    """Each showing of the form has a key of its own, so sending it twice starts the work once."""

    key_prefix = ""

    key = forms.SlugField(max_length=60, widget=forms.HiddenInput)
    merchant = forms.ModelChoiceField(
        Merchant.objects.none(), label=_("Merchant"), to_field_name="slug", empty_label=None
    )

    def __init__(self, user: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.merchants = user.merchants.all()
        self.fields["merchant"].queryset = self.merchants  # type: ignore[attr-defined]
        self.initial["key"] = new_key(self.key_prefix)

    def refuse(self, error: ReconcileError) -> None:
        self.add_error(None, str(error))
        if isinstance(error, KeyConflict):
            self.data = {**dict(self.data.items()), "key": self.initial["key"]}
