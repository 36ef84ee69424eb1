"""Everything that happened to one operation, newest first."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import groupby
from operator import attrgetter

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reconcile.access.audit_trail import COMMAND_LINE
from reconcile.access.permissions import User, can, scope
from reconcile.cases import wording
from reconcile.console.web.links import url
from reconcile.console.wording import times
from reconcile.console.wording.masking import Mask
from reconcile.console.wording.stage_summary import sentence
from reconcile.console.wording.stored import reason_of, translated
from reconcile.core import attempt_logs
from reconcile.core.states import Source
from reconcile.engine import withdrawal
from reconcile.models import Attempt, Evidence, OperationRecord, Stage
from reconcile.models.access import AuditEntry
from reconcile.models.cases import Case
from reconcile.models.proposals import Item, Proposal

MOST = 200  # How many events are shown until the viewer asks for more.

# Evidence, cases and proposals tell of these actions too, with the stage and the reason.
_TOLD_BETTER = ("look_up", "cancel", "close", "propose", "approve", "reject", "revoke", "stop")
ENDINGS = {
    "rejected": gettext_lazy("%(name)s rejected proposal %(id)s."),
    "revoked": gettext_lazy("%(name)s revoked proposal %(id)s."),
    "stopped": gettext_lazy("%(name)s stopped proposal %(id)s."),
}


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
    lookup_of: str | None = None  # For a lookup: the provider's id that it gave, or "".
    count: int = 1
    first_at: datetime | None = None  # If it happened several times in a row.
    withdrawn: bool = False
    withdraw_link: str = ""


def events(
    user: User,
    record: OperationRecord,
    stages: dict[int, Stage],
    evidence: list[Evidence],
    cases: list[Case],
    mask: Mask,
    most: int,
) -> tuple[list[Event], bool]:
    """`stages` are by id. The flag says that older events were left out."""
    attempts = Attempt.objects.filter(stage_id__in=stages).order_by("-id")[:most]
    entries = scope(user, record.audit.exclude(action__in=_TOLD_BETTER).order_by("-id"))[:most]
    beginning = _("The operation was adopted.") if record.adopted else _("The operation began.")
    telling = [entry for entry in evidence if entry.kind != "adopted" or entry.reason]
    # Effects are listed before their causes, because events of the same moment keep this order.
    found = [
        *_of_cases(user, record, cases),
        *_of_all_evidence(user, telling, stages, mask),
        *(_of_attempt(attempt, stages[attempt.stage_id].name) for attempt in attempts),
        *_of_proposals(user, record, mask, most),
        *map(_of_audit_entry, entries),
        Event(record.created_at, beginning, detail=why_adopted(evidence, mask)),
    ]
    found.sort(key=lambda event: event.at, reverse=True)
    return _without_repeats(found[:most]), len(found) > most


def _without_repeats(found: list[Event]) -> list[Event]:
    """A run of lookups that all said the same is one event."""
    kept = []
    for _said, run in groupby(found, attrgetter("lookup_of", "text", "stage", "state", "detail")):
        newest, *earlier = run
        if newest.lookup_of is not None and earlier:
            kept.append(replace(newest, count=1 + len(earlier), first_at=earlier[-1].at))
        else:
            kept += [newest, *earlier]
    return kept


def why_adopted(evidence: list[Evidence], mask: Mask) -> str:
    given = (entry.details.get("why") for entry in evidence if entry.kind == "adopted")
    return translated(next(filter(None, given), ""), mask=mask)


def _of_attempt(attempt: Attempt, stage: str) -> Event:
    facts = [(_("Reference"), attempt.reference), (_("Worker"), attempt.worker)]
    text = _("Attempt %d began.") % attempt.number
    return Event(attempt.started_at, text, stage, facts=facts, id=f"a{attempt.id}")


def _of_audit_entry(entry: AuditEntry) -> Event:
    values, details = {"name": entry.actor}, entry.details
    link = url("proposal", entry.proposal_id) if entry.proposal_id else ""
    if entry.action == "assign" and (owner := entry.target or details.get("team")):
        return Event(entry.at, _("%(name)s assigned the case to %(owner)s.") % {**values, "owner": owner})
    if entry.action == "snooze":
        until = times.exact(datetime.fromisoformat(details["until"]))
        return Event(entry.at, _("%(name)s snoozed the case until %(time)s.") % {**values, "time": until})
    text = f"{entry.actor}: {wording.audit_action(entry.action)}"
    return Event(entry.at, text, detail=entry.target, link=link)


def _of_cases(user: User, record: OperationRecord, cases: list[Case]) -> Iterator[Event]:
    by_hand = [case.closed_at for case in cases if case.closed_at and case.closed_by]
    reasons = dict(scope(user, record.notes.filter(at__in=by_hand)).values_list("at", "text"))
    for case in cases:
        values = {"name": case.closed_by, "how": wording.label(case.resolution)}
        if case.closed_at and case.closed_by:
            text = _("%(name)s closed the case: %(how)s.") % values
            yield Event(case.closed_at, text, case.stage_name, detail=reasons.get(case.closed_at, ""))
        elif case.closed_at:
            yield Event(case.closed_at, _("The case was closed: %s.") % values["how"], case.stage_name)
        opened = _("A case was opened. Its latest reason: %s.") % wording.reason(case.reason)
        yield Event(case.opened_at, opened, case.stage_name)
    for at in {case.escalated_at for case in cases if case.escalated_at}:
        yield Event(at, _("The case passed its deadline and was escalated."))


def _of_proposals(user: User, record: OperationRecord, mask: Mask, most: int) -> Iterator[Event]:
    """Bulk ones too. One that reaches tenants which the user may not see gives no words and no link."""
    items: dict[int, list[Item]] = {}
    held = Item.objects.filter(operation=record, proposal__submitted_at__isnull=False).order_by("-id")
    for item in held[:most]:
        items.setdefault(item.proposal_id, []).insert(0, item)
    own = record.proposals.exclude(submitted_at=None).order_by("-id").values_list("id", flat=True)[:most]
    found = Proposal.objects.filter(id__in={*items, *own})
    visible = set(scope(user, found).values_list("id", flat=True))
    for proposal in found.prefetch_related("approvals"):
        its_own = items.get(proposal.id, [])
        link = url("proposal", proposal.id) if proposal.id in visible else ""
        left_at = {}
        for item in its_own:
            if item.ended_at and (text := _how_it_left(item, proposal)):
                left_at[item.stage_name] = item.ended_at
                yield Event(item.ended_at, text, item.stage_name, link=link)
        for at, text, words in _steps_of(proposal):
            names = [item.stage_name for item in its_own if at <= left_at.get(item.stage_name, at)]
            if names or not its_own:
                yield Event(at, text, ", ".join(names), detail=mask.text(words) if link else "", link=link)


def _how_it_left(item: Item, proposal: Proposal) -> str:
    """Empty if it was not left out, or only as the proposal ended."""
    if item.why == "removed":
        return _("It was taken out of proposal %s.") % proposal.id
    with_the_rest = item.ended_at and proposal.ended_at and item.ended_at >= proposal.ended_at
    if item.status != Item.Status.DROPPED or with_the_rest:
        return ""
    return _("It was left out of proposal %(id)s. %(why)s") % {
        "id": proposal.id,
        "why": wording.why(item.why),
    }


def _steps_of(proposal: Proposal) -> Iterator[tuple[datetime, str, str]]:
    values = {"id": proposal.id, "action": wording.label(proposal.action)}
    if proposal.ended_at and proposal.ended_why:
        by_a_person = ENDINGS.get(proposal.state) if proposal.ended_by else None
        pattern = by_a_person or _("Proposal %(id)s ended. %(why)s")
        text = pattern % {**values, "name": proposal.ended_by, "why": wording.why(proposal.ended_why)}
        yield proposal.ended_at, text, proposal.ended_note
    for approval in proposal.approvals.all():
        text = _("%(name)s approved proposal %(id)s.") % {**values, "name": approval.approver_name}
        yield approval.at, text, ""
    if proposal.submitted_at:
        name = proposal.proposer_name or COMMAND_LINE
        text = _("%(name)s made proposal %(id)s: %(action)s.") % {**values, "name": name}
        yield proposal.submitted_at, text, proposal.reason


def _of_all_evidence(
    user: User, evidence: list[Evidence], stages: dict[int, Stage], mask: Mask
) -> Iterator[Event]:
    withdrawn = set(map(withdrawal.withdrawn_id, evidence))
    for entry in evidence:
        event = _of_evidence(entry, stages[entry.stage_id], mask)
        event.withdrawn = entry.id in withdrawn
        if withdrawal.is_ruling(entry) and can(user, "propose"):
            event.withdraw_link = url("withdraw-ruling", entry.id)
        yield event


def _of_evidence(entry: Evidence, stage: Stage, mask: Mask) -> Event:
    facts = [
        (_("Provider’s id"), entry.provider_ref),
        (_("Request id"), entry.request_id),
        (_("Took"), "" if entry.took_ms is None else f"{entry.took_ms:,} ms"),
        *mask.fields(attempt_logs.without_log(entry.details)),
    ]
    moved = entry.state_after if entry.state_after != entry.state_before else ""
    given = [fact for fact in facts if fact[1]]
    text, detail = sentence(entry, stage), reason_of(entry, mask)
    lookup_of = entry.provider_ref if entry.source == Source.LOOKUP else None
    return Event(entry.at, text, stage.name, moved, detail, given, id=f"e{entry.id}", lookup_of=lookup_of)
