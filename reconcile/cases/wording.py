"""The sentence for each stored code, in the viewer's language. An unknown code stands for itself."""

from collections.abc import Iterable, Sequence

from django.db.models import Q
from django.utils.translation import gettext
from django.utils.translation import gettext_noop as _

from reconcile.access.refusals import Refusal
from reconcile.cases.reasons import KEY_REFUSED, OUTAGE, REASONS, NextAction, reason_for
from reconcile.core.definitions.accounts import is_unknown
from reconcile.core.states import Concern
from reconcile.db import clock
from reconcile.engine import undos
from reconcile.models.cases import Case, Incident
from reconcile.models.proposals import Item, Proposal

CASES_LEFT = _("Any case that it had was closed, or moved to another incident when its cause changed.")

_WHY = {
    "nothing": _("Nothing is selected."),
    "unreadable": _("This release does not know the stage."),
    "not_redoable": _("Only a stage that is missing, failed or unknown can be redone."),
    "is_done": _("The stage is done."),
    "is_failed": _("The stage is already on record as failed or cancelled."),
    "is_present": _("There is evidence that the provider had it, and absence never overrides that."),
    "mismatch_stays": _(
        "A mismatch is on record, and a ruling with an id does not clear it. "
        "If nothing stands at the provider, give no id."
    ),
    "no_amount": _("The stage declares no amount."),
    "seen_missing": _(
        "Its lookup shows that it has not happened, and a ruling cannot overrule that. Look it up again, "
        "or redo it."
    ),
    "needs_provider_id": _(
        "Its lookup shows that it has not happened, and a ruling cannot overrule that. Look it up again, "
        "or redo it. If it was made by hand at the provider, give the provider's id."
    ),
    "not_in_doubt": _("The stage is not on record as in doubt."),
    "not_started": _("The stage is on record as still to be sent."),
    "settling": _("The engine is still settling it by itself."),
    "erased": _("Its content was erased."),
    "cancelled": _("The work was cancelled."),
    "expired": _("The work has expired."),
    "in_flight": _("A send has begun, and has not reported its result."),
    "already_granted": _("An approved redo is waiting to be sent."),
    "no_message": _("Its arguments could not be kept, so it cannot be run again from here."),
    "queue_retries": _("Its queue is going to retry it."),
    "no_lookup": _("This stage has no lookup."),
    "never_sent": _("No send is on record, so it cannot be looked up."),
    "under_way": _("A lookup has been asked for or begun already."),
    "in_proposal": _("The stage is in an open proposal already."),
    "in_expired_proposal": _("Its proposal has expired. The next sweep frees the stage."),
    "redo_not_ended": _("Its last redo has not ended yet."),
    "blocked": _("It waits for an earlier stage that is not done and is not being redone."),
    "gone": _("The stage no longer exists."),
    "changed": _("New evidence arrived after it was proposed."),
    "stage_changed": _("The stage changed after it was proposed."),
    "found": _("It turned out to be done or accepted already, so nothing was sent."),
    "later_work": _("More work on the same subject was started after it was proposed."),
    "unsettled": _(
        "That would not settle the stage, because other evidence stands. "
        "If the provider has several effects, give the id of the one that you mean."
    ),
    "sibling_changed": _("Another stage in the proposal changed."),
    "riskier": _("It was proposed as safe, and now may duplicate."),
    "all_left_out": _("Every stage was left out. The receipt says why."),
    "edited": _("The proposal was edited after it was submitted."),
    "removed": _("A person took it out of the proposal."),
    "superseded": _("Another draft or proposal took its place."),
    "draft_outdated": _("Its stages changed, and none was left in the draft."),
    "case_closed": _("The case was closed."),
    "lapsed": _("The proposal has expired."),
    "stopped": _("The proposal is no longer running."),
    "stop_by_person": _("A person stopped the proposal."),
    "reject_by_person": _("An approver rejected the proposal."),
    "revoke_by_person": _("The proposal was revoked."),
    "first_batch_failed": _("It stopped itself, because a stage of the first batch went wrong."),
    "trouble": _("It stopped itself, because at least one stage went wrong."),
    "proposer_lost_access": _("The proposer no longer has the right to propose this."),
    "approver_lost_access": _("Its approvals no longer meet the policy."),
    "rights_unchecked": _("The rights of its proposer and approvers could not be checked."),
    "not_amendable": _("This operation declares no field that may be corrected."),
    "nothing_to_amend": _("No stage is left that could safely run with other input."),
    "no_difference": _("Nothing differs from the present input."),
    "may_stand": _("Nothing proves that it has had no effect."),
    "amended": _(
        "The input has been corrected since it was sent. Use “Correct the input” to run it with that."
    ),
    "will_have_it": _("It was given the corrected input."),
    "all_or_none": _("A correction covers all of its stages or none."),
    "abandoned": _("The work was abandoned."),
    "no_undo": _("This operation declares no undo."),
    "too_late": _("It has had an effect that cannot be undone, so nothing before that would be."),
    "has_children": _("Its state follows its children, so act on those."),
    "unknown_action": _("This release does not know that action."),
}

_RISKS = {
    "no_effect": _("No attempt left an effect that stands."),  # Stored by format 1.
    "not_sent": _("Nothing sent under its present reference could have had an effect."),
    "refused": _("It was refused, and no attempt is in doubt."),
    "failed": _("The provider reports that it failed, and no attempt is in doubt."),
    "ruled_failed": _("A person recorded that it failed."),
    "still_running": _("An earlier attempt has not been seen to end, and may still make its request."),
    "sighted": _("The provider has spoken of it, in words that settle nothing."),
    "unread": _("The provider has sent news of it that has not been read yet."),
    "later_work": _("Later work on the same subject may have done the same thing."),
    "restored": _("A restore may have forgotten a redo of it. Look it up first, if you can."),
    "several_writes": _("An earlier attempt made a write that no evidence rules out."),
    "other_effects": _("The function has run, and may have done things that no lookup or reply shows."),
    "error_open": _("The provider answered with an error, and may still carry that request out."),
    "proven_absent": _(
        "A complete lookup, begun after every attempt had ended, found nothing. "
        "It is looked up once more before it is sent."
    ),
    "ruled_absent": _("A person recorded that it did not happen."),
    "deduplicated": _("The provider still honours its key, so a repeat has no second effect."),
    "replaceable": _("What is there is wrong, and the redo replaces it."),
    "mismatch": _("The provider has something other than was expected, and a redo does not undo that."),
    "provider_has_it": _("The provider has accepted it already. It may have happened, or still may."),
    "unproven": _("Nothing proves that it did not happen, or that a repeat would be recognised."),
    "watched": _("The task is not declared safe to repeat, and it may have done things that were not seen."),
    "safe_to_repeat": _("The task is declared safe to repeat."),
    "by_hand": _("It rests on a person's evidence alone."),
}

_RECORDINGS = {
    "done": _("Nothing is sent for it. It will count as having happened."),
    "absent": _("It will count as never having happened. A redo may then be safe, or follow by itself."),
    "failed": _("Unless another attempt is in doubt, it will count as failed, and a redo may be safe."),
}

_LABELS = {
    "waiting": _("Waiting"),
    "ready": _("Ready"),
    "sending": _("Sending"),
    "accepted": _("Accepted"),
    "unknown": _("Unknown"),
    "done": _("Done"),
    "missing": _("Missing"),
    "failed": _("Failed"),
    "cancelled": _("Cancelled"),
    "absent": _("Absent"),
    "draft": _("Draft"),
    "running": _("Running"),
    "pending": _("Waiting for approval"),
    "stopped": _("Stopped"),
    "rejected": _("Rejected"),
    "revoked": _("Revoked"),
    "expired": _("Expired"),
    "void": _("Void"),
    "granted": _("Cleared to send"),
    "sent": _("Attempted"),  # An attempt may end before any request leaves.
    "recorded": _("Recorded"),
    "dropped": _("Left out"),  # A restore may have forgotten its send.
    "cleared": _("Cleared"),
    "accepted_unknown": _("Accepted as unknown"),
    "reviewed": _("Reviewed"),
    "safe": _("Safe"),
    "may_duplicate": _("May duplicate"),
    "delivered": _("Sent"),  # A server took it, and nothing says that it arrived.
    "undelivered": _("Undelivered"),
    "opened": _("Opened"),
    "escalated": _("Escalated"),
    "resolved": _("Resolved"),
    "redo": _("Redo"),
    "record": _("Record an outcome"),
    "amend": _("Correct the input"),
    "withdraw_ruling": _("Withdraw a recorded outcome"),
    "statement": _("Apply a statement"),
    "withdraw_statement": _("Withdraw a statement"),
    "abandon": _("Abandon and undo"),
    "confirm_restore": _("Confirm a restore or a move"),
    "operator": _("Operator"),
    "on-call": _("On-call"),
    "approver": _("Approver"),
    "read-only": _("Read-only"),
    "administrator": _("Administrator"),
}

_NEXT_ACTIONS = dict(NextAction.choices)
_RELEASED = {
    "wait": _("Nothing for now. The engine is working on it."),
    NextAction.REDO: _("Propose a redo of this stage alone."),
    NextAction.FIX_AND_REDO: _NEXT_ACTIONS[NextAction.FIX_ERROR],
    NextAction.KEEP_ACCOUNT: _NEXT_ACTIONS[NextAction.RESTORE_ACCOUNT],
}

_AUDIT_ACTIONS = {
    "look_up": _("Asked for a lookup"),
    "pause": _("Paused"),
    "resume": _("Resumed"),
    "cancel": _("Cancelled"),
    "note": _("Wrote a note"),
    "assign": _("Assigned"),
    "acknowledge": _("Acknowledged"),
    "snooze": _("Snoozed"),
    "wake": _("Ended a snooze"),
    "close": _("Closed a case"),
    "draft": _("Drafted a proposal"),
    "propose": _("Proposed"),
    "shrink": _("Took stages out of a proposal"),
    "approve": _("Approved"),
    "reject": _("Rejected"),
    "revoke": _("Revoked"),
    "stop": _("Stopped a proposal"),
    "create_team": _("Created a team"),
    "rename_team": _("Renamed a team"),
    "remove_team": _("Removed a team"),
    "set_rotation": _("Set a rotation"),
    "end_rotation": _("Ended a rotation"),
    "add_override": _("Added an override"),
    "remove_override": _("Removed an override"),
    "add_member": _("Added a team member"),
    "remove_member": _("Removed a team member"),
    "set_escalation": _("Changed who cases escalate to"),
    "hand_over": _("Handed over"),
    "set_roles": _("Changed roles"),
    "set_tenants": _("Changed tenant access"),
    "create_user": _("Created a user"),
    "change_user": _("Changed a user"),
    "set_password": _("Set a password"),
    "sign_in": _("Signed in"),
    "sign_out": _("Signed out"),
    "locked_out": _("Was locked out after too many tries to sign in"),
    "unlock_user": _("Unlocked a user"),
    "reveal": _("Revealed a masked field"),
    "download": _("Downloaded a list"),
    "create_token": _("Created a token"),
    "revoke_token": _("Revoked a token"),
    "used_token": _("Acted through a token"),
    "statement.upload": _("Uploaded a statement"),
    "statement.apply": _("Began to apply a statement"),
    "statement.withdraw": _("Began to withdraw a statement"),
    "statement.forget": _("Deleted a saved mapping"),
    "withdraw_ruling": _("Withdrew a recorded outcome"),
    "statement.delete": _("Deleted a statement"),
    "statement.mapping": _("Set how a statement is read"),
    "activate": _("Activated a user"),
    "deactivate": _("Deactivated a user"),
}


def _said(table: dict[str, str], code: str) -> str:
    return gettext(table.get(code, code)) if code else ""


def _named(table: dict[str, str], code: str) -> str:
    return _said(table, code) if code in table else code.replace("_", " ").replace(".", ": ").capitalize()


def reason(code: str) -> str:
    return gettext(REASONS[code].title) if code in REASONS else reason_for(code).title


def label(code: str) -> str:
    return _named(_LABELS, code)


def audit_action(code: str) -> str:
    return _named(_AUDIT_ACTIONS, code)


def audit_actions() -> dict[str, str]:
    return {code: audit_action(code) for code in _AUDIT_ACTIONS}


def next_action(case: Case) -> str:
    if case.next_action == NextAction.READ_REFUSAL and case.stage_id and not case.provider:
        return gettext(NextAction.READ_OWN_REFUSAL.label)
    return _said(_NEXT_ACTIONS, case.next_action)


def next_action_for_programs(case: Case) -> str:
    """The commands and the API give no code for it, so their callers may compare the released sentence."""
    return _said(_RELEASED, case.next_action) if case.next_action in _RELEASED else next_action(case)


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


def ends_undoing(outcome: str, item: Item) -> bool:
    """Whether a ruling makes a stage stand that abandoned work has no undo for."""
    found = item.stage.definition if item.stage and item.operation.abandoned_at else None
    return bool(
        outcome == "done" and found and found.must_be_undone and not (found.undo_stage or found.undoes)
    )


def recording(outcome: str, items: Sequence[Item]) -> str:
    if items and all(ends_undoing(outcome, item) for item in items):
        return gettext(
            "It will count as having happened. It has no undo, so no more earlier stages are undone."
        )
    if items and all(ends_the_work(outcome, item) for item in items):
        return gettext(
            "It is no longer wanted. Unless another attempt is in doubt, it will count as not done."
        )
    if outcome == "done" and items and all(map(_stays_though_abandoned, items)):
        return gettext(
            "It will count as having happened. No undo is sent for it, because a mismatch is on record."
        )
    forward = [item for item in items if not (item.stage and item.stage.is_undo)]
    if outcome == "done" and any(item.operation.abandoned_at for item in forward):
        return gettext("It will count as having happened. The work is abandoned, so an undo may be sent.")
    # No ruling makes a watched job's redo safe.
    if outcome != "done" and items and all(item.operation.is_watched for item in items):
        return gettext("Unless another attempt is in doubt, the job will count as not done.")
    return _said(_RECORDINGS, outcome)


def _stays_though_abandoned(item: Item) -> bool:
    return bool(item.stage and item.operation.abandoned_at and undos.was_done_wrongly(item.stage))


def ends_the_work(outcome: str, item: Item) -> bool:
    """Whether a ruling says that a stage which is no longer wanted had no effect."""
    if not (stage := item.stage) or outcome not in ("absent", "failed"):
        return False
    is_abandoned = item.operation.abandoned_at and not stage.facts.undoes
    return bool(
        stage.facts.cancelled or is_abandoned or (stage.provider and item.operation.has_expired(clock.now()))
    )


def item_status(code: str) -> str:
    """A redo that ended in doubt, or in a second effect, is stored as failed although it may have worked."""
    return gettext("Went wrong") if code == Item.Status.FAILED else label(code)


def receipt(item: Item) -> str:
    if item.status == Item.Status.FAILED and item.why in REASONS:
        return gettext("It was attempted, and needed a person again: %s.") % reason(item.why)
    return why(item.why) or label(item.status)


def wrong_state(proposal: Proposal) -> Refusal:
    """The refusal of an action that a proposal in this state does not take."""
    sentences = {
        "draft": gettext("It is a draft. Someone must submit it first."),
        "pending": why("lapsed")
        if proposal.has_lapsed(clock.now())
        else gettext("It is waiting for approval."),
        "running": gettext("It is running already."),
        "done": gettext("It has gone ahead already."),
        "void": gettext("The proposal is void. %(why)s") % {"why": why(proposal.ended_why)},
    }
    return Refusal(f"proposal_{proposal.state}", sentences.get(proposal.state) or why(proposal.ended_why))


def read_reasons(incidents: Iterable[Incident | None]) -> None:
    """One query for a list's titles. The stages of a provider share an incident whatever their reasons."""
    mixed = [each for each in incidents if each and _may_mix_reasons(each)]
    still_open = Q(incident__in={each.id for each in mixed if not each.resolved_at}, closed_at=None)
    cases = Case.objects.filter(still_open | Q(incident__in={each.id for each in mixed if each.resolved_at}))
    found = list(cases.order_by().values_list("incident_id", "reason", "provider").distinct())
    for each in mixed:
        # Other stages of the same operations are in it too, and their trouble is not this provider's.
        own = {code for pk, code, provider in found if (pk, provider) == (each.id, each.provider)}
        each.case_reasons = sorted(own)


def _may_mix_reasons(incident: Incident) -> bool:
    if incident.cause.startswith("provider/") and incident.reason in (OUTAGE, KEY_REFUSED):
        return not (incident.breaker_open or incident.resolved_at)  # Only its cases keep it open.
    return incident.reason in list(Concern) and incident.cause.startswith(("provider/", "account/"))


def reasons_of(incident: Incident) -> list[str]:
    if incident.case_reasons is None:
        read_reasons([incident])
    return incident.case_reasons or [incident.reason]


def incident_title(incident: Incident, reasons: Sequence[str] = ()) -> str:
    """It names no tenant and no key, because alerts carry it outside. A message gives its own `reasons`."""
    of_a_provider = incident.cause.startswith(("provider/", "account/"))
    where = incident.provider if of_a_provider else incident.operation_name or incident.provider
    if incident.account and not is_unknown(incident.account):
        where = gettext("%(provider)s, account %(account)s") % {
            "provider": where,
            "account": incident.account,
        }
    if not of_a_provider and incident.operation_name and incident.provider:
        where = f"{where} ({incident.provider})"
    if not where or incident.reason == "no_worker":
        return reason(incident.reason)
    first, *others = reasons or reasons_of(incident)
    what = gettext("Several reasons") if others else reason(first)
    return gettext("%(reason)s: %(where)s") % {"reason": what, "where": where}
