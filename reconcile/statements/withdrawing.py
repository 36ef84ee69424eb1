"""Withdrawing an applied statement, as an action that is proposed, approved and then run."""

from django.db.models import QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop, ngettext

from reconcile.access import audit_trail
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models.proposals import Proposal
from reconcile.models.statements import Statement
from reconcile.statements import approval, jobs, undoing

ACTION = "withdraw_statement"
_GONE = gettext_noop("The statement was withdrawn or erased after this was proposed.")
_MORE_SENT = gettext_noop("More was sent because of the statement after this was proposed.")


def open_proposal(statement: Statement) -> Proposal | None:
    return Proposal.objects.open(clock.now()).filter(action=ACTION, key=statement.id).first()


def effects(found: undoing.Forecast) -> list[str]:
    """What withdrawing does, in plain words. `found.warnings()` says what it cannot do."""
    evidence = ngettext(
        "%d piece of evidence is marked withdrawn, and its stage is judged again.",
        "%d pieces of evidence are marked withdrawn, and their stages are judged again.",
        found.evidence,
    )
    findings = ngettext("%d finding is closed.", "%d findings are closed.", found.findings)
    said = [sentence % n for sentence, n in ((evidence, found.evidence), (findings, found.findings)) if n]
    said += found.changes()
    if found.may_be_fewer:
        said.append(_("Where a statement applied later lists the same effect, its row counts instead."))
        said.append(_("Where a later statement reports the same failure, a person must confirm it."))
    if found.rows_seen:
        partial = _("The figures for evidence and stages cover only the first %s rows that it applied.")
        said.append(partial % f"{found.rows_seen:,}")
    return [*said, _("Nothing is sent.")]


def describe(proposal: Proposal) -> list[str]:
    statement = Statement.objects.filter(id=proposal.params["statement"]).first()
    if statement is None:
        return [_("Withdraw statement %(id)d.") % {"id": proposal.params["statement"]}]
    about = {"id": statement.id, "name": statement.name, "provider": statement.provider}
    headline = _("Withdraw statement %(id)d, %(name)s, from %(provider)s.") % about
    if not proposal.is_open or not _as_proposed(proposal).exists():
        return [headline]
    found = undoing.forecast(statement)
    return [headline, *found.warnings(), *effects(found)]


def changed(proposal: Proposal) -> str:
    """In English, because it is stored as the reason that the proposal is void."""
    if (statement := _as_proposed(proposal).first()) is None:
        return _GONE
    return _MORE_SENT if undoing.forecast(statement).sent > proposal.params["sent"] else ""


def run(proposal: Proposal) -> None:
    """Called in the approving transaction."""
    if (statement := _as_proposed(proposal).select_for_update().first()) is None:
        raise Refused(_GONE)
    statement.state, statement.withdrawn_by = Statement.State.WITHDRAWING, proposal.proposer_name
    statement.done, statement.total, statement.job = 0, statement.summary["plan"]["parts"], ""
    statement.save()
    about = {"tenant": statement.tenant or None, "target": str(statement.id), "proposal_id": proposal.id}
    audit_trail.record(proposal.proposer or proposal.proposer_name, "statement.withdraw", **about)
    if statement.total > approval.AT_ONCE or undoing.has_much_to_read(statement):
        jobs.queue(statement)
    else:
        undoing.carry_out(statement.id)


def _as_proposed(proposal: Proposal) -> "QuerySet[Statement]":
    return Statement.objects.filter(
        id=proposal.params["statement"], state=Statement.State.APPLIED, pruned=False
    )
