"""From facts to a stage's state and its next step. Pure: no database, no clock."""

from dataclasses import dataclass, replace

from reconcile import situation
from reconcile.facts import ACCEPTED, DONE, DOUBTFUL, RULED, Facts, Send, Verdict
from reconcile.rules import Decision, judge
from reconcile.situation import Policy
from reconcile.states import REDOABLE, Concern, Risk, State, Step

# A redo is sent only this soon after the lookup that cleared it.
CHECK_IS_FRESH_FOR = 120.0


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
        values = (self.reference, self.now, self.unblocked, self.abandoned, self.capped)
        return judge(situation.Situation(self.facts, self.policy, *values))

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
