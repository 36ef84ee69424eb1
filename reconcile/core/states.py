"""The vocabulary of states."""

from collections.abc import Iterable
from enum import StrEnum


class State(StrEnum):
    WAITING = "waiting"
    READY = "ready"
    SENDING = "sending"
    ACCEPTED = "accepted"
    UNKNOWN = "unknown"
    DONE = "done"
    MISSING = "missing"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Status(StrEnum):
    """An operation's status, derived from its stages."""

    PENDING = "pending"
    UNKNOWN = "unknown"
    INCOMPLETE = "incomplete"
    FAILED = "failed"
    CANCELLED = "cancelled"
    DONE = "done"
    UNDONE = "undone"  # It was abandoned, and nothing is left to undo.


class Children(StrEnum):
    """How the children that a stage started stand, taken together."""

    OPEN = "open"
    DONE = "done"
    STOPPED = "stopped"  # All have ended, and some will never be done. None has had an effect that stands.
    PARTIAL = "partial"  # The same, but some have.
    UNDONE = "undone"  # The parent was abandoned, and all are undone.
    UNREAD = "unread"  # They seem undone, but there is news of one that has not been read.


class Concern(StrEnum):
    """Why a stage needs a person. It becomes the reason of a case, as listed in `cases/reasons.py`."""

    UNKNOWN = "unknown"
    OVERDUE = "overdue"
    MISSING = "missing"
    MISMATCH = "mismatch"
    EXHAUSTED = "exhausted"
    CODE_ERROR = "code_error"
    REJECTED = "rejected"
    REVERSED = "reversed"
    DUPLICATE = "duplicate"
    CONTRADICTION = "contradiction"
    ACCOUNT_CHANGED = "account_changed"
    HOOK_FAILED = "hook_failed"
    NO_WORKER = "no_worker"
    STALLED = "stalled"
    HALF_DONE = "half_done"
    JOB_FAILED = "job_failed"
    POSSIBLY_TWICE = "possibly_twice"
    NOT_UNDONE = "not_undone"


class Source(StrEnum):
    """Where a piece of evidence came from."""

    REPLY = "reply"
    LOOKUP = "lookup"
    WEBHOOK = "webhook"
    STATEMENT = "statement"
    PERSON = "person"
    ENGINE = "engine"
    QUEUE = "queue"  # What was seen of a watched job.


class Step(StrEnum):
    SEND = "send"
    LOOKUP = "lookup"


class Risk(StrEnum):
    SAFE = "safe"
    MAY_DUPLICATE = "may_duplicate"


class Lane(StrEnum):
    INTERACTIVE = "interactive"
    BULK = "bulk"
    REMOTE = "remote"  # No worker drains it: another service claims the step over the API.


WORKER_LANES = (Lane.INTERACTIVE, Lane.BULK)
# Due work whose account may not be called now waits in one of these, where no search for work meets it.
HELD_LANES: dict[str, str] = {Lane.INTERACTIVE: "held", Lane.BULK: "held-bulk", Lane.REMOTE: "held-remote"}
REMOTE_LANES = (Lane.REMOTE, HELD_LANES[Lane.REMOTE])
SETTLED = frozenset({State.DONE, State.FAILED, State.CANCELLED})
SETTLED_STATUSES = frozenset({Status.DONE, Status.FAILED, Status.CANCELLED, Status.UNDONE})
REDOABLE = frozenset({State.MISSING, State.FAILED, State.UNKNOWN})
# These concerns are about our own set-up, not the effect, so their cases close once the set-up is mended.
OF_OUR_SET_UP = (Concern.NO_WORKER, Concern.STALLED, Concern.HOOK_FAILED, Concern.ACCOUNT_CHANGED)


def status_of(states: Iterable[str]) -> Status:
    found = set(states)
    if State.UNKNOWN in found:
        return Status.UNKNOWN
    if State.MISSING in found:
        return Status.INCOMPLETE
    if found & {State.READY, State.SENDING, State.ACCEPTED}:
        return Status.PENDING
    if State.FAILED in found:
        return Status.FAILED
    if State.WAITING in found:
        return Status.PENDING
    return Status.CANCELLED if State.CANCELLED in found else Status.DONE
