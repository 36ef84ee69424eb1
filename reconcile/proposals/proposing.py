"""Proposing: a person's own proposal, writing and submitting a draft, and taking stages out."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import locks, notes, triage, wording
from reconcile.core.states import Risk
from reconcile.db import clock
from reconcile.errors import InvalidInput, Refused
from reconcile.models import OperationRecord, Stage
from reconcile.models.proposals import Item, Proposal, lapsed
from reconcile.proposals import actions, amending, drafts, execution, items, policy, preview, rights, telling

State = Proposal.State


def open_for(record: OperationRecord) -> QuerySet[Proposal]:
    """The open proposals that hold any of its stages, bulk ones included."""
    holders = Item.objects.filter(operation=record, ended_at=None).values("proposal_id")
    found = Proposal.objects.filter(Q(id__in=holders) | Q(operation=record), state__in=Proposal.OPEN_STATES)
    return found.order_by("id")


def digest_of(proposal: Proposal) -> str:
    """What a form carries, so that a person submits or approves exactly what they were shown."""
    return items.digest(proposal)


def audit(user: User | str, action: str, proposal: Proposal, **details: Any) -> None:
    links = {"proposal_id": proposal.id, "operation_id": proposal.operation_id, "tenant": proposal.tenant}
    audit_trail.record(user, action, **links, proposed=proposal.action, digest=proposal.digest, **details)


def why_not_propose(
    user: User,
    stage: Stage,
    action: str = actions.REDO,
    params: dict[str, Any] | None = None,
    siblings: dict[str, Stage] | None = None,
) -> Refusal:
    """For this stage alone. `siblings` are all the stages of its operation by name, if they are at hand."""
    why = permissions.why_not_in(user, "propose", stage.tenant)
    return why or wording.refusal(obstacle(stage, action, params, siblings))


def obstacle(
    stage: Stage,
    action: str = actions.REDO,
    params: dict[str, Any] | None = None,
    siblings: dict[str, Stage] | None = None,
) -> str:
    """The code of the reason that nobody, whatever their role, can propose it for this stage alone."""
    if stage.state not in ("waiting", "ready") and (held := triage.in_a_proposal([stage.id])):
        return held[stage.id]
    siblings = siblings or preview.siblings_of([stage])[stage.operation_id]
    code = preview.obstacle(stage, siblings, action, params or {}, clock.time_now())
    if not code and action == actions.REDO and preview.is_blocked(stage, siblings, set()):
        return "blocked"
    return code


@transaction.atomic
def propose(
    user: User,
    stages: locks.Selection,
    action: str = actions.REDO,
    params: dict[str, Any] | None = None,
    reason: str = "",
    digest: str = "",
    acknowledgement: str = "",
) -> Proposal:
    """Stages that cannot be included are left out. With a preview's `digest`, any difference refuses it."""
    permissions.require(permissions.why_not(user, "propose"))
    required = _("Give the evidence: where you saw this outcome.") if action == actions.RECORD else ""
    reason, limit = notes.checked(reason, required), conf.approvals().max_stages
    ids = locks.ids_of(stages, limit + 1)
    if len(ids) <= limit:
        locks.operations(Stage.objects.filter(id__in=ids).values("operation_id"))
    found = preview.preview(user, ids, action, params)
    _require_as_shown(found, digest)
    return _propose(user, found, reason, acknowledgement)


@transaction.atomic
def propose_amendment(
    user: User, record: OperationRecord, input: Any, reason: str = "", needed: Iterable[int] = ()
) -> Proposal:
    """`input` has the fields to change. It is refused unless the stages in `needed` can run with it."""
    reason = notes.checked(reason)
    locks.operations([record.id])
    found = amending.preview(user, OperationRecord.objects.get(id=record.id), input)
    if left_out := [each for each in found.excluded if each.stage_id in needed]:
        raise Refused(left_out[0].why)
    # Proposals hear only of troubled stages, and this one is void if a healthy stage goes ahead of it.
    Stage.objects.filter(id__in=found.stage_ids).update(troubled=True)
    return _propose(user, found, reason, "")


def _propose(user: User, found: preview.Preview, reason: str, acknowledgement: str) -> Proposal:
    now = clock.now()
    drafts.discard(found.stage_ids, "superseded", now)
    # Items can be added only to a draft. An operation may have only one, and the engine's may still
    # hold other stages, so this one gets its operation only when it is submitted.
    proposal = found.proposal
    proposal.state, proposal.created_at, proposal.operation_id = State.DRAFT, now, None
    proposal.save()
    return _submit(user, _fill(proposal, found), reason, acknowledgement, now)


@transaction.atomic
def draft_redo(user: User, record: OperationRecord, names: list[str], reason: str, by: str) -> Proposal:
    """Replace the operation's draft with a redo of exactly these stages, which must all be safe.

    `by` names the program that drafts within the user's rights. The user does not become the proposer.
    """
    permissions.require(permissions.why_not_in(user, "propose", record.tenant))
    reason, stages = notes.checked(reason), dict(record.stages.values_list("name", "id"))
    if strangers := set(names) - stages.keys():
        raise InvalidInput(f"The operation has no stage {min(strangers)!r}.")
    locks.operations([record.id])
    found, now = preview.preview(user, [stages[name] for name in names]), clock.now()
    obstacles = [f"{left.stage.name}: {left.why}" for left in found.excluded if left.stage] + [
        f"{item.stage_name}: {wording.risk_reason(item.risk_why)} Only a person can propose that."
        for item in found.items
        if item.risk != Risk.SAFE
    ]
    if obstacles:
        raise Refused(" ".join(["Nothing was drafted.", *obstacles]))
    _require_as_shown(found, "")
    if old := record.proposals.filter(state=State.DRAFT).first():
        if (old.proposer_name, old.reason, items.digest(old)) == (by, reason, found.digest):
            return old
        # It gets a new id, so that nobody submits a reason that they did not read.
        drafts.discard(list(stages.values()), "superseded", now)
    draft = found.proposal
    draft.state, draft.created_at, draft.proposer_name, draft.reason = State.DRAFT, now, by, reason
    draft.save()
    audit(user, "draft", _fill(draft, found), target=by)
    return draft


def _require_as_shown(found: preview.Preview, digest: str) -> None:
    if not found.items:
        raise Refused(found.excluded[0].why if found.excluded else wording.why("nothing"))
    if digest and digest != found.digest:
        raise Refused(_("The facts have changed since you saw this. Look at it again."))


def _fill(proposal: Proposal, found: preview.Preview) -> Proposal:
    for item in found.items:
        item.proposal_id = proposal.id
    Item.objects.bulk_create(found.items)
    return items.sum_up(proposal, found.items)


def _submit(
    user: User | str, proposal: Proposal, reason: str, acknowledgement: str, now: datetime
) -> Proposal:
    proposal.requires = policy.requirements(proposal, proposal.totals)
    if not proposal.requires:
        permissions.require(policy.why_not_acknowledged(proposal, acknowledgement))
    if not isinstance(user, str):
        proposal.proposer_id, proposal.proposer_name = user.pk, permissions.name_of(user)
    proposal.state, proposal.reason, proposal.digest = State.PENDING, reason, items.digest(proposal)
    proposal.submitted_at = now
    proposal.expires_at = now + timedelta(seconds=conf.approvals().expires_after)
    proposal.save()
    audit(user, "propose", proposal, count=proposal.count, risk=str(proposal.risk))
    if proposal.requires:
        telling.waits(proposal)
    else:
        execution.start(proposal, now)
    return Proposal.objects.get(id=proposal.id)


def judged_afresh(user: User, draft: Proposal) -> preview.Preview | None:
    """What submitting a draft of stages would propose now. Its risk can rise with no change to a stage."""
    if draft.state != State.DRAFT or draft.action not in actions.ON_STAGES:
        return None
    return preview.preview(user, filter(None, draft.items.values_list("stage_id", flat=True)))


def why_not_submit(user: User, draft: Proposal) -> Refusal:
    return rights.why_not_on(user, "propose", draft) or (
        ALLOWED if draft.state == State.DRAFT else wording.wrong_state(draft)
    )


@transaction.atomic
def submit(
    user: User, draft: Proposal, reason: str = "", digest: str = "", acknowledgement: str = ""
) -> Proposal:
    """Make the draft your own proposal. Its stages are judged afresh."""
    permissions.require(rights.why_not_on(user, "propose", draft))
    draft = locks.proposal(draft)
    if draft.state != State.DRAFT and draft.is_open and draft.proposer_id == user.pk:
        return draft  # A double click.
    permissions.require(why_not_submit(user, draft))
    found, stored = judged_afresh(user, draft), items.digest(draft)
    if digest and digest not in (stored, found and found.digest):
        raise Refused(_("The facts have changed since you saw this. Look at it again."))
    if found:
        is_riskier = found.proposal.risk not in (Risk.SAFE, draft.risk)
        _require_as_shown(found, digest if is_riskier else "")
        draft.items.all().delete()
        _fill(draft, found)
    return _submit(user, draft, notes.checked(reason or draft.reason), acknowledgement, clock.now())


@transaction.atomic
def propose_action(
    user: User | str,
    name: str,
    params: dict[str, Any],
    *,
    key: str = "",
    tenant: str | None = None,
    count: int = 0,
    totals: dict[str, int] | None = None,
    operation_names: Iterable[str] = (),
    risk: str = Risk.SAFE,
    reason: str = "",
    acknowledgement: str = "",
    as_draft: bool = False,
    operation_id: int | None = None,
) -> Proposal:
    """Propose a registered action. While one with the same `key` is open, that one is returned.

    A name in place of a user is for the command line. Where an approver is needed it makes only a draft,
    because nothing would keep the same person from approving it.
    """
    if not isinstance(user, str):
        permissions.require(permissions.why_not_in(user, "propose", tenant))
    if name not in actions.registered:
        raise Refused(wording.why("unknown_action"))
    now, reason = clock.now(), notes.checked(reason)
    proposal = Proposal(action=name, params=params, key=key, tenant=tenant, state=State.DRAFT, created_at=now)
    proposal.count, proposal.operation_names, proposal.risk = count, sorted(operation_names), str(risk)
    proposal.totals = {code.upper(): abs(amount) for code, amount in (totals or {}).items()}
    proposal.reason = reason
    expire(name, key)
    try:
        with transaction.atomic():
            proposal.save()
    except IntegrityError:
        proposal = locks.proposal(Proposal.objects.get(action=name, key=key, state__in=Proposal.OPEN_STATES))
        if not isinstance(user, str):
            permissions.require(rights.why_not_on(user, "propose", proposal))
        if proposal.state != State.DRAFT:
            return proposal
    if as_draft or (isinstance(user, str) and policy.requirements(proposal, proposal.totals)):
        audit(user, "draft", proposal)
        return proposal
    proposal.operation_id = operation_id  # Only now, because an operation may have only one draft.
    return _submit(user, proposal, reason, acknowledgement, now)


@transaction.atomic
def expire(action: str, key: str) -> None:
    """Ahead of the sweep, since one that has lapsed must not be taken for the open one."""
    now, proposals = clock.now(), Proposal.objects.filter(action=action, key=key).exclude(key="")
    for found in map(locks.proposal, proposals.filter(lapsed(now))):
        if found.state == State.PENDING:
            execution.end(found, State.EXPIRED, "lapsed", now)


def why_not_shrink(user: User, proposal: Proposal) -> Refusal:
    permission = "approve" if permissions.can(user, "approve") else "propose"
    if why := rights.why_not_on(user, permission, proposal):
        return why
    if proposal.state not in (State.PENDING, State.RUNNING):
        return wording.wrong_state(proposal)
    if proposal.action == actions.AMEND:
        return wording.refusal("all_or_none")
    if permission == "propose" and proposal.proposer_id != user.pk:
        sentence = _("Only its proposer or an approver can take stages out.")
        return Refusal("not_theirs", sentence, forbidden=True)
    return ALLOWED


@transaction.atomic
def shrink(user: User, proposal: Proposal, stages: locks.Selection) -> int:
    """Take out stages that have not been sent. Approvals stand. There is no way to add one."""
    proposal, now = locks.proposal(proposal), clock.now()
    permissions.require(why_not_shrink(user, proposal))
    stage_ids = locks.ids_of(stages)
    count = execution.drop(proposal, "removed", now, permissions.name_of(user), only=stage_ids)
    if proposal.action == actions.REDO:
        count += execution.drop_behind(proposal, stage_ids, now)
    audit(user, "shrink", proposal, count=count)
    if proposal.state == State.RUNNING:
        execution.advance(proposal, now)
    items.finish(Proposal.objects.filter(id=proposal.id), now)
    return count
