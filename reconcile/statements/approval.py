"""Applying a statement, as an action that is proposed, approved and then run."""

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop, ngettext

from reconcile.access import audit_trail
from reconcile.cases import findings
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.models.statements import Statement
from reconcile.statements import jobs
from reconcile.statements.verdicts import Group

ACTION = "statement"
AT_ONCE = 1  # A plan of more parts than this is queued.


def open_proposal(statement: Statement) -> Proposal | None:
    """Its key is the plan's digest, so a second upload of one file finds the proposal of the first."""
    found = Proposal.objects.open(clock.now()).filter(action=ACTION, key=statement.digest)
    return found.first() if statement.digest else None


def effects(statement: Statement) -> list[str]:
    """What applying does, in plain words."""
    rows = statement.summary["plan"]["lines"]
    sentences = {
        Group.SETTLES: ngettext(
            "%d stage gets the outcome that the provider gives.",
            "%d stages get the outcome that the provider gives.",
            rows[Group.SETTLES],
        ),
        Group.DIFFERS: ngettext(
            "%d row that differs is recorded, and goes to a person where needed.",
            "%d rows that differ are recorded, and go to a person where needed.",
            rows[Group.DIFFERS],
        ),
        Group.TWICE: ngettext(
            "%d row of a duplicate is recorded, with a case for its stage.",
            "%d rows of duplicates are recorded, with a case for each stage.",
            rows[Group.TWICE],
        ),
        Group.ONLY_PROVIDER: ngettext(
            "%d row that only the provider has goes to a person.",
            "%d rows that only the provider has go to a person.",
            rows[Group.ONLY_PROVIDER],
        ),
        Group.ONLY_HERE: ngettext(
            "%d stage that is not listed is flagged, and keeps its state.",
            "%d stages that are not listed are flagged, and keep their states.",
            rows[Group.ONLY_HERE],
        ),
    }
    said = [sentence % rows[group] for group, sentence in sentences.items() if rows[group]]
    if _is_overtaken(statement):
        said.insert(0, _("Another statement may have done some of this, so these are upper limits."))
    if sum(rows.values()) > rows[Group.ONLY_PROVIDER]:
        said.append(
            _("A row is left out if a change to its stage outdates it, or the stage is not declared.")
        )
    return [*said, _("Nothing is sent again. A new outcome may let a later stage or an undo run.")]


def overlapping(statement: Statement) -> "QuerySet[Statement]":
    """The statements that may list the same stages."""
    found = Statement.objects.filter(provider=statement.provider)
    return found.filter(tenant__in=["", statement.tenant]) if statement.tenant else found


def _is_overtaken(statement: Statement) -> bool:
    matched_at = clock.as_datetime(statement.summary.get("matched_at", 0))
    since = Q(state=Statement.State.APPLIED, applied_at__gt=matched_at) | Q(state=Statement.State.APPLYING)
    return statement.state == Statement.State.PREVIEW and overlapping(statement).filter(since).exists()


def describe(proposal: Proposal) -> list[str]:
    statement = _named_by(proposal).first()
    if statement is None:
        return [_("Apply statement %(id)d.") % {"id": proposal.params["statement"]}]
    about = {"id": statement.id, "name": statement.name, "provider": statement.provider}
    headline = _("Apply statement %(id)d, %(name)s, from %(provider)s.") % about
    doubts = (
        [_("Its preview warns that it was probably read wrongly.")]
        if statement.summary.get("warnings")
        else []
    )
    return [headline, *doubts, *effects(statement)]


def changed(proposal: Proposal) -> str:
    """In English, because it is stored as the reason that the proposal is void."""
    if _as_proposed(proposal).exists():
        return ""
    return gettext_noop("The statement was matched again, applied or deleted after this was proposed.")


def run(proposal: Proposal) -> None:
    """Called in the approving transaction."""
    from reconcile.statements import mappings, plans  # Imported late, to keep start-up quick.

    statement = _as_proposed(proposal).select_for_update().first()
    if statement is None:
        raise Refused(changed(proposal))
    statement.state, statement.applied_by = Statement.State.APPLYING, proposal.proposer_name
    statement.done, statement.total, statement.job = 0, statement.summary["plan"]["parts"], ""
    statement.save()
    about = {"tenant": statement.tenant or None, "target": str(statement.id), "proposal_id": proposal.id}
    audit_trail.record(proposal.proposer or proposal.proposer_name, "statement.apply", **about)
    mappings.save_choices_of(statement)
    close_case_of(statement)
    if statement.total > AT_ONCE:
        jobs.queue(statement)
    else:
        plans.carry_out(statement.id)


def case_key(statement: Statement) -> str:
    """Of the case that calls a person to a fetched statement."""
    return f"fetched:{statement.id}"


def close_case_of(statement: Statement) -> None:
    if statement.day:
        findings.clear(Case.objects.filter(key=case_key(statement)))


def _named_by(proposal: Proposal) -> "QuerySet[Statement]":
    return Statement.objects.filter(id=proposal.params["statement"], digest=proposal.params["digest"])


def _as_proposed(proposal: Proposal) -> "QuerySet[Statement]":
    return _named_by(proposal).filter(state=Statement.State.PREVIEW, pruned=False)
