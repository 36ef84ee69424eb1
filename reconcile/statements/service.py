"""What people do with a statement: upload it, say how to read it, apply it, withdraw it, delete it."""

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import notes
from reconcile.core.states import Risk
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models.cases import Note
from reconcile.models.proposals import Proposal
from reconcile.models.statements import SavedMapping, Statement
from reconcile.proposals import approvals, policy, proposing
from reconcile.statements import approval, jobs, plans, previews, storage, undoing, withdrawing
from reconcile.statements.finder import Scope
from reconcile.tabular import Options

if TYPE_CHECKING:
    from reconcile.statements.matching import Match

State = Statement.State
PERMISSION = "propose"


def visible_to(user: User) -> "QuerySet[Statement]":
    found = permissions.scope(user, Statement.objects.exclude(state=State.RECEIVING))
    # A statement with a blank tenant covers every tenant, so it is hidden from a user who has only some.
    return found if permissions.tenants_of(user) is None else found.exclude(tenant="")


def why_not_handle(user: User, tenant: str) -> Refusal:
    return permissions.why_not_in(user, PERMISSION, tenant or None)


def why_not_change(user: User, statement: Statement) -> Refusal:
    if why := why_not_handle(user, statement.tenant):
        return why
    if statement.state in (State.APPLYING, State.APPLIED, State.AGREED, State.WITHDRAWING, State.WITHDRAWN):
        return Refusal("statement_applied", _("This statement is past its preview, and cannot change."))
    proposal = approval.open_proposal(statement)
    if proposal and proposal.params["statement"] == statement.id and proposal != _own_draft(statement):
        sentence = _("A proposal to apply this statement is open. Revoke it first.")
        return Refusal("statement_proposed", sentence)
    return ALLOWED


def why_not_apply(user: User | str, statement: Statement) -> Refusal:
    if not isinstance(user, str) and (why := why_not_change(user, statement)):
        return why
    if statement.state != State.PREVIEW:
        return Refusal("no_preview", _("Only a statement with a preview can be applied."))
    if statement.pruned:
        return Refusal("no_preview", _("The lines of this statement are no longer kept."))
    if approval.open_proposal(statement):
        return Refusal("same_rows_proposed", _("A proposal to apply the same rows is already open."))
    if not statement.summary["plan"]["parts"]:
        matched_at = clock.as_datetime(statement.summary.get("matched_at", 0))
        if approval.overlapping(statement).filter(withdrawn_at__gte=matched_at).exists():
            sentence = _("A statement was withdrawn after this one was matched. Match it again.")
            return Refusal("nothing_to_apply", sentence)
        return Refusal("nothing_to_apply", _("Applying it would change nothing."))
    return ALLOWED


def needs_approval(statement: Statement) -> bool:
    names = plans.definitions_on(statement.provider)
    proposal = Proposal(action=approval.ACTION, operation_names=names, risk=Risk.SAFE)
    return bool(policy.requirements(proposal, statement.summary["plan"]["totals"]))


def why_not_withdraw(user: User | str, statement: Statement) -> Refusal:
    if not isinstance(user, str) and (why := why_not_handle(user, statement.tenant)):
        return why
    if statement.state != State.APPLIED or not statement.summary["plan"]["parts"]:
        return Refusal("not_applied", _("Only a statement that has been applied can be withdrawn."))
    if statement.pruned:
        return Refusal("pruned", _("The lines of this statement are no longer kept."))
    return ALLOWED


def receive(
    user: User,
    name: str,
    blocks: Iterable[bytes],
    scope: Scope,
    start: datetime | None = None,
    end: datetime | None = None,
) -> Statement:
    """Stores the file and matches it: at once if it is small, and otherwise in the bulk lane."""
    permissions.require(why_not_handle(user, scope.tenant))
    statement = _new(permissions.name_of(user), name, scope.checked(), period_start=start, period_end=end)
    for number, block in enumerate(blocks):
        storage.put(statement, storage.FILE, number, block)
        statement.size += len(block)
    statement.has_file = True
    with transaction.atomic():
        _audit(user, "statement.upload", statement)
        _begin_matching(statement)
    return _finish_if_small(statement)


def match_again(
    user: User, statement: Statement, options: Options | None = None, save: bool = False, provider: str = ""
) -> Statement:
    """`options` take the place of any that are saved. With `save`, applying the statement saves them."""
    _dismiss_own_draft(user, statement)
    with transaction.atomic():
        statement = _locked(statement)
        permissions.require(why_not_change(user, statement))
        if not statement.has_file:
            raise Refused(_("The file is no longer kept. Upload it again."))
        if options is not None:
            statement.options, statement.save_options = options.chosen(), save
            _audit(user, "statement.mapping", statement)
        if provider:
            statement.provider, statement.operation = Scope(provider, statement.tenant).checked().provider, ""
        _begin_matching(statement)
    return _finish_if_small(statement)


def fix(user: User, statement: Statement, code: str) -> Statement:
    """Match it again as the warning with this code suggests."""
    fixes = {warning["code"]: warning["fix"] for warning in statement.summary.get("warnings", ())}
    if statement.pruned:
        raise Refused(_("The file is no longer kept. Upload it again."))
    if not (change := fixes.get(code)):
        raise Refused(_("The statement was matched again after you opened it. Check the new preview."))
    if "provider" in change:
        return match_again(user, statement, provider=change["provider"])
    options = Options(**statement.header.get("options", {}) | change)
    return match_again(user, statement, options, save=statement.save_options is not False)


def apply_match(user: User | str, name: str, found: "Match") -> tuple[Statement | None, Proposal | None]:
    """Applies a match made on the command line. If it brings nothing new, nothing of it is kept."""
    if not isinstance(user, str):
        permissions.require(why_not_handle(user, found.scope.tenant))
    statement = _new(audit_trail.actor_name(user), name, found.scope, state=State.MATCHING)
    previews.keep(statement, found)
    proposal = approval.open_proposal(statement)
    if proposal or not statement.summary["plan"]["parts"]:
        statement.delete()
    else:
        proposal = apply(user, statement, statement.digest)
    return Statement.objects.get(id=proposal.params["statement"]) if proposal else None, proposal


def apply(user: User | str, statement: Statement, digest: str, *, as_draft: bool = False) -> Proposal:
    """Proposes it, and runs the proposal if it needs no approval. The command line is a `str` user."""
    proposing.expire(approval.ACTION, statement.digest)  # A proposal is locked before its statement.
    with transaction.atomic():
        statement = _locked(statement)
        permissions.require(why_not_apply(user, statement))
        if digest != statement.digest:
            raise Refused(_("The statement was matched again after you opened it. Check the new preview."))
        plan = statement.summary["plan"]
        return proposing.propose_action(
            user,
            approval.ACTION,
            {"statement": statement.id, "digest": digest},
            key=digest,
            tenant=statement.tenant or None,
            count=sum(plan["lines"].values()),
            totals=plan["totals"],
            operation_names=plans.definitions_on(statement.provider),
            as_draft=as_draft,
        )


def withdraw(user: User | str, statement: Statement, reason: str = "") -> Proposal:
    """Proposes it, like `apply`."""
    permissions.require(why_not_withdraw(user, statement))
    found = undoing.forecast(statement)
    return proposing.propose_action(
        user,
        withdrawing.ACTION,
        {"statement": statement.id, "sent": found.sent},
        key=str(statement.id),
        tenant=statement.tenant or None,
        count=sum(statement.summary["plan"]["lines"].values()),
        totals=statement.summary["plan"]["totals"],
        operation_names=plans.definitions_on(statement.provider),
        reason=reason,
    )


def mappings_visible_to(user: User) -> "QuerySet[SavedMapping]":
    found = permissions.scope(user, SavedMapping.objects.order_by("provider", "tenant", "id"))
    return found if permissions.tenants_of(user) is None else found.exclude(tenant="")


@transaction.atomic
def forget(user: User, mapping: SavedMapping) -> None:
    permissions.require(why_not_handle(user, mapping.tenant))
    audit_trail.record(user, "statement.forget", tenant=mapping.tenant or None, target=mapping.provider)
    mapping.delete()


def delete(user: User, statement: Statement, reason: str = "") -> None:
    reason = notes.checked(reason)
    _dismiss_own_draft(user, statement)
    with transaction.atomic():
        statement = _locked(statement)
        permissions.require(why_not_change(user, statement))
        about = {"author": permissions.name_of(user), "at": clock.now(), "tenant": statement.tenant or None}
        why = {"reason": Note.objects.create(text=reason, **about).id} if reason else {}
        _audit(user, "statement.delete", statement, **why)
        approval.close_case_of(statement)
        statement.delete()


def _own_draft(statement: Statement) -> Proposal | None:
    """The draft that came with a fetched statement. Nobody made it, so it stands in nobody's way."""
    found = approval.open_proposal(statement) if statement.day else None
    is_its_own = found and found.state == Proposal.State.DRAFT and found.params["statement"] == statement.id
    return found if is_its_own else None


def _dismiss_own_draft(user: User, statement: Statement) -> None:
    """Before the statement is locked, because submitting the draft locks the proposal first."""
    if draft := _own_draft(statement):
        permissions.require(why_not_change(user, statement))
        approvals.revoke(user, draft)


def _audit(user: User, action: str, statement: Statement, **details: object) -> None:
    audit_trail.record(user, action, tenant=statement.tenant or None, target=str(statement.id), **details)


def _new(actor: str, name: str, scope: Scope, **more: object) -> Statement:
    return Statement.objects.create(
        name="".join(filter(str.isprintable, name))[-200:],
        provider=scope.provider,
        tenant=scope.tenant,
        operation=scope.operation,
        created_by=actor[:200],
        created_at=clock.now(),
        **more,
    )


def _locked(statement: Statement) -> Statement:
    if found := Statement.objects.select_for_update().filter(id=statement.id).first():
        return found
    raise Refused(_("This statement has been deleted."))


def _begin_matching(statement: Statement) -> None:
    statement.state, statement.run = State.MATCHING, statement.run + 1
    statement.done, statement.total, statement.digest, statement.job = 0, 0, "", ""
    statement.summary = {}
    statement.save()
    if statement.size > conf.statements().queue_above_bytes:
        jobs.queue(statement)


def _finish_if_small(statement: Statement) -> Statement:
    if not statement.job:
        previews.match(statement.id)
        statement.refresh_from_db()
    return statement
