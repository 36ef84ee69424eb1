"""Passing messages on. A team's goes to its channels and to the people concerned, and a person's by mail."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q, QuerySet

from reconcile import conf, logs
from reconcile.access.permissions import scope
from reconcile.cases import outbox
from reconcile.db import clock
from reconcile.models.messages import Alert, Kind, Message
from reconcile.notifications import alerts, follow_ups, readers
from reconcile.notifications.channels import Channel

AT_ONCE = 50
AFTER_AN_ERROR = timedelta(minutes=1)


def due(now: datetime) -> QuerySet[Message]:
    return Message.objects.filter(due_at__lte=now)


def send_due(now: datetime) -> bool:
    """True if there may be more. Each message has a transaction, so that a bad one holds up no other."""
    alerts.declare()
    for teams_first in (Q(user=None), Q(user__isnull=False)):
        # What a team's message has just posted is due a moment later than `now`.
        waiting = due(max(now, clock.now())).filter(teams_first).order_by("id")
        ids = list(waiting.values_list("id", flat=True)[:AT_ONCE])
        for pk in ids:
            try:
                _pass_on(waiting.filter(id=pk))
            except Exception as error:  # The host's authentication backends run here.
                logs.failure("message_not_passed_on", error, message_id=pk)
                waiting.filter(id=pk).update(due_at=now + AFTER_AN_ERROR)
        if len(ids) == AT_ONCE:
            return True
    return False


@transaction.atomic
def _pass_on(one: QuerySet[Message]) -> None:
    if not (message := one.select_for_update(no_key=True, skip_locked=True).first()):
        return
    readers.measure(message)
    message.due_at = None
    message.details.pop("work", None)
    message.save()
    if not Message.objects.filter(id=message.id).current().exists():
        return
    if not message.user:
        _tell_people(message)
    opens_a_hold = message.kind == Kind.OPENED and alerts.is_of_a_holds_incident(message)
    if opens_a_hold and (not message.user or readers.wants_by_mail(message.user, Kind.HELD)):
        return  # The hold's own alert has gone to every team.
    (_mail if message.user else _tell_channels)(message)


def _tell_people(message: Message) -> None:
    people = readers.of(message)
    if message.incident and message.kind in (Kind.OPENED, Kind.ESCALATED):
        outbox.of_incident(Kind(message.kind), message.incident, people)
        return
    if message.incident and message.kind == Kind.GROWN:
        cases = message.incident.cases.open()
        people = {user for user in people if scope(user, cases).tally() >= follow_ups.MANY}
    shared = ("kind", "team", "actor", "incident_id", "level", "proposal_id", "details")
    about = {name: getattr(message, name) for name in shared}
    # A resolution asks for nothing, so it is never counted as unread.
    read_at = message.created_at if message.kind == Kind.RESOLVED else None
    outbox.post_many(Message(user=user, read_at=read_at, **about) for user in people)


def _mail(message: Message) -> None:
    options, user = conf.alerts(), message.user
    if not (options.email and readers.wants_by_mail(user, message.kind) and alerts.may_be_read(message)):
        return
    email = conf.channels()["email"]
    listed = {address.casefold() for address in options.of(message.team, email.setting) or ()}
    has_the_teams_copy = message.kind in email.kinds and readers.address_of(user).casefold() in listed
    if (not has_the_teams_copy or _came_later(message, email)) and _follows_its_start(message, email):
        alerts.start(message, email)


def _came_later(message: Message, channel: Channel) -> bool:
    """Whether the team's copy had gone before this became the person's news."""
    if message.kind not in (Kind.OPENED, Kind.ESCALATED) or not message.incident:
        return False
    copies = Alert.objects.filter(
        incident=message.incident, kind=message.kind, user=None, channel=channel.name
    )
    if message.kind == Kind.ESCALATED:
        copies = copies.filter(message__level=message.level)
    return copies.filter(created_at__lt=message.created_at).exists()


def _tell_channels(message: Message) -> None:
    for channel in conf.channels().values():
        if message.kind in channel.kinds and _follows_its_start(message, channel):
            for team, to in _destinations(message, channel):
                alerts.start(message, channel, team, to)


def _destinations(message: Message, channel: Channel) -> Iterator[tuple[str, str]]:
    """Each team whose setting it goes by, and for mail an address. A hold on all calls is every team's."""
    options, met = conf.alerts(), []
    for team in [message.team, *(options.teams if message.kind in (Kind.HELD, Kind.RESUMED) else ())]:
        destination = options.of(team, channel.setting)
        if channel.is_on(destination):
            for each in destination if channel.name == "email" else [destination]:
                if each not in met:
                    met.append(each)
                    yield team, each if channel.name == "email" else ""


def _follows_its_start(message: Message, channel: Channel) -> bool:
    """The end of some trouble goes only where its start was sent."""
    earlier = Alert.objects.filter(channel=channel.name).exclude(status=Alert.Status.DROPPED)
    if message.kind == Kind.RESUMED:
        return earlier.filter(kind=Kind.HELD, message__details=message.details).exists()
    if message.kind != Kind.RESOLVED:
        return True
    theirs = Q(user=message.user) | Q(message=None) if message.user else Q(user=None)
    assert message.incident
    about_it = Q(incident=message.incident) | Q(message__in=outbox.about(message.incident))
    if message.user and alerts.is_of_a_holds_incident(message):  # The hold's own mail stood for its start.
        about_it |= Q(kind=Kind.HELD, user=message.user)
    return earlier.filter(theirs, about_it).exists()
