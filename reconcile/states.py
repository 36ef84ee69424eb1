"""The vocabulary of states, and the one table of allowed transitions."""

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


class Concern(StrEnum):
    """Why a stage needs a person. It becomes the reason of a case."""

    UNKNOWN = "unknown"
    OVERDUE = "overdue"
    MISSING = "missing"
    MISMATCH = "mismatch"
    EXHAUSTED = "exhausted"
    REJECTED = "rejected"
    REVERSED = "reversed"
    DUPLICATE = "duplicate"
    CONTRADICTION = "contradiction"
    ACCOUNT_CHANGED = "account_changed"
    HOOK_FAILED = "hook_failed"
    NO_WORKER = "no_worker"
    STALLED = "stalled"
    HALF_DONE = "half_done"


class Source(StrEnum):
    """Where a piece of evidence came from."""

    REPLY = "reply"
    LOOKUP = "lookup"
    WEBHOOK = "webhook"
    STATEMENT = "statement"
    PERSON = "person"
    ENGINE = "engine"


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
SETTLED = frozenset({State.DONE, State.FAILED, State.CANCELLED})
REDOABLE = frozenset({State.MISSING, State.FAILED, State.UNKNOWN})

_W, _R, _S, _A, _U, _D, _M, _F, _C = State

_EDGES: list[tuple[tuple[State, ...], State, str]] = [
    ((_W,), _R, "Every earlier stage is done."),
    ((_C,), _R, "A cancelled earlier stage turned out to be done."),
    ((_C,), _W, "A cancelled earlier stage turned out to be in doubt."),
    ((_C,), _F, "It had failed after all: it was reversed, or an earlier stage was not cancelled."),
    ((_R,), _W, "An earlier stage turned out not to be done."),
    ((_R,), _S, "The send marker was committed."),
    ((_U,), _S, "Sent again under a key that the provider still honours, or with approval."),
    ((_M, _F), _S, "An approved redo was sent."),
    ((_S, _U, _M), _R, "It is proven that nothing was sent, and attempts remain."),
    ((_S, _U, _M), _W, "It is proven that nothing was sent, and an earlier stage is not done."),
    ((_W, _R, _S, _U, _M, _F, _C), _A, "The provider has it."),
    ((_W, _R, _S, _A, _U, _M, _F, _C), _D, "Evidence shows that it happened."),
    ((_S,), _U, "The call ended without a definite outcome."),
    ((_A,), _U, "The final result is overdue, or another send is in doubt."),
    ((_W, _R, _M, _F, _C), _U, "It may have been sent without our knowing."),
    ((_D,), _U, "The effect was reversed while another send is in doubt."),
    ((_D,), _A, "The effect was reversed while the provider holds another."),
    ((_U, _S), _M, "The effect is not there, or is not the right one."),
    ((_W, _R, _A, _D, _F, _C), _M, "What the provider has is not the right thing."),
    ((_W, _R, _S, _U, _M), _F, "Refused or out of attempts, with no effect in doubt."),
    ((_A, _D), _F, "The provider reversed it."),
    ((_A, _D), _S, "The provider reversed it while a call is still running."),
    ((_A, _D), _R, "An earlier effect was reversed while a redo has attempts left."),
    ((_A, _D), _W, "An earlier effect was reversed while a redo waits for an earlier stage."),
    ((_W, _R, _S, _A, _U, _D, _M, _F), _C, "No longer wanted, with no effect standing or in doubt."),
]

TRANSITIONS: dict[tuple[State, State], str] = {
    (before, after): reason for befores, after, reason in _EDGES for before in befores
}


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
