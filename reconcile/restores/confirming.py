"""Confirming a restore or a move, as an action that is proposed, approved and then run."""

from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from reconcile.access import permissions
from reconcile.access.permissions import User
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.cases import locks
from reconcile.core.states import Risk
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models import Pause
from reconcile.models.proposals import Proposal, lapsed
from reconcile.proposals import actions, execution, policy, proposing
from reconcile.restores import detection, holds, recovery

ACTION = actions.CONFIRM_RESTORE
MOST_STAGES = 10_000  # They are put in doubt in the approver's request. The command has no limit.
CHANGED = gettext_noop("The database changed again, or the hold was lifted, after this was proposed.")


def open_proposal(held: Pause) -> Proposal | None:
    return undecided().filter(~lapsed(clock.now()), key=recovery.state_of(held)).first()


def why_not_propose(user: User) -> Refusal:
    if why := permissions.why_not_in(user, "propose", None):
        return why
    if detection.is_of_another_environment():
        sentence = _(
            "This database belongs to another environment. If it is a copy, run "
            "“reconcile restore confirm --copy”. If it is not, put ENVIRONMENT right."
        )
        return Refusal("other_environment", sentence)
    return ALLOWED


def propose(user: User, seen: str, backup_at: datetime | None, reason: str) -> Proposal:
    """With no `backup_at`, nothing was lost. `seen` is the state of the hold that the user was shown."""
    held = recovery.hold()
    permissions.require(why_not_propose(user))
    if held is None or recovery.state_of(held) != seen:
        raise Refused(_("The facts have changed since you saw this. Look at it again."))
    if backup_at:
        _require_ready(held, backup_at)
    elif holds.has_lost_a_commit():
        raise Refused(_(recovery.LOST_A_COMMIT))
    # Only the database's own last send shows that a time is early enough. The rest is the proposer's word.
    is_proven = backup_at and not held.actor and backup_at <= recovery.last_known_send()
    risk = Risk.SAFE if is_proven else Risk.MAY_DUPLICATE
    runs_at_once = not policy.requirements(Proposal(action=ACTION, risk=risk), {})
    params = {"backup_at": backup_at and backup_at.timestamp()}
    # A draft's page asks for the risk to be accepted, which is otherwise the approver's part.
    as_draft = runs_at_once and not is_proven
    void_outdated(clock.now())  # No worker may be running yet to sweep.
    _require_same_answer(open_proposal(held), params)
    with transaction.atomic():
        proposal = proposing.propose_action(
            user, ACTION, params, key=seen, risk=risk, reason=reason, as_draft=as_draft
        )
        _require_same_answer(proposal, params)  # Another may have been proposed just now.
    return proposal


def _require_same_answer(proposal: Proposal | None, params: object) -> None:
    if proposal and proposal.params != params:
        raise Refused(
            _("A proposal with another answer is open, so yours is not recorded. End that one first.")
        )


def _require_ready(held: Pause, backup_at: datetime) -> None:
    if backup_at > held.since:
        raise Refused(_("The backup cannot be later than the hold, which began at %s.") % _exact(held.since))
    if (ended := held.since + holds.longest_call()) > clock.now():
        raise Refused(_("A forgotten call may still be on its way. Try again after %s.") % _exact(ended))
    if recovery.has_more_in_doubt_than(MOST_STAGES, backup_at):
        raise Refused(_("Too much work is open to confirm it here. Run “reconcile restore confirm”."))


def _exact(moment: datetime) -> str:
    return f"{moment.astimezone(timezone.get_current_timezone()):%Y-%m-%d %H:%M:%S %Z}"


def _backup_of(proposal: Proposal) -> datetime | None:
    seconds = proposal.params["backup_at"]
    return None if seconds is None else clock.as_datetime(seconds)


def describe(proposal: Proposal) -> list[str]:
    old_is_stopped = _("The old database must be stopped, or its workers will send the same work.")
    if not (backup_at := _backup_of(proposal)):
        return [
            _("Confirm that the database lost nothing."),
            _("The hold is lifted, and no work is put in doubt. A send that was lost is made again."),
            old_is_stopped,
        ]
    return [
        _("Confirm that the database was restored from %s.") % _exact(backup_at),
        _("Work here that may have been sent since then becomes unknown, like new work in the next hour."),
        _("Each is looked up, or sent under a key that is still honoured, or else goes to a person."),
        _("Work started since then may be gone. The provider's statement shows what it did."),
        _("First repeat any cancellation, abandonment, amendment or pause that was lost."),
        old_is_stopped,
    ]


def changed(proposal: Proposal) -> str:
    """In English, because it is stored as the reason that the proposal is void."""
    held = recovery.hold()
    return "" if held and recovery.state_of(held) == proposal.key else CHANGED


def run(proposal: Proposal) -> None:
    """Called in the approving transaction."""
    if why := changed(proposal):
        raise Refused(why)
    actor = f"{proposal.proposer_name} (proposal {proposal.id})"
    if backup_at := _backup_of(proposal):
        recovery.confirm_restore(actor, backup_at, state=proposal.key)
    else:
        recovery.confirm_move(actor, state=proposal.key)


def undecided(_now: datetime | None = None) -> QuerySet[Proposal]:
    return Proposal.objects.filter(action=ACTION, state__in=[Proposal.State.DRAFT, Proposal.State.PENDING])


def void_outdated(now: datetime) -> None:
    """So that nobody is asked for an approval which would only be refused."""
    for found in undecided():
        proposing.expire(ACTION, found.key)
        with transaction.atomic():
            proposal = locks.proposal(found)
            if proposal.is_open and (why := changed(proposal)):
                execution.end(proposal, Proposal.State.VOID, why, now)
