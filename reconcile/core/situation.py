"""A stage's facts and its provider's promises, and the questions that rules and proofs ask of them."""

from dataclasses import dataclass
from functools import cached_property

from reconcile.core.effects import ACCEPTED, DISPUTED, DONE, REVERSED, RULED
from reconcile.core.facts import DOUBTFUL, AttemptResult, Facts, PossibleSend

FASTEST_POLL, SLOWEST_POLL = 1.0, 6 * 3600.0
LONGEST_STALL = 600.0  # How much of a key's window is left for a send that is still running.
MOST_LAPSES = 3  # A lookup that kills its process is not run for ever.


@dataclass(frozen=True, slots=True)
class Policy:
    """What the provider promises, and how patient to be with it."""

    dedupes_for: float | None = None
    replays_errors: bool = False  # The provider remembers keys, though the stage may not rely on that.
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
    watched: bool = False  # It is a job of the host's own queue.
    hides_calls: bool = False  # This and the next are as in `StageDefinition`.
    one_effect: bool = True


@dataclass(frozen=True, slots=True)
class Undoing:
    """How a stage of an abandoned operation is to be undone."""

    is_declared: bool
    may_stay: bool
    was_sent: bool


@dataclass
class Situation:
    """Its answers are cached, so make a new one after the facts change."""

    facts: Facts
    policy: Policy
    reference: str
    now: float
    unblocked: bool = True  # Every earlier stage is done.
    called_off: bool = False  # An earlier stage was cancelled, or the operation was abandoned.
    undoing: Undoing | None = None  # Only where the operation was abandoned, and this is not an undo.
    capped: bool = False  # The operation has made all the calls that it may.
    has_spare_calls: bool = True  # Polling must leave enough of them for the other stages.
    is_settling: bool = False  # The stage was accepted or unknown before this decision, with no concern.
    others_stand: bool = False  # Another stage has had an effect that the user would notice.
    unread: bool = False  # Evidence about it is stored, and has not been read. Only proofs ask.
    later_work: tuple[int, ...] = ()  # Operations on its subject that may replace it. Only proofs ask.
    unchecked_restore: bool = False  # A restore may have forgotten a send, and the facts do not say so yet.
    safe_to_repeat: bool = False  # The host has declared so of this watched task.

    # What the provider has.

    @property
    def is_mismatched(self) -> bool:
        return self.facts.is_mismatched(self.reference)

    @property
    def left_a_wrong_effect(self) -> bool:
        """Neither a redo nor a ruling of "done" takes it away. Only a ruling that it failed does."""
        # After a redo that may duplicate, a right effect may stand beside the wrong one.
        is_harmless = self.policy.replaceable and not self.facts.risks
        return not is_harmless and bool(self.facts.mismatched)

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
        return not all_waived or self.any_send_was(AttemptResult.EFFECT)

    @property
    def is_disputed(self) -> bool:
        return any(flags & DISPUTED for flags in self.standing.values())

    @property
    def failed_effects(self) -> list[int]:
        return [flags for flags in self.facts.effects_under(self.reference).values() if flags & REVERSED]

    @property
    def was_reversed(self) -> bool:
        return any(flags & (ACCEPTED | DONE) for flags in self.failed_effects)

    @property
    def was_not_found_after_all(self) -> bool:
        facts = self.facts
        is_news = facts.absent_at > facts.ruled_done_at
        return is_news and self.lookup_covers(facts.absent_at, facts.present_at, facts.present_at)

    @property
    def stands_with_earlier_input(self) -> bool:
        return any(
            name.startswith(f"{under} ") for under in self.facts.earlier_input for name in self.standing
        )

    # What we have sent.

    @cached_property
    def sends(self) -> list[PossibleSend]:
        """Those of the present round."""
        return [send for send in self.facts.sends if send.round == self.facts.round]

    def any_send_was(self, *verdicts: str) -> bool:
        return any(send.verdict in verdicts for send in self.sends)

    @property
    def had_unclear_send(self) -> bool:
        return self.any_send_was(*DOUBTFUL)

    @property
    def was_refused(self) -> bool:
        return self.any_send_was(AttemptResult.REJECTED)

    @property
    def needs_a_proposal(self) -> bool:
        """Adopted or replaced work is sent only when a person decides so."""
        return self.facts.round < max(self.facts.adopted is not None, self.facts.rounds_replaced)

    @property
    def is_unwanted(self) -> bool:
        return self.facts.cancelled or self.called_off

    @property
    def is_out_of_attempts(self) -> bool:
        used_all = sum(not send.free for send in self.sends) >= self.policy.attempts
        return used_all or self.capped or self.facts.round < self.facts.rounds_failed

    # What is in doubt.

    @property
    def sends_under_key(self) -> list[PossibleSend]:
        """Everything that may have reached the provider under the present key."""
        facts = self.facts
        inherited = [facts.adopted if not facts.key_generation else None, facts.restored]
        return [*facts.sends[facts.key_start :], *(send for send in inherited if send)]

    @cached_property
    def doubts(self) -> list[PossibleSend]:
        """The sends whose effect nothing has ruled out."""
        return [
            send
            for send in self.sends_under_key
            if send.verdict == AttemptResult.EFFECT
            or self.was_sighted_though_turned_away(send)
            or (send.verdict in DOUBTFUL and not self.ruled_absent(send) and not self.found_absent(send))
        ]

    def was_sighted_though_turned_away(self, send: PossibleSend) -> bool:
        facts = self.facts
        was_turned_away = facts.turned_away and send.verdict == AttemptResult.NOT_SENT
        return was_turned_away and facts.sighted and facts.sighted_at >= send.at

    @property
    def has_unexplained_send(self) -> bool:
        """Each effect that failed accounts for one round, if it cannot be the failure of some other try."""
        facts = self.facts
        if facts.late_since_ruling or (facts.restored_since_ruling and self.restore_is_in_doubt):
            return True
        failures = self.failed_effects
        if self.had_several_tries and not all(map(self.is_identified, self.doubts)):
            failures = [flags for flags in failures if flags & RULED]
        return len({send.round for send in self.doubts}) > len(failures)

    @property
    def had_several_tries(self) -> bool:
        """Before an adoption or a restore, any number of tries may have been made under this reference."""
        facts, sends = self.facts, self.sends_under_key
        is_inherited = any(send is facts.adopted or send is facts.restored for send in sends)
        return len(sends) > 1 or is_inherited or facts.unnamed_try

    def is_identified(self, send: PossibleSend) -> bool:
        """Whether a reply or a lookup has shown which effect, if any, this send made."""
        facts = self.facts
        if self.can_be_looked_for(send) and self.lookup_covers(facts.only_failures_at, send.at, send.until):
            return True
        if facts.unnamed_try or send is facts.restored or self.is_open_error(send):
            return False
        # An accepted resend speaks for its whole round. A declined one may have been declined as a repeat.
        speakers = (
            [other for other in self.doubts if other.round == send.round] if self.was_reversed else [send]
        )
        return any(speaker.verdict == AttemptResult.EFFECT for speaker in speakers)

    def is_doubted(self, send: PossibleSend | None) -> bool:
        return any(send is doubt for doubt in self.doubts)

    @property
    def restore_is_in_doubt(self) -> bool:
        """A restore may have forgotten a send, and nothing has ruled that out."""
        return self.is_doubted(self.facts.restored)

    @property
    def is_a_repeat(self) -> bool:
        """Whether another send is safe only under the key. An approval covers only the doubts it saw."""
        facts = self.facts
        return self.had_unclear_send or any(
            not facts.risked or send.round == facts.round or send is facts.restored for send in self.doubts
        )

    @property
    def may_send(self) -> bool:
        stopped = self.is_unwanted or self.needs_a_proposal or self.was_refused or self.is_out_of_attempts
        has_news = self.failed_effects or self.has_new_wrong_effect
        return not stopped and not has_news and (not self.is_a_repeat or self.window_is_open)

    @property
    def has_new_wrong_effect(self) -> bool:
        """It was found after this round began, so nobody approved the round in spite of it."""
        began = self.sends[0].at if self.sends else 0
        return self.left_a_wrong_effect and max(self.facts.mismatched.values()) > began

    @property
    def is_in_doubt(self) -> bool:
        return bool(self.standing) or self.has_unexplained_send or (self.had_unclear_send and self.may_send)

    def ruled_absent(self, send: PossibleSend) -> bool:
        inherited = send is self.facts.adopted or send is self.facts.restored
        return not self.facts.sighted and self.facts.ruled_absent_at >= (send.until if inherited else send.at)

    def found_absent(self, send: PossibleSend) -> bool:
        facts = self.facts
        if facts.sighted or self.made_several_writes(send) or not self.can_be_looked_for(send):
            return False
        lookups = (facts.absent_at, facts.only_failures_at)
        return any(self.lookup_covers(began, send.at, send.until) for began in lookups)

    def can_be_looked_for(self, send: PossibleSend) -> bool:
        facts = self.facts
        may_yet_land = bool(facts.unended) or self.is_open_error(send)
        return not may_yet_land and not (send is facts.adopted and facts.unreferenced)

    def made_several_writes(self, send: PossibleSend) -> bool:
        """A lookup finds one write, so "not found" leaves the attempt's other writes in doubt."""
        facts = self.facts
        return not self.policy.replaceable and any(
            send is facts.sends[number - 1] for number in facts.several_writes if number
        )

    def is_open_error(self, send: PossibleSend) -> bool:
        return self.policy.errors_stay_open and send.verdict == AttemptResult.ERRORED

    def lookup_covers(self, began: float, earliest: float, latest: float) -> bool:
        """Whether a lookup that began then would have seen an effect that was sent between those times."""
        policy = self.policy
        if policy.lookup_lag is None or began < latest + policy.lookup_lag:
            return False
        return policy.retention is None or began - earliest <= policy.retention

    @property
    def may_have_forgotten_a_redo(self) -> bool:
        """Since a restore, no lookup has shown that there is nothing under the next key."""
        facts = self.facts
        if not self.policy.has_lookup or not self.restore_is_in_doubt:
            return False
        return facts.restored is not None and facts.absent_at < facts.restored.until + (
            self.policy.lookup_lag or 0
        )

    @property
    def window_is_open(self) -> bool:
        """Whether a request would still be known as a repeat, though it took as long to land as it may."""
        window, sends = self.policy.dedupes_for, self.sends_under_key
        if window is None or not sends or not all(send.keyed for send in sends):
            return False
        lands_by = self.now + self.policy.deadline + (self.policy.lookup_lag or 0)
        if self.facts.unended:
            lands_by += LONGEST_STALL
        return lands_by < min(send.at for send in sends) + window

    # When to ask.

    @property
    def next_lookup(self) -> float | None:
        """When `lookup_after` has the next lookup due. None once those waits are used up."""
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
        found_nothing = facts.absent_at or facts.only_failures_at
        if lag is None or not self.doubts or not found_nothing or self.capped or not self.policy.has_lookup:
            return None
        provable_at = max(send.until for send in self.doubts) + lag
        return provable_at if facts.looked_at < provable_at else None

    @property
    def slow_lookup(self) -> float | None:
        """The next lookup once `lookup_after` is used up. The waits grow with the age of the work."""
        facts = self.facts
        if (
            not self.policy.has_lookup
            or self.capped
            or not self.has_spare_calls
            or facts.lookup_lapses >= MOST_LAPSES
        ):
            return None
        shortest = max(self.policy.lookup_after[-1:] or (SLOWEST_POLL,))
        return facts.looked_at + max(
            shortest, FASTEST_POLL, min((facts.looked_at - self.began) / 4, SLOWEST_POLL)
        )

    @property
    def next_poll(self) -> float | None:
        """Lookups go on while a case is open, since the provider may settle it before a person does."""
        if self.facts.unwatched:
            return None
        return self.slow_lookup if self.next_lookup is None else self.next_lookup

    def check_due(self, delay: float = 0) -> float | None:
        """When to look up a refusal or a dispute. None if that is done, or cannot be."""
        facts = self.facts
        owed = facts.check_at and facts.looked_at < facts.check_at + delay
        return facts.check_at + delay if owed and self.policy.has_lookup and not self.capped else None

    @property
    def awaits_lookup(self) -> bool:
        """A running lookup may settle the stage, so no case opens yet. An open case stays open."""
        return bool(self.policy.has_lookup and self.facts.looking_until and self.is_settling)

    @property
    def began(self) -> float:
        facts = self.facts
        inherited = facts.adopted or facts.restored
        return (
            facts.sends[-1].at if facts.sends else facts.present_at or (inherited.until if inherited else 0)
        )

    @property
    def patience(self) -> float:
        return self.policy.settles_within or sum(self.policy.lookup_after)

    @property
    def overdue_at(self) -> float:
        adopted = self.facts.adopted
        if adopted and adopted.at and not self.facts.sends and self.policy.settles_within:
            return adopted.at + self.patience
        return self.began + self.patience

    @property
    def lookup_before_overdue(self) -> float | None:
        """The next lookup of accepted work. None once the last has been made."""
        if self.was_adopted_overdue:
            return None
        if not self.policy.settles_within:
            return self.next_lookup
        if self.capped or not self.policy.has_lookup or self.facts.looked_at >= self.overdue_at:
            return None
        return min(due for due in (self.next_lookup or self.slow_lookup, self.overdue_at) if due is not None)

    @property
    def was_adopted_overdue(self) -> bool:
        adopted = self.facts.adopted
        if adopted is None or self.facts.sends or not adopted.at:
            return False
        return adopted.until - adopted.at > self.patience
