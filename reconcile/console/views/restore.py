"""The page that says why all calls are held, and proposes the confirmation that lets them go on."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from reconcile.access import permissions
from reconcile.console.views.proposing import submitted
from reconcile.console.web.forms import LongText
from reconcile.console.web.links import url
from reconcile.console.web.pages import done, page, render
from reconcile.models.proposals import Proposal
from reconcile.restores import confirming, detection, failover, holds, recovery

RESTORED = "restored"
CHOICES = [
    (RESTORED, _("Commits were lost, or may have been: a restore, or an asynchronous standby")),
    ("nothing_lost", _("Nothing was lost: an upgrade, a planned move, or a synchronous standby")),
]


class ConfirmForm(forms.Form):
    happened = forms.ChoiceField(label=_("What happened?"), choices=CHOICES, widget=forms.RadioSelect)
    backup_at = forms.DateTimeField(
        label=_("If commits were lost, since when?"),
        help_text=_("When the backup began, or the target of the recovery. An earlier time is safe."),
        widget=forms.DateTimeInput({"type": "datetime-local", "step": 1}, "%Y-%m-%dT%H:%M:%S"),
        required=False,
    )
    reason = LongText(label=_("How do you know?"), max_length=2000)
    hold = forms.CharField(widget=forms.HiddenInput)

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if data.get("happened") != RESTORED:
            data["backup_at"] = None
        elif "backup_at" in data and data["backup_at"] is None:
            self.add_error("backup_at", _("Give the time."))
        return data


@page()
def restore(request: HttpRequest) -> HttpResponse:
    user, held = request.user, holds.current()
    if request.method == "POST":
        permissions.require(permissions.why_not_in(user, "propose", None))
    if held is None:
        if request.method == "POST":
            return done(request, str(_("Calls are no longer held")), request.path, "warn")
        return render(request, "reconcile/restore.html")
    # After a restore that nothing noticed, the last send may be later than the backup.
    last_send = None if held.actor else recovery.last_known_send()
    initial = {"hold": recovery.state_of(held), "backup_at": last_send}
    form = ConfirmForm(request.POST if request.method == "POST" else None, initial=initial)
    # The zone's name, since its offset at the backup may not be the present one.
    asked = form.fields["backup_at"]
    asked.label = f"{asked.label} ({timezone.get_current_timezone_name()})"
    if form.is_valid():
        data = form.cleaned_data
        proposal = confirming.propose(user, data["hold"], data["backup_at"], data["reason"])
        if proposal.state == Proposal.State.DRAFT:
            return HttpResponseRedirect(url("proposal", proposal.id))
        return submitted(request, proposal)
    context = {
        "held": held,
        "signs": detection.reasons_for(held),
        "why_held": failover.why_held(held),
        "last_send": last_send and recovery.last_send(),
        "proposal": confirming.open_proposal(held),
        "why_not": confirming.why_not_propose(user),
        "form": form,
    }
    return render(request, "reconcile/restore.html", context, 400 if form.errors else 200)
