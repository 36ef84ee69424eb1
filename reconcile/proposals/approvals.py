"""Deciding on a proposal. Each action returns the proposal as it then is."""

from collections.abc import Callable
from datetime import datetime

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access import permissions, roles
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import locks, notes, wording
from reconcile.core.states import Risk
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models.proposals import Approval, Item, Proposal
from reconcile.proposals import actions, execution, items, policy, proposing, results, rights, telling, timers

State = Proposal.State


def inbox(user: User) -> QuerySet[Proposal]:
    """Other people's proposals that wait for a decision, which this user may give and has not."""
    given = Approval.objects.filter(proposal=OuterRef("pk"))
    found = Proposal.objects.open(clock.now()).filter(~Exists(given.filter(approver_id=user.pk)))
    found = permissions.scope(user, found.filter(state=State.PENDING).exclude(proposer_id=user.pk))
    found = found.exclude(id__in=timers.emptied().values("id"))
    by_group = any(rule.group for rule in conf.approvals().parsed_rules)
    doubtful = found if by_group else found.exclude(requires=[[1, ""]])  # It may keep a rule that is gone.
    needs = {}
    for each in doubtful.annotate(is_begun=Exists(given)):
        required = rights.required(each)
        if any(group for _count, group in required):
            needs[each.id] = rights.unmet(each) if each.is_begun else required
    if needs:
        theirs = roles.groups_of(user)
        found = found.exclude(id__in=[pk for pk, unmet in needs.items() if _other_groups(unmet, theirs)])
    return found.order_by("submitted_at")


def _other_groups(unmet: list[tuple[int, str]], theirs: set[str]) -> list[str]:
    """The groups that it waits for, unless a member of `theirs` can help."""
    groups = {group for _count, group in unmet}
    return [] if groups & {"", *theirs} else sorted(groups)


def show_lapse(proposal: Proposal) -> None:
    """Fills it in as the sweep will record it. Nothing is saved."""
    if proposal.state not in (State.PENDING, State.RUNNING):  # The time may be a query.
        return
    if timers.is_late(proposal, clock.now()):
        proposal.state, proposal.ended_why, proposal.ended_at = State.EXPIRED, "lapsed", proposal.expires_at


def show_lapse_of_items(proposal: Proposal, rows: list[Item]) -> None:
    """After `show_lapse`, and likewise."""
    for item in rows if proposal.state == State.EXPIRED else ():
        if item.status in items.UNSENT:
            item.status, item.why, item.ended_at = Item.Status.DROPPED, proposal.ended_why, proposal.ended_at


def why_not_reject(user: User, proposal: Proposal) -> Refusal:
    if why := rights.why_not_on(user, "view", proposal):
        return why
    if proposal.proposer_id == user.pk and proposal.state == State.PENDING:
        sentence = _("You proposed this, so someone else must decide on it.")
        return Refusal("own_proposal", sentence, forbidden=True)
    return permissions.why_not(user, "approve") or (
        ALLOWED if proposal.state == State.PENDING else wording.wrong_state(proposal)
    )


def why_not_approve(user: User, proposal: Proposal) -> Refusal:
    if why := why_not_reject(user, proposal):
        return why
    if proposal.has_lapsed(clock.now()):
        return wording.refusal("lapsed")
    if timers.emptied().filter(id=proposal.id).exists():
        return wording.refusal("all_left_out")
    if proposal.approvals.filter(approver_id=user.pk).exists():
        return Refusal("approved_already", _("You have approved it already. It waits for someone else."))
    if groups := _other_groups(rights.unmet(proposal), roles.groups_of(user)):
        sentence = _("It needs an approver from the group %(groups)s.")
        return Refusal("other_group", sentence % {"groups": ", ".join(groups)}, forbidden=True)
    return ALLOWED


def approve(user: User, proposal: Proposal, digest: str = "", acknowledgement: str = "") -> Proposal:
    """The last approval that is needed starts it. A double click, or one approval too many, does nothing."""
    permissions.require(rights.why_not_on(user, "view", proposal))
    with transaction.atomic():
        proposal = locks.proposal(proposal)
        void = _approve(user, proposal, digest, acknowledgement, clock.now())
    permissions.require(void)
    return Proposal.objects.get(id=proposal.id)


def _approve(user: User, proposal: Proposal, digest: str, typed: str, now: datetime) -> Refusal:
    """A refusal that voids the proposal is returned, because raising it would undo the voiding."""
    if proposal.state in (State.PENDING, State.RUNNING, State.DONE) and proposal.proposer_id != user.pk:
        permissions.require(permissions.why_not(user, "approve"))
        if proposal.approved_at or proposal.approvals.filter(approver_id=user.pk).exists():
            return ALLOWED
    permissions.require(why_not_approve(user, proposal))
    if why := execution.edited(proposal) or rights.proposer_obstacle(proposal) or _outdated(proposal):
        execution.end(proposal, State.VOID, why, now)
        return wording.wrong_state(proposal)
    if digest and digest != proposal.digest:
        raise Refused(_("The facts have changed since you saw this. Look at it again."))
    if results.present_risk(proposal) != Risk.SAFE:
        permissions.require(policy.why_not_acknowledged(proposal, typed))
    name = permissions.name_of(user)
    proposal.approvals.create(approver_id=user.pk, approver_name=name, digest=proposal.digest, at=now)
    proposing.audit(user, "approve", proposal, risk=proposal.risk)
    if not rights.unmet(proposal):
        execution.start(proposal, now)
        proposal.refresh_from_db()
        telling.approved(proposal, name)
    return wording.wrong_state(proposal) if proposal.state == State.VOID else ALLOWED


def _outdated(proposal: Proposal) -> str:
    if proposal.action in actions.ON_STAGES:
        return ""  # `receipts.observe` has kept it up to date.
    if proposal.action not in actions.registered:
        raise Refused(wording.why("unknown_action"))
    return str(actions.registered[proposal.action].changed(proposal))


def reject(user: User, proposal: Proposal, reason: str = "") -> Proposal:
    return _end(user, proposal, reason, "reject", State.REJECTED, why_not_reject)


def why_not_revoke(user: User, proposal: Proposal) -> Refusal:
    """Its proposer may withdraw it, and so may anyone who has approved it. A draft is anyone's to dismiss."""
    if why := rights.why_not_on(user, "view", proposal):
        return why
    if not proposal.is_open:
        return wording.wrong_state(proposal)
    if proposal.state == State.DRAFT:
        return permissions.why_not(user, "propose")
    if proposal.proposer_id == user.pk or proposal.approvals.filter(approver_id=user.pk).exists():
        return ALLOWED
    sentence = _("Only its proposer, or someone who has approved it, can revoke it.")
    return Refusal("not_theirs", sentence, forbidden=True)


def revoke(user: User, proposal: Proposal, reason: str = "") -> Proposal:
    return _end(user, proposal, reason, "revoke", State.REVOKED, why_not_revoke)


def why_not_stop(user: User, proposal: Proposal) -> Refusal:
    if why := rights.why_not_on(user, "pause", proposal):
        return why
    return ALLOWED if proposal.state == State.RUNNING else wording.wrong_state(proposal)


def stop(user: User, proposal: Proposal, reason: str = "") -> Proposal:
    """Recall every stage that has not been sent. Stopping needs no approval."""
    return _end(user, proposal, reason, "stop", State.STOPPED, why_not_stop)


@transaction.atomic
def _end(
    user: User,
    proposal: Proposal,
    reason: str,
    verb: str,
    state: str,
    why_not: Callable[[User, Proposal], Refusal],
) -> Proposal:
    proposal = locks.proposal(proposal)
    permissions.require(why_not(user, proposal))
    why = f"{verb}_by_person"
    execution.end(proposal, state, why, clock.now(), permissions.name_of(user), notes.checked(reason))
    proposing.audit(user, verb, proposal)
    return proposal
