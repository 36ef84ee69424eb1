"""Which change of state each cause can make. The rules choose the state, and this table checks them."""

from collections.abc import Iterable
from enum import StrEnum
from itertools import product

from reconcile.core.states import State


class Cause(StrEnum):
    MARKER = "marker"
    EVIDENCE = "evidence"  # A reply, a lookup, a webhook or a statement.
    RULING = "ruling"
    TIME = "time"  # It may go with any other cause.
    CANCEL = "cancel"
    EARLIER_STAGE = "earlier_stage"
    CHILDREN = "children"
    TAKEOVER = "takeover"  # Work was adopted, or the database was restored.
    WITHDRAWAL = "withdrawal"


def _moves(befores: str, afters: str) -> set[tuple[State, State]]:
    return set(product(map(State, befores.split()), map(State, afters.split())))


_UNSENT = "waiting ready"
_NO_EFFECT = "missing failed cancelled"

TRANSITIONS: dict[Cause, set[tuple[State, State]]] = {
    # A first send, a repeat under a key that is still honoured, or an approved redo.
    Cause.MARKER: _moves("ready unknown missing failed", "sending"),
    Cause.EVIDENCE: (
        # The provider's word counts in any state, and may take back its earlier word.
        _moves(" ".join(State), f"accepted done unknown {_NO_EFFECT}")
        # Nothing was sent after all, or an earlier effect failed while a redo has attempts left.
        | _moves("sending unknown missing accepted done", _UNSENT)
        # An earlier effect failed while a call is still running.
        | _moves("accepted done unknown", "sending")
    ),
    Cause.RULING: (
        _moves(f"accepted unknown {_NO_EFFECT}", "done")
        # It never happened, or it failed.
        | _moves("unknown", f"{_UNSENT} {_NO_EFFECT}")
        | _moves("accepted done missing", "failed cancelled")
        # It happened, with another amount.
        | _moves("accepted done failed cancelled", "missing")
        # One of several effects failed.
        | _moves("done", "accepted unknown")
    ),
    Cause.TIME: (
        # A lease ran out. It had no effect if the stage is local, or if its failure was reported.
        _moves("sending", f"unknown {_UNSENT} {_NO_EFFECT}")
        # A result became overdue, or a key's window closed on work that is known to be absent.
        | _moves("accepted", "unknown")
        | _moves("unknown", _NO_EFFECT)
        # An earlier attempt was seen to end after the ruling that had ruled it out.
        | _moves(_UNSENT, "unknown")
        # The operation ran out of calls.
        | _moves("ready", "failed missing")
        # A deploy changed what the provider promises, or brought a worker that knows the stage.
        | _moves("unknown", "accepted")
        | _moves(_NO_EFFECT, "unknown")
        | _moves(_UNSENT, _UNSENT)
    ),
    Cause.CANCEL: _moves(f"{_UNSENT} missing failed", "cancelled") | _moves("waiting", "missing"),
    Cause.EARLIER_STAGE: (
        # A cancelled earlier stage turned out not to be, or the operation has no calls left.
        _moves("cancelled", f"{_UNSENT} missing failed")
        | _moves("waiting", "failed")
        | _moves("failed", "waiting")
    ),
    # Children end, and one that had ended may be put in doubt or redone.
    Cause.CHILDREN: _moves("accepted done cancelled", "accepted done cancelled"),
    Cause.TAKEOVER: _moves(f"{_UNSENT} {_NO_EFFECT}", "unknown"),
    # It goes back to wherever the rest of its evidence puts it.
    Cause.WITHDRAWAL: set(product(State, State)),
}


def allows(causes: Iterable[Cause], before: str, after: str) -> bool:
    return any((before, after) in TRANSITIONS[cause] for cause in causes)
