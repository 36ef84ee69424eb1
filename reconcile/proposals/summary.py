"""A proposal in plain words, for the person who must decide on it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Case, Count, F, Sum, Value, When
from django.db.models.functions import Abs
from django.utils.translation import get_language, ngettext
from django.utils.translation import gettext as _

from reconcile import money
from reconcile.access.masking import Mask
from reconcile.cases import doubt, wording
from reconcile.core.identity import field_of
from reconcile.core.redaction import MASK
from reconcile.core.states import Risk, State
from reconcile.db import clock
from reconcile.engine.capacity import pauses
from reconcile.models import OperationRecord, Stage
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import actions, amending, grounds, items, policy, results, rights, rulings
from reconcile.proposals.items import Status
from reconcile.proposals.preview import Preview

SHOWN = 10
_CALLED_OFF = ("cancelled", "abandoned", "expired", "stage_changed")


@dataclass
class Summary:
    headline: str = ""
    sends: list[str] = field(default_factory=list)
    recipients: list[str] = field(default_factory=list)
    more_recipients: int = 0
    count: int = 0
    totals: dict[str, int] = field(default_factory=dict)
    money: list[str] = field(default_factory=list)
    no_money: str = ""  # What to say in place of totals.
    is_over: bool = False  # Then it holds only what was stored.
    waiting: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    risk: str = Risk.SAFE
    risk_reasons: list[str] = field(default_factory=list)
    rests_on: list[grounds.Sentence] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    differences: list[amending.Difference] = field(default_factory=list)
    approval: str = ""


def progress(proposal: Proposal) -> dict[str, int]:
    counts = dict(proposal.items.values_list("status").annotate(Count("id")))
    if proposal.state == Proposal.State.EXPIRED:  # It may be shown so before the sweep has recorded it.
        unsent = sum(counts.pop(status, 0) for status in items.UNSENT)
        counts[Status.DROPPED] = counts.get(Status.DROPPED, 0) + unsent
    total, left = sum(counts.values()), sum(counts.get(status, 0) for status in (*items.UNSENT, Status.SENT))
    kept = total - counts.get(Status.DROPPED, 0)
    sums = {"total": total, "ended": total - left, "kept": kept, "finished": kept - left}
    return {code: counts.get(code, 0) for code in Status.values} | sums


def summarise(subject: Proposal | Preview) -> Summary:
    """While it is open it covers what can still be sent. Afterwards it covers what was proposed."""
    proposal = subject.proposal if isinstance(subject, Preview) else subject
    summary = Summary(
        count=proposal.count, totals=proposal.totals, risk=proposal.risk, approval=_approval(proposal)
    )
    summary.is_over = bool(proposal.ended_at)
    voids = rights.proposer_obstacle(proposal) if proposal.state == Proposal.State.PENDING else ""
    if proposal.action in actions.ON_STAGES:
        rows = subject.items if isinstance(subject, Preview) else _items(proposal)
        kept = [item for item in rows if item.status != Status.DROPPED]
        summary.is_over |= not kept  # The next sweep ends it.
        live, summary.no_money = rows if summary.is_over else kept, _("None declared.")
        if rows:  # A void draft keeps only its count and totals.
            summary.count, summary.totals = len(live), items.totals(live)
        summary.changes = _changes(rows)
        _describe(summary, proposal, live)
    else:
        action = actions.registered.get(proposal.action)
        told = [str(sentence) for sentence in action.describe(proposal)] if action else []
        if action and proposal.is_open:
            voids = voids or str(action.changed(proposal))
        summary.headline, summary.sends = (told or [proposal.action])[0], [] if voids else told[1:]
    if voids:
        summary.changes += [wording.why(voids), _("Approving it would make it void.")]
    if proposal.state == Proposal.State.VOID and not summary.changes:
        summary.changes = [wording.why(proposal.ended_why)]
    if proposal.ended_why and results.has_corrected(proposal):
        summary.changes.append(_("The correction stands."))
    summary.money = _formatted(summary.totals)
    return summary


def _items(proposal: Proposal) -> list[Item]:
    found = proposal.items.select_related("stage", "operation").order_by("id")
    facts = () if proposal.action == actions.RECORD else ("stage__known", "stage__known_extra")
    return list(found.defer("stage__result", *facts))


def _formatted(totals: dict[str, int]) -> list[str]:
    return [money.format_money(amount, code, get_language() or "en") for code, amount in totals.items()]


def _what(item: Item) -> str:
    definition = item.stage.definition if item.stage else None
    name = f"{item.operation.name} / {item.stage_name}"
    return f"{name} ({_(definition.description)})" if definition and definition.description else name


def _describe(summary: Summary, proposal: Proposal, live: list[Item]) -> None:
    count = summary.count
    values = {"count": f"{count:,}", "money": ", ".join(_formatted(summary.totals))}
    if proposal.action == actions.RECORD:
        sentence = ngettext(
            "Record %(count)s stage as %(outcome)s.", "Record %(count)s stages as %(outcome)s.", count
        )
        outcome = proposal.params.get("outcome", "")
        summary.headline = sentence % {**values, "outcome": wording.label(outcome).lower()}
        summary.sends = [] if summary.is_over else [wording.recording(outcome, live)]
        if outcome == "failed" and live and all(rest := [_what_remains(item, proposal) for item in live]):
            summary.headline = _("Record that one effect was reversed.")
            summary.sends = [] if summary.is_over else list(dict.fromkeys(rest))
        found = proposal.params.get("amount")
        if found is not None and (other := next((item for item in live if item.amount != found), None)):
            sentence = _("The amount found is %(money)s, which is not ours. It will count as a mismatch.")
            if summary.is_over:
                sentence = _("The amount found was %(money)s.")
            summary.headline = _("Record that it happened with another amount.")
            summary.sends = [sentence % {"money": _formatted({other.currency: found})[0]}]
    else:
        plain = ngettext("Redo %(count)s stage.", "Redo %(count)s stages.", count)
        moving = ngettext(
            "Redo %(count)s stage, moving %(money)s.", "Redo %(count)s stages, moving %(money)s.", count
        )
        summary.headline = (moving if summary.totals and not summary.is_over else plain) % values
        left_out = (Status.DROPPED, *(items.UNSENT if proposal.state == Proposal.State.EXPIRED else ()))
        sent = sum(item.status not in left_out for item in live)
        if proposal.approved_at and 0 < sent < count:
            summary.headline = _("Redo %(sent)s of %(count)s stages.") % {**values, "sent": f"{sent:,}"}
        if proposal.action == actions.AMEND and live:
            _describe_amendment(summary, proposal, live)
        for (what, provider), number in Counter((_what(item), item.provider) for item in live).items():
            if provider:
                sentence = _("%(count)s × %(what)s, sent through %(provider)s.")
            else:
                sentence = _("%(count)s × %(what)s, in our own database.")
            summary.sends.append(sentence % {"count": f"{number:,}", "what": what, "provider": provider})
    risks = Counter((item.risk, item.risk_why) for item in live)
    summary.risk = Risk.MAY_DUPLICATE if any(risk != Risk.SAFE for risk, _why in risks) else Risk.SAFE
    summary.risk_reasons = [
        _counted(wording.risk_reason(why), number, count) for (_risk, why), number in sorted(risks.items())
    ]
    summary.rests_on = grounds.sentences(live, proposal.submitted_at or proposal.ended_at)
    if summary.is_over:
        return
    held, now = pauses.Pauses.load(), clock.now()
    calls = [item.stage for item in live if item.stage and item.provider]
    if proposal.action != actions.RECORD:
        unsent = (item for item in live if item.status in items.UNSENT and item.provider)
        late = Counter(_what(item) for item in unsent if item.operation.has_expired(now))
        summary.changes += [f"{n:,} × {what}: {wording.why('expired')}" for what, n in late.items()]
    is_dated = any(held.hold_all_calls or held.may_have_forgotten(stage, now) for stage in calls)
    if is_dated and proposal.action != actions.RECORD:
        summary.risk_reasons.append(_("That is as of the backup. It may have been sent since."))
    everyone = list(dict.fromkeys(found for item in live if (found := _recipient(item, proposal))))
    summary.recipients = list(dict.fromkeys(shown for shown, _identity in everyone[:SHOWN]))
    summary.more_recipients = len(everyone) - len(summary.recipients)
    _describe_others(summary, live, held)


def _what_remains(item: Item, proposal: Proposal) -> str:
    """Why a ruling that one effect failed does not make its stage fail, or "" if it does."""
    if not ((stage := item.stage) and proposal.params.get("provider_ref")):
        return ""
    another = _("It does not count as failed while another effect stands.")
    if item.ended_at or proposal.ended_at:
        has_failed = item.state_after in (State.FAILED, State.CANCELLED)
        return another if item.status == Status.RECORDED and not has_failed else ""
    if len(stage.facts.standing(stage.reference)) > 1:
        return another
    return wording.why("mismatch_stays") if rulings.leaves_a_mismatch(stage, proposal.params) else ""


def _describe_amendment(summary: Summary, proposal: Proposal, live: list[Item]) -> None:
    sentence = ngettext(
        "Correct the input, and run %(count)s stage with it.",
        "Correct the input, and run %(count)s stages with it.",
        len(live),
    )
    summary.headline = sentence % {"count": len(live)}
    proposed = amending.as_proposed(proposal, live[0].operation)
    # The stages may hold several earlier inputs, and what changes for any of them must be seen.
    held = range(proposal.params.get("shown_from", 0), proposal.params.get("follows", 0) + 1)
    found = dict.fromkeys(each for since in held for each in amending.differences(proposed, since))
    summary.differences = sorted(found, key=lambda each: each.field)


def _counted(sentence: str, number: int, of: int) -> str:
    if number == of:
        return sentence
    values = {"count": f"{number:,}", "all": f"{of:,}", "sentence": sentence}
    return _("%(count)s of %(all)s: %(sentence)s") % values


def _recipient(item: Item, proposal: Proposal) -> tuple[str, str] | None:
    """The recipient as it may be shown, and unmasked, which tells masked recipients apart."""
    definition = item.stage.definition if item.stage else None
    if not definition or not definition.recipient:
        return None
    record = item.operation
    if proposal.action == actions.AMEND:
        record = amending.as_proposed(proposal, record)
        input = record.current_input
    else:
        input = record.input_after(item.stage.facts.amendments if item.stage and record.amendments else 0)
    value = field_of(input, definition.recipient)
    if value is None:
        return None
    if not (definition.operation.masked or record.parent_id):
        return _as_text(value)[:200], _as_text(value)
    shown = field_of(Mask(record).json(input), definition.recipient)  # None if a field above it is masked.
    return (MASK if shown is None else _as_text(shown)[:200]), _as_text(value)


def _as_text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _describe_others(summary: Summary, live: list[Item], held: pauses.Pauses) -> None:
    """How the other stages of this work and of its parents stand. What follows is the engine's to decide."""
    records = children = {item.operation for item in live}
    while ids := {child.parent_id for child in children if child.parent_id}:
        children = set(OperationRecord.objects.filter(id__in=ids).defer("input"))
        records = records | children
    others = Stage.objects.filter(operation__in=records)
    others = others.exclude(id__in=[item.stage_id for item in live if item.stage_id])
    doubted = doubt.ids_shown_as_unknown(others, held, clock.now())
    shown = Case(When(id__in=doubted, then=Value(State.UNKNOWN.value)), default=F("state"))
    kinds: Any = others.annotate(shown=shown).values_list(
        "operation__name", "position", "name", "shown", "currency"
    )
    counted = kinds.annotate(number=Count("id"), moved=Sum(Abs("amount")))
    for operation, _position, name, state, currency, number, amount in sorted(counted):
        what = f"{operation} / {name}"
        if currency:
            what += f" ({_formatted({currency: int(amount)})[0]})"
        if state == State.WAITING:
            summary.waiting.append(f"{number:,} × {what}")
        else:
            values = {"count": f"{number:,}", "what": what, "state": wording.label(state).lower()}
            summary.others.append(_("%(count)s × %(what)s, which is %(state)s.") % values)
    sentence = _("%(count)s × %(what)s is abandoned, so its stages may yet be undone.")
    for name, number in sorted(Counter(record.name for record in records if record.abandoned_at).items()):
        summary.others.append(sentence % {"count": f"{number:,}", "what": name})
    if _declared_with_money(records) - {(item.operation.name, item.stage_name) for item in live}:
        summary.no_money = _("None declared in this proposal. Other stages of the work declare some.")


def _declared_with_money(records: set[OperationRecord]) -> set[tuple[str, str]]:
    """By their declarations, since children that have yet to start have no stages."""
    declared = filter(None, {record.name: record.definition for record in records}.values())
    family = [each for operation in declared for each in (operation, *operation.descendants)]
    return {(each.name, name) for each in family for name, stage in each.stages.items() if stage.amount}


def _changes(rows: list[Item]) -> list[str]:
    changed = [item for item in rows if item.status == Status.DROPPED and item.why in ("changed", "found")]
    kinds = Counter(
        (_what(item), item.state_before, item.state_after or item.state_before) for item in changed
    )
    stayed = _("%(count)s × %(what)s had new evidence, and stayed %(after)s.")
    moved = _("%(count)s × %(what)s went from %(before)s to %(after)s.")
    sentences = []
    for (what, before, after), number in kinds.items():
        states = {"before": wording.label(before).lower(), "after": wording.label(after).lower()}
        sentence = stayed if before == after else moved
        sentences.append(sentence % {"count": f"{number:,}", "what": what, **states})
    dropped = (item for item in rows if item.status == Status.DROPPED)
    called_off = Counter((_what(item), item.why) for item in dropped if item.why in _CALLED_OFF)
    return sentences + [f"{n:,} × {what}: {wording.why(why)}" for (what, why), n in called_off.items()]


def _approval(proposal: Proposal) -> str:
    given = ""
    if proposal.id and proposal.state != Proposal.State.DRAFT:
        names = ", ".join(proposal.approvals.order_by("id").values_list("approver_name", flat=True))
        sentence = _("Approved by %(names)s.") if proposal.approved_at else _("Approvals given: %(names)s.")
        given = sentence % {"names": names} if names else ""
        if proposal.state != Proposal.State.PENDING:
            return given
    if proposal.state == Proposal.State.PENDING:
        unmet = {group: count for count, group in rights.unmet(proposal)}
        needed = policy.fewest(unmet or {"": 1})  # Only an approval starts it.
    else:
        needed = policy.unmet(policy.requirements(proposal, proposal.totals), [])
    sentences = []
    for count, group in needed:
        anyone = ngettext("It needs %(count)s approver.", "It needs %(count)s approvers.", count)
        of_the_group = ngettext(
            "It needs %(count)s approver from %(group)s.",
            "It needs %(count)s approvers from %(group)s.",
            count,
        )
        sentences.append((of_the_group if group else anyone) % {"count": count, "group": group})
    if given:
        return _("%(given)s Besides those: %(needed)s") % {"given": given, "needed": " ".join(sentences)}
    return " ".join(sentences) or _("It needs no second person here, so submitting is enough.")
