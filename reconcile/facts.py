"""What is known of one stage, small enough to live on its row.

Evidence only ever sets a flag or moves a time one way, so the same evidence in any order, repeated
any number of times, leaves the same facts. Times are seconds on the database's clock.
"""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

from reconcile.outcomes import Absent, Accepted, Done, Mismatch, Outcome, Rejected, Retry, Unknown
from reconcile.states import Source

ACCEPTED, DONE, REVERSED = 1, 2, 4
RULED = 8  # It was a person, not the provider, who said that it was reversed.


class Verdict(StrEnum):
    """How one attempt ended. Of two reports on one attempt, the later in this list wins."""

    RUNNING = ""
    LAPSED = "lapsed"
    NOT_SENT = "not_sent"
    REJECTED = "rejected"
    UNCLEAR = "unclear"
    ERRORED = "errored"
    EFFECT = "effect"


DOUBTFUL = frozenset({Verdict.LAPSED, Verdict.UNCLEAR, Verdict.ERRORED})
_RANK: dict[str, int] = {verdict: rank for rank, verdict in enumerate(Verdict)}


@dataclass(slots=True)
class Send:
    """One chance that an effect was made: an attempt, or a span in which others may have sent."""

    at: float
    until: float  # The last moment at which the request could leave.
    verdict: str = Verdict.RUNNING
    round: int = 0  # Each approved redo starts a round.
    keyed: bool = False  # It carried a key that the provider honours.
    free: bool = False  # It does not count against `attempts`.

    def conclude(self, verdict: Verdict) -> None:
        if _RANK[verdict] > _RANK[self.verdict]:
            self.verdict = verdict

    def dump(self) -> list[Any]:
        return [self.at, self.until, self.verdict, self.round, self.keyed, self.free]


@dataclass(slots=True)
class Grant:
    """Approval for one redo. The send that it allows uses it up."""

    at: float
    expires: float
    risk: str
    revision: int
    token: str
    checked_at: float = 0  # When the last lookup before the redo began.
    failed_checks: int = 0

    def dump(self) -> list[Any]:
        return [getattr(self, each.name) for each in fields(self)]


@dataclass(slots=True)
class Facts:
    sends: list[Send] = field(default_factory=list)
    adopted: Send | None = None
    unreferenced: bool = False  # Adopted without its reference, so "not found" proves nothing.
    restored: Send | None = None
    effects: dict[str, dict[str, int]] = field(default_factory=dict)  # reference, provider's id, flags
    mismatched: dict[str, float] = field(default_factory=dict)
    present_at: float = 0  # When an effect was first reported.
    done_at: float = 0
    absent_at: float = 0
    ruled_done_at: float = 0
    ruled_absent_at: float = 0
    ruled_failed: dict[str, float] = field(default_factory=dict)  # By reference, for this round.
    cancelled: bool = False

    round: int = 0
    key: int = 0  # How many fresh keys were earned.
    key_start: int = 0  # The first of `sends` under the present key.
    risks: int = 0  # How many second effects people have accepted.
    risked: bool = False  # Whether this round is one of those.
    waived: list[str] = field(default_factory=list)  # Effects that this round was approved in spite of.
    grant: Grant | None = None

    # The schedule. None of this is evidence.
    retry_at: float = 0
    ended_at: float = 0
    lookups: int = 0
    looked_at: float = 0
    looking_until: float = 0
    look_now: bool = False
    requests: int = 0
    hooked: str = ""
    hook_failures: int = 0

    def learn(self, outcome: Outcome, source: str, reference: str, at: float, attempt: int = 0) -> None:
        """Take in one outcome. For an absence, `at` is when the lookup began."""
        provider_ref = str(outcome.provider_ref or "")
        verdict = Verdict.EFFECT
        if isinstance(outcome, Done | Accepted):
            self._flag(reference, provider_ref, DONE if isinstance(outcome, Done) else ACCEPTED)
            self.present_at = min(self.present_at or at, at)
            if isinstance(outcome, Done):
                self.done_at = min(self.done_at or at, at)
                if source == Source.PERSON:
                    self.ruled_done_at = max(self.ruled_done_at, at)
        elif isinstance(outcome, Rejected):
            if attempt and not provider_ref:
                verdict = Verdict.REJECTED  # It speaks of this request, not of an earlier one.
            elif source == Source.PERSON and not provider_ref:
                self.ruled_failed[reference] = max(self.ruled_failed.get(reference, 0), at)
            else:
                self._flag(reference, provider_ref, REVERSED | RULED * (source == Source.PERSON))
        elif isinstance(outcome, Mismatch):
            self.mismatched[reference] = max(self.mismatched.get(reference, 0), at)
        elif isinstance(outcome, Retry):
            verdict = Verdict.NOT_SENT
        else:
            errored = isinstance(outcome, Unknown) and outcome.status is not None
            verdict = Verdict.ERRORED if errored else Verdict.UNCLEAR
            if isinstance(outcome, Absent) and source == Source.LOOKUP:
                self.absent_at = max(self.absent_at, at)
            elif isinstance(outcome, Absent) and source == Source.PERSON:
                self.ruled_absent_at = max(self.ruled_absent_at, at)
        if attempt:
            send = self.sends[attempt - 1]
            send.conclude(verdict)
            if verdict in DOUBTFUL:
                send.until = max(send.until, at)

    def _flag(self, reference: str, provider_ref: str, flag: int) -> None:
        ids = self.effects.setdefault(reference, {})
        ids[provider_ref] = ids.get(provider_ref, 0) | flag

    def effects_under(self, reference: str) -> dict[str, int]:
        """Evidence that names no provider's id is taken to speak of the effects that have one."""
        ids = self.effects.get(reference, {})
        unnamed = ids.get("", 0)
        found = {name: flags | unnamed for name, flags in ids.items() if name} or ids
        # A person's "it failed" covers what had been reported by then. Later news from the provider wins.
        ruled_at = self.ruled_failed.get(reference)
        if ruled_at and (not found or max(self.present_at, self.done_at) <= ruled_at):
            return {
                name: flags if flags & REVERSED else flags | REVERSED | RULED
                for name, flags in (found or {"": 0}).items()
            }
        return found

    def close_rulings(self) -> None:
        """Before a redo, pin each ruling to the effects that it covers, so that it covers no new one."""
        for reference in self.ruled_failed.keys() & self.effects.keys():
            for name, flags in self.effects_under(reference).items():
                self._flag(reference, name, flags & REVERSED)
        self.ruled_failed = {}

    def standing(self, reference: str) -> dict[str, int]:
        """Effects that were not reversed, nor replaced by an approved redo."""
        return {
            f"{under} {name}": flags
            for under in self.effects
            if under == reference or under not in self.mismatched
            for name, flags in self.effects_under(under).items()
            if not flags & REVERSED
        }

    def is_mismatched(self, reference: str) -> bool:
        return self.mismatched.get(reference, 0) > self.ruled_done_at

    @property
    def running(self) -> Send | None:
        return self.sends[-1] if self.sends and not self.sends[-1].verdict else None

    def substance(self) -> tuple[Any, ...]:
        """What an approval rests on. A poll that learns nothing leaves it as it was."""
        return (
            [send.verdict for send in self.sends],
            {reference: dict(self.effects_under(reference)) for reference in self.effects},
            set(self.mismatched),
            set(self.ruled_failed),
            self.restored and self.restored.until,
            self.cancelled,
        )

    def dump(self) -> dict[str, Any]:
        stored = {name: value for name in _NAMES if (value := getattr(self, name))}
        if self.sends:
            stored["sends"] = [send.dump() for send in self.sends]
        for name in ("adopted", "restored", "grant"):
            if name in stored:
                stored[name] = stored[name].dump()
        return stored

    @classmethod
    def load(cls, stored: dict[str, Any]) -> "Facts":
        facts = cls(**{name: value for name, value in stored.items() if name in _KNOWN})
        facts.sends = [Send(*send) for send in stored.get("sends", ())]
        facts.adopted = Send(*stored["adopted"]) if "adopted" in stored else None
        facts.restored = Send(*stored["restored"]) if "restored" in stored else None
        facts.grant = Grant(*stored["grant"]) if "grant" in stored else None
        return facts


_NAMES = tuple(each.name for each in fields(Facts))
_KNOWN = frozenset(_NAMES)
