"""Chooses the one next step that a page recommends. It never recommends a redo that may duplicate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from django.db.models import Count, QuerySet
from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access import permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import wording
from reconcile.cases.doubt import may_have_been_redone
from reconcile.cases.reasons import OFFER_A_REDO, REFUSALS, NextAction
from reconcile.console.lists.choosing import MOST
from reconcile.console.web.links import url
from reconcile.console.wording import times
from reconcile.console.wording.stage_next import listed
from reconcile.console.wording.stage_summary import Story
from reconcile.core.definitions.accounts import key_of
from reconcile.core.states import Risk, Status
from reconcile.db import clock
from reconcile.engine import family, redo
from reconcile.engine.capacity.pauses import Pauses
from reconcile.models import Gate, OperationRecord, Stage
from reconcile.models.cases import Case, Incident, count_cases
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import abandoning, amending, grounds, items, preview, proposing, rights

LEAD_TO_A_REDO = ("redo", "exhausted", "fix_and_redo", "mismatch", "job_failed")
LEAD_TO_A_RECORD = ("ask_provider", "contradiction")
_HAVE_AN_ERROR = ("exhausted", "code_error", "job_failed")


@dataclass
class Card:
    """One stage on its operation's page. `why` says for each button whether it is refused."""

    story: Story
    case: Case | None
    why: dict[str, Refusal]
    obstacle: str

    @property
    def id(self) -> str:
        return f"stage-{self.story.stage.id}"

    @property
    def redo_url(self) -> str:
        return url("propose", stage=self.story.stage.id)

    @property
    def advice(self) -> str:
        """What its case asks for, unless that is a redo which cannot be proposed by itself."""
        if not self.case or self.case.next_action == NextAction.WAIT:
            return ""
        if self.case.next_action in OFFER_A_REDO and self.obstacle:
            return wording.why(self.obstacle)
        return wording.next_action(self.case)


def obstacle_to_redo(why: Refusal, stage: Stage, siblings: dict[str, Stage]) -> str:
    """Why nobody can propose it alone. `why` is its button's, which may speak only of the viewer's role."""
    return proposing.obstacle(stage, siblings=siblings) if why.forbidden else why.code


@dataclass
class Step:
    """A recommendation. Its button follows `href`, or else looks up the cases whose ids are in `look_up`."""

    title: str
    text: str = ""
    label: str = ""
    href: str = ""
    look_up: str = ""
    why: Refusal = ALLOWED
    calm: bool = False
    stage_ids: Sequence[int | None] = ()  # The stages that it speaks for.
    rests_on: Sequence[grounds.Sentence] = ()


def _of_proposals(user: User, proposals: Sequence[Proposal]) -> Step | None:
    """One that the user may not open still holds the work, so it is told of."""
    proposal = next((each for each in proposals if each.state != Proposal.State.DRAFT), None)
    if proposal is None:
        return None
    href = url("proposal", proposal.id)
    if proposal.state == Proposal.State.RUNNING:
        step = Step(_("The repair has gone ahead"), "", _("See its progress"), href)
    elif proposal.has_lapsed(clock.now()):
        step = Step(
            wording.label(Proposal.State.EXPIRED), wording.why("lapsed"), _("Open the proposal"), href
        )
    else:
        text = _("Proposed by %s. It is not carried out until it is approved.")
        if proposal.action == abandoning.ACTION:
            text = _("%s proposed to abandon it. That stops nothing until it is approved.")
        step = Step(_("Waiting for approval"), text % proposal.proposer_name, _("Open the proposal"), href)
    if rights.why_not_on(user, "view", proposal):
        return Step(step.title, _("It reaches other tenants, so you cannot open it."))
    return step


def of_operation(
    user: User,
    record: OperationRecord,
    cards: list[Card],
    findings: list[Case],
    proposals: Sequence[Proposal],
    pauses: Pauses,
    now: datetime,
) -> Step:
    if step := _of_proposals(user, proposals):
        return step
    asking = [(card, card.case) for card in cards if card.case and card.case.next_action != "wait"]
    leading = (*LEAD_TO_A_REDO, NextAction.READ_RULING) if record.is_watched else LEAD_TO_A_REDO
    to_redo = [card for card, case in asking if case.next_action in leading]
    stages = [card.story.stage for card in to_redo if card.obstacle != "amended"]
    if stages and (safe := _safe_to_redo(stages, cards, now)):
        return _of_redo(user, safe, pauses)
    if asking and (step := _of_amendment(user, record, *asking[0])):
        return step
    if asking:
        return replace(_of_case(*asking[0], now), stage_ids=[asking[0][1].stage_id])
    if any(card.story.stage.facts.children for card in cards) and (step := _of_children(record)):
        return step
    for finding in findings[:1]:
        title, href = _("Next: %s") % wording.reason(finding.reason), url("case", finding.id)
        return Step(title, label=_("Open the case"), href=href)
    if record.run_at and record.is_scheduled(now):
        text = _("Nothing is sent before %s. Until then it can be cancelled.") % times.exact(record.run_at)
        return Step(_("Scheduled"), text, calm=True)
    if held := next((card.story for card in cards if card.story.is_held), None):
        return Step(_("It is held up"), held.next)
    if any(card.case for card in cards):
        return Step(_("Nothing to do"), wording.next_action(Case(next_action=NextAction.WAIT)), calm=True)
    if any(card.story.stage.concern and card.story.stage.state != "done" for card in cards):
        text = _("A person closed the case, and left the state as it is.")
        return Step(_("No case is open"), text, calm=True)
    if record.settled_at and not (record.undo_waits and record.status != Status.UNDONE):
        return Step(_("Nothing to do"), _("This work is settled."), calm=True)
    if any(card.story.stage.facts.children and card.story.state == "accepted" for card in cards):
        text = _("If a child fails, redo or cancel it. Closing its case does not end the wait.")
        return Step(_("It waits for its children"), text, calm=True)
    return Step(_("No case is open"), _("Each stage says what it is waiting for."), calm=True)


def _safe_to_redo(stages: list[Stage], cards: list[Card], now: datetime) -> list[Item]:
    """Those that can be redone together, each with its proof."""
    assessor = redo.Assessor(stages, now.timestamp())
    safe: dict[int, Item] = {}
    siblings = {card.story.stage.name: card.story.stage for card in cards}
    for stage in stages:
        proof = assessor.redo(stage)
        if proof.risk == Risk.SAFE and not preview.is_blocked(stage, siblings, set(safe)):
            safe[stage.id] = items.item_for(stage, proof.risk, proof.why, proof.grounds)
    return list(safe.values())


def _of_redo(user: User, safe: list[Item], pauses: Pauses) -> Step:
    sentences = list(dict.fromkeys(wording.risk_reason(item.risk_why) for item in safe))
    if any(item.stage and item.stage.concern in _HAVE_AN_ERROR for item in safe):
        sentences.insert(0, _("Fix the cause of the last error first."))
    if any(item.stage and may_have_been_redone(item.stage, pauses) for item in safe):
        sentences.append(_("That is as of the backup. It may have been sent since."))
    return Step(
        _("Next: redo %s") % listed([item.stage_name for item in safe]),
        " ".join(sentences),
        _("Preview the redo"),
        url("propose", stage=",".join(str(item.stage_id) for item in safe), only="safe"),
        why=permissions.why_not(user, "propose"),
        stage_ids=[item.stage_id for item in safe],
        rests_on=grounds.sentences(safe),
    )


def _of_children(record: OperationRecord) -> Step | None:
    asking = Case.objects.open().exclude(next_action=NextAction.WAIT).select_related("operation")
    firsts = (
        asking.filter(operation__in=children).order_by("deadline", "id").first()
        for children in family.generations(record.children.all())
    )
    if (case := next(filter(None, firsts), None)) is None:
        return None
    title, href = _("Next: check %s") % case.operation, url("operation", case.operation_id)
    return Step(
        title, _("A child needs a person: %s.") % wording.reason(case.reason), _("Open the child"), href
    )


def _of_amendment(user: User, record: OperationRecord, card: Card, case: Case) -> Step | None:
    stage = card.story.stage
    may_help = case.next_action in REFUSALS or card.obstacle == "amended"
    if not (may_help and record.definition and record.definition.amendable):
        return None
    if stage not in amending.assess(amending.stages_of(record))[0]:
        return None
    title, href = _("Next: check %s") % stage.name, url("amend", record.id)
    text, why = card.advice, permissions.why_not(user, "propose")
    if card.obstacle != "amended":
        text += " " + _("If its input is wrong, correct that instead of redoing it.")
    return Step(title, text, _("Correct the input…"), href, why=why, stage_ids=[stage.id])


def _of_case(card: Card, case: Case, now: datetime) -> Step:
    stage, text = card.story.stage, card.advice
    offers_a_redo = case.next_action in OFFER_A_REDO and not card.obstacle
    if offers_a_redo and redo.assess_redo(stage, now.timestamp()).risk != Risk.SAFE:
        warning = _("A redo may duplicate, so check what happened before you propose one.")
        text = warning if case.next_action == NextAction.REDO else f"{text} {warning}"
    if case.next_action == "look_up":
        title = _("Next: look up %s") % stage.name
        return Step(title, text, _("Look up now"), look_up=str(case.id), why=card.why["look_up"])
    title = (
        _("Next: check what the job did") if stage.operation.is_watched else _("Next: check %s") % stage.name
    )
    if case.next_action in LEAD_TO_A_RECORD:
        return Step(title, text, _("Record an outcome"), url("record", stage.id), why=card.why["record"])
    return Step(title, text)


def of_incident(
    user: User, incident: Incident, cases: QuerySet[Case], proposals: Sequence[Proposal], pauses: Pauses
) -> Step:
    if step := _of_proposals(user, proposals):
        held = Item.objects.filter(ended_at=None).exclude(stage=None).exclude(proposal__state="draft")
        others = cases.exclude(next_action=NextAction.WAIT).exclude(stage__in=held.values("stage"))
        if count := others.aggregate(count=count_cases())["count"]:
            step.text += " " + _("Cases that need a person and are in no proposal: %s.") % f"{count:,}"
        return step
    pause = pauses.of_provider(incident.provider) or pauses.of_account(
        key_of(incident.provider, incident.account)
    )
    if pause and (incident.breaker_open or (incident.account and not incident.resolved_at)):
        return Step(_("It is held up"), _("No sends or lookups are made. Its work waits."))
    if (
        incident.breaker_open
        and Gate.objects.filter(provider=incident.provider, key_refused_at__gt=0).exists()
    ):
        text = _("Work waits, except for probes. It starts again by itself when the credentials work.")
        return Step(_("Next: check the provider's credentials"), text)
    if incident.breaker_open:
        text = _("Work waits, except for probes. It starts again by itself when a probe succeeds.")
        return Step(_("Calls to the provider kept failing"), text, calm=True)
    counts = Counter(dict(cases.values_list("next_action").annotate(Count("id"))))
    if not counts:
        sees_all = permissions.sees(user, None)
        text = _(wording.CASES_LEFT) if sees_all else _("No case of your tenants is open.")
        return Step(_("Nothing to do"), text, calm=True)
    if counts[NextAction.CONFIRM_RESTORE]:
        text = wording.next_action(Case(next_action=NextAction.CONFIRM_RESTORE))
        return Step(_("Next step"), text, _("Say what happened"), url("restore"))
    for action in ("mend_account", "await_account"):  # A redo would only wait with the rest.
        if counts[action]:
            return Step(_("Next step"), wording.next_action(Case(next_action=action)))
    if counts["job_failed"] and not conf.watching().task(incident.operation_name).safe_to_repeat:
        return Step(_("Next step"), wording.next_action(Case(next_action="job_failed")))
    # Only the preview knows how many are safe. A mismatch is seldom one of them.
    if any(counts[action] for action in LEAD_TO_A_REDO if action != NextAction.COMPARE):
        text = _("The preview holds only the stages that cannot duplicate.")
        if counts["exhausted"] or counts["fix_and_redo"]:
            text = _("Fix the cause of the last error first.")
        title = _("Next: redo what is safe")
        href = url("propose", incident=incident.id, only="safe")
        return Step(title, text, _("Preview the redo"), href, why=permissions.why_not(user, "propose"))
    commonest = max(counts, key=lambda action: (action != NextAction.WAIT, counts[action]))
    alike = cases.filter(next_action=commonest)
    text = wording.next_action(alike.first() or Case(next_action=commonest))
    if commonest == "look_up":
        ids = ",".join(map(str, alike.values_list("id", flat=True)[:MOST]))
        why = permissions.why_not(user, "look_up")
        return Step(_("Next step"), text, _("Look up now"), look_up=ids, why=why)
    if commonest in LEAD_TO_A_RECORD and counts[commonest] == 1:
        href = url("record", alike.values_list("stage_id", flat=True).first())
        why = permissions.why_not(user, "propose")
        return Step(_("Next step"), text, _("Record an outcome"), href, why=why)
    return Step(_("Next step"), text)
