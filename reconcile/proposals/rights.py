"""Whether the people behind a proposal still have the right to it. It is asked again before each send."""

from typing import Any

from django.db import DatabaseError

from reconcile import conf, logs
from reconcile.access import permissions, roles
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import wording
from reconcile.models.proposals import Approval, Proposal
from reconcile.proposals import items, policy


def why_not_on(user: User, permission: str, proposal: Proposal) -> Refusal:
    """The user must have access to every tenant in it."""
    if proposal.tenant is not None or permissions.sees(user, None):
        return permissions.why_not_in(user, permission, proposal.tenant)
    tenants: list[str | None] = [*proposal.items.values_list("tenant", flat=True).distinct()] or [None]
    return next(filter(None, (permissions.why_not_in(user, permission, name) for name in tenants)), ALLOWED)


def standing(proposal: Proposal) -> list[Approval]:
    """The approvals that count now."""
    return [
        approval
        for approval in proposal.approvals.select_related("approver").order_by("id")
        if approval.digest == proposal.digest
        and approval.approver_id != proposal.proposer_id
        and not why_not_on(approval.approver, "approve", proposal)
    ]


def required(proposal: Proposal) -> list[tuple[int, str]]:
    """The approvers needed, by the policy as it was at submission and as it is now. Makes no query."""
    then_and_now: list[Any] = [*proposal.requires, *policy.requirements(proposal, proposal.totals)]
    return policy.fewest({group: count for count, group in sorted(then_and_now)})


def unmet(proposal: Proposal) -> list[tuple[int, str]]:
    if not (requires := required(proposal)):
        return []
    by_group = any(group for _count, group in requires)
    approvers = [approval.approver for approval in standing(proposal)]
    return policy.unmet(requires, [roles.groups_of(user) if by_group else set() for user in approvers])


def proposer_obstacle(proposal: Proposal) -> str:
    if not proposal.proposer_id and not conf.options().production:
        return ""  # It came from the command line.
    return "proposer_lost_access" if why_not_on(proposal.proposer, "propose", proposal) else ""


def obstacle(proposal: Proposal) -> str:
    return proposer_obstacle(proposal) or ("approver_lost_access" if unmet(proposal) else "")


def _checked(proposal: Proposal) -> str:
    """The host's authentication backends run here. Their error would undo the worker's whole turn."""
    try:
        return obstacle(proposal)
    except DatabaseError:
        raise
    except Exception as error:
        logs.failure("rights_check_failed", error, proposal_id=proposal.id)
        return "rights_unchecked"


def check_grants(tokens: list[str]) -> dict[str, str]:
    """Why each redo must not be sent. The engine asks in the transaction that would commit its marker."""
    ids = {token: found for token in set(tokens) if (found := items.proposal_of(token))}
    proposals = Proposal.objects.select_related("proposer")
    running = proposals.filter(state=Proposal.State.RUNNING).in_bulk(ids.values())
    codes = {token: _checked(running[pk]) if pk in running else "stopped" for token, pk in ids.items()}
    return {token: wording.in_english(code) for token, code in codes.items() if code}
