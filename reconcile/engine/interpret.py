"""What a step's result means. The worker, `run` and the HTTP API all ask `interpret`, which is pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from reconcile.core.definitions import Provider
from reconcile.core.reasons import _
from reconcile.core.states import Step
from reconcile.engine import judging, own_code
from reconcile.engine.results import asked_wait
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.outcomes import Absent, KeyRefused, Mismatch, Outcome, Rejected, Retry, Unknown
from reconcile.providers.http.exchanges import Exchange


@dataclass
class Observed:
    """What was seen of one step, before anything is made of it."""

    said: list[Outcome]  # What its function returned, or what its exception means.
    said_of_others: dict[str, list[Outcome]] = field(default_factory=dict)  # By `other_references`.
    raised: BaseException | None = None
    is_bug: bool = False  # Of that exception, or of the next.
    raised_before: BaseException | None = None  # By `still_wanted`, so the function never began.
    exchanges: Sequence[Exchange] = ()
    noticed: Sequence[Exchange] = ()  # The requests of other clients. See `worker/noticing.py`.
    ran: bool = True  # Its function began.
    took_ms: int | None = None
    held_back: bool = False  # Our own limits stopped it.
    unwanted: bool = False
    late: bool = False  # It was reported too late to say how the provider is now.
    repeated: bool = False  # The step was reported before, so its requests have been counted.


def interpret(claimed: ClaimedStep, seen: Observed) -> StepResult:
    result = StepResult(claimed, unwanted=seen.unwanted, free=seen.held_back or seen.unwanted)
    said, exchanges = seen.said[0], seen.exchanges
    result.raised, result.is_bug = seen.raised_before if seen.raised is None else seen.raised, seen.is_bug
    key_refused = isinstance(said, KeyRefused)
    if claimed.step == Step.SEND:
        judged, definition = said, claimed.definition
        if definition.hides_calls and seen.raised is not None:
            judged = judging.judge_error(said, seen.raised, exchanges, definition.one_effect)
        elif unsent := _before_any_write(claimed, seen):
            judged, result.unsent_by_declaration = unsent, True
        judged = judging.judge_send(judged, seen.raised, exchanges)
        if seen.raised is not None or not definition.hides_calls:
            judged = judging.judge_noticed(judged, seen.raised, exchanges, seen.noticed)
        writes = judging.with_noticed(exchanges, seen.noticed)
        result.several_writes = judging.has_several_writes(exchanges) or judging.has_several_writes(writes)
        if definition.hides_calls:
            writes = judging.writes_of_function(exchanges, seen.noticed)
            judged = judging.judge_function(judged, seen.raised, writes)
            result.several_writes |= len(writes) > 1 and any(write.may_have_effect for write in writes)
        result.outcomes = [(claimed.call.reference, judged)]
        result.stopped_here = (result.unsent_by_declaration and seen.is_bug) or own_code.is_own_refusal(
            judged, seen.raised, [*exchanges, *seen.noticed]
        )
        result.several_tries = (
            sum(made.is_write and made.left and made.status not in (401, 407) for made in exchanges) > 1
        )
        result.sighted = isinstance(judged, Unknown) and judging.a_write_succeeded(writes)
        answered = any(exchange.is_write and exchange.status for exchange in [*exchanges, *seen.noticed])
        result.turned_away = isinstance(judged, Retry) and answered
        result.keys = {exchange.key for exchange in exchanges if exchange.key is not None}
    else:
        result.outcomes = _lookup_outcomes(claimed, seen)
    if request_id := next((reply.request_id for reply in reversed(exchanges) if reply.status), ""):
        result.outcomes = [
            (reference, replace(outcome, request_id=outcome.request_id or request_id))
            for reference, outcome in result.outcomes
        ]
    provider, outcome = claimed.definition.provider, result.outcomes[0][1]
    if not seen.ran or provider is None:
        return result

    if any(isinstance(found, Retry | Unknown) for _, found in result.outcomes):
        key_refused = key_refused or judging.key_was_refused(exchanges)
    waits_for_key = key_refused and (claimed.step == Step.LOOKUP or isinstance(outcome, KeyRefused))
    throttled = claimed.step == Step.SEND and isinstance(outcome, Retry) and outcome.throttled
    result.free = result.free or waits_for_key or (throttled and provider.throttling_is_free)
    if not seen.repeated and not waits_for_key:  # Or waiting for the key would use up `max_calls`.
        result.requests = max(sum(not exchange.stopped for exchange in exchanges), 1)
    if not seen.late and not seen.repeated:
        result.took_ms, result.key_refused = seen.took_ms, key_refused
        result.healthy = None if key_refused else _health(claimed, seen)
        if result.stopped_here and not any(made.asked for made in exchanges):
            result.healthy = None  # It says nothing of the provider.
        failures = [exchange.failure for exchange in exchanges if exchange.failure]
        result.hold = max(_hold(provider, heard) for heard in [said, *failures])
    return result


def _before_any_write(claimed: ClaimedStep, seen: Observed) -> Retry | None:
    provider = claimed.definition.provider
    if seen.raised is None or provider is None or not provider.effects_through_call:
        return None
    return own_code.before_any_write(seen.said[0], seen.raised, seen.is_bug, [*seen.exchanges, *seen.noticed])


def _lookup_outcomes(claimed: ClaimedStep, seen: Observed) -> list[tuple[str, Outcome]]:
    reference = claimed.call.reference
    if seen.raised is not None:
        meaning = seen.said[0]
        why = getattr(meaning, "reason", "") or type(seen.raised).__name__
        reason = _("The lookup failed: %(reason)s", reason=why)
        return [(reference, Unknown(reason, request_id=meaning.request_id))]
    judge = partial(judging.judge_lookup, exchanges=seen.exchanges, noticed=seen.noticed)
    found = [(reference, judge(said)) for said in seen.said]
    if claimed.next_reference:
        unasked = Unknown(_("The service did not say what is under next_reference."))
        there = [judge(said) for said in seen.said_of_others.get(claimed.next_reference, [unasked])]
        # A wrong result that is there to be replaced must not spoil the key of its replacement.
        skipped = Absent | Mismatch if claimed.definition.replaceable else Absent
        found += [(claimed.next_reference, outcome) for outcome in there if not isinstance(outcome, skipped)]
        if all(isinstance(outcome, Rejected) for outcome in there):
            found.append(
                (reference, Unknown(_("A forgotten redo failed, and another may have followed it.")))
            )
    for earlier in claimed.failed_references:
        there = [judge(said) for said in seen.said_of_others[earlier]]
        found += [(earlier, outcome) for outcome in there if not isinstance(outcome, Absent | Rejected)]
    if any(isinstance(outcome, Unknown | Retry) for _, outcome in found):
        return [(under, outcome) for under, outcome in found if not isinstance(outcome, Absent)]
    return found


def _health(claimed: ClaimedStep, seen: Observed) -> bool | None:
    """Whether the provider is well: by its replies where we saw them, and otherwise by the outcome."""
    if visible := [made for made in seen.exchanges if not (made.by_sdk or made.stopped or made.outlived)]:
        last_write = [exchange for exchange in visible if exchange.is_write][-1:]
        if any(not last.answered or (last.status or 0) >= 500 for last in [*last_write, visible[-1]]):
            return False
        return None if visible[-1].status == 429 else True
    said = seen.said[0]
    if seen.exchanges and (seen.exchanges[-1].stopped or seen.exchanges[-1].outlived):
        return None
    if isinstance(said, Retry):
        return None if said.throttled or said.after is not None else False
    if isinstance(said, Unknown):
        # A lookup that ran and could not tell is no sign of an outage.
        return False if claimed.step == Step.SEND or seen.raised is not None else None
    return True


def _hold(provider: Provider, outcome: Outcome) -> float:
    """How long every call to the provider is to wait."""
    asked = asked_wait(outcome)
    if isinstance(outcome, Retry) and outcome.throttled:
        asked = min(provider.backoff, 1) if asked is None else asked
    elif not isinstance(outcome, Unknown):
        return 0
    return min(asked or 0, provider.max_retry_after)
