"""What really happened, as the providers and the people know it. Every history is judged on this.

A stage is named by its operation's key and its own name, because a restore gives ids out again.
"""

from dataclasses import dataclass, field
from math import inf

from reconcile import Accepted, Done, Rejected, Unknown

UNFAMILIAR = "in_review"  # A status that stands, and that no stage has a meaning for.


@dataclass(eq=False)
class Round:
    """The first sends of a stage, or those that one approved redo allowed."""

    began: float = -inf
    risk: str = ""
    proof: str = ""
    grounds: frozenset = frozenset()
    proposal: int = 0


@dataclass(eq=False)
class Send:
    """One attempt, from the commit of its marker."""

    stage: tuple
    round: Round
    at: float = -inf
    lost_its_answer: bool = False  # A bug or a cancel dropped what an SDK, unseen by the engine, was told.
    reported_at: float = inf  # When its own result was recorded.
    forgotten: bool = False  # A restore lost its marker.
    answers: list = field(default_factory=list)  # A status, or None, for each write that left.
    troubles: list = field(default_factory=list)
    said: str = ""  # The kind of its recorded result.

    @property
    def took_a_refusal_for_a_retry(self):
        """The provider refused its only write, and the stage said that it may be made again."""
        return self.said == "retry" and self.answers == [422]


@dataclass(eq=False)
class Effect:
    id: str
    send: Send
    reference: str
    amount: int | None
    at: float
    visible_at: float
    promised_by: float  # When a lookup must show it, if `lookup_lag` is true.
    extra: bool = False  # Made by the first of a stage's two writes. No lookup or webhook tells of it.
    wrong: bool = False
    replaced: bool = False
    unreferenced: bool = False  # Adopted without its reference, so a stored webhook may match nothing.
    words: list = field(default_factory=list)
    untrue: set = field(default_factory=set)  # The declarations that were false of it.
    troubles: list = field(default_factory=list)

    @property
    def stage(self):
        return self.send.stage

    @property
    def status(self):
        return self.words[-1].status

    @property
    def stands(self):
        return self.status != "failed" and not self.replaced

    @property
    def was_done(self):
        return any(word.status == "done" for word in self.words)

    def words_since_it_failed(self):
        failures = [index for index, word in enumerate(self.words) if word.status == "failed"]
        return self.words[max(failures, default=-1) + 1 :]


@dataclass(eq=False)
class Word:
    """One status that an effect has had, and when it first reached us in each way."""

    effect: Effect
    status: str
    id: str
    stored_at: float = inf  # As a webhook that was answered.
    read_at: float = inf
    looked_up_at: float = inf

    def outcome(self, request_id):
        ids = {"provider_ref": self.effect.id, "request_id": request_id}
        if self.status == "failed":
            return Rejected("It failed.", **ids)
        if self.status == UNFAMILIAR:
            return Unknown("Its status is not one that we know.", **ids)
        return (Done if self.status == "done" else Accepted)(amount=self.effect.amount, **ids)

    def as_json(self):
        effect = self.effect
        return {
            "id": effect.id,
            "reference": effect.reference,
            "status": self.status,
            "amount": effect.amount,
        }
