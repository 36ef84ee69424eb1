"""The rules that give a stage its state, in order. The first that applies decides.

Each is a function, and its docstring is its sentence. It returns None where it does not apply.
"""

from collections.abc import Callable
from dataclasses import dataclass

from reconcile.facts import DONE
from reconcile.situation import Situation
from reconcile.states import Concern, State, Step


@dataclass(frozen=True, slots=True)
class Decision:
    state: State
    concern: str = ""
    step: str = ""
    due: float = 0  # When to take the step. With no step, when to decide again.


def mismatched(stage: Situation) -> Decision | None:
    """The provider has something under our reference that is not the right thing."""
    return Decision(State.MISSING, Concern.MISMATCH) if stage.is_mismatched else None


def done(stage: Situation) -> Decision | None:
    """An effect is finished, and has not been reversed."""
    if any(flags & DONE for flags in stage.standing.values()):
        return Decision(State.DONE, _oddity(stage))
    return None


def accepted(stage: Situation) -> Decision | None:
    """The provider has it, and its result is not yet overdue."""
    if not stage.has_effect:
        return None
    if not stage.policy.has_lookup:
        return (
            Decision(State.ACCEPTED, _oddity(stage), due=stage.overdue_at)
            if stage.now < stage.overdue_at
            else None
        )
    if not stage.was_adopted_overdue and (stage.next_lookup is not None or stage.awaits_lookup):
        return Decision(State.ACCEPTED, _oddity(stage), Step.LOOKUP, stage.next_lookup or 0)
    return None


def overdue(stage: Situation) -> Decision | None:
    """The provider has it, and should have finished by now."""
    return Decision(State.UNKNOWN, _oddity(stage) or Concern.OVERDUE) if stage.has_effect else None


def sending(stage: Situation) -> Decision | None:
    """A send's lease is running."""
    return Decision(State.SENDING) if stage.facts.running else None


def send_again(stage: Situation) -> Decision | None:
    """A send is in doubt and another can do no harm. Where there is a lookup, it is asked first."""
    if not (stage.is_in_doubt and stage.may_send):
        return None
    if (
        stage.is_a_repeat
        and stage.policy.has_lookup
        and stage.policy.lookup_after
        and not stage.facts.lookups
    ):
        return None
    return (
        Decision(State.UNKNOWN, step=Step.SEND, due=stage.facts.retry_at)
        if stage.unblocked
        else Decision(State.UNKNOWN)
    )


def look_up(stage: Situation) -> Decision | None:
    """A send is in doubt, and a lookup may still settle it."""
    if not stage.is_in_doubt:
        return None
    times = [due for due in (stage.next_lookup, stage.proving_lookup) if due is not None]
    return (
        Decision(State.UNKNOWN, step=Step.LOOKUP, due=min(times, default=0))
        if times or stage.awaits_lookup
        else None
    )


def unknown(stage: Situation) -> Decision | None:
    """A send is in doubt, and only a person can take it further."""
    return Decision(State.UNKNOWN, Concern.UNKNOWN) if stage.is_in_doubt else None


def reversed_later(stage: Situation) -> Decision | None:
    """The provider had it, and it has since failed. Someone must hear of that, wanted or not."""
    return Decision(State.FAILED, Concern.REVERSED) if stage.was_reversed else None


def cancelled(stage: Situation) -> Decision | None:
    """It is no longer wanted, and nothing stands or is in doubt."""
    return Decision(State.CANCELLED) if stage.is_unwanted else None


def failed(stage: Situation) -> Decision | None:
    """The provider reports that it failed."""
    return Decision(State.FAILED, Concern.REJECTED) if stage.failed_effects else None


def missing(stage: Situation) -> Decision | None:
    """It was in doubt, and is now known not to have happened."""
    return Decision(State.MISSING, Concern.MISSING) if stage.had_unclear_send or stage.is_adopted else None


def refused(stage: Situation) -> Decision | None:
    """The provider refused the request."""
    return Decision(State.FAILED, Concern.REJECTED) if stage.was_refused else None


def exhausted(stage: Situation) -> Decision | None:
    """It has used its attempts, and none had an effect."""
    applies = stage.is_out_of_attempts and (stage.unblocked or stage.sends)
    return Decision(State.FAILED, Concern.EXHAUSTED) if applies else None


def waiting(stage: Situation) -> Decision | None:
    """An earlier stage is not done."""
    return None if stage.unblocked else Decision(State.WAITING)


def ready(stage: Situation) -> Decision:
    """Nothing stands in the way of a send."""
    return Decision(State.READY, step=Step.SEND, due=stage.facts.retry_at)


RULES: list[Callable[[Situation], Decision | None]] = [
    mismatched,
    done,
    accepted,
    overdue,
    sending,
    send_again,
    look_up,
    unknown,
    reversed_later,
    cancelled,
    failed,
    missing,
    refused,
    exhausted,
    waiting,
    ready,
]


def judge(stage: Situation) -> Decision:
    return next(decision for rule in RULES if (decision := rule(stage)))


def _oddity(stage: Situation) -> str:
    """What a person must look at, although an effect stands."""
    if len(stage.standing) > 1 + stage.facts.risks:
        return Concern.DUPLICATE
    return Concern.CONTRADICTION if stage.was_not_found_after_all else ""
