"""The form in which a person corrects an operation's input. It becomes a proposal."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from reconcile.access import permissions
from reconcile.cases import doubt
from reconcile.console.lists import choosing
from reconcile.console.views.proposing import submitted
from reconcile.console.web.forms import LongText
from reconcile.console.web.pages import page, render
from reconcile.console.wording.masking import Mask
from reconcile.core.amendments import Path
from reconcile.core.identity import field_of
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses
from reconcile.errors import InvalidInput, LimitExceeded, Refused
from reconcile.models import OperationRecord
from reconcile.proposals import amending, proposing


class AmendForm(forms.Form):
    """It has a box for each innermost field that may be amended."""

    def __init__(self, record: OperationRecord, data: Any) -> None:
        super().__init__(data, initial={"seen": record.times_amended})
        assert record.definition is not None
        self.current, mask = record.current_input, Mask(record)
        roots = [tuple(path.split(".")) for path in sorted(record.definition.amendable)]
        found = (leaf for root in roots for leaf in _leaves(field_of(self.current, ".".join(root)), root))
        self.leaves = {f"input.{'.'.join(path)}": (path, value) for path, value in found}
        shown = dict(_leaves(mask.json(self.current), ()))
        for name, (path, value) in self.leaves.items():
            is_hidden = value is not None and shown.get(path) != value
            self.fields[name] = _box(mask.text(".".join(path)), value, is_hidden)
        self.fields["reason"] = LongText(label=_("Why is it being corrected?"), max_length=2000)
        self.fields["seen"] = forms.IntegerField(widget=forms.HiddenInput)

    def corrected(self) -> Any:
        whole = deepcopy(self.current)
        for name, (path, _value) in self.leaves.items():
            if name in self.changed_data:
                holder = whole
                for parent in path[:-1]:
                    holder = holder.setdefault(parent, {}) if isinstance(holder, dict) else None
                if not isinstance(holder, dict):
                    raise InvalidInput(f"The input has no place for {'.'.join(path)}.")
                value = self.cleaned_data[name]
                holder[path[-1]] = value.replace("\r\n", "\n") if isinstance(value, str) else value
        return whole


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict) and value:
        for name, inner in sorted(value.items()):
            yield from _leaves(inner, (*path, name))
    else:
        yield path, value


def _box(label: str, value: Any, is_hidden: bool) -> forms.Field:
    options: dict[str, Any] = {"label": label, "required": False, "initial": None if is_hidden else value}
    if is_hidden:
        options["help_text"] = _("It is hidden. Leave this empty to keep it.")
    if isinstance(value, str) and "\n" in value:
        options["initial"] = None if is_hidden else value.replace("\r\n", "\n").replace("\n", "\r\n")
        return forms.CharField(strip=False, widget=forms.Textarea({"rows": 3}), **options)
    if value is None or isinstance(value, str):
        return forms.CharField(strip=False, **options)
    if type(value) is int:
        options["required"] = not is_hidden
        return forms.IntegerField(**options)
    options.setdefault("help_text", _("Write it as JSON."))
    return forms.JSONField(widget=forms.Textarea({"rows": 2}), **options)


@page("propose")
def amend(request: HttpRequest, pk: int) -> HttpResponse:
    record = choosing.visible(request, OperationRecord.objects.all(), pk)
    permissions.require(amending.why_not_amend(request.user, record))
    form = AmendForm(record, request.POST or None)
    if form.is_valid():
        try:
            given = form.cleaned_data
            if given["seen"] != record.times_amended:
                raise Refused(str(_("The facts have changed since you saw this. Look at it again.")))
            proposal = proposing.propose_amendment(request.user, record, form.corrected(), given["reason"])
            return submitted(request, proposal)
        except (Refused, InvalidInput, LimitExceeded) as refusal:
            form.add_error(None, str(refusal))
    chosen, excluded = amending.assess(amending.stages_of(record))
    context = {"record": record, "form": form, "chosen": list(chosen)}
    pauses, now = Pauses.load(), clock.now()
    context["excluded"] = [
        (left, left.stage and doubt.shown_state(left.stage, pauses, now)) for left in excluded
    ]
    context["forgotten"] = [stage for stage in chosen if pauses.may_have_forgotten(stage, now)]
    return render(request, "reconcile/amend.html", context, 400 if form.errors else 200)
