"""What abandoning adds to the rules, for a stage that is not itself an undo. Pure.

Earlier stages are undone on the strength of this one's state, with no person to check it. So "no effect"
needs all that a safe redo needs, and whatever falls short of that gets a case.
"""

from dataclasses import replace

from reconcile.core import proofs
from reconcile.core.rules import Decision
from reconcile.core.situation import Situation
from reconcile.core.states import Concern, State, Step


def reconsider(stage: Situation, decision: Decision) -> Decision:
    undoing = stage.undoing
    assert undoing is not None
    if stage.facts.children:
        return decision  # Each child is abandoned too, and answers for itself.
    if decision.concern == Concern.REVERSED and not undoing.was_sent:
        decision = Decision(State.CANCELLED)  # The provider has done what an undo would.
    if undoing.may_stay:
        return decision
    if decision.state == State.DONE and not decision.concern:
        can_be_undone = undoing.is_declared and has_one_effect(stage)
        return decision if can_be_undone else replace(decision, concern=Concern.NOT_UNDONE)
    if decision.state not in (State.CANCELLED, State.FAILED):
        return decision
    check = stage.check_due(stage.policy.lookup_lag or 0)
    if refusal_is_unconfirmed(stage) or last_lookup_failed(stage):
        due = stage.next_lookup if check is None else check
        if due is not None or stage.awaits_lookup:
            return _with_lookup(Decision(State.UNKNOWN), due)
        return _with_lookup(Decision(State.UNKNOWN, Concern.UNKNOWN), stage.next_poll)
    if not left_nothing(stage):
        decision = replace(decision, concern=Concern.NOT_UNDONE)
    return _with_lookup(decision, check)


def has_one_effect(stage: Situation) -> bool:
    """An undo takes back one effect, and a redo that may duplicate can have left another unseen."""
    may_be_more = stage.facts.a_redo_may_have_duplicated or stage.left_a_wrong_effect
    return len(stage.standing) == 1 and not may_be_more


def refusal_is_unconfirmed(stage: Situation) -> bool:
    """A refusal can mean "I have it already", so a lookup that answers, or a person, must bear it out."""
    facts = stage.facts
    if not (stage.was_refused and facts.check_at and stage.policy.has_lookup) or stage.failed_effects:
        return False
    visible_at = facts.check_at + (stage.policy.lookup_lag or 0)
    return facts.absent_at < visible_at and facts.ruled_absent_at < facts.check_at


def last_lookup_failed(stage: Situation) -> bool:
    """As for a redo, a proof that may have gone out of date needs a lookup that answers, or a ruling."""
    facts = stage.facts
    is_under_way = facts.last_lookup == "asked" and (facts.look_now or facts.looking_until)
    if not facts.last_lookup or is_under_way or facts.ruled_absent_at or facts.ruled_failed:
        return False
    return proofs.needs_a_last_lookup(stage)


def left_nothing(stage: Situation) -> bool:
    return all(condition(stage) for condition in proofs.COMMON)


def _with_lookup(decision: Decision, due: float | None) -> Decision:
    return decision if due is None else replace(decision, step=Step.LOOKUP, due=due)
