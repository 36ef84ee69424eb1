"""What goes in the outbox as a proposal moves."""

from collections.abc import Iterable
from datetime import timedelta

from reconcile.cases import outbox, routing
from reconcile.models.messages import Kind, Message
from reconcile.models.proposals import Proposal

LAST_CALL = timedelta(hours=2)  # Before it expires, or a quarter of its life if that is shorter.


def waits(proposal: Proposal) -> None:
    assert proposal.submitted_at and proposal.expires_at
    notice = min(LAST_CALL, (proposal.expires_at - proposal.submitted_at) / 4)
    of_its_work = proposal.items.order_by("id").values_list("operation__team", flat=True).first()
    team = routing.team_name(of_its_work or (proposal.operation.team if proposal.operation else ""))
    about = {"proposal": proposal, "team": team, "actor": proposal.proposer_name}
    outbox.post(Kind.WAITING, review_at=proposal.expires_at - notice, **about)


def approved(proposal: Proposal, by: str) -> None:
    """One that has already ended has said so, and that is the whole news."""
    if proposal.state == Proposal.State.RUNNING and proposal.proposer_id:
        outbox.post(Kind.APPROVED, user_id=proposal.proposer_id, proposal=proposal, actor=by)


def ended(proposals: Iterable[Proposal]) -> None:
    """Nobody is told of what they did themselves."""
    outbox.post_many(
        Message(kind=Kind.ENDED, user_id=proposal.proposer_id, proposal=proposal, actor=proposal.ended_by)
        for proposal in proposals
        if proposal.proposer_id and proposal.ended_by != proposal.proposer_name
    )
