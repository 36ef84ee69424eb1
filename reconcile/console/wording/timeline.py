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
from reconcile.models.cases import Case

MOST = 200  # Of each kind of event.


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


def evidence_of(names: dict[int, str], most: int) -> list[Evidence]:
    return list(Evidence.objects.filter(stage_id__in=names).order_by("-id")[:most])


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
    # Events of one moment keep this order, which is that of cause and effect, reversed.
    found = [
        *(event for case in cases for event in _of_case(case)),
        *(_of_evidence(line, names[line.stage_id], mask) for line in evidence),
        *(
            Event(
                each.started_at,
                _("Attempt %d began.") % each.number,
                names[each.stage_id],
                facts=[(_("Reference"), each.reference), (_("Worker"), each.worker)],
                id=f"a{each.id}",
            )
            for each in attempts
        ),
        *(
            Event(
                each.at,
                f"{each.actor}: {wording.audit_action(each.action)}",
                detail=each.target,
                link=url("proposal", each.proposal_id) if each.proposal_id else "",
            )
            for each in entries
        ),
        Event(
            record.created_at,
            _("The operation was adopted.") if record.adopted else _("The operation began."),
        ),
    ]
    found.sort(key=lambda event: event.at, reverse=True)
    return found[:most], len(found) > most


def _of_case(case: Case) -> Iterator[Event]:
    if case.closed_at:
        yield Event(
            case.closed_at, _("The case was closed: %s.") % wording.label(case.resolution), case.stage_name
        )
    if case.escalated_at:
        yield Event(case.escalated_at, _("The case passed its deadline and was escalated."), case.stage_name)
    yield Event(case.opened_at, _("A case was opened: %s.") % wording.reason(case.reason), case.stage_name)


def _of_evidence(line: Evidence, stage: str, mask: Mask) -> Event:
    facts = [
        (_("Provider’s id"), line.provider_ref),
        (_("Request id"), line.request_id),
        (_("Took"), "" if line.took_ms is None else f"{line.took_ms:,} ms"),
        *mask.fields(line.details),
    ]
    moved = line.state_after if line.state_after != line.state_before else ""
    given = [fact for fact in facts if fact[1]]
    return Event(line.at, sentence(line), stage, moved, reason_of(line, mask), given, id=f"e{line.id}")
