"""The upload form, and the step in which a person says how to read a file."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext_lazy as _

from reconcile import conf
from reconcile.access import permissions
from reconcile.console.web.forms import EditForm
from reconcile.console.wording.stored import translated
from reconcile.core import registry
from reconcile.errors import InvalidInput
from reconcile.models.statements import Statement
from reconcile.statements.finder import Scope, provider_names
from reconcile.statements.matching import Period
from reconcile.tabular import Options, Unreadable

COLUMNS = {
    "reference": _("Our reference"),
    "provider_ref": _("Provider’s id"),
    "status": _("Status"),
    "amount": _("Amount"),
    "currency": _("Currency"),
    "date": _("Date"),
    "time": _("Time, if apart from the date"),
    "timezone": _("Time zone"),
    "debit": _("Debit, in place of an amount"),
    "credit": _("Credit, in place of an amount"),
    "direction": _("Direction: in or out"),
    "kind": _("Kind, such as refund or fee"),
    "text": _("Text that may hold our reference"),
}
MEANINGS = {
    "": _("Not known"),
    "done": _("It happened"),
    "accepted": _("Still under way"),
    "failed": _("It failed"),
}
_FROM_FILE = ("", _("Work it out from the file"))
_DATE_ORDERS = {
    "dmy": _("Day first: 03/04 is 3 April"),
    "mdy": _("Month first: 03/04 is 4 March"),
    "ymd": _("Year first"),
}
_DECIMAL_MARKS = {"point": _("Point: 1,234.50"), "comma": _("Comma: 1.234,50")}


def _choices(names: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, name) for name in names]


def _text(label: Any, max_length: int, help_text: Any) -> forms.CharField:
    return forms.CharField(label=label, required=False, max_length=max_length, help_text=help_text)


def _menu(label: Any, choices: Any = (), initial: Any = None) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, required=False, choices=choices, initial=initial)


def _moment(label: Any) -> forms.DateTimeField:
    widget = forms.DateTimeInput({"type": "datetime-local"})
    return forms.DateTimeField(label=label, required=False, widget=widget)


class UploadForm(forms.Form):
    file = forms.FileField(label=_("File"))
    provider = forms.ChoiceField(label=_("Provider"))
    tenant = _text(_("Tenant"), 200, _("Empty for all."))
    operation = _menu(_("The file lists"))
    start = _moment(_("Complete from"))
    end = _moment(_("Complete until"))

    def __init__(self, user: permissions.User, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        fields: dict[str, Any] = self.fields
        names = provider_names()
        prompt = [] if len(names) == 1 else [("", _("Choose"))]
        fields["provider"].choices = [*prompt, *_choices(names)]
        stages = [stage for stage in registry.handlers.values() if stage.provider_name in names]
        operations = sorted({stage.operation.name for stage in stages})
        fields["operation"].choices = [("", _("Every operation")), *_choices(operations)]
        size, rows = filesizeformat(conf.statements().max_bytes), f"{conf.statements().max_rows:,}"
        help_text = _(
            "CSV, Excel, CAMT, MT940 or OFX, up to %(size)s and %(rows)s rows. You can drop it here."
        )
        fields["file"].help_text = help_text % {"size": size, "rows": rows}
        if (tenants := permissions.tenants_of(user)) is not None:
            fields["tenant"] = forms.ChoiceField(label=_("Tenant"), choices=_choices(filter(None, tenants)))

    def clean_file(self) -> Any:
        file = self.cleaned_data["file"]
        if file.size > conf.statements().max_bytes:
            message = _("The file is larger than %(size)s. Export a shorter period.")
            raise forms.ValidationError(message, params={"size": filesizeformat(conf.statements().max_bytes)})
        return file

    def clean(self) -> None:
        if self.errors:
            return
        given = self.cleaned_data
        try:
            self.scope = Scope(given["provider"], given["tenant"], given["operation"]).checked()
            Period.between(given["start"], given["end"], 0)
        except InvalidInput as error:
            raise forms.ValidationError(translated(str(error))) from None


class MappingForm(EditForm, forms.Form):
    date_order = _menu(_("Date order"), [_FROM_FILE, *_DATE_ORDERS.items()])
    decimal_mark = _menu(_("Decimal mark"), [_FROM_FILE, *_DECIMAL_MARKS.items()])
    timezone = _text(
        _("Time zone, where the file names none"),
        60,
        _("Such as Europe/Berlin. Empty for the usual one of this kind of file, or else UTC."),
    )
    currency = _text(_("Currency, where the file names none"), 3, _("Such as EUR."))
    encoding = _text(_("Encoding"), 30, _("Such as cp1251."))
    sheet = forms.CharField(label=_("Sheet"), required=False, max_length=100, strip=False)
    header_row = forms.IntegerField(
        label=_("Row of column names"), required=False, min_value=1, max_value=100
    )
    minor_units = forms.BooleanField(label=_("Amounts are in minor units: 1250 is 12.50"), required=False)
    reverse_signs = forms.BooleanField(label=_("Money that went out is positive"), required=False)
    exact_ids = forms.BooleanField(label=_("Ids that look rounded are exact"), required=False)
    save = forms.BooleanField(
        label=_("Save these choices for the next file with these headers"),
        help_text=_(
            "They are saved when it is applied, or has nothing to apply and no warning. "
            "The encoding, the sheet, the row of names, exact ids and columns such as #3 are not saved."
        ),
        required=False,
        initial=True,
    )

    def __init__(self, statement: Statement, data: Any = None) -> None:
        header = statement.header
        self.chosen = header.get("options", statement.options)
        self.asked_for_columns = statement.problem.get("option") == "columns"
        self.labels = header.get("labels", [])
        # A column that was chosen stays chosen even while another choice stops the reading.
        self.shown = header.get("columns", {}) | self.chosen.get("columns", {})
        self.words = [*dict.fromkeys([*header.get("unclear", []), *self.chosen.get("statuses", {})])]
        super().__init__(data, initial=self.chosen | {"save": statement.save_options is not False})
        columns = [("", _("None")), *_choices(self.labels)]
        for name, label in COLUMNS.items() if self.labels else ():
            self.fields[f"column_{name}"] = _menu(label, columns, self.shown.get(name, ""))
        for number, word in enumerate(self.words):
            meaning = self.chosen.get("statuses", {}).get(word)
            self.fields[f"status_{number}"] = _menu(f"“{word}”", MEANINGS, meaning)
        if (option := statement.problem.get("option")) in self.fields:
            field = self.fields[option]
            field.widget.attrs["autofocus"] = True
            if (choices := statement.problem["choices"]) and isinstance(field, forms.CharField):
                field.help_text = _("Such as %(choices)s.") % {"choices": ", ".join(choices)}

    def sections(self) -> list[tuple[Any, list[forms.BoundField]]]:
        columns = [field for field in self if field.name.startswith("column_")]
        statuses = [field for field in self if field.name.startswith("status_")]
        values = [self[name] for name in self.base_fields if name != "save"]
        return [(_("Columns"), columns), (_("What each status means"), statuses), (_("Values"), values)]

    def clean(self) -> None:
        if self.errors:
            return
        given = self.cleaned_data
        plain = {name: given[name] for name in self.base_fields if name != "save" and given[name]}
        # Unless the person was asked for the columns, only those that they changed override the layout.
        picked = {name: given[f"column_{name}"] for name in COLUMNS if self.labels}
        changed = {name: label for name, label in picked.items() if label != self.shown.get(name, "")}
        columns = picked if self.asked_for_columns else self.chosen.get("columns", {}) | changed
        statuses = {word: meaning for at, word in enumerate(self.words) if (meaning := given[f"status_{at}"])}
        try:
            self.options = Options(columns=columns, statuses=statuses, **plain)
        except Unreadable as problem:
            field = problem.option if problem.option in self.fields else None
            self.add_error(field, translated(problem.message))
