from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from operations.export.models import Order
from operations.pages import MerchantForm


class _Day(forms.DateField):
    widget = forms.DateInput(attrs={"type": "date"}, format="%Y-%m-%d")


class ExportForm(MerchantForm):
    key_prefix = "E"

    first_day = _Day(label=_("From (UTC)"), required=False)
    last_day = _Day(label=_("To (UTC)"), required=False)
    status = forms.ChoiceField(
        label=_("Status"), choices=[("", _("Any")), *Order.Status.choices], required=False
    )

    def clean(self) -> dict[str, Any]:
        first, last = self.cleaned_data.get("first_day"), self.cleaned_data.get("last_day")
        if first and last and first > last:
            self.add_error("last_day", _("The period ends before it begins."))
        return self.cleaned_data

    @property
    def filters(self) -> dict[str, str]:
        fields = {"from": "first_day", "to": "last_day", "status": "status"}
        return {name: str(value) for name, field in fields.items() if (value := self.cleaned_data[field])}
