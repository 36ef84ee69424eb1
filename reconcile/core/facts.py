"""What is known of one stage, small enough to live on its row. Times are seconds on the database's clock.

A report that may be stale only ever sets a flag, so such reports leave the same facts in any order. Only the
provider's present word, or a person's ruling, takes a flag away.
"""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Self

from reconcile.core.effects import FINAL, Effects
from reconcile.core.states import Source
from reconcile.outcomes import Absent, Accepted, Done, Mismatch, Outcome, Queued, Rejected, Retry, Unknown

FORMAT = 2  # Raise it when a release that does not know a new fact could do harm.


class AttemptResult(StrEnum):
    """How one attempt ended. Of two reports on one attempt, the later in this list wins."""

    RUNNING = ""
    LAPSED = "lapsed"
    NOT_SENT = "not_sent"
    REJECTED = "rejected"
    UNCLEAR = "unclear"
    ERRORED = "errored"
    EFFECT = "effect"


DOUBTFUL = frozenset({AttemptResult.LAPSED, AttemptResult.UNCLEAR, AttemptResult.ERRORED})
_RANK: dict[str, int] = {verdict: rank for rank, verdict in enumerate(AttemptResult)}


@dataclass(slots=True)
class PossibleSend:
    """An attempt, or a time in which a request may have left unrecorded: before an adoption or a restore.

    It is stored as a list, which must never grow, because a worker of format 1 could not load it.
    """

    at: float
    until: float  # The last moment at which the request could leave.
    verdict: str = AttemptResult.RUNNING
    round: int = 0  # Each approved redo starts a round.
    keyed: bool = False  # It carried a key that the provider honours.
    free: bool = False  # It does not count against `attempts`.

    def conclude(self, verdict: AttemptResult) -> None:
        if _RANK[verdict] > _RANK[self.verdict]:
            self.verdict = verdict

    def dump(self) -> list[Any]:
        return [self.at, self.until, self.verdict, self.round, self.keyed, self.free]

    @classmethod
    def load(cls, stored: list[Any]) -> Self:
        return cls(*stored[:6])


@dataclass(slots=True)
class Grant:
    """Approval for one redo. The send that it allows uses it up. Stored as a list, like `PossibleSend`."""

    at: float
    expires: float
    risk: str
    revision: int
    token: str
    checked_at: float = 0  # When the last lookup before the redo began.
    failed_checks: int = 0

    def dump(self) -> list[Any]:
        return [getattr(self, part.name) for part in fields(self)]

    @classmethod
    def load(cls, stored: list[Any]) -> Self:
        return cls(*stored[:7])


@dataclass(kw_only=True)
class EvidenceFacts(Effects):
    """What was sent, and what has been learnt of it."""

    sends: list[PossibleSend] = field(default_factory=list)
    adopted: PossibleSend | None = None
    unreferenced: bool = False  # Adopted without its reference, so "not found" proves nothing.
    restored: PossibleSend | None = None
    restored_since_ruling: bool = False  # No ruling can speak of what the restore forgot.
    late_since_ruling: bool = False  # An attempt under an earlier key ended in doubt after its redo began.
    absent_at: float = 0
    only_failures_at: float = 0  # When a lookup by our reference began that listed nothing but failures.
    ruled_absent_at: float = 0
    cancelled: bool = False
    silent: dict[str, str] = field(default_factory=dict)  # By attempt: a worker that may still be sending.
    several_writes: list[int] = field(default_factory=list)  # Attempts that made more than one.
    turned_away: bool = False  # An attempt reached the provider, which answered that it did nothing.
    stopped_here: list[int] = field(default_factory=list)  # Attempts: see `StepResult.stopped_here`.
    unsent_by_declaration: bool = False  # Only `effects_through_call` says that some attempt sent nothing.
    unnamed_try: bool = False  # A report with no id may speak of any of several tries under this key.
    rounds_replaced: int = 0  # Later work on its subject began after its operation had failed.
    children: str = ""  # A `Children`, once the stage has started them.
    holds_children: bool = False  # They are abandoned, and wait for later stages to be undone first.
    later_work: list[int] = field(default_factory=list)  # Erased operations on the same subject, by id.
    own_keys: list[str] = field(default_factory=list)  # Digests of idempotency keys that the stage chose.
    sighted: bool = False  # The provider mentioned the effect, with a status that could not be read.
    sighted_at: float = 0
    sighted_ids: list[str] = field(default_factory=list)  # News of one effect does not clear up another.


@dataclass(kw_only=True)
class RedoFacts:
    """What people have approved."""

    round: int = 0
    key_generation: int = 0  # How many fresh keys were earned.
    key_start: int = 0  # The first of `sends` under the present key.
    risks: int = 0  # How many second effects people have accepted.
    risked: bool = False  # Whether this round is one of those.
    redone_on_withdrawn: bool = False  # What made one of its redos safe has since been withdrawn.
    waived: list[str] = field(default_factory=list)  # Effects that this round was approved in spite of.
    rounds_failed: int = 0  # Once a round has failed, raising `attempts` must not send it again.
    rests_on_a_ruling: bool = False  # One allowed a redo or cleared a wrong effect, so later proofs name it.
    grant: Grant | None = None
    undoes: str = ""  # The name of the stage that this one is the undo of.
    amendments: int = 0  # How many of its operation's amendments its input has.
    granted_amendments: int = 0  # How many it will have once its grant is used, if that changes them.
    earlier_input: list[str] = field(default_factory=list)  # The references that other input was sent under.

    @property
    def a_redo_may_have_duplicated(self) -> bool:
        return bool(self.risks) or self.redone_on_withdrawn


@dataclass(kw_only=True)
class ScheduleFacts:
    """When to take the next step. None of this is evidence."""

    retry_at: float = 0
    ended_at: float = 0
    lookups: int = 0
    looked_at: float = 0
    looking_until: float = 0
    look_now: bool = False
    last_lookup: str = ""  # "asked" or "failed", from when its work is abandoned until a lookup answers.
    check_at: float = 0  # When a refusal or a dispute came, which a later lookup must check.
    lookup_overtaken: bool = False  # A report came during the lookup, whose answer may be older.
    unwatched: bool = False  # A person closed its case, so it is no longer polled.
    send_lapses: int = 0  # This and the next: steps in a row that ended with no word from their worker.
    lookup_lapses: int = 0
    requests: int = 0
    last_notified: str = ""  # The state and concern that `on_change` was last told of.
    on_change_failures: int = 0
    address: str = ""  # Where its sends go, from `Provider.address_of`.
    account_gone_since: float = 0  # Its tenant no longer has the account that it must use.
    account_gone_at: float = 0  # When that was last seen.


@dataclass(kw_only=True)
class WatchedFacts:
    """Only a watched job has these."""

    runs: dict[str, int] = field(default_factory=dict)  # The attempt of each run, by the run's id.
    repeated_failures: list[int] = field(default_factory=list)  # Attempts that failed like the one before.
    unlisted_runs: int = 0
    queued_until: float = 0
    queue_retries_by: float = 0
    no_message: bool = False  # Its arguments could not be kept, so it cannot be run again.


@dataclass(kw_only=True)
class Facts(EvidenceFacts, RedoFacts, ScheduleFacts, WatchedFacts):
    unread: tuple[dict[str, Any], dict[str, Any]] = ({}, {})  # A later release's keys, kept as they came.
    # What `core.replay` must know of the latest change, beside its outcome. It goes on the row of evidence.
    weighing: dict[str, Any] = field(default_factory=dict, compare=False)

    def learn(
        self,
        outcome: Outcome,
        source: str,
        reference: str,
        at: float,
        attempt: int = 0,
        *,
        present: bool = False,
        final: bool = False,
    ) -> None:
        """Take in one outcome. For an absence, `at` is when the lookup began.

        `present` marks the provider's present word, and `final` a provider whose failures are final.
        """
        provider_ref, ruled = str(outcome.provider_ref or ""), source == Source.PERSON
        if source == Source.LOOKUP and not present and isinstance(outcome, Done | Accepted | Rejected):
            self.weighing["stale"] = True
        if ruled:
            self.weighing["doubts"] = self.doubts()
            self.restored_since_ruling = self.late_since_ruling = False
        verdict = AttemptResult.EFFECT
        if isinstance(outcome, Rejected) and attempt and not provider_ref:
            verdict = AttemptResult.REJECTED  # It speaks of this request, not of an earlier one.
        elif isinstance(outcome, Done | Accepted | Rejected):
            is_a_check = source == Source.LOOKUP and self.is_disputed(reference)
            if ruled:
                self.rests_on_a_ruling |= isinstance(outcome, Rejected) and bool(self.mismatched)
                self.rule(outcome, reference, provider_ref, at)
            else:
                self.report(outcome, reference, provider_ref, at, present=present, final=final)
            if present or ruled:
                self.sighted_ids = [] if ruled else [id for id in self.sighted_ids if id != provider_ref]
                self.sighted = bool(self.sighted_ids)
            elif not is_a_check:  # A check that settles nothing must not call for another at once.
                self._note_report(reference, at)
        elif isinstance(outcome, Mismatch):
            self.mismatched[reference] = max(self.mismatched.get(reference, 0), at)
        elif isinstance(outcome, Queued):
            verdict, self.queued_until = AttemptResult.LAPSED, at + outcome.within  # Its run will say more.
        elif isinstance(outcome, Retry):
            verdict = AttemptResult.NOT_SENT
        elif isinstance(outcome, Unknown):
            verdict = AttemptResult.UNCLEAR if outcome.status is None else AttemptResult.ERRORED
            if provider_ref or source == Source.WEBHOOK:
                self.sighted, self.sighted_at = True, max(self.sighted_at, at)
                self.sighted_ids = sorted({*self.sighted_ids, provider_ref} - {""})
        elif isinstance(outcome, Absent) and source == Source.LOOKUP:
            self.absent_at = max(self.absent_at, at)
        elif isinstance(outcome, Absent) and ruled:
            self.ruled_absent_at, self.sighted, self.sighted_ids = max(self.ruled_absent_at, at), False, []
        if not provider_ref:
            is_later_effect = isinstance(outcome, Done | Accepted) and attempt > self.key_start + 1
            is_loose_failure = isinstance(outcome, Rejected) and not (attempt or ruled)
            self.unnamed_try |= is_later_effect or (is_loose_failure and len(self.sends) > self.key_start + 1)
        if attempt:
            self._conclude(attempt, verdict, at)

    def doubts(self) -> dict[str, Any]:
        """Those that a ruling clears."""
        names = ("sighted", "sighted_ids", "restored_since_ruling", "late_since_ruling")
        return {name: value for name in names if (value := getattr(self, name))}

    def question_final_failures(self, reference: str, at: float) -> None:
        """A lookup that may be stale says "done". If that contradicts a failure, another must settle it."""
        ids = self.effects.get(reference, {})
        if not self.standing(reference) and any(flags & FINAL for flags in ids.values()):
            self.effects[reference] = {name: flags & ~FINAL for name, flags in ids.items()}
            self.check_at = at
            self.weighing.setdefault("questions", []).append(reference)

    def _note_report(self, reference: str, at: float) -> None:
        self.lookup_overtaken = bool(self.looking_until)
        if self.is_disputed(reference):
            self.check_at = at

    def _conclude(self, attempt: int, verdict: AttemptResult, at: float) -> None:
        send = self.sends[attempt - 1]
        send.conclude(verdict)
        if verdict in DOUBTFUL:
            self.end_send(attempt, at)
        self.silent.pop(str(attempt), None)

    def end_send(self, attempt: int, at: float) -> None:
        """The attempt's request may have left as late as `at`, so no earlier evidence rules it out."""
        send = self.sends[attempt - 1]
        send.until = max(send.until, at)
        if self.silent.pop(str(attempt), None):
            self.ruled_absent_at, self.ruled_failed = 0, {}
            self.weighing["voids_rulings"] = True
            self.late_since_ruling |= attempt <= self.key_start

    def take_weighing(self) -> dict[str, Any]:
        taken, self.weighing = self.weighing, {}
        return taken

    def close_rulings(self) -> None:
        self.rests_on_a_ruling |= bool(self.ruled_absent_at or self.ruled_failed)
        super().close_rulings()

    @property
    def running(self) -> PossibleSend | None:
        return self.sends[-1] if self.sends and not self.sends[-1].verdict else None

    def was_stopped_here(self, reference: str) -> bool:
        """The host's own code ended the latest attempt, and the provider has reported no failure."""
        return len(self.sends) in self.stopped_here and not self.effects_under(reference)

    @property
    def unended(self) -> dict[int, str]:
        """The worker of each attempt that may still make its request, though its lease is over."""
        attempts = {int(number): worker for number, worker in self.silent.items()}
        # A worker of format 1 records a late result without clearing `silent`.
        return {
            n: worker for n, worker in attempts.items() if self.sends[n - 1].verdict == AttemptResult.LAPSED
        }

    @property
    def awaiting_runs(self) -> list[int]:
        """The attempts that may have put a watched job on its queue, and whose run has not been seen."""
        unseen = set(range(1, len(self.sends) + 1)) - set(self.runs.values())
        unsent = (AttemptResult.NOT_SENT, AttemptResult.REJECTED)
        return sorted(number for number in unseen if self.sends[number - 1].verdict not in unsent)

    @property
    def has_history(self) -> bool:
        """A request may have left for it, or the provider has spoken of it."""
        return bool(self.sends or self.adopted or self.restored or self.effects or self.mismatched)

    @property
    def lapses(self) -> int:
        return self.send_lapses + self.lookup_lapses

    def substance(self) -> tuple[Any, ...]:
        """The facts that an approval rests on. A lookup that learns nothing new does not change them."""
        return (
            [send.verdict for n, send in enumerate(self.sends, 1) if n not in self.repeated_failures],
            {reference: self.effects_under(reference) for reference in self.effects},
            set(self.mismatched),
            set(self.ruled_failed),
            set(self.silent),
            self.restored and self.restored.until,
            self.cancelled,
            self.sighted,
        )

    def dump(self) -> dict[str, Any]:
        """For `Stage.known`: the facts of format 1."""
        stored = {name: value for name in _FORMAT_1 if (value := getattr(self, _FIELD_OF[name]))}
        if self.sends:
            stored["sends"] = [send.dump() for send in self.sends]
        for name in ("adopted", "restored", "grant"):
            if name in stored:
                stored[name] = stored[name].dump()
        return self.unread[0] | stored

    def dump_extra(self) -> dict[str, Any]:
        """For `Stage.known_extra`, which a worker of format 1 neither reads nor writes."""
        return self.unread[1] | {name: value for name in _LATER if (value := getattr(self, name))}

    @classmethod
    def load(cls, known: dict[str, Any], extra: dict[str, Any] | None = None) -> Self:
        extra = extra or {}
        facts = cls(
            **{_FIELD_OF[name]: value for name, value in (known | extra).items() if name in _FIELD_OF}
        )
        facts.sends = [PossibleSend.load(send) for send in known.get("sends", ())]
        facts.adopted = PossibleSend.load(known["adopted"]) if "adopted" in known else None
        facts.restored = PossibleSend.load(known["restored"]) if "restored" in known else None
        facts.grant = Grant.load(known["grant"]) if "grant" in known else None
        facts.unread = (_unread(known), _unread(extra))
        return facts


def _unread(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in stored.items() if name not in _FIELD_OF}


_STORED_AS = {"key_generation": "key", "last_notified": "hooked", "on_change_failures": "hook_failures"}
_FIELD_OF = {
    _STORED_AS.get(part.name, part.name): part.name
    for part in fields(Facts)
    if part.name not in ("unread", "weighing")
}
_FORMAT_1 = (
    *("sends", "adopted", "unreferenced", "restored", "effects", "mismatched", "present_at", "done_at"),
    *("absent_at", "ruled_done_at", "ruled_absent_at", "ruled_failed", "cancelled", "round", "key"),
    *("key_start", "risks", "risked", "waived", "grant", "retry_at", "ended_at", "lookups", "looked_at"),
    *("looking_until", "look_now", "requests", "hooked", "hook_failures"),
)
_LATER = sorted(_FIELD_OF.keys() - _FORMAT_1)
