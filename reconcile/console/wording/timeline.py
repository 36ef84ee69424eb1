"""Everything that happened to one operation, newest first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from django.utils.translation import gettext as _

from reconcile.access.permissions import User, scope
from reconcile.cases import wording
from reconcile.console.web.links import url
from reconcile.console.wording.masking import Mask
from reconcile.console.wording.stage_summary import sentence
from reconcile.console.wording.stored import reason_of
from reconcile.models import Attempt, Evidence, OperationRecord
from reconcile.models.access import AuditEntry
from reconcile.models.cases import Case

MOST = 200  # How many events are shown until the viewer asks for more.


@dataclass
class Event:
    at: datetime
    text: str
    stage: str = ""
    state: str = ""  # The state that it led to, if it changed.
    detail: str = ""
    facts: list[tuple[str, str]] = field(default_factory=list)
    link: str = ""
    id: str = ""  # So that details stay open through a refresh.


def events(
    user: User,
    record: OperationRecord,
    names: dict[int, str],
    evidence: list[Evidence],
    cases: Iterable[Case],
    mask: Mask,
    most: int,
) -> tuple[list[Event], bool]:
    """`names` are those of its stages, by id. The flag says that older events were left out."""
    attempts = Attempt.objects.filter(stage_id__in=names).order_by("-id")[:most]
    entries = scope(user, record.audit.order_by("-id"))[:most]
    beginning = _("The operation was adopted.") if record.adopted else _("The operation began.")
    # Effects are listed before their causes, because events of the same moment keep this order.
    found = [
        *(event for case in cases for event in _of_case(case)),
        *(_of_evidence(entry, names[entry.stage_id], mask) for entry in evidence),
        *(_of_attempt(attempt, names[attempt.stage_id]) for attempt in attempts),
        *map(_of_audit_entry, entries),
        Event(record.created_at, beginning),
    ]
    found.sort(key=lambda event: event.at, reverse=True)
    return found[:most], len(found) > most


def _of_attempt(attempt: Attempt, stage: str) -> Event:
    facts = [(_("Reference"), attempt.reference), (_("Worker"), attempt.worker)]
    text = _("Attempt %d began.") % attempt.number
    return Event(attempt.started_at, text, stage, facts=facts, id=f"a{attempt.id}")


def _of_audit_entry(entry: AuditEntry) -> Event:
    text = f"{entry.actor}: {wording.audit_action(entry.action)}"
    link = url("proposal", entry.proposal_id) if entry.proposal_id else ""
    return Event(entry.at, text, detail=entry.target, link=link)


def _of_case(case: Case) -> Iterator[Event]:
    if case.closed_at:
        resolution = wording.label(case.resolution)
        yield Event(case.closed_at, _("The case was closed: %s.") % resolution, case.stage_name)
    if case.escalated_at:
        yield Event(case.escalated_at, _("The case passed its deadline and was escalated."), case.stage_name)
    yield Event(case.opened_at, _("A case was opened: %s.") % wording.reason(case.reason), case.stage_name)


def _of_evidence(entry: Evidence, stage: str, mask: Mask) -> Event:
    facts = [
        (_("Provider’s id"), entry.provider_ref),
        (_("Request id"), entry.request_id),
        (_("Took"), "" if entry.took_ms is None else f"{entry.took_ms:,} ms"),
        *mask.fields(entry.details),
    ]
    moved = entry.state_after if entry.state_after != entry.state_before else ""
    given = [fact for fact in facts if fact[1]]
    return Event(entry.at, sentence(entry), stage, moved, reason_of(entry, mask), given, id=f"e{entry.id}")
