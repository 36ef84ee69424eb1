"""A stage's facts and its provider's promises, and the questions that rules and proofs ask of them."""

from dataclasses import dataclass
from functools import cached_property

from reconcile.facts import ACCEPTED, DONE, DOUBTFUL, REVERSED, Facts, Send, Verdict


@dataclass(frozen=True, slots=True)
class Policy:
    """What the provider promises, and how patient to be with it."""

    dedupes_for: float | None = None
    lookup_lag: float | None = None
    retention: float | None = None
    settles_within: float | None = None
    errors_stay_open: bool = False
    failures_are_final: bool = False
    moves_money: bool = False
    deadline: float = 30
    attempts: int = 5
    backoff: float = 1
    max_backoff: float = 3600
    lookup_after: tuple[float, ...] = ()
    has_lookup: bool = False
    replaceable: bool = False


@dataclass
class Situation:
    """Its answers are cached, so make a new one after the facts change."""

    facts: Facts
    policy: Policy
    reference: str
    now: float
    unblocked: bool = True  # Every earlier stage is done.
    abandoned: bool = False  # An earlier stage was cancelled.
    capped: bool = False  # The operation has made all the calls that it may.

    # What the provider has.

    @property
    def is_mismatched(self) -> bool:
        return self.facts.is_mismatched(self.reference)

    @cached_property
    def standing(self) -> dict[str, int]:
        return self.facts.standing(self.reference)

    @property
    def has_effect(self) -> bool:
        """An effect stands, other than one that the present redo was approved in spite of."""
        facts = self.facts
        if not self.standing:
            return False
        all_waived = all(name in facts.waived and not flags & DONE for name, flags in self.standing.items())
        return not all_waived or self.any_send_was(Verdict.EFFECT)

    @property
    def failed_effects(self) -> list[int]:
        return [flags for flags in self.facts.effects_under(self.reference).values() if flags & REVERSED]

    @property
    def was_reversed(self) -> bool:
        return any(flags & (ACCEPTED | DONE) for flags in self.failed_effects)

    @property
    def was_not_found_after_all(self) -> bool:
        facts = self.facts
        return facts.absent_at > facts.ruled_done_at and self.lookup_covers(
            facts.present_at, facts.present_at
        )

    # What we have sent.

    @cached_property
    def sends(self) -> list[Send]:
        """Those of the present round."""
        return [send for send in self.facts.sends if send.round == self.facts.round]

    def any_send_was(self, *verdicts: str) -> bool:
        return any(send.verdict in verdicts for send in self.sends)

    @property
    def had_unclear_send(self) -> bool:
        return self.any_send_was(*DOUBTFUL)

    @property
    def was_refused(self) -> bool:
        return self.any_send_was(Verdict.REJECTED)

    @property
    def is_adopted(self) -> bool:
        return self.facts.adopted is not None and self.facts.round == 0

    @property
    def is_unwanted(self) -> bool:
        return self.facts.cancelled or self.abandoned

    @property
    def is_out_of_attempts(self) -> bool:
        return self.capped or sum(not send.free for send in self.sends) >= self.policy.attempts

    # What is in doubt.

    @property
    def sends_under_key(self) -> list[Send]:
        """Everything that may have reached the provider under the present key."""
        facts = self.facts
        inherited = [facts.adopted if not facts.key else None, facts.restored]
        return [*facts.sends[facts.key_start :], *(send for send in inherited if send)]

    @cached_property
    def doubts(self) -> list[Send]:
        """The sends whose effect nothing has ruled out."""
        return [
            send
            for send in self.sends_under_key
            if send.verdict == Verdict.EFFECT
            or (send.verdict in DOUBTFUL and not self.ruled_absent(send) and not self.found_absent(send))
        ]

    @property
    def has_unexplained_send(self) -> bool:
        """A round makes one effect at most, so each effect that failed accounts for one round."""
        return len({send.round for send in self.doubts}) > len(self.failed_effects)

    @property
    def is_a_repeat(self) -> bool:
        """Whether another send needs the key. An approved risk covers only the doubts that its approver saw."""
        facts = self.facts
        return self.had_unclear_send or any(
            not facts.risked or send.round == facts.round or send is facts.restored for send in self.doubts
        )

    @property
    def may_send(self) -> bool:
        stopped = self.is_unwanted or self.is_adopted or self.was_refused or self.is_out_of_attempts
        return not stopped and not self.failed_effects and (not self.is_a_repeat or self.window_is_open)

    @property
    def is_in_doubt(self) -> bool:
        return bool(self.standing) or self.has_unexplained_send or (self.had_unclear_send and self.may_send)

    def ruled_absent(self, send: Send) -> bool:
        inherited = send is self.facts.adopted or send is self.facts.restored
        return self.facts.ruled_absent_at >= (send.until if inherited else send.at)

    def found_absent(self, send: Send) -> bool:
        if send is self.facts.adopted and self.facts.unreferenced:
            return False
        return self.lookup_covers(send.at, send.until)

    def lookup_covers(self, earliest: float, latest: float) -> bool:
        """Whether the last "not found" would have seen an effect that was sent between those times."""
        absent_at, policy = self.facts.absent_at, self.policy
        if policy.lookup_lag is None or absent_at < latest + policy.lookup_lag:
            return False
        return policy.retention is None or absent_at - earliest <= policy.retention

    @property
    def window_is_open(self) -> bool:
        """Whether a request would still be known as a repeat, though it took as long to land as it may."""
        window, sends = self.policy.dedupes_for, self.sends_under_key
        if window is None or not sends or not all(send.keyed for send in sends):
            return False
        lands_by = self.now + self.policy.deadline + (self.policy.lookup_lag or 0)
        return lands_by < min(send.at for send in sends) + window

    # When to ask.

    @property
    def next_lookup(self) -> float | None:
        """By `lookup_after`. None once that has run out."""
        facts, waits = self.facts, self.policy.lookup_after
        if self.capped or not self.policy.has_lookup:
            return None
        inherited = facts.restored or facts.adopted
        if inherited and not facts.lookups and facts.ended_at <= inherited.until:
            return inherited.until
        if facts.lookups >= len(waits):
            return None
        return max(facts.looked_at, facts.ended_at or facts.present_at) + waits[facts.lookups]

    @property
    def proving_lookup(self) -> float | None:
        """A "not found" that came too early to count is asked again as soon as it would."""
        facts, lag = self.facts, self.policy.lookup_lag
        if lag is None or not self.doubts or not facts.absent_at or self.capped or not self.policy.has_lookup:
            return None
        provable_at = max(send.until for send in self.doubts) + lag
        return provable_at if facts.looked_at < provable_at else None

    @property
    def awaits_lookup(self) -> bool:
        """One that a person asked for is beside the schedule, so must not look like more of it."""
        facts = self.facts
        return bool(self.policy.has_lookup and facts.looking_until and not facts.look_now and not facts.grant)

    @property
    def overdue_at(self) -> float:
        facts = self.facts
        return (facts.sends[-1].at if facts.sends else facts.present_at) + sum(self.policy.lookup_after)

    @property
    def was_adopted_overdue(self) -> bool:
        adopted = self.facts.adopted
        if adopted is None or self.facts.sends or not adopted.at:
            return False
        return adopted.until - adopted.at > sum(self.policy.lookup_after)
