"""Who was told, and whether it reached them."""

from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from reconcile.access import permissions
from reconcile.access.permissions import Rows, User, name_of
from reconcile.cases import outbox
from reconcile.models.access import Profile
from reconcile.models.cases import Case, Incident
from reconcile.models.messages import Alert, Kind, Message
from reconcile.models.proposals import Proposal
from reconcile.notifications import wording

MOST = 30


@dataclass
class Told:
    who: str
    what: str
    at: datetime
    alerts: list[Alert] = field(default_factory=list)
    message: Message | None = None  # If it is in a person's inbox.


def undelivered() -> QuerySet[Alert]:
    """Those that still matter: their incident is open, or else their message is current and unread."""
    unread = Message.objects.filter(read_at=None).current()
    needs_a_person = Case.objects.open().values("operation_id")
    # Nobody reads a team's message here, so its alert counts until the alert's own case is closed.
    unheard = Q(message__in=unread) & (Q(user__isnull=False) | Q(operation_id__in=needs_a_person))
    of_open_incident = Q(incident__isnull=False, incident__resolved_at=None)
    unheard_end = Q(kind=Kind.RESOLVED, operation_id__in=needs_a_person)  # A pager may still show it as open.
    found = Alert.objects.filter(of_open_incident | unheard_end | (Q(incident=None) & unheard))
    return found.filter(status=Alert.Status.UNDELIVERED).order_by("-id")


def shown_to(viewer: User, rows: Rows) -> Rows:
    """Without the messages or alerts of people who share none of the viewer's tenants."""
    if (tenants := permissions.tenants_of(viewer)) is None:
        return rows
    limits = Profile.objects.filter(user_id__in=rows.values("user_id")).values_list("user_id", "tenants")
    return rows.exclude(user_id__in=[pk for pk, own in limits if own is not None and not {*own} & {*tenants}])


def undelivered_for(viewer: User) -> QuerySet[Alert]:
    return shown_to(viewer, permissions.scope(viewer, undelivered()))


def recipient(viewer: User, alert: Alert) -> str:
    """A person's name, the addresses from EMAIL_TO, or "" for a team's channel."""
    if alert.user:
        return name_of(alert.user)
    input = alert.operation.input if alert.operation else {}
    if not alert.operation or (input.get("channel") == "email" and "message" in input and "to" not in input):
        return _("A deleted user")
    return ", ".join(input.get("to", ())) if permissions.sees(viewer, None) else ""


def about(viewer: User, subject: Incident | Proposal) -> list[Told]:
    """Newest first, one for each message to a person and each alert to a team."""
    every = outbox.about(subject) if isinstance(subject, Incident) else subject.messages.all()
    messages = shown_to(viewer, every.exclude(user=None)).select_related("user").order_by("-id")[:MOST]
    theirs = Q(incident=subject) if isinstance(subject, Incident) else Q(message__proposal=subject)
    told = {
        message.id: Told(name_of(message.user), wording.label(message.kind), message.created_at, [], message)
        for message in messages
    }
    others = []
    theirs |= Q(message_id__in=list(told))
    alerts = shown_to(viewer, Alert.objects.filter(theirs)).select_related("user", "operation")
    for alert in alerts.order_by("-id")[: 2 * MOST]:
        if alert.message_id in told:
            told[alert.message_id].alerts.append(alert)
        else:
            others.append(
                Told(recipient(viewer, alert), wording.label(alert.kind), alert.created_at, [alert])
            )
    return sorted([*told.values(), *others], key=lambda each: each.at, reverse=True)[:MOST]
