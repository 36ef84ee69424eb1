"""Putting a decision into the columns that workers query: a stage's step, lane, lease and times."""

from dataclasses import replace

from reconcile import conf
from reconcile.core.rules import Decision
from reconcile.core.states import HELD_LANES, REDOABLE, Concern, Lane, State, Step
from reconcile.db import clock
from reconcile.models import Stage

ACCOUNT_RECHECK = 60.0
LONGEST_RECHECK = 3600.0


def schedule(stage: Stage, decision: Decision, time: float) -> None:
    facts, definition, record = stage.facts, stage.definition, stage.operation
    provider = definition.provider if definition else None
    if decision.step and provider and provider.accounts:
        decision = _while_account_is_gone(stage, decision)
    elif decision.step and provider and provider.account != stage.account:  # No call may go to another.
        only_a_poll = decision.concern and not facts.grant and not facts.look_now
        concern = decision.concern if only_a_poll else Concern.ACCOUNT_CHANGED
        decision = Decision(decision.state, concern, due=0 if only_a_poll else time + ACCOUNT_RECHECK)
    stage.concern, stage.step, stage.due_at = decision.concern, decision.step, None
    stage.troubled = stage.troubled or bool(decision.concern)
    if stage.lane in HELD_LANES.values():
        stage.lane = record.lane
    if decision.step:
        due_at = clock.as_datetime(decision.due or time)
        # Work under way goes ahead of work that was started later.
        stage.due_at = due_at if decision.due else min(record.run_at or record.created_at, due_at)
        role = "redo" if decision.step == Step.SEND and (facts.grant or facts.round) else decision.step
        if definition:
            stage.lane = Lane.REMOTE if role in definition.remote else record.lane
    lease = facts.running.until + conf.options().lease_grace if facts.running else facts.looking_until
    stage.leased_until = clock.as_datetime(lease) if lease else None
    timeouts = _timeouts(stage, decision, time)
    stage.review_at = clock.as_datetime(min(timeouts)) if timeouts else None


def _while_account_is_gone(stage: Stage, decision: Decision) -> Decision:
    """Only a step can ask the host for the account, so one is still taken now and then."""
    facts = stage.facts
    if not facts.account_gone_at:
        return decision
    wait = min(max((facts.account_gone_at - facts.account_gone_since) / 2, ACCOUNT_RECHECK), LONGEST_RECHECK)
    due = decision.due if facts.look_now else max(decision.due, facts.account_gone_at + wait)
    return replace(decision, concern=decision.concern or Concern.ACCOUNT_CHANGED, due=due)


def _timeouts(stage: Stage, decision: Decision, time: float) -> list[float]:
    """When the stage must be decided again, though nothing has happened to it."""
    facts, expires_at = stage.facts, stage.expires_at
    times = [decision.due] if decision.due and not decision.step else []
    if facts.grant:
        times.append(facts.grant.expires)
    waits_for_its_end = stage.state in REDOABLE or stage.concern == Concern.NOT_UNDONE
    if facts.silent and waits_for_its_end and not facts.unwatched and facts.unended:
        silent_for = time - facts.sends[max(facts.unended) - 1].until
        times.append(time + min(max(silent_for / 4, 1), 3600))
    if expires_at and stage.state in (State.READY, State.WAITING):
        times.append(expires_at.timestamp())
    return times
