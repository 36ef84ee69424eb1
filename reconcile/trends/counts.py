"""What each piece of evidence adds to the figures. It depends only on its stage's evidence up to then."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import NamedTuple, Self

from reconcile.core.states import Source, State
from reconcile.engine.batch import EvidenceKind
from reconcile.engine.results import NO_ANSWER
from reconcile.outcomes import Rejected, Retry, Unknown

_UNCLEAR = (Unknown.kind, EvidenceKind.LAPSED)
_SETTLED = (State.DONE, State.ACCEPTED, State.FAILED, State.CANCELLED)
_BY_PEOPLE = (Source.PERSON, Source.STATEMENT)


@dataclass
class Counts:
    """The columns of `Tally`."""

    calls: int = 0
    errors: int = 0
    unknowns: int = 0
    timed: int = 0
    total_ms: int = 0
    slowest_ms: int = 0
    settled_alone: int = 0
    settled_with_help: int = 0

    def __iadd__(self, other: "Counts") -> Self:
        for name in NAMES:
            ours, theirs = getattr(self, name), getattr(other, name)
            setattr(self, name, max(ours, theirs) if name == "slowest_ms" else ours + theirs)
        return self

    @property
    def troubles(self) -> int:
        return self.errors + self.unknowns

    @property
    def mean_ms(self) -> int | None:
        return round(self.total_ms / self.timed) if self.timed else None

    @property
    def settled(self) -> int:
        return self.settled_alone + self.settled_with_help


NAMES = [field.name for field in fields(Counts)]


class Heard(NamedTuple):
    """Columns of `Evidence`."""

    id: int
    at: datetime
    source: str
    kind: str
    attempt: int
    took_ms: int | None
    reason: str
    state_after: str


def of_stage(history: Sequence[Heard], stopped_here: Sequence[int] = ()) -> Iterator[tuple[Heard, Counts]]:
    """Given all of one stage's evidence, oldest first, and the attempts that our own code stopped."""
    counted: set[int | datetime] = set()  # Each send by its number, and each lookup by its time.
    failed = {
        row.at for row in history if row.source == Source.LOOKUP and row.kind in (*_UNCLEAR, Retry.kind)
    }
    is_in_doubt = had_help = False
    for row in history:
        counts, is_lookup = Counts(), row.source == Source.LOOKUP
        call = row.at if is_lookup else row.attempt or row.at
        # A lookup may list several effects, and a send may answer after it was given up. Each is one call.
        is_ours = row.source == Source.REPLY and row.attempt in stopped_here
        if _ends_a_call(row) and not is_ours and call not in counted:
            counted.add(call)
            counts.calls = 1
            counts.errors = int(row.at in failed if is_lookup else row.kind in (Retry.kind, Rejected.kind))
            counts.unknowns = int(not is_lookup and row.kind in _UNCLEAR)
        if row.took_ms is not None and not is_ours and (counts.calls or row.source == Source.REPLY):
            counts.timed, counts.total_ms, counts.slowest_ms = 1, row.took_ms, row.took_ms

        had_help = is_in_doubt and (had_help or row.source in _BY_PEOPLE)
        if is_in_doubt and row.state_after in _SETTLED:
            counts.settled_with_help = int(had_help)
            counts.settled_alone = int(not had_help and row.state_after != State.CANCELLED)  # Not by expiry.
        is_in_doubt = row.state_after == State.UNKNOWN or (is_in_doubt and row.state_after not in _SETTLED)
        if counts.calls or counts.timed or counts.settled:
            yield row, counts


def _ends_a_call(row: Heard) -> bool:
    """A step that was stopped before its function began has no time, and made no call."""
    if row.source == Source.LOOKUP:
        return row.took_ms is not None or row.kind != Unknown.kind or row.reason == NO_ANSWER
    if row.source == Source.REPLY:
        return row.took_ms is not None or row.kind != Retry.kind
    return row.kind == EvidenceKind.LAPSED
