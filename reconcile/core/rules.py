"""The rules that give a stage its state, in order. The first that applies decides.

Each is a function, and its docstring is its sentence. It returns None where it does not apply.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from reconcile.core import watched
from reconcile.core.effects import DISPUTED, DONE
from reconcile.core.situation import Situation
from reconcile.core.states import Children, Concern, State, Step

# Children tell their parent when they end. Counting them again only guards against an older release.
COUNT_AGAIN_AFTER: dict[str, float] = {Children.OPEN: 6 * 3600, Children.UNREAD: 5}


@dataclass(frozen=True, slots=True)
class Decision:
    state: State
    concern: str = ""
    step: str = ""
    due: float = 0  # When to take the step. With no step, when to decide again.


def children_not_done(stage: Situation) -> Decision | None:
    """It has started children, and they are not all done. A child that needs a person has its own case."""
    children = stage.facts.children
    if children in ("", Children.DONE):
        return None
    if children in COUNT_AGAIN_AFTER:
        return Decision(State.ACCEPTED, due=stage.now + COUNT_AGAIN_AFTER[children])
    half_done = stage.others_stand and not stage.undoing
    return Decision(State.CANCELLED, Concern.HALF_DONE if half_done else "")


def mismatched(stage: Situation) -> Decision | None:
    """The provider has something under our reference that is not the right thing."""
    if not stage.is_mismatched:
        return None
    # A wrong thing that does no harm, such as a file, need not keep cancelled work open.
    is_at_rest = not (stage.left_a_wrong_effect or stage.standing or stage.facts.running)
    if stage.facts.cancelled and stage.policy.replaceable and is_at_rest:
        return cancelled(stage)
    return Decision(State.MISSING, Concern.MISMATCH)


def done(stage: Situation) -> Decision | None:
    """An effect is finished, and no report says that it failed."""
    if not any(flags & DONE for flags in stage.standing.values()):
        return None
    # A lookup that overruled a failure may have lagged behind it, so it is asked once more.
    delay = 0 if stage.is_disputed else stage.policy.lookup_lag or 0
    return _looking(State.DONE, _oddity(stage), stage.check_due(delay))


def disputed(stage: Situation) -> Decision | None:
    """An effect was reported both done and failed. A lookup begun after both settles it, or a person."""
    if not (stage.has_effect and stage.is_disputed):
        return None
    due = stage.check_due() or stage.check_due(stage.policy.lookup_lag or 0)
    if due is not None or stage.awaits_lookup:
        return _looking(State.UNKNOWN, "", due)
    return _looking(State.UNKNOWN, Concern.CONTRADICTION, stage.next_poll)


def accepted(stage: Situation) -> Decision | None:
    """The provider has it, and its result is not yet overdue."""
    if not stage.has_effect:
        return None
    if stage.lookup_before_overdue is not None or (stage.awaits_lookup and not stage.was_adopted_overdue):
        return _looking(State.ACCEPTED, _oddity(stage), stage.lookup_before_overdue)
    if not stage.policy.has_lookup and stage.now < stage.overdue_at:
        return Decision(State.ACCEPTED, _oddity(stage), due=stage.overdue_at)
    return None


def overdue(stage: Situation) -> Decision | None:
    """The provider has it, and should have finished by now."""
    if not stage.has_effect:
        return None
    return _looking(State.UNKNOWN, _oddity(stage) or Concern.OVERDUE, stage.next_poll)


def sending(stage: Situation) -> Decision | None:
    """A send's lease is running."""
    return Decision(State.SENDING) if stage.facts.running else None


def send_again(stage: Situation) -> Decision | None:
    """A send is in doubt and another can do no harm. Where there is a lookup, it is asked first."""
    if not (stage.is_in_doubt and stage.may_send and stage.unblocked):
        return None
    can_look_first = stage.policy.has_lookup and stage.policy.lookup_after and not stage.facts.lookups
    if stage.is_a_repeat and (can_look_first or stage.may_have_forgotten_a_redo):
        return None
    return Decision(State.UNKNOWN, step=Step.SEND, due=stage.facts.retry_at)


def look_up(stage: Situation) -> Decision | None:
    """A send is in doubt, and a lookup may still settle it."""
    if not stage.is_in_doubt:
        return None
    times = [due for due in (stage.next_lookup, stage.proving_lookup) if due is not None]
    return _looking(State.UNKNOWN, "", min(times, default=None)) if times or stage.awaits_lookup else None


def unknown(stage: Situation) -> Decision | None:
    """A send is in doubt, and only a person can take it further."""
    return _looking(State.UNKNOWN, Concern.UNKNOWN, stage.next_poll) if stage.is_in_doubt else None


def still_mismatched(stage: Situation) -> Decision | None:
    """A redo came to nothing, and the wrong thing that it was to follow is still there."""
    if not stage.left_a_wrong_effect or stage.may_send:
        return None
    return _looking(State.MISSING, Concern.MISMATCH, stage.check_due(stage.policy.lookup_lag or 0))


def refusal_unchecked(stage: Situation) -> Decision | None:
    """A request to move money was refused, which can mean "I have it already". It is looked up first."""
    applies = (
        stage.policy.moves_money and stage.facts.check_at and (stage.was_refused or stage.failed_effects)
    )
    if applies and (stage.check_due() is not None or stage.awaits_lookup):
        return _looking(State.UNKNOWN, "", stage.check_due())
    return None


def reversed_later(stage: Situation) -> Decision | None:
    """The provider had it, and it has since failed. Someone must hear of that, wanted or not."""
    if not stage.was_reversed:
        return None
    due = stage.check_due(stage.policy.lookup_lag or 0) if stage.was_refused else None
    return _looking(State.FAILED, Concern.REVERSED, due)


def cancelled(stage: Situation) -> Decision | None:
    """It is no longer wanted, and nothing stands or is in doubt. Work left half done needs a person."""
    if not stage.is_unwanted:
        return None
    half_done = stage.others_stand and not stage.called_off
    return Decision(State.CANCELLED, Concern.HALF_DONE if half_done else "")


def failed(stage: Situation) -> Decision | None:
    """The provider reports that it failed."""
    return _refusal(stage) if stage.failed_effects else None


def missing(stage: Situation) -> Decision | None:
    """It was in doubt, and is now known not to have happened."""
    return (
        Decision(State.MISSING, Concern.MISSING) if stage.had_unclear_send or stage.needs_a_proposal else None
    )


def refused(stage: Situation) -> Decision | None:
    """The provider refused the request."""
    return _refusal(stage) if stage.was_refused else None


def exhausted(stage: Situation) -> Decision | None:
    """It has used its attempts, and none had an effect."""
    applies = stage.is_out_of_attempts and (stage.unblocked or stage.sends)
    concern = Concern.CODE_ERROR if stage.facts.was_stopped_here(stage.reference) else Concern.EXHAUSTED
    return Decision(State.FAILED, concern) if applies else None


def waiting(stage: Situation) -> Decision | None:
    """An earlier stage is not done."""
    return None if stage.unblocked else Decision(State.WAITING)


def ready(stage: Situation) -> Decision:
    """Nothing stands in the way of a send."""
    return Decision(State.READY, step=Step.SEND, due=stage.facts.retry_at)


RULES: list[Callable[[Situation], Decision | None]] = [
    children_not_done,
    mismatched,
    done,
    disputed,
    accepted,
    overdue,
    sending,
    send_again,
    look_up,
    unknown,
    still_mismatched,
    refusal_unchecked,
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
    decision = next(decision for rule in RULES if (decision := rule(stage)))
    return _of_watched_job(stage, decision) if stage.policy.watched else decision


def _of_watched_job(stage: Situation, decision: Decision) -> Decision:
    if decision.state == State.UNKNOWN and watched.is_queued(stage):
        return Decision(State.ACCEPTED, due=stage.facts.queued_until)
    if decision.state in (State.DONE, State.UNKNOWN) and watched.may_have_run_twice(stage):
        return replace(decision, concern=Concern.POSSIBLY_TWICE)
    return replace(decision, concern=Concern.JOB_FAILED) if decision.state == State.FAILED else decision


def _looking(state: State, concern: str, due: float | None) -> Decision:
    return Decision(state, concern) if due is None else Decision(state, concern, Step.LOOKUP, due)


def _refusal(stage: Situation) -> Decision:
    """It is looked up once an effect behind it would be visible."""
    return _looking(State.FAILED, Concern.REJECTED, stage.check_due(stage.policy.lookup_lag or 0))


def _oddity(stage: Situation) -> str:
    """What a person must look at, although an effect stands."""
    if sum(not flags & DISPUTED for flags in stage.standing.values()) > 1 + stage.facts.risks:
        return Concern.DUPLICATE
    disagrees = stage.is_disputed or stage.was_not_found_after_all or stage.stands_with_earlier_input
    return Concern.CONTRADICTION if disagrees else ""
