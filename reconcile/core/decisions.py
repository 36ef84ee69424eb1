"""From facts to a stage's state and its next step. Pure: no database, no clock."""

from dataclasses import replace

from reconcile.core import abandoned
from reconcile.core.facts import Grant
from reconcile.core.rules import Decision, judge
from reconcile.core.situation import Situation
from reconcile.core.states import REDOABLE, Step

# A redo is sent only this soon after the lookup that cleared it.
CHECK_IS_FRESH_FOR = 120.0


def decide(stage: Situation) -> Decision:
    """The rules give the state. A running lease, or what a person has asked for, changes the next step."""
    facts, decision = stage.facts, judge(stage)
    if stage.undoing:
        decision = abandoned.reconsider(stage, decision)
    if facts.running or facts.looking_until:
        return Decision(decision.state, decision.concern)
    if facts.look_now and stage.policy.has_lookup:
        return replace(decision, step=Step.LOOKUP, due=stage.now)
    if facts.grant and decision.state in REDOABLE and stage.unblocked:
        return _redo(stage, facts.grant, decision)
    return decision


def _redo(stage: Situation, grant: Grant, decision: Decision) -> Decision:
    if stage.policy.has_lookup and stage.now - grant.checked_at > CHECK_IS_FRESH_FOR:
        wait = stage.policy.backoff * 2**grant.failed_checks if grant.failed_checks else 0
        return replace(decision, step=Step.LOOKUP, due=max(grant.at, stage.facts.looked_at + wait))
    return replace(decision, step=Step.SEND, due=grant.at)
