"""From facts to a stage's state and its next step. Pure: no database, no clock."""

from dataclasses import dataclass, replace

from reconcile.facts import ACCEPTED, DONE, DOUBTFUL, REVERSED, RULED, Facts, Send, Verdict
from reconcile.states import REDOABLE, Concern, Risk, State, Step

# A redo is sent only this soon after the lookup that cleared it.
CHECK_IS_FRESH_FOR = 120.0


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


@dataclass(frozen=True, slots=True)
class Decision:
    state: State
    concern: str = ""
    step: str = ""
    due: float = 0  # When to take the step. With no step, when to decide again.


@dataclass(slots=True)
class Situation:
    facts: Facts
    policy: Policy
    reference: str
    now: float
    unblocked: bool = True  # Every earlier stage is done.
    abandoned: bool = False  # An earlier stage was cancelled.
    capped: bool = False  # The operation has made all the calls that it may.

    def decide(self) -> Decision:
        facts = self.facts
        decision = self._judge()
        if facts.running or facts.looking_until:
            return Decision(decision.state, decision.concern)
        if facts.look_now and self.policy.has_lookup:
            return replace(decision, step=Step.LOOKUP, due=self.now)
        if facts.grant and decision.state in REDOABLE:
            return self._redo(decision)
        return decision

    def _judge(self) -> Decision:
        facts = self.facts
        if facts.is_mismatched(self.reference):
            return Decision(State.MISSING, Concern.MISMATCH)
        standing = facts.standing(self.reference)
        if standing and not self._all_waived(standing):
            return self._present(standing)
        if facts.running:
            return Decision(State.SENDING)

        sends = [send for send in facts.sends if send.round == facts.round]
        tried = [send for send in sends if send.verdict in DOUBTFUL]
        adopted = facts.adopted is not None and facts.round == 0
        rejected = any(send.verdict == Verdict.REJECTED for send in sends)
        dead = [flags for flags in facts.effects_under(self.reference).values() if flags & REVERSED]
        spent = self.capped or sum(not send.free for send in sends) >= self.policy.attempts
        doubts = self.doubts()
        # An approved risk covers the doubts that the approver saw, and no later one.
        blocking = tried + [
            send for send in doubts if not facts.risked or send.round == facts.round or send is facts.restored
        ]
        unwanted = facts.cancelled or self.abandoned
        may_send = not (unwanted or adopted or rejected or dead or spent) and (
            not blocking or self.window_is_open()
        )

        if standing or len({send.round for send in doubts}) > len(dead) or (tried and may_send):
            return self._in_doubt(doubts, may_send, look_first=bool(blocking))
        if any(flags & (ACCEPTED | DONE) for flags in dead):  # Someone must hear of it, wanted or not.
            return Decision(State.FAILED, Concern.REVERSED)
        if unwanted:
            return Decision(State.CANCELLED)
        if dead:
            return Decision(State.FAILED, Concern.REJECTED)
        if tried or adopted:
            return Decision(State.MISSING, Concern.MISSING)
        if rejected:
            return Decision(State.FAILED, Concern.REJECTED)
        if spent and (self.unblocked or sends):
            return Decision(State.FAILED, Concern.EXHAUSTED)
        if not self.unblocked:
            return Decision(State.WAITING)
        return Decision(State.READY, step=Step.SEND, due=facts.retry_at)

    def _all_waived(self, standing: dict[str, int]) -> bool:
        facts = self.facts
        return all(name in facts.waived and not flags & DONE for name, flags in standing.items()) and not any(
            send.round == facts.round and send.verdict == Verdict.EFFECT for send in facts.sends
        )

    def _present(self, standing: dict[str, int]) -> Decision:
        facts, policy = self.facts, self.policy
        concern = ""
        if len(standing) > 1 + facts.risks:
            concern = Concern.DUPLICATE
        elif facts.absent_at > facts.ruled_done_at and self._proves_absent(
            facts.present_at, facts.present_at
        ):
            concern = Concern.CONTRADICTION
        if any(flags & DONE for flags in standing.values()):
            return Decision(State.DONE, concern)

        since = facts.sends[-1].at if facts.sends else facts.present_at
        overdue_at = since + sum(policy.lookup_after)
        if not policy.has_lookup:
            if self.now < overdue_at:
                return Decision(State.ACCEPTED, concern, due=overdue_at)
        elif not self._adopted_long_ago():
            due = self._next_lookup()
            if due is not None or (facts.looking_until and not self._looking_by_request()):
                return Decision(State.ACCEPTED, concern, Step.LOOKUP, due or 0)
        return Decision(State.UNKNOWN, concern or Concern.OVERDUE)

    def _adopted_long_ago(self) -> bool:
        adopted = self.facts.adopted
        if adopted is None or self.facts.sends or not adopted.at:
            return False
        return adopted.until - adopted.at > sum(self.policy.lookup_after)

    def _looking_by_request(self) -> bool:
        """A lookup that a person asked for is beside the schedule, so must not look like more of it."""
        return self.facts.look_now or self.facts.grant is not None

    def _in_doubt(self, doubts: list[Send], may_send: bool, look_first: bool) -> Decision:
        facts, policy = self.facts, self.policy
        looked = not policy.has_lookup or not look_first or facts.lookups > 0 or not policy.lookup_after
        if may_send and looked:
            if self.unblocked:
                return Decision(State.UNKNOWN, step=Step.SEND, due=facts.retry_at)
            return Decision(State.UNKNOWN)
        if policy.has_lookup:
            times = [due for due in (self._next_lookup(), self._proof_lookup(doubts)) if due is not None]
            if times or (facts.looking_until and not self._looking_by_request()):
                return Decision(State.UNKNOWN, step=Step.LOOKUP, due=min(times, default=0))
        return Decision(State.UNKNOWN, Concern.UNKNOWN)

    def _next_lookup(self) -> float | None:
        facts, waits = self.facts, self.policy.lookup_after
        if self.capped:
            return None
        inherited = facts.restored or facts.adopted
        if inherited and not facts.lookups and facts.ended_at <= inherited.until:
            return inherited.until
        if facts.lookups >= len(waits):
            return None
        return max(facts.looked_at, facts.ended_at or facts.present_at) + waits[facts.lookups]

    def _proof_lookup(self, doubts: list[Send]) -> float | None:
        """A "not found" that came too early to count is asked again as soon as it would."""
        facts, lag = self.facts, self.policy.lookup_lag
        if lag is None or not doubts or not facts.absent_at or self.capped:
            return None
        provable_at = max(send.until for send in doubts) + lag
        return provable_at if facts.looked_at < provable_at else None

    def _redo(self, decision: Decision) -> Decision:
        grant = self.facts.grant
        assert grant is not None
        if not self.unblocked:
            return decision
        if self.policy.has_lookup and self.now - grant.checked_at > CHECK_IS_FRESH_FOR:
            wait = self.policy.backoff * 2**grant.failed_checks if grant.failed_checks else 0
            return replace(decision, step=Step.LOOKUP, due=max(grant.at, self.facts.looked_at + wait))
        return replace(decision, step=Step.SEND, due=grant.at)

    def _chances(self) -> list[Send]:
        """Everything that may have reached the provider under the present key."""
        facts = self.facts
        inherited = [facts.adopted if not facts.key else None, facts.restored]
        return [*facts.sends[facts.key_start :], *(send for send in inherited if send)]

    def doubts(self) -> list[Send]:
        """The chances of an effect that nothing has ruled out."""
        return [
            send
            for send in self._chances()
            if send.verdict == Verdict.EFFECT or (send.verdict in DOUBTFUL and not self._disproved(send))
        ]

    def _disproved(self, send: Send) -> bool:
        facts = self.facts
        inherited = send is facts.adopted or send is facts.restored
        if facts.ruled_absent_at >= (send.until if inherited else send.at):
            return True
        if send is facts.adopted and facts.unreferenced:
            return False
        return self._proves_absent(send.at, send.until)

    def _proves_absent(self, earliest: float, latest: float) -> bool:
        absent_at, policy = self.facts.absent_at, self.policy
        if policy.lookup_lag is None or absent_at < latest + policy.lookup_lag:
            return False
        return policy.retention is None or absent_at - earliest <= policy.retention

    def window_is_open(self) -> bool:
        """Whether a request would still be known as a repeat, though it took as long to land as it may."""
        window, chances = self.policy.dedupes_for, self._chances()
        if window is None or not chances or not all(send.keyed for send in chances):
            return False
        lands_by = self.now + self.policy.deadline + (self.policy.lookup_lag or 0)
        return lands_by < min(send.at for send in chances) + window

    def risk(self) -> tuple[Risk, str]:
        """The risk of a redo now, and a word for why."""
        decision = self._judge()
        if decision.concern == Concern.MISMATCH:
            return (Risk.SAFE, "replaceable") if self.policy.replaceable else (Risk.MAY_DUPLICATE, "mismatch")
        if decision.state == State.FAILED:
            effects = self.facts.effects_under(self.reference).values()
            if any(flags & RULED and flags & (ACCEPTED | DONE) for flags in effects):
                return Risk.MAY_DUPLICATE, "provider_has_it"  # And has never said otherwise.
            return Risk.SAFE, "no_effect"
        if decision.state == State.MISSING:
            return Risk.SAFE, "ruled_absent" if self.facts.ruled_absent_at else "proven_absent"
        if self.facts.standing(self.reference):
            return Risk.MAY_DUPLICATE, "provider_has_it"
        return (Risk.SAFE, "deduplicated") if self.window_is_open() else (Risk.MAY_DUPLICATE, "unproven")

    def earns_fresh_key(self) -> bool:
        """The old key is kept unless it is spoilt: it is what catches a request that turns up late."""
        facts = self.facts
        if facts.is_mismatched(self.reference):
            return True
        if self._judge().state not in (State.FAILED, State.MISSING):
            return False
        if facts.effects_under(self.reference):
            return True
        verdicts = {send.verdict for send in facts.sends[facts.key_start :]}
        may_replay_an_error = self.policy.dedupes_for and verdicts & {Verdict.REJECTED, Verdict.ERRORED}
        return bool(may_replay_an_error) and Verdict.LAPSED not in verdicts
