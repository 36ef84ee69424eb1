"""Weighs a stage's history again, so that some of it can be left out. Pure.

Facts are merged as they arrive, so one report cannot be subtracted from them. Only what statements and
rulings can change is worked out again. What was sent stays as it is.
"""

from collections.abc import Container, Iterable
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from math import isclose
from typing import Any, NamedTuple

from reconcile.core.effects import Effects
from reconcile.core.facts import Facts
from reconcile.core.states import Source
from reconcile.outcomes import Absent, Accepted, Done, Mismatch, Outcome, Rejected, Unknown

_OUTCOMES: dict[str, Outcome] = {
    outcome.kind: outcome for outcome in (Done(), Accepted(), Rejected(""), Mismatch(""), Absent(), Unknown())
}
_GIVE_AN_ID = (Done.kind, Accepted.kind, Rejected.kind, Mismatch.kind, Absent.kind)
_SAME_MOMENT = 1e-5  # Stored times are rounded to the microsecond.


class Heard(NamedTuple):
    """One row of evidence."""

    id: int
    at: float
    source: str
    kind: str
    attempt: int
    reference: str
    provider_ref: str
    weighing: dict[str, Any]  # See `Facts.weighing`.


class NewRound(NamedTuple):
    """The marker of an approved redo, or of the first attempt under a key that an amendment gave."""

    reference: str
    is_a_redo: bool = True


History = list[Heard | NewRound]


@dataclass
class Replayed:
    facts: Facts
    provider_ref: str = ""

    def agrees_with(self, facts: Facts) -> bool:
        """A history that an earlier release wrote may not say all that was weighed."""
        return _gist(self.facts) == _gist(facts)


def replay(history: History, present: Facts, final: bool, without: Container[int | None]) -> Replayed:
    """`final` is the provider's `failures_are_final`, and `without` holds ids of evidence."""
    result, reference = Replayed(Facts(sends=deepcopy(present.sends))), _first_reference(history)
    facts = result.facts
    for event in history:
        if isinstance(event, NewRound):
            if event.is_a_redo:
                facts.close_rulings()
                result.provider_ref = ""
            if event.reference != reference:
                facts.present_at = facts.done_at = 0
            reference = event.reference
            continue
        _doubt(facts, event.weighing.get("doubts", {}))
        if event.kind in _OUTCOMES and event.id not in without:
            _learn(facts, event, final)
            if event.reference == reference and event.kind in _GIVE_AN_ID:
                result.provider_ref = result.provider_ref or event.provider_ref
        if event.weighing.get("voids_rulings"):
            facts.ruled_absent_at, facts.ruled_failed = 0, {}
        for questioned in event.weighing.get("questions", ()):
            facts.question_final_failures(questioned, event.at)
    return result


def take_over(facts: Facts, whole: Facts, rest: Facts) -> None:
    """Make `facts`, which agree with the `whole` history, follow from the `rest` of it."""
    for part in fields(Effects):
        setattr(facts, part.name, getattr(rest, part.name))
    facts.ruled_absent_at = rest.ruled_absent_at
    _doubt(facts, rest.doubts())  # A withdrawal never clears a doubt, and brings back those that it had.
    is_from_history = isclose(facts.check_at, whole.check_at, rel_tol=0, abs_tol=_SAME_MOMENT)
    facts.check_at = rest.check_at if is_from_history else max(facts.check_at, rest.check_at)


def _learn(facts: Facts, heard: Heard, final: bool) -> None:
    outcome = replace(_OUTCOMES[heard.kind], provider_ref=heard.provider_ref)
    if heard.source == Source.REPLY and isinstance(outcome, Rejected):
        facts.check_at = heard.at
    present = heard.source == Source.LOOKUP and not heard.weighing.get("stale")
    facts.learn(outcome, heard.source, heard.reference, heard.at, heard.attempt, present=present, final=final)


def _doubt(facts: Facts, doubts: dict[str, Any]) -> None:
    for name, value in doubts.items():
        setattr(facts, name, sorted({*facts.sighted_ids, *value}) if name == "sighted_ids" else value)


def _first_reference(history: Iterable[Heard | NewRound]) -> str:
    return next((event.reference for event in history), "")


def _gist(facts: Facts) -> tuple[Any, ...]:
    return facts.effects, set(facts.mismatched), set(facts.ruled_failed), bool(facts.ruled_absent_at)
