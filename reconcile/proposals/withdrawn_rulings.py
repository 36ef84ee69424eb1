"""Withdrawing an outcome that a person recorded, as an action that is proposed, approved and then run."""

from django.db import transaction
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import notes, wording
from reconcile.db import clock
from reconcile.engine import listeners, withdrawal
from reconcile.engine.batch import locked_batch
from reconcile.errors import Refused
from reconcile.models import Evidence
from reconcile.models.proposals import Proposal
from reconcile.proposals import items, proposing, withdrawals

ACTION = "withdraw_ruling"
_MORE_SENT = gettext_noop("More was sent because of that outcome after this was proposed.")


def forecast(ruling: Evidence) -> withdrawals.Forecast:
    batch, found = withdrawals.trial_batch([ruling.stage_id]), withdrawals.Forecast()
    found.add(batch, withdrawal.withdraw(batch, [ruling], "", ""))
    return found


def open_proposal(ruling: Evidence) -> Proposal | None:
    return Proposal.objects.open(clock.now()).filter(action=ACTION, key=ruling.id).first()


def why_not_withdraw(user: User, ruling: Evidence) -> Refusal:
    if why := permissions.why_not_in(user, "propose", ruling.stage.tenant):
        return why
    if not withdrawal.is_ruling(ruling) or not withdrawal.still_counting([ruling]):
        return Refusal("not_a_ruling", _("Only a recorded outcome that still counts can be withdrawn."))
    if ruling.stage.operation.erased_at or ruling.stage.definition is None:
        return wording.refusal("erased" if ruling.stage.operation.erased_at else "unreadable")
    if forecast(ruling).causes["unjudged"]:
        return Refusal("unjudged", _(withdrawals.CAUSES["unjudged"]))
    return ALLOWED


@transaction.atomic
def propose(user: User, ruling: Evidence, reason: str) -> Proposal:
    permissions.require(why_not_withdraw(user, ruling))
    stage, found = ruling.stage, forecast(ruling)
    return proposing.propose_action(
        user,
        ACTION,
        {"evidence": ruling.id, "revision": stage.revision, "sent": found.sent},
        key=str(ruling.id),
        tenant=stage.tenant,
        count=1,
        totals=found.totals,
        operation_names=[stage.operation.name],
        reason=notes.checked(reason, _("Say why it is withdrawn.")),
    )


def describe(proposal: Proposal) -> list[str]:
    ruling = _ruling_of(proposal)
    if ruling is None:
        return [_("Withdraw a recorded outcome.")]
    about = {"name": ruling.actor, "operation": ruling.stage.operation, "stage": ruling.stage.name}
    headline = _("Withdraw the outcome that %(name)s recorded for %(operation)s / %(stage)s.") % about
    if not proposal.is_open:
        return [headline]
    found = forecast(ruling)
    return [headline, *found.changes(), *found.warnings(), _("Nothing is sent.")]


def changed(proposal: Proposal) -> str:
    ruling = _ruling_of(proposal)
    if ruling is None or ruling.stage.revision != proposal.params["revision"]:
        return wording.in_english(items.why_it_differs(ruling.stage) if ruling else "gone")
    if ruling.stage.operation.erased_at or ruling.stage.definition is None:
        return wording.in_english("erased" if ruling.stage.operation.erased_at else "unreadable")
    return _MORE_SENT if forecast(ruling).sent > proposal.params["sent"] else ""


def run(proposal: Proposal) -> None:
    if (ruling := _ruling_of(proposal)) is None:
        raise Refused(changed(proposal))
    name = proposal.proposer_name
    with locked_batch() as batch:
        batch.lock_stages([ruling.stage_id])
        if why := changed(proposal):
            raise Refused(why)
        results = withdrawal.withdraw(batch, [ruling], name, proposal.reason)
        left = withdrawals.leftovers(batch, results, withdrawal.finish(batch, results, name))
        stage = batch.stages[ruling.stage_id]
        if any(source(ruling, stage) for source in listeners.agreed_with):
            left.append(withdrawals.Leftover(stage, "agreed"))
    withdrawals.open_cases(left, f"ruling {ruling.id}", {})
    about = {"operation_id": ruling.stage.operation_id, "tenant": proposal.tenant, "proposal_id": proposal.id}
    audit_trail.record(proposal.proposer or name, ACTION, **about)


def _ruling_of(proposal: Proposal) -> Evidence | None:
    return Evidence.objects.select_related("stage__operation").filter(id=proposal.params["evidence"]).first()
