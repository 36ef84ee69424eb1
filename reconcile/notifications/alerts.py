"""One alert on each channel when an incident opens, escalates and resolves. No alert holds work's input."""

from datetime import datetime
from typing import Any
from urllib.parse import urljoin

from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.urls import NoReverseMatch, reverse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from reconcile import conf
from reconcile.access import permissions
from reconcile.access.permissions import User
from reconcile.cases import reasons, wording
from reconcile.core.identity import digest_of
from reconcile.core.states import State
from reconcile.engine import wake
from reconcile.engine.listeners import StageChange
from reconcile.models.cases import Alert, Incident, Team
from reconcile.notifications import channels

Kind, Status = Alert.Kind, Alert.Status
AT_ONCE = 50
MAX_OWNERS = 20


def undelivered() -> QuerySet[Alert]:
    """The undelivered alerts of open incidents, for the console to show."""
    found = Alert.objects.filter(status=Status.UNDELIVERED, incident__resolved_at=None)
    return found.select_related("incident").order_by("-id")


def due(_now: datetime | None = None) -> QuerySet[Incident]:
    """A resolution waits for the alerts before it, or a late one would page someone again."""
    sending = Alert.objects.filter(incident=OuterRef("pk"), status=Status.SENDING)
    return Incident.objects.filter(alert_due=True).exclude(Exists(sending), resolved_at__isnull=False)


def send_due(now: datetime) -> bool:
    channels.declare()
    with transaction.atomic():
        found = list(due().select_for_update(no_key=True, skip_locked=True).order_by("id")[:AT_ONCE])
        for incident in found:
            _send(incident, now)
        Incident.objects.filter(id__in=[incident.id for incident in found]).update(alert_due=False)
    return len(found) == AT_ONCE


def _send(incident: Incident, now: datetime) -> None:
    wanted = [channel for channel in channels.CHANNELS.values() if channel.is_on(incident.team)]
    if not wanted:
        return
    told = set(incident.alerts.values_list("channel", flat=True))
    kind = Kind.RESOLVED if incident.resolved_at else Kind.ESCALATED if incident.level > 1 else Kind.OPENED
    here, opened = conf.options(), incident.opened_at.timestamp()
    # After a restore an id can be used again, so the time tells the two incidents apart.
    identity = digest_of(f"{here.environment}/{here.namespace}/{incident.id}/{opened}")
    key = f"{identity}/{kind}/{incident.level}"
    about = {"incident": identity, "kind": str(kind), "team": incident.team}
    about["severity"] = reasons.severity_of(incident.reason, kind == Kind.ESCALATED)
    for channel in wanted:
        if kind != Kind.RESOLVED or channel.name in told:
            message = _mail(incident, kind) if channel.to_people else _wording(incident, kind)
            record = channels.operation(channel.name).start(key, {**about, **message})
            incident.alerts.create(operation=record, kind=kind, channel=channel.name, created_at=now)


def _wording(incident: Incident, kind: str, counted: bool = True) -> dict[str, str]:
    titles = {Kind.ESCALATED.value: _("Escalated: %(title)s"), Kind.RESOLVED.value: _("Resolved: %(title)s")}
    title = titles.get(kind, "%(title)s") % {"title": wording.incident_title(incident)}
    count = incident.cases.open().tally() if counted else 0
    text = _("Incident %(id)s, team %(team)s.") % {"id": incident.id, "team": incident.team}
    if count:
        so_far = ngettext("%(count)s open case so far.", "%(count)s open cases so far.", count)
        text += " " + so_far % {"count": f"{count:,}"}
    where = "" if conf.options().production else f" {conf.options().environment}"
    return {"title": f"[Reconcile{where}] {title}", "text": text, "link": link(incident)}


def link(incident: Incident) -> str:
    """It leads to the operation's own page if, when it is followed, the incident is about no other."""
    base = conf.options().base_url
    try:
        return urljoin(base, reverse("reconcile:incident", args=[incident.id]) + "?alert") if base else ""
    except NoReverseMatch:  # A worker's URLconf need not include the console.
        return base


def _mail(incident: Incident, kind: str) -> dict[str, Any]:
    """The count spans tenants, so it is left out if a reader is limited to some."""
    options, field = conf.alerts(), get_user_model().get_email_field_name()
    readers = _readers(incident) if options.email else []
    to = {*(options.of(incident.team, "EMAIL_TO") or ()), *(getattr(user, field, "") for user in readers)}
    counted = all(permissions.sees(user, None) for user in readers)
    return {**_wording(incident, kind, counted), "to": sorted(filter(None, to))}


def _readers(incident: Incident) -> list[User]:
    people = [incident.owner_id, *incident.cases.values_list("owner_id", flat=True).distinct()[:MAX_OWNERS]]
    if incident.level > 1:
        people += Team.objects.filter(name=incident.team).values_list("on_call", "escalate_to").first() or ()
    users = get_user_model()._default_manager.filter(pk__in=[pk for pk in people if pk is not None])
    return [user for user in users if user.is_active]


def observe(changes: list[StageChange], now: datetime) -> None:
    """Keep each alert's status in step with the stage that delivers it."""
    for stage in (change.stage for change in changes if change.stage.is_urgent):
        if stage.state == State.DONE:
            status, error, code = Status.DELIVERED, "", None
        elif stage.concern or stage.state == State.CANCELLED:
            status, error, code = Status.UNDELIVERED, stage.last_error, stage.last_error_code
        else:
            continue
        alert = Alert.objects.filter(operation_id=stage.operation_id)
        alert.update(status=status, error=error, error_code=code)
        wake.sweep()  # A resolution may be waiting for it.
