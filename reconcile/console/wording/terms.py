"""The one word, and the shape, that the console shows for each of the engine's terms."""

from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

STATES = {
    "waiting": (pgettext_lazy("state", "Waiting"), "idle"),
    "ready": (pgettext_lazy("state", "Ready"), "busy"),
    "sending": (pgettext_lazy("state", "Sending"), "busy"),
    "accepted": (pgettext_lazy("state", "Accepted"), "busy"),
    "unknown": (pgettext_lazy("state", "Unknown"), "warn"),
    "done": (pgettext_lazy("state", "Done"), "good"),
    "missing": (pgettext_lazy("state", "Missing"), "gap"),
    "failed": (pgettext_lazy("state", "Failed"), "bad"),
    "cancelled": (pgettext_lazy("state", "Cancelled"), "off"),
    "pending": (pgettext_lazy("state", "Pending"), "busy"),
    "scheduled": (pgettext_lazy("state", "Scheduled"), "idle"),
    "undone": (pgettext_lazy("state", "Undone"), "off"),
    "incomplete": (pgettext_lazy("state", "Incomplete"), "gap"),
}

RISKS = {
    "safe": (pgettext_lazy("risk", "Safe"), "good"),
    "may_duplicate": (pgettext_lazy("risk", "May duplicate"), "warn"),
}

# Of proposals, their rows and alerts, whose words are in `cases.wording`.
SHAPES = {
    **dict.fromkeys(("running", "granted", "sent", "accepted", "sending"), "busy"),
    **dict.fromkeys(("done", "recorded", "delivered"), "good"),
    **dict.fromkeys(("rejected", "failed", "undelivered"), "bad"),
    **dict.fromkeys(("stopped", "revoked", "expired", "void", "dropped"), "off"),
    "pending": "warn",
}

SOURCES = {
    "reply": _("The reply"),
    "lookup": _("A lookup"),
    "webhook": _("A webhook"),
    "statement": _("A statement"),
    "person": _("A person"),
    "engine": _("Reconcile"),
}

EVIDENCE = {
    "done": _("%(source)s confirmed that it happened."),
    "accepted": _("%(source)s said that the provider has it."),
    "rejected": _("%(source)s said that it was refused or reversed."),
    "retry": _("%(source)s showed that this call did nothing."),
    "unknown": _("%(source)s gave no definite answer."),
    "absent": _("%(source)s did not find it."),
    "mismatch": _("%(source)s found something other than was expected."),
    "queued": _("It was put back on its queue."),
    "lapsed": _("We stopped waiting for the call’s outcome."),
    "adopted": _("It was taken over from other code, which may have done it."),
    "restored": _("The database was restored or copied."),
    "cancelled": _("%(source)s cancelled it."),
    "lookup_asked": _("%(source)s asked for a lookup."),
    "amended": _("It was given the corrected input."),
    "abandoned": _("%(source)s abandoned the work."),
    "redo_granted": _("A redo was allowed."),
    "redo_dropped": _("The allowed redo was dropped."),
    "ended": _("The attempt was seen to have ended."),
    "later_work": _("More work was started on the same subject."),
    "withdrawn": _("%(source)s withdrew earlier evidence."),
    "hook_failed": _("The application’s on_change function failed."),
}

# With no person named, it was the application, an expiry or a parent.
UNSIGNED = {"cancelled": _("It was cancelled."), "abandoned": _("The work was abandoned.")}

# Of a watched job's run.
RUN_EVIDENCE = {
    "done": _("The job ran to its end."),
    "failed": _("The job ended with an error."),
    "unknown": _("The job began, and was not seen to finish its work."),
}

# A watched job may have done part of its work, so these replace the sentences of the state and the concern.
JOB_MEANINGS = {
    "accepted": _("It was put back on its queue. Its result is not known yet."),
    "job_failed": _("The job failed. It may have done part of its work."),
    "cancelled": _("The job is no longer wanted. It may have done part of its work."),
    "possibly_twice": _("Its queue ran it again after a run that may have had an effect."),
}

STATE_MEANINGS = {
    "waiting": _("Not started."),
    "ready": _("It has not happened, and nothing is in doubt."),
    "sending": _("A call is under way."),
    "accepted": _("The provider has it. Its final result is not known yet."),
    "unknown": _("We do not know whether it happened."),
    "done": _("It happened."),
    "missing": _("It has not happened."),
    "failed": _("It did not happen."),
    "cancelled": _("It is no longer wanted, and no effect of it stands."),
}

# Who refused, where it was not the provider.
REFUSED_HERE = _("Our own code refused it, so it did not happen.")
REFUSED_UNSENT = _("Our own code refused it. No write to the provider was seen.")

# These replace the state's sentence, because the concern is more exact.
CONCERN_MEANINGS = {
    "overdue": _("The provider accepted it. We do not know whether it was completed."),
    "mismatch": _("Something is there, but it is not the right thing."),
    "exhausted": _("It was allowed no more attempts. It did not happen."),
    "code_error": _("An error in our own code stopped it. It did not happen."),
    "rejected": _("It was refused, so it did not happen."),
    "reversed": _("The provider took it, then reversed it."),
    "half_done": _("It was cancelled, although part of the work has had an effect."),
    "not_undone": _("The work was abandoned, and some of this may still stand."),
    "duplicate": _("The provider has it more than once."),
    "contradiction": _("The evidence disagrees about whether it happened."),
}

# For a stage that has started children, in place of its state's sentence.
CHILDREN_MEANINGS = {
    "open": _("Its children have started, and are not all done."),
    "unread": _("Its children seem undone, but news of one has not been read yet."),
    "done": _("Every child is done."),
    "stopped": _("Some of its children will never be done. No effect of theirs stands."),
    "partial": _("Some of its children are not done, and some have had an effect."),
    "undone": _("Every child is undone."),
}
CHILDREN_NOT_UNDONE = _("Its children are not all undone.")
