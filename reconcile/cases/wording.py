"""The sentence for each stored code, in the viewer's language. An unknown code stands for itself."""

from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from reconcile.access.refusals import Refusal
from reconcile.cases.reasons import REASONS, NextAction, reason_for
from reconcile.models.cases import Case, Incident
from reconcile.models.proposals import Item, Proposal

_WHY = {
    "nothing": gettext_noop("Nothing is selected."),
    "unreadable": gettext_noop("This release does not know the stage."),
    "not_redoable": gettext_noop("Only a stage that is missing, failed or unknown can be redone."),
    "is_done": gettext_noop("The stage is done."),
    "is_failed": gettext_noop("The stage is already known to have had no effect."),
    "is_present": gettext_noop("The provider is known to have it, and absence never overrides that."),
    "not_in_doubt": gettext_noop("The stage is not in doubt."),
    "not_started": gettext_noop("The stage is still to be sent."),
    "settling": gettext_noop("The engine is still settling it by itself."),
    "erased": gettext_noop("Its content was erased."),
    "cancelled": gettext_noop("The work was cancelled."),
    "expired": gettext_noop("The work has expired."),
    "in_flight": gettext_noop("It is being sent right now."),
    "already_granted": gettext_noop("An approved redo is waiting to be sent."),
    "no_lookup": gettext_noop("This stage has no lookup."),
    "never_sent": gettext_noop("It has not been sent, so there is nothing to look up."),
    "under_way": gettext_noop("A lookup is under way."),
    "in_proposal": gettext_noop("The stage is in an open proposal already."),
    "blocked": gettext_noop("It waits for an earlier stage that is not done and is not being redone."),
    "gone": gettext_noop("The stage no longer exists."),
    "changed": gettext_noop("New evidence arrived after it was proposed."),
    "found": gettext_noop("It turned out to have happened, so nothing was sent."),
    "later_work": gettext_noop("More work on the same subject was started after it was proposed."),
    "unsettled": gettext_noop(
        "That would not settle the stage, because other evidence stands. "
        "If the provider has several effects, give the id of the one that you mean."
    ),
    "sibling_changed": gettext_noop("Another stage in the proposal changed."),
    "riskier": gettext_noop("It was proposed as safe, and now may duplicate."),
    "edited": gettext_noop("The proposal was edited after it was submitted."),
    "removed": gettext_noop("A person took it out of the proposal."),
    "superseded": gettext_noop("A person's own proposal took its place."),
    "case_closed": gettext_noop("The case was closed."),
    "lapsed": gettext_noop("The proposal has expired."),
    "stopped": gettext_noop("The proposal is no longer running."),
    "stop_by_person": gettext_noop("A person stopped the proposal."),
    "reject_by_person": gettext_noop("An approver rejected the proposal."),
    "revoke_by_person": gettext_noop("The proposal was revoked."),
    "first_batch_failed": gettext_noop("It stopped itself, because a stage of the first batch went wrong."),
    "trouble": gettext_noop("It stopped itself, because stages went wrong."),
    "proposer_lost_access": gettext_noop("The proposer no longer has the right to propose this."),
    "approver_lost_access": gettext_noop("Its approvals no longer meet the policy."),
    "rights_unchecked": gettext_noop("The rights of its proposer and approvers could not be checked."),
    "unknown_action": gettext_noop("This release does not know that action."),
}

_RISKS = {
    "no_effect": gettext_noop("No attempt left an effect that stands."),  # Stored by format 1.
    "not_sent": gettext_noop("No request left this machine, or the provider turned each away unread."),
    "refused": gettext_noop("It was refused, and no attempt is in doubt."),
    "failed": gettext_noop("The provider reports that it failed, and no attempt is in doubt."),
    "ruled_failed": gettext_noop("A person recorded that it failed."),
    "still_running": gettext_noop(
        "An earlier attempt has not been seen to end, and may still make its request."
    ),
    "sighted": gettext_noop("The provider has spoken of it, in words that settle nothing."),
    "unread": gettext_noop("The provider has sent news of it that has not been read yet."),
    "later_work": gettext_noop("Later work on the same subject may have done the same thing."),
    "several_writes": gettext_noop("An earlier attempt made a write that no evidence rules out."),
    "error_open": gettext_noop("The provider answered with an error, and may still carry that request out."),
    "proven_absent": gettext_noop(
        "A complete lookup, begun after every attempt had ended, found nothing. "
        "It is looked up once more before it is sent."
    ),
    "ruled_absent": gettext_noop("A person recorded that it did not happen."),
    "deduplicated": gettext_noop("The provider still honours its key, so a repeat has no second effect."),
    "replaceable": gettext_noop("What is there is wrong, and the redo replaces it."),
    "mismatch": gettext_noop(
        "The provider has something else under this reference, and a redo does not undo that."
    ),
    "provider_has_it": gettext_noop("The provider has accepted it already, and may still carry it out."),
    "unproven": gettext_noop(
        "Nothing proves that it did not happen, and the provider would not recognise a repeat."
    ),
    "by_hand": gettext_noop("It rests on a person's evidence alone."),
}

_RECORDINGS = {
    "done": gettext_noop(
        "Nothing is sent for it. It will count as having happened, and later stages will go ahead."
    ),
    "absent": gettext_noop(
        "It will count as never having happened. A redo may then be safe, or follow by itself."
    ),
    "failed": gettext_noop("It will count as having failed, so sending it again may count as safe."),
}

_LABELS = {
    "waiting": gettext_noop("Waiting"),
    "ready": gettext_noop("Ready"),
    "sending": gettext_noop("Sending"),
    "accepted": gettext_noop("Accepted"),
    "unknown": gettext_noop("Unknown"),
    "done": gettext_noop("Done"),
    "missing": gettext_noop("Missing"),
    "failed": gettext_noop("Failed"),
    "cancelled": gettext_noop("Cancelled"),
    "absent": gettext_noop("Absent"),
    "draft": gettext_noop("Draft"),
    "running": gettext_noop("Running"),
    "pending": gettext_noop("Waiting for approval"),
    "stopped": gettext_noop("Stopped"),
    "rejected": gettext_noop("Rejected"),
    "revoked": gettext_noop("Revoked"),
    "expired": gettext_noop("Expired"),
    "void": gettext_noop("Void"),
    "granted": gettext_noop("About to be sent"),
    "sent": gettext_noop("Sent"),
    "recorded": gettext_noop("Recorded"),
    "dropped": gettext_noop("Not sent"),
    "cleared": gettext_noop("Cleared"),
    "accepted_unknown": gettext_noop("Accepted as unknown"),
    "reviewed": gettext_noop("Reviewed"),
    "safe": gettext_noop("Safe"),
    "may_duplicate": gettext_noop("May duplicate"),
    "delivered": gettext_noop("Delivered"),
    "undelivered": gettext_noop("Undelivered"),
    "opened": gettext_noop("Opened"),
    "escalated": gettext_noop("Escalated"),
    "resolved": gettext_noop("Resolved"),
    "redo": gettext_noop("Redo"),
    "record": gettext_noop("Record an outcome"),
    "operator": gettext_noop("Operator"),
    "on-call": gettext_noop("On-call"),
    "approver": gettext_noop("Approver"),
    "read-only": gettext_noop("Read-only"),
    "administrator": gettext_noop("Administrator"),
}

_AUDIT_ACTIONS = {
    "look_up": gettext_noop("Asked for a lookup"),
    "pause": gettext_noop("Paused"),
    "resume": gettext_noop("Resumed"),
    "cancel": gettext_noop("Cancelled"),
    "note": gettext_noop("Wrote a note"),
    "assign": gettext_noop("Assigned"),
    "acknowledge": gettext_noop("Acknowledged"),
    "snooze": gettext_noop("Snoozed"),
    "wake": gettext_noop("Ended a snooze"),
    "close": gettext_noop("Closed a case"),
    "draft": gettext_noop("Drafted a proposal"),
    "propose": gettext_noop("Proposed"),
    "shrink": gettext_noop("Took stages out of a proposal"),
    "approve": gettext_noop("Approved"),
    "reject": gettext_noop("Rejected"),
    "revoke": gettext_noop("Revoked"),
    "stop": gettext_noop("Stopped a proposal"),
    "create_team": gettext_noop("Created a team"),
    "add_member": gettext_noop("Added a team member"),
    "remove_member": gettext_noop("Removed a team member"),
    "set_escalation": gettext_noop("Changed who cases escalate to"),
    "hand_over": gettext_noop("Handed over"),
    "set_roles": gettext_noop("Changed roles"),
    "set_tenants": gettext_noop("Changed tenant access"),
    "create_user": gettext_noop("Created a user"),
    "change_user": gettext_noop("Changed a user"),
    "set_password": gettext_noop("Set a password"),
    "unlock_user": gettext_noop("Unlocked a user"),
    "download": gettext_noop("Downloaded a list"),
    "create_token": gettext_noop("Created a token"),
    "revoke_token": gettext_noop("Revoked a token"),
    "used_token": gettext_noop("Acted through a token"),
    "statement.upload": gettext_noop("Uploaded a statement"),
    "statement.apply": gettext_noop("Applied a statement"),
    "statement.delete": gettext_noop("Deleted a statement"),
    "statement.mapping": gettext_noop("Mapped a statement's columns"),
    "activate": gettext_noop("Activated a user"),
    "deactivate": gettext_noop("Deactivated a user"),
}


def _said(table: dict[str, str], code: str) -> str:
    return _(table.get(code, code)) if code else ""


def _named(table: dict[str, str], code: str) -> str:
    return _said(table, code) if code in table else code.replace("_", " ").replace(".", ": ").capitalize()


def reason(code: str) -> str:
    return _(REASONS[code].title) if code in REASONS else reason_for(code).title


def label(code: str) -> str:
    return _named(_LABELS, code)


def audit_action(code: str) -> str:
    return _named(_AUDIT_ACTIONS, code)


def audit_actions() -> dict[str, str]:
    return {code: audit_action(code) for code in _AUDIT_ACTIONS}


def next_action(case: Case) -> str:
    return _said(dict(NextAction.choices), case.next_action)


def why(code: str) -> str:
    return _said(_WHY, code)


def refusal(code: str) -> Refusal:
    """An empty code is no refusal."""
    return Refusal(code, why(code))


def in_english(code: str) -> str:
    """For evidence, which is stored. `why` translates it again."""
    return _WHY.get(code, code)


def risk_reason(code: str) -> str:
    return _said(_RISKS, code)


def recording(outcome: str) -> str:
    return _said(_RECORDINGS, outcome)


def receipt(item: Item) -> str:
    if item.status == Item.Status.FAILED and item.why in REASONS:
        return _("Sent, and it needs a person again: %(reason)s.") % {"reason": reason(item.why)}
    return why(item.why) or label(item.status)


def wrong_state(proposal: Proposal) -> Refusal:
    """The refusal of an action that a proposal in this state does not take."""
    sentences = {
        "draft": _("It is a draft. Someone must submit it first."),
        "pending": _("It is waiting for approval."),
        "running": _("It has been approved, and is running."),
        "done": _("It has run to its end."),
        "void": _("The proposal is void. %(why)s") % {"why": why(proposal.ended_why)},
    }
    return Refusal(f"proposal_{proposal.state}", sentences.get(proposal.state) or why(proposal.ended_why))


def incident_title(incident: Incident) -> str:
    """The title names no tenant and no key, because alerts carry it outside."""
    of_a_provider = incident.cause.startswith("provider/")
    where = incident.provider if of_a_provider else incident.operation_name or incident.provider
    if not where or incident.reason == "no_worker":
        return reason(incident.reason)
    return _("%(reason)s: %(where)s") % {"reason": reason(incident.reason), "where": where}
