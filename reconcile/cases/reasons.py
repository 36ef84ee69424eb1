"""Every reason for which a case opens, and what it asks a person to do next.

A new reason gets a line in `REASONS`. If the engine finds it in a stage, its code is also a `Concern`
(`core/states.py`) that a rule in `core/rules.py` gives or `StageBatch.flag` sets. Any other is a `Finding`.
"""

from datetime import timedelta
from typing import NamedTuple

from django.db.models import TextChoices
from django.utils.translation import gettext_noop as _

from reconcile import conf
from reconcile.core.states import Concern

OUTAGE, KEY_REFUSED = "outage", "key_refused"  # The reasons of an incident about an open breaker.
CALLS_HELD = "calls_held"  # The reason of the one case that a restore's hold has.
CALM_FACTOR = 6  # How many times `DEADLINE` a calm case has: a day, by default.


class NextAction(TextChoices):
    """`Case.next_action` stores the value, and `wording.next_action` translates the label."""

    WAIT = "wait", _("Nothing for now. It is back with the engine.")
    LOOK_UP = (
        "look_up",
        _("Look it up again. If that settles nothing, ask the provider and record the outcome."),
    )
    ASK_PROVIDER = "ask_provider", _("Check at the provider or in its statement, and record the outcome.")
    REDO = "redo", _("Propose a redo of what did not happen.")
    COMPARE = (
        "mismatch",
        _("Compare what was expected with what was found. Then propose a redo, or record the outcome."),
    )
    FIX_ERROR = "exhausted", _("Fix the cause of the last error. Then propose a redo, or cancel the work.")
    FIX_AND_REDO = "fix_and_redo", _("Fix the cause of the last error. Then propose a redo.")
    READ_REFUSAL = "rejected", _("Read why the provider refused it. Then propose a redo, or cancel the work.")
    READ_OWN_REFUSAL = (
        "own_refusal",
        _("Read why our own code refused it. Then propose a redo, or close the case."),
    )
    READ_RULING = "ruled_failed", _("A person recorded that it failed. Propose a redo, or close the case.")
    TRACE_REVERSAL = "reversed", _("Find out why it was reversed. Then propose a redo, or close the case.")
    NO_REDO = (
        "no_redo",
        _(
            "The work has expired, or was cancelled or erased, so it cannot be redone. "
            "Put right what is needed in another way, then close the case."
        ),
    )
    ABANDONED = (
        "abandoned",
        _(
            "The work was abandoned, so this cannot be redone. "
            "Put right what is needed in another way, then close the case."
        ),
    )
    UNDO_DUPLICATE = "duplicate", _("Undo the extra effect at the provider, then close the case.")
    CHECK_EVIDENCE = "contradiction", _("Check at the provider which is true, and record the outcome.")
    RESTORE_ACCOUNT = (
        "account_changed",
        _("Put back the provider account that this work began under, or cancel the work."),
    )
    KEEP_ACCOUNT = "keep_account", _("Put back the provider account that this work began under.")
    FIX_ON_CHANGE = "hook_failed", _("Fix the stage's on_change function. It is called again by itself.")
    START_WORKER = "no_worker", _("Start a worker that knows this operation and version.")
    UNBLOCK = "stalled", _("Put right the cause in the last error. The work then goes on by itself.")
    FINISH_OR_UNDO = (
        "half_done",
        _("Only part of the work has had its effect. Finish or undo it by hand, then close the case."),
    )
    FIX_JOB = (
        "job_failed",
        _("Read the traceback and fix the cause. Then propose a redo, or cancel the work."),
    )
    CHECK_TWICE = (
        "possibly_twice",
        _("Check what each attempt did, and undo anything that was done twice. Then close the case."),
    )
    UNDO_BY_HAND = (
        "not_undone",
        _(
            "If it has an undo, first check what that has done or will do. "
            "No undo of an earlier stage is sent while it may stand. If it has been reversed, record that it "
            "failed. Otherwise put right what is needed by hand, then close the case."
        ),
    )
    CHECK_REMAINS = (
        "check_remains",
        _("Check what its attempts left behind. Put right what is needed by hand, then close the case."),
    )
    MEND_ACCOUNT = (
        "mend_account",
        _("Mend the account's credentials or address. Its work waits, and then goes on by itself."),
    )
    AWAIT_ACCOUNT = (
        "await_account",
        _("Wait, or have the provider raise the account's limit. Its work goes on by itself."),
    )
    CONFIRM_RESTORE = (
        "confirm_restore",
        _("Find out what happened to the database, and confirm it. Reconcile sends no work until then."),
    )
    INVESTIGATE = "investigate", _("Find the cause, put it right, and close the case with a note.")


REFUSALS = (NextAction.READ_REFUSAL, NextAction.READ_OWN_REFUSAL, NextAction.READ_RULING)
# Their sentences offer a redo, so `NO_REDO` takes their place once it is too late for one.
OFFER_A_REDO = (
    *(NextAction.REDO, NextAction.COMPARE, NextAction.FIX_ERROR, NextAction.FIX_AND_REDO),
    *(*REFUSALS, NextAction.TRACE_REVERSAL, NextAction.FIX_JOB),
)


class CaseReason(NamedTuple):
    title: str
    next_action: NextAction = NextAction.INVESTIGATE
    from_outage: bool = False  # An outage leaves such cases behind, so they share the provider's incident.
    calm: bool = False  # Nothing happened and nothing is in doubt, so nobody need be woken.


REASONS: dict[str, CaseReason] = {
    Concern.UNKNOWN: CaseReason(_("Outcome unknown"), NextAction.LOOK_UP, from_outage=True),
    Concern.OVERDUE: CaseReason(_("Accepted, but no final result"), NextAction.LOOK_UP, from_outage=True),
    Concern.MISSING: CaseReason(_("Did not happen"), NextAction.REDO, from_outage=True),
    Concern.MISMATCH: CaseReason(_("Not what was expected"), NextAction.COMPARE),
    Concern.EXHAUSTED: CaseReason(_("Out of attempts"), NextAction.FIX_ERROR, from_outage=True),
    Concern.REJECTED: CaseReason(_("Refused or failed"), NextAction.READ_REFUSAL, calm=True),
    Concern.CODE_ERROR: CaseReason(_("Error in our own code"), NextAction.FIX_ERROR, calm=True),
    Concern.REVERSED: CaseReason(_("Reversed by the provider"), NextAction.TRACE_REVERSAL),
    Concern.DUPLICATE: CaseReason(_("Happened more than once"), NextAction.UNDO_DUPLICATE),
    Concern.CONTRADICTION: CaseReason(_("Evidence disagrees"), NextAction.CHECK_EVIDENCE),
    Concern.ACCOUNT_CHANGED: CaseReason(_("The provider's account changed"), NextAction.RESTORE_ACCOUNT),
    Concern.HOOK_FAILED: CaseReason(_("Our own records were not updated"), NextAction.FIX_ON_CHANGE),
    Concern.NO_WORKER: CaseReason(_("No worker knows this work"), NextAction.START_WORKER),
    Concern.STALLED: CaseReason(_("Due, but not moving"), NextAction.UNBLOCK),
    Concern.HALF_DONE: CaseReason(_("Left half done"), NextAction.FINISH_OR_UNDO),
    Concern.JOB_FAILED: CaseReason(_("The job failed"), NextAction.FIX_JOB),
    Concern.POSSIBLY_TWICE: CaseReason(_("Possibly done twice"), NextAction.CHECK_TWICE),
    Concern.NOT_UNDONE: CaseReason(_("May not be fully undone"), NextAction.UNDO_BY_HAND),
    OUTAGE: CaseReason(_("Provider outage"), from_outage=True),
    KEY_REFUSED: CaseReason(
        _("The provider refused our credentials"), NextAction.MEND_ACCOUNT, from_outage=True
    ),
    # Findings about one account. The fourth is KEY_REFUSED.
    "account_failing": CaseReason(
        _("An account's calls keep failing"), NextAction.MEND_ACCOUNT, from_outage=True
    ),
    "account_throttled": CaseReason(_("An account is throttled"), NextAction.AWAIT_ACCOUNT, from_outage=True),
    "account_unusable": CaseReason(
        _("A tenant has no usable account"), NextAction.MEND_ACCOUNT, from_outage=True
    ),
    CALLS_HELD: CaseReason(_("All calls are held"), NextAction.CONFIRM_RESTORE),
    # Findings of webhooks.
    "disputed": CaseReason(_("Disputed by the payer")),
    "returned": CaseReason(_("Returned by the bank")),
    "unclear_news": CaseReason(_("Unclear news about finished work")),
    # Findings of statements.
    "only_at_provider": CaseReason(_("Only at the provider")),
    "only_here": CaseReason(_("Not in the provider's statement")),
    "twice_at_provider": CaseReason(_("Twice at the provider")),
    "differs": CaseReason(_("The statement differs")),
    "statement_waits": CaseReason(_("A fetched statement needs a person")),
    "withdrawn": CaseReason(_("Rested on withdrawn evidence")),
}


def time_for(code: str) -> timedelta:
    """From a case's opening to its escalation."""
    options = conf.cases()
    is_stretched = reason_for(code).calm and code not in options.deadlines
    return options.time_for(code) * (CALM_FACTOR if is_stretched else 1)


def severity_of(code: str, escalated: bool) -> str:
    """In PagerDuty's words."""
    levels = ("warning", "error") if reason_for(code).calm else ("error", "critical")
    return levels[escalated]


def reason_for(code: str) -> CaseReason:
    """A host's webhook reader may give a code of its own, which then serves as the title."""
    return REASONS.get(code) or CaseReason(code.replace("_", " ").replace(".", ": ").capitalize())
