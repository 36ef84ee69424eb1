"""Writing messages, in the transaction of whatever they tell of. `notifications` passes them on.

Nothing here waits for a lock or runs the host's code, so the engine's transactions may call it.
"""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from reconcile.access.permissions import User, name_of
from reconcile.cases import siblings
from reconcile.core import registry
from reconcile.db import clock
from reconcile.engine import wake
from reconcile.models.cases import Case, Incident
from reconcile.models.messages import Kind, Message

# Cases that are assigned one by one, as a program does through the API, are gathered for this long.
GATHER_FOR = timedelta(minutes=1)


def post(kind: Kind, **about: Any) -> None:
    """`about` is any of the message's columns. Without a `user`, it is for the team and whom it concerns."""
    post_many([Message(kind=kind, **about)])


def post_many(messages: Iterable[Message], *, inbox_only: bool = False) -> None:
    if not (messages := list(messages)):
        return
    now = clock.now()
    for message in messages:
        message.created_at, message.due_at = now, None if inbox_only else message.due_at or now
    Message.objects.bulk_create(messages)
    if not inbox_only:
        wake.sweep()


def given(owner: User, cases: Sequence[Case], incidents: Sequence[Incident] = (), by: User = None) -> None:
    """One message for all that has just become the owner's. The rows still name their earlier owners."""
    if not owner or (by and by.pk == owner.pk):
        return
    cases = [case for case in cases if case.owner_id != owner.pk]
    incidents = [incident for incident in incidents if incident.owner_id != owner.pk]
    if not cases and not incidents:
        return
    recent = Message.objects.filter(kind=Kind.ASSIGNED, user=owner, created_at__gt=clock.now() - GATHER_FOR)
    unsent = recent.filter(actor=name_of(by), due_at__isnull=False, read_at=None)
    message = unsent.select_for_update(no_key=True, skip_locked=True).first() or Message(
        kind=Kind.ASSIGNED, user=owner, actor=name_of(by), details={"work": []}
    )
    _add(message, cases, incidents)
    if message.id:
        message.save()
        return
    if last := recent.order_by("-id").first():
        message.due_at = last.created_at + GATHER_FOR
    post_many([message])


def _add(message: Message, cases: Sequence[Case], incidents: Sequence[Incident]) -> None:
    """It names a case, or an incident, only while all that it tells of is that one."""
    work = {*message.details["work"], *map(siblings.work_of, cases)}
    causes = {*(case.incident_id for case in cases), *(incident.id for incident in incidents)}
    told_of = {**message.details.get("told_of", {}), **{f"incident-{pk}": True for pk in causes if pk}}
    causes |= {message.incident_id} if message.id else set()
    message.details = {"work": sorted(work), "incidents": len(told_of), "told_of": told_of}
    message.count = len(work)
    message.case_id = (cases[0].id if cases else message.case_id) if len(work) == 1 else None
    message.incident_id = causes.pop() if len(causes) == 1 else None
    levels = Incident.objects.filter(id=message.incident_id or 0).values_list("level", flat=True)
    message.level = levels.first() or 0


def about(incident: Incident) -> QuerySet[Message]:
    """Its own messages, and the assignments that told of it among others, as a hand-over's does."""
    several = Message.objects.filter(kind=Kind.ASSIGNED, created_at__gte=incident.opened_at - GATHER_FOR)
    several = several.filter(details__told_of__has_key=f"incident-{incident.id}")
    return Message.objects.filter(id__in=incident.messages.values("id").union(several.values("id")))


def opened(cases: Sequence[Case]) -> None:
    """Tell the owners of cases that have just opened, or have joined another incident."""
    if in_incidents := [case.id for case in cases if case.incident_id]:
        of_their_incidents(Kind.OPENED, Case.objects.filter(id__in=in_incidents))
    of_failed_alerts(Kind.ASSIGNED, cases)


def of_their_incidents(kind: Kind, cases: QuerySet[Case]) -> None:
    """Each owner hears once at each level of an incident, however many of its cases become theirs."""
    told = _told(kind).filter(incident=OuterRef("incident"), user=OuterRef("owner"))
    news = cases.filter(~Exists(told), owner__isnull=False, incident__isnull=False).order_by()
    columns = news.values_list("owner_id", "incident_id", "incident__level", "incident__team").distinct()
    post_many(
        Message(kind=kind, user_id=owner, incident_id=incident, level=level, team=team)
        for owner, incident, level, team in columns
    )


def of_incident(kind: Kind, incident: Incident, people: Iterable[User]) -> None:
    """Likewise for people who may own none of its cases."""
    told = set(_told(kind).filter(incident=incident).values_list("user_id", flat=True))
    about = {"incident": incident, "level": incident.level, "team": incident.team}
    post_many(Message(kind=kind, user=user, **about) for user in set(people) if user and user.pk not in told)


def _told(kind: Kind) -> QuerySet[Message]:
    """Any message about an incident has told of its opening."""
    told = Message.objects.of_the_present_level()
    return told if kind == Kind.OPENED else told.filter(kind=kind)


def of_failed_alerts(kind: Kind, cases: Iterable[Case]) -> None:
    """These stay in the inbox, because an alert that fails must not cause another alert."""
    names = registry.urgent_names()
    failed = [case for case in cases if case.owner_id and case.operation_name in names]
    messages = (Message(kind=kind, user_id=case.owner_id, case=case, count=1) for case in failed)
    post_many(messages, inbox_only=True)
