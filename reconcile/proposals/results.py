"""A proposal's figures as they now stand. Its own columns keep what was submitted."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Count, QuerySet, Sum
from django.db.models.functions import Abs

from reconcile.core.states import Risk
from reconcile.models.proposals import Item, Proposal
from reconcile.proposals import actions

Status = Item.Status
SENT = (Status.SENT, Status.ACCEPTED, Status.DONE, Status.FAILED)
KEPT = [status for status in Status if status != Status.DROPPED]


@dataclass
class Figures:
    count: int = 0
    totals: dict[str, int] = field(default_factory=dict)
    risk: str = Risk.SAFE


class Results:
    """Of several proposals, in one query."""

    def __init__(self, proposals: Iterable[Proposal]) -> None:
        found: QuerySet[Any, Any] = Item.objects.filter(proposal__in=list(proposals)).order_by("currency")
        kinds = found.values("proposal_id", "status", "risk", "currency")
        self._groups = list(kinds.annotate(count=Count("id"), moved=Sum(Abs("amount"))))

    def of(self, proposal: Proposal, statuses: Collection[str] = Status.values) -> Figures:
        figures = Figures()
        for group in self._groups:
            if group["proposal_id"] == proposal.id and group["status"] in statuses:
                figures.count += group["count"]
                figures.risk = figures.risk if group["risk"] == Risk.SAFE else group["risk"]
                if currency := group["currency"]:
                    figures.totals[currency] = figures.totals.get(currency, 0) + int(group["moved"] or 0)
        return figures

    def present(self, proposal: Proposal) -> Figures:
        """Of the stages that are still in it. If it ended with none, or never had any, as submitted."""
        kept = self.of(proposal, KEPT)
        return (
            kept if kept.count or (proposal.is_open and self.of(proposal).count) else as_submitted(proposal)
        )


def as_submitted(proposal: Proposal) -> Figures:
    return Figures(proposal.count, proposal.totals, proposal.risk)


def has_corrected(proposal: Proposal) -> bool:
    """A correction is stored before its redos are sent, and stands whatever becomes of them."""
    return proposal.action == actions.AMEND and proposal.items.exclude(granted_at=None).exists()


def present_risk(proposal: Proposal) -> str:
    return Results([proposal]).present(proposal).risk
