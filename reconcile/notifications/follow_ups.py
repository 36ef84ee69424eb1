"""Messages that no action writes: an incident's news and its growth, and a proposal's last call."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from reconcile import conf
from reconcile.cases import outbox
from reconcile.models.cases import Incident
from reconcile.models.messages import Alert, Kind, Message

AT_ONCE = 50
RECOUNT_AFTER = timedelta(minutes=2)
MANY, GROWTH = 10, 5  # An incident is told of again at so many cases, and so many times the last count.


def incidents_with_news(_now: datetime | None = None) -> QuerySet[Incident]:
    """A resolution waits for the alerts before it, or a late one would page someone again."""
    sending = Alert.objects.filter(incident=OuterRef("pk"), status=Alert.Status.SENDING)
    return Incident.objects.filter(alert_due=True).exclude(Exists(sending), resolved_at__isnull=False)


@transaction.atomic
def announce(now: datetime) -> bool:
    """Whatever changes an incident sets `alert_due`, as the first release's workers also do."""
    found = incidents_with_news().select_for_update(no_key=True, skip_locked=True).order_by("id")
    incidents = list(found[:AT_ONCE])
    for incident in incidents:
        if incident.resolved_at:
            _post(Kind.RESOLVED, incident)
        else:
            _post(Kind.ESCALATED if incident.level > 1 else Kind.OPENED, incident, now + RECOUNT_AFTER)
    Incident.objects.filter(id__in=[incident.id for incident in incidents]).update(alert_due=False)
    return len(incidents) == AT_ONCE


def _post(kind: Kind, incident: Incident, review_at: datetime | None = None) -> None:
    outbox.post(kind, incident=incident, level=incident.level, team=incident.team, review_at=review_at)


def to_review(now: datetime) -> QuerySet[Message]:
    return Message.objects.filter(review_at__lte=now, due_at=None)


@transaction.atomic
def review(now: datetime) -> bool:
    messages = list(to_review(now).select_for_update(no_key=True, skip_locked=True).order_by("id")[:AT_ONCE])
    for message in messages:
        message.review_at = None
        if message.incident:
            _recount(message, message.incident, now)
        elif Message.objects.filter(id=message.id).current().exists():
            outbox.post(Kind.EXPIRING, proposal=message.proposal, team=message.team)
        message.save(update_fields=["review_at"])
    return len(messages) == AT_ONCE


def _recount(message: Message, incident: Incident, now: datetime) -> None:
    if incident.resolved_at or incident.messages.filter(user=None, id__gt=message.id).exists():
        return
    if incident.cases.open().tally() >= max(MANY, GROWTH * message.count):
        _post(Kind.GROWN, incident, now + RECOUNT_AFTER)
    elif incident.holds_calls or (now - incident.active_at).total_seconds() <= conf.cases().group_within:
        message.review_at = now + RECOUNT_AFTER  # More cases may yet join.
