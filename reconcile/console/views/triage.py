"""What people do to cases, singly and in bulk, and the notes that they write."""

from datetime import datetime, timedelta
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from reconcile.access.permissions import name_of, sees
from reconcile.cases import controls, mentions, notes, triage
from reconcile.console.lists import choosing
from reconcile.console.web.pages import done, page
from reconcile.console.wording import times
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models import OperationRecord, Stage
from reconcile.models.cases import Case, Incident
from reconcile.proposals import closing

SNOOZES = {"snooze-hour": timedelta(hours=1), "snooze-4": timedelta(hours=4), "snooze-day": timedelta(days=1)}
ACTIONS = ("take", "assign", "acknowledge", "snooze", *SNOOZES, "wake", "close", "look-up")


@page(methods=("POST",))
def act(request: HttpRequest) -> HttpResponse:
    action = choosing.asked(request, *ACTIONS)
    cases = choosing.chosen_cases(request)
    total = cases.tally()
    message, count = _perform(request, action, cases)
    if count == total:
        return done(request, message)
    if action == "close" and (still_open := cases.open().tally()):
        left = (
            _("Still open, because a stage is under way, held up or in a proposal: %s.") % f"{still_open:,}"
        )
    else:
        left = _("Left as they were, because it did not apply to them: %s.") % f"{total - count:,}"
    return done(request, f"{message} {left}" if count else left, tone="warn")


def _perform(request: HttpRequest, action: str, cases: Any) -> tuple[str, int]:
    user, values = request.user, {}
    if action in ("take", "assign"):
        team = request.POST.get("team", "") if action == "assign" else ""
        owner = user if action == "take" else choosing.person(request, "owner") if team else owner_in(request)
        count = triage.assign(user, cases, owner, team)
        message, values = _("Cases assigned to %(name)s: %(count)s."), {"name": name_of(owner) or team}
    elif action == "acknowledge":
        message, count = _("Cases acknowledged: %(count)s."), triage.acknowledge(user, cases)
    elif action == "wake":
        message, count = _("Cases woken: %(count)s."), triage.snooze(user, cases, None)
    elif action == "close":
        were_open = cases.open().tally()
        closing.close_cases(user, cases, request.POST.get("note", ""))
        count = were_open - cases.open().tally()
        message = _("Cases closed: %(count)s.")
    elif action == "look-up":
        stages = Stage.objects.filter(id__in=cases.values("stage_id")).select_related("operation")
        if not stages:
            raise Refused(_("Only a stage can be looked up, and the selected cases have none."))
        able = {stage.operation_id for stage in stages if not controls.why_not_look_up(user, stage)}
        values = {"lookups": f"{controls.look_up_now(user, stages):,}"}
        message, count = _("Lookups asked for: %(lookups)s."), len(able)
    else:
        until = clock.now() + SNOOZES[action] if action in SNOOZES else _until(request)
        count = triage.snooze(user, cases, until)
        message, values = _("Cases snoozed until %(time)s: %(count)s."), {"time": times.exact(until)}
    return message % {"count": f"{count:,}", **values}, count


def owner_in(request: HttpRequest) -> Any:
    if owner := choosing.person(request, "owner"):
        return owner
    raise Refused(_("Choose who is to own it."))


def _until(request: HttpRequest) -> datetime:
    try:
        return forms.DateTimeField().clean(request.POST.get("until"))
    except ValidationError as error:
        raise Refused(_("Choose a time to snooze until. %s") % " ".join(error.messages)) from None


@page(methods=("POST",))
def note(request: HttpRequest, about: str, pk: int) -> HttpResponse:
    model = {"operation": OperationRecord, "case": Case, "incident": Incident}[about]
    subject = choosing.visible(request, model._default_manager.all(), pk)
    added = notes.add(request.user, subject, request.POST.get("text", ""))
    named = [user for user in mentions.named_in(added.text) if user.pk != request.user.pk]
    told = [name_of(user) for user in named if sees(user, added.tenant)]
    untold = [name_of(user) for user in named if not sees(user, added.tenant)]
    sentences = [_("The note is saved.")]
    if told:
        sentences.append(_("It is in the inbox of: %(names)s.") % {"names": ", ".join(told)})
    if untold:
        sentences.append(
            _("Not told, because they may not read it: %(names)s.") % {"names": ", ".join(untold)}
        )
    if strangers := mentions.strangers_in(added.text, [*named, request.user]):
        sentences.append(_("Nobody who can use the console is called: %s.") % ", ".join(strangers))
    return done(request, " ".join(sentences), tone="warn" if untold or strangers else "good")
