"""An outcome that a person records. It takes effect, or is refused with the reason."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from reconcile.core.rules import judge
from reconcile.core.states import Concern, Source, State
from reconcile.engine.situations import situation_of
from reconcile.models import Stage
from reconcile.outcomes import Absent, Done, Outcome, Rejected


def outcome_of(params: dict[str, Any], reason: str = "") -> Outcome:
    provider_ref = params.get("provider_ref") or None
    outcomes: dict[str, Outcome] = {
        "done": Done(provider_ref=provider_ref, amount=params.get("amount")),
        "absent": Absent(),
        "failed": Rejected(reason, provider_ref=provider_ref),
    }
    return outcomes[params["outcome"]]


def obstacle(stage: Stage, siblings: dict[str, Stage], params: dict[str, Any], time: float) -> str:
    """Without an outcome in `params`, only what stands in the way of them all. Makes no query."""
    facts, outcome = stage.facts, params.get("outcome", "")
    present = bool(facts.standing(stage.reference)) or facts.is_mismatched(stage.reference)
    is_settled = stage.state == State.DONE and stage.concern != Concern.CONTRADICTION
    is_denied = outcome == "done" and _is_seen_to_be_missing(stage, params)
    obstacles = {
        "unreadable": stage.definition is None,
        "erased": stage.operation.erased_at is not None,
        "has_children": bool(facts.children),
        "in_flight": facts.running is not None,
        "already_granted": facts.grant is not None,
        "not_started": stage.state in (State.WAITING, State.READY),
        "no_amount": "amount" in params and stage.amount is None,
        "is_done": outcome == "done" and is_settled and not _found_other_money(stage, params),
        "needs_provider_id": is_denied and bool(stage.provider) and stage.concern != Concern.MISMATCH,
        "seen_missing": is_denied,
        "is_present": outcome == "absent" and present,
        "not_in_doubt": outcome == "absent" and stage.state != State.UNKNOWN,
        "is_failed": outcome == "failed" and stage.state in (State.FAILED, State.CANCELLED),
    }
    if code := next((code for code, applies in obstacles.items() if applies), ""):
        return code
    if not outcome or _takes_effect(stage, siblings, params, time):
        return ""
    return "mismatch_stays" if leaves_a_mismatch(stage, params) else "unsettled"


def leaves_a_mismatch(stage: Stage, params: dict[str, Any]) -> bool:
    """What was wrong is not kept by its id, and may be more than the one effect that a ruling names."""
    names_a_failure = params.get("outcome") == "failed" and params.get("provider_ref")
    return bool(names_a_failure) and stage.reference in stage.facts.mismatched


def _found_other_money(stage: Stage, params: dict[str, Any]) -> bool:
    return params.get("amount", stage.amount) != stage.amount


def _is_seen_to_be_missing(stage: Stage, params: dict[str, Any]) -> bool:
    """Whether its own lookup says otherwise. That cannot speak for an effect made under another reference."""
    if stage.state != State.MISSING or not (stage.definition and stage.definition.policy.has_lookup):
        return False
    if stage.concern == Concern.MISMATCH:
        return stage.definition.replaceable  # A wrong payment may have to be accepted. A wrong file need not.
    return bool(stage.facts.absent_at) and not (stage.provider and params.get("provider_ref"))


def _takes_effect(stage: Stage, siblings: dict[str, Stage], params: dict[str, Any], time: float) -> bool:
    """Tried on a copy of the facts."""
    if _found_other_money(stage, params):
        return True
    before = situation_of(stage, siblings, time)
    after = replace(before, facts=deepcopy(stage.facts), is_settling=False)
    after.facts.learn(outcome_of(params), Source.PERSON, stage.reference, time)
    state = judge(after).state
    if params["outcome"] == "done":
        return state == State.DONE
    if params["outcome"] == "absent":
        return not after.doubts
    return state in (State.FAILED, State.CANCELLED) or len(after.standing) < len(before.standing)
