"""A proposal to abandon an operation. It is bound to no evidence, since each undo waits for its own."""

from django.db import transaction
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from reconcile.access import permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import Refusal
from reconcile.cases import locks, wording
from reconcile.engine import abandon
from reconcile.models import OperationRecord
from reconcile.models.proposals import Proposal
from reconcile.proposals import proposing
from reconcile.proposals.undo_forecast import Part, forecast, parts_of

ACTION = "abandon"
_MORE = gettext_noop("More money could be moved back than when it was proposed.")


def plan(record: OperationRecord) -> list[Part]:
    return list(parts_of(OperationRecord.objects.filter(id=record.id)))


def obstacle(record: OperationRecord) -> str:
    if record.abandoned_at or record.erased_at:
        return "abandoned" if record.abandoned_at else "erased"
    if not (record.definition and record.definition.can_undo):
        return "no_undo"
    parts = plan(record)
    last = next((part for part in parts if part.is_final or (part.may_stand and part.has_undo)), None)
    # Each child is undone by itself, so one that has not come as far still can be.
    is_too_late = last and all(part.is_final for part in parts if part.name == last.name)
    return "too_late" if is_too_late else ""


def why_not_abandon(user: User, record: OperationRecord) -> Refusal:
    return permissions.why_not_in(user, "propose", record.tenant) or wording.refusal(obstacle(record))


def totals(parts: list[Part]) -> dict[str, int]:
    """The most that may be moved back, since a stage can be sent while the proposal waits."""
    sums: dict[str, int] = {}
    for part in parts:
        if part.has_undo and part.currency:
            sums[part.currency] = sums.get(part.currency, 0) + part.amount
    return sums


@transaction.atomic
def propose(user: User, record: OperationRecord, reason: str = "") -> Proposal:
    locks.operations([record.id])
    record = OperationRecord.objects.get(id=record.id)
    permissions.require(why_not_abandon(user, record))
    assert record.definition is not None
    parts = plan(record)
    # Children may start while the proposal waits, so their approval rules count from the first.
    kinds = [
        *record.definition.descendants,
        *(part.definition.operation for part in parts if part.definition),
    ]
    return proposing.propose_action(
        user,
        ACTION,
        {},
        key=str(record.id),
        tenant=record.tenant,
        totals=totals(parts),
        operation_names={record.name, *(kind.name for kind in kinds)},
        reason=reason,
        operation_id=record.id,
    )


def run(proposal: Proposal) -> None:
    abandon.abandon(int(proposal.key), actor=proposal.proposer_name, reason=proposal.reason)


def changed(proposal: Proposal) -> str:
    record = OperationRecord.objects.get(id=int(proposal.key))
    is_more = any(amount > proposal.totals.get(code, 0) for code, amount in totals(plan(record)).items())
    return obstacle(record) or (_MORE if is_more else "")


def describe(proposal: Proposal) -> list[str]:
    record = OperationRecord.objects.get(id=int(proposal.key))
    headline = _("Abandon %(work)s, and undo what can be undone.") % {"work": record}
    return [headline, *forecast(record)] if proposal.is_open else [headline]
