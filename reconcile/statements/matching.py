"""Matches a file against our stages. It only reads the database, and needs little memory at any size."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import compress, count, islice
from operator import not_
from typing import Any, Self

from reconcile.core.facts import Facts
from reconcile.core.states import State
from reconcile.errors import InvalidInput
from reconcile.statements import finder, judging, lookalikes, neighbours
from reconcile.statements.finder import SEVERAL, Scope
from reconcile.statements.repeats import judge_repeats
from reconcile.statements.sets import IdSet
from reconcile.statements.spool import FROM_FILE, Spool
from reconcile.statements.verdicts import VERDICTS, Group, MatchedRow, StageSummary
from reconcile.tabular import Batch, Reader, Unreadable
from reconcile.tabular.dates import DAY, to_iso
from reconcile.tabular.messages import say
from reconcile.tabular.problems import quoted

CHUNK = 2000


@dataclass(frozen=True)
class Period:
    """When the file is complete, in seconds since 1970. What is not given is taken from its rows."""

    start: float | None = None
    end: float | None = None
    edge: float = 3600

    @classmethod
    def between(cls, start: datetime | None, end: datetime | None, edge: float) -> Self:
        if start and end and start >= end:
            raise InvalidInput(say("The period must begin before it ends."))
        return cls(start.timestamp() if start else None, end.timestamp() if end else None, edge)


class Match:
    """Use it in a `with` block: `run`, then read `summary` and `lines`."""

    def __init__(self, reader: Reader, scope: Scope, period: Period | None = None) -> None:
        self.reader, self.scope, self.period = reader, scope, period or Period()
        self._spool = Spool()
        self._listed, self._repeated, self._shared = IdSet(), IdSet(), IdSet()
        self._finder = finder.Finder(scope, self._shared)
        self._times: list[float] = []
        self._covered: tuple[float, float] | None = None
        self._lookalikes = lookalikes.Lookalikes(has_times=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for each in (self._spool, self._listed, self._repeated, self._shared):
            each.close()

    def run(self, progress: Callable[[int], None] = lambda rows: None) -> Self:
        def beat() -> None:
            progress(self.reader.rows)

        for batch in self.reader:
            if not self.reader.ids:
                raise Unreadable(
                    say(
                        "The file has no column of references or provider ids, so nothing can be matched. "
                        "Export it with one, or choose the column."
                    ),
                    option="columns",
                )
            self._judge(batch)
            if times := list(filter(None, batch.at)):
                self._times = [min(times + self._times), max(times + self._times)]
            beat()
        self._note_what_is_not_compared()
        if not self._repeated.empty:
            judge_repeats(self._spool, self._repeated, self._has_amounts, self._borrowed, beat)
        self._find_unlisted(beat)
        return self

    def lines(self, *verdicts: str) -> Iterator[MatchedRow]:
        """The lines with these verdicts (default: all) in the file's order, and then those only here."""
        for line in self._spool.lines(set(verdicts or VERDICTS)):
            alike = line.verdict == "unrecorded" and self._lookalikes.of(line)
            yield line._replace(lookalikes=alike) if alike else line

    def summary(self) -> dict[str, Any]:
        """As JSON. The totals of the file's five groups add up to `file`, which the reader summed itself."""
        groups: Counter[str] = Counter()
        for verdict, number in self._spool.counts.items():
            groups[VERDICTS[verdict].group] += number
        totals = {}
        for currency in sorted({code for _, code in self._spool.totals} | set(self.reader.totals)):
            each = {group.value: self._spool.totals[group, currency] for group in Group}
            in_file = self.reader.totals[currency]
            stated = self.reader.stated_totals.get(currency, in_file)
            ties_out = sum(each.values()) - each[Group.ONLY_HERE] == in_file == stated
            totals[currency] = {"file": in_file, **each, "ties_out": ties_out}
        return {
            "layout": self.reader.title,
            "rows": self.reader.rows,
            "period": self._covered and {"from": to_iso(self._covered[0]), "to": to_iso(self._covered[1])},
            "counts": {group.value: groups[group] for group in Group},
            "verdicts": dict(+self._spool.counts),
            "totals": totals,
            "notes": self.reader.notes.all(),
        }

    def _judge(self, batch: Batch) -> None:
        agreed = neighbours.agreeing(self.scope, batch, self._has_amounts)
        places = list(compress(count(), map(not_, agreed)))
        rest = batch.only(places)
        rows = zip(*(getattr(rest, name) for name in FROM_FILE), strict=True)
        others, doubtful = {}, {}
        for place, row, ours in zip(places, rows, self._finder.stages_of(rest), strict=True):
            if ours is None or ours is SEVERAL:
                verdict = "several" if ours else judging.judge_unmatched(batch.meaning[place])
                others[place] = MatchedRow(*row, verdict)  # type: ignore[call-arg]
            elif _plainly_agree(batch, place, ours):
                agreed[place] = ours[0]
            else:
                others[place], doubtful[place] = MatchedRow._make((*row, "", *ours, ())), ours[0]
        known = finder.current(doubtful.values())
        borrowed = self._borrowed([others[place] for place in doubtful])
        for place, stage in doubtful.items():
            line, facts = others[place], known[stage][1] if stage in known else Facts()
            verdict = judging.judge(line, facts, self._has_amounts, line.row in borrowed)
            others[place] = line._replace(verdict=verdict)
        self._repeated.add(self._listed.add([*agreed, *doubtful.values()]))
        self._spool.append(batch, agreed, others)

    def _borrowed(self, lines: list[MatchedRow]) -> set[int | None]:
        """The rows of refunds and disputes whose reference may be that of their payment."""
        kinds = filter(judging.gives_back, {line.kind for line in lines})
        own = {kind: self.reader.has_own_reference(kind) for kind in kinds}
        doubted = [line for line in lines if line.reference and not own.get(line.kind, True)]
        refunds = finder.refunds_among({line.stage or 0 for line in doubted if own[line.kind] is None})
        return {line.row for line in doubted if line.stage not in refunds}

    def _note_what_is_not_compared(self) -> None:
        reader = self.reader
        if "status" not in reader.columns and "kind" not in reader.columns:
            reader.notes.add(say("The file has no statuses, so a row counts as something that happened."))
        if not self._has_amounts:
            reader.notes.add(say("The file has no amounts, so none were compared."))
        if reader.unclear:
            words = ", ".join(map(quoted, sorted(reader.unclear)[:20]))
            reader.notes.add(
                say(
                    "These statuses are not known: %(names)s. Say what each means, and match again.",
                    names=words,
                )
            )

    @property
    def _has_amounts(self) -> bool:
        return bool(self.reader.sieve.amounts)

    def _find_unlisted(self, beat: Callable[[], None]) -> None:
        period, has_times, notes = self.period, self.reader.dates.has_times, self.reader.notes
        first, last = self._times or (None, None)
        start = first if period.start is None else period.start
        end = last if period.end is None else period.end
        if start is None or end is None:
            notes.add(
                say('The file has no dates, so nothing was looked for "only here". Give its period to do so.')
            )
            return
        # With dates alone, the export may have begun at any time of its first day.
        inner = start + period.edge + (0 if has_times or period.start is not None else DAY), end - period.edge
        if inner[0] < inner[1]:
            self._covered = inner
        else:
            notes.add(say('The file covers too short a time for anything to count as "only here".'))
        self._lookalikes = lookalikes.Lookalikes(has_times)
        reach = lookalikes.WITH_AMOUNT + self._lookalikes.slack
        found = finder.unlisted(self.scope, self._listed, start - reach, end + reach)
        while some := list(islice(found, CHUNK)):
            only_here = []
            for ours, earliest, latest in some:
                inside = inner[0] <= earliest and latest <= inner[1] and ours[3] != State.MISSING
                if inside or ours[3] in (State.UNKNOWN, State.MISSING):
                    self._lookalikes.add(ours[0], ours[4], ours[5], earliest)
                if inside and self._shared.without([ours[0]]):
                    verdict = "still_unknown" if ours[3] == State.UNKNOWN else "unlisted"
                    only_here.append(MatchedRow(at=earliest, verdict=verdict).beside(ours))
            self._spool.append(None, [], dict(enumerate(only_here)))
            beat()
        if self._lookalikes.count > lookalikes.MAX_CANDIDATES:
            notes.add(
                say(
                    "Lookalikes were sought among only %(limit)s of our stages.",
                    limit=f"{lookalikes.MAX_CANDIDATES:,}",
                )
            )


def _plainly_agree(batch: Batch, place: int, ours: StageSummary) -> bool:
    """True for most rows, and saves reading the stage's facts."""
    _, reference, provider_ref, state, amount, currency = ours
    same_money = amount is None or (
        batch.amount[place] in (amount, -amount) and batch.currency[place] == currency
    )
    theirs = batch.provider_ref[place]
    same_id = theirs == provider_ref if theirs else batch.reference[place] == reference
    return same_money and same_id and state == batch.meaning[place]
