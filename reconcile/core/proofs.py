"""The risk of a redo. It is safe only by one of these proofs, and anything else may duplicate. Pure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reconcile.core.effects import ACCEPTED, DONE, RULED
from reconcile.core.facts import DOUBTFUL, AttemptResult, PossibleSend
from reconcile.core.situation import Situation
from reconcile.core.states import Risk

Condition = Callable[[Situation], bool]
Ground = dict[str, Any]  # `on` names a declaration, a ruling or the provider's word. The rest is its values.


class Proof(NamedTuple):
    name: str
    conditions: tuple[Condition, ...]


@dataclass(frozen=True)
class Assessment:
    risk: Risk
    why: str  # The proof's name, or a word for what stands in the way of one.
    grounds: list[Ground] = field(default_factory=list)

    @property
    def shows_no_effect(self) -> bool:
        """A redo that is safe as `deduplicated` may follow an effect, so it must be the same request."""
        return self.risk == Risk.SAFE and self.why != "deduplicated"


# What every proof needs.


def nothing_wrong_stands(stage: Situation) -> bool:
    return not stage.left_a_wrong_effect


def nothing_stands(stage: Situation) -> bool:
    return stage.is_mismatched or not stage.standing


def every_send_has_ended(stage: Situation) -> bool:
    return not stage.facts.unended


def nothing_was_sighted(stage: Situation) -> bool:
    return not stage.facts.sighted


def nothing_is_unread(stage: Situation) -> bool:
    return not stage.unread


def no_later_work(stage: Situation) -> bool:
    return not stage.later_work


def no_restore_is_unchecked(stage: Situation) -> bool:
    return not stage.unchecked_restore


def no_write_is_hidden(stage: Situation) -> bool:
    """Evidence speaks of one effect under the present key, so it cannot rule out any other write."""
    facts = stage.facts
    return not facts.late_since_ruling and (stage.policy.replaceable or not facts.several_writes)


def nothing_else_was_done(stage: Situation) -> bool:
    """A function that may have several effects can have had some, whatever the provider says of its own."""
    return stage.policy.one_effect or all(
        send.verdict == AttemptResult.NOT_SENT or stage.ruled_absent(send) for send in _all_sends(stage)
    )


COMMON: tuple[Condition, ...] = (
    nothing_wrong_stands,
    nothing_stands,
    every_send_has_ended,
    nothing_was_sighted,
    nothing_is_unread,
    no_later_work,
    no_restore_is_unchecked,
    no_write_is_hidden,
    nothing_else_was_done,
)
_WITHOUT: dict[Condition, str] = {
    nothing_wrong_stands: "mismatch",
    nothing_stands: "provider_has_it",
    every_send_has_ended: "still_running",
    nothing_was_sighted: "sighted",
    nothing_is_unread: "unread",
    no_later_work: "later_work",
    no_restore_is_unchecked: "restored",
    no_write_is_hidden: "several_writes",
    nothing_else_was_done: "other_effects",
}


# What each proof needs besides.


def is_mismatched(stage: Situation) -> bool:
    return stage.is_mismatched


def no_redo_was_forgotten(stage: Situation) -> bool:
    return not stage.restore_is_in_doubt


def none_could_have_acted(stage: Situation) -> bool:
    return not _possible_sends(stage) and not stage.failed_effects


def was_refused(stage: Situation) -> bool:
    return any(send.verdict == AttemptResult.REJECTED for send in stage.sends_under_key)


def provider_says_it_failed(stage: Situation) -> bool:
    return bool(stage.failed_effects) and not any(flags & RULED for flags in stage.failed_effects)


def person_says_it_failed(stage: Situation) -> bool:
    """A ruling proves nothing if the provider accepted the effect and has not reported it failed."""
    ruled = [flags for flags in stage.failed_effects if flags & RULED]
    return bool(ruled) and not any(flags & (ACCEPTED | DONE) for flags in ruled)


def failures_explain_every_send(stage: Situation) -> bool:
    """A restore may have forgotten a redo, which only a lookup under the next key can rule out."""
    can_see_forgotten_redo = stage.policy.has_lookup and stage.policy.lookup_lag is not None
    forgotten = stage.restore_is_in_doubt and not can_see_forgotten_redo
    return not stage.has_unexplained_send and not forgotten


def person_says_it_is_absent(stage: Situation) -> bool:
    return any(stage.ruled_absent(send) for send in _possible_sends(stage))


def every_send_is_ruled_out(stage: Situation) -> bool:
    return not stage.doubts and not stage.failed_effects


def window_is_open(stage: Situation) -> bool:
    """A fresh key has no window, and a redo that a restore forgot may have used one."""
    return stage.window_is_open and not earns_fresh_key(stage) and no_redo_was_forgotten(stage)


def no_error_is_open(stage: Situation) -> bool:
    return not any(stage.is_open_error(send) for send in stage.doubts)


PROOFS = [
    Proof("replaceable", (is_mismatched, no_redo_was_forgotten)),
    Proof("refused", (none_could_have_acted, was_refused)),
    Proof("not_sent", (none_could_have_acted,)),
    Proof("failed", (provider_says_it_failed, failures_explain_every_send)),
    Proof("ruled_failed", (person_says_it_failed, failures_explain_every_send)),
    Proof("ruled_absent", (every_send_is_ruled_out, person_says_it_is_absent)),
    Proof("proven_absent", (every_send_is_ruled_out,)),
    Proof("deduplicated", (window_is_open, no_error_is_open)),
]


def assess(stage: Situation) -> Assessment:
    if stage.policy.watched:  # A job can write in ways that are not seen, so no evidence is a proof.
        if stage.safe_to_repeat:
            return Assessment(Risk.SAFE, "safe_to_repeat", [{"on": "safe_to_repeat"}])
        return Assessment(Risk.MAY_DUPLICATE, "watched")
    named: list[Ground] = (
        [{"on": "later_work", "operations": list(stage.later_work)}] if stage.later_work else []
    )
    for condition in COMMON:
        if not condition(stage):
            return Assessment(Risk.MAY_DUPLICATE, _WITHOUT[condition], named)
    for proof in PROOFS:
        if all(condition(stage) for condition in proof.conditions):
            return Assessment(Risk.SAFE, proof.name, _grounds(stage, proof.name))
    if not no_error_is_open(stage):
        return Assessment(Risk.MAY_DUPLICATE, "error_open")
    return Assessment(Risk.MAY_DUPLICATE, "provider_has_it" if stage.was_reversed else "unproven")


def needs_a_last_lookup(stage: Situation) -> bool:
    """Whether the redo waits for a lookup that answers, because its proof may have gone out of date."""
    found = assess(stage)
    has_earlier_tries = stage.policy.lookup_lag is not None and stage.facts.effects.keys() - {stage.reference}
    return found.why in ("proven_absent", "failed") or (found.risk == Risk.SAFE and bool(has_earlier_tries))


def earns_fresh_key(stage: Situation) -> bool:
    """A redo keeps the old key, which stops a late request, unless that key would replay a failure."""
    if stage.is_mismatched or stage.facts.granted_amendments:
        return True
    if stage.standing or stage.has_unexplained_send:
        return False
    if stage.failed_effects:
        return True
    verdicts = {send.verdict for send in stage.facts.sends[stage.facts.key_start :]}
    remembers_keys = stage.policy.dedupes_for or stage.policy.replays_errors
    may_replay_an_error = remembers_keys and verdicts & {AttemptResult.REJECTED, AttemptResult.ERRORED}
    return bool(may_replay_an_error) and AttemptResult.LAPSED not in verdicts


def _all_sends(stage: Situation) -> list[PossibleSend]:
    facts = stage.facts
    return [send for send in (*facts.sends, facts.adopted, facts.restored) if send]


def _possible_sends(stage: Situation) -> list[PossibleSend]:
    return [
        send
        for send in stage.sends_under_key
        if send.verdict in DOUBTFUL or send.verdict == AttemptResult.EFFECT
    ]


def _grounds(stage: Situation, proof: str) -> list[Ground]:
    """Everything that would have to be false for this redo to make a second effect."""
    policy, facts = stage.policy, stage.facts
    # The sends under earlier keys were ruled out too, by evidence of the same kinds.
    sends = _all_sends(stage)
    unclear = [send for send in sends if send.verdict in DOUBTFUL]
    looked_for = [send for send in unclear if not stage.ruled_absent(send) and policy.lookup_lag is not None]
    if proof == "deduplicated":
        looked_for = [send for send in looked_for if not stage.is_doubted(send)]
    flags = [flags for reference in facts.effects for flags in facts.effects_under(reference).values()]
    provider_failed = any(not said & RULED for said in flags) and proof != "replaceable"
    refusals = {n for n, send in enumerate(facts.sends, 1) if send.verdict == AttemptResult.REJECTED}
    rests_on = {
        "effects_through_call": facts.unsent_by_declaration,
        "own_refusal": not refusals.isdisjoint(facts.stopped_here),
        "replaceable": policy.replaceable and bool(facts.mismatched or facts.several_writes),
        "one_effect": policy.hides_calls and policy.one_effect,
        "returned_retry": policy.hides_calls
        and any(send.verdict == AttemptResult.NOT_SENT for send in sends),
        "dedupes_for": policy.dedupes_for is not None
        and (proof == "deduplicated" or (len(sends) > 1 and bool(unclear))),
        "lookup_lag": bool(looked_for) and policy.has_lookup,
        "retention": bool(looked_for) and policy.retention is not None,
        "errors_end": any(send.verdict == AttemptResult.ERRORED for send in looked_for)
        and not policy.errors_stay_open,
        "failures_are_final": provider_failed and policy.failures_are_final,
        "provider_word": provider_failed or facts.turned_away or bool(refusals - set(facts.stopped_here)),
        "restore": facts.restored is not None and bool(facts.round or facts.effects),
        "ruling": bool(facts.ruled_absent_at or facts.ruled_failed or facts.rests_on_a_ruling)
        or any(said & RULED for said in flags),
    }
    seconds = {
        name: {"seconds": getattr(policy, name)} for name in ("dedupes_for", "lookup_lag", "retention")
    }
    return [{"on": name, **seconds.get(name, {})} for name, applies in rests_on.items() if applies]
