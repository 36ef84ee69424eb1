"""Matches a file against our stages. It only reads the database, and needs little memory at any size."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, Self

from reconcile.core.reasons import _
from reconcile.core.states import State
from reconcile.errors import InvalidInput
from reconcile.models import Stage
from reconcile.statements import finder, judging, lookalikes, refunds
from reconcile.statements.finder import SEVERAL, Scope, StoredStage
from reconcile.statements.spool import Spool
from reconcile.statements.verdicts import VERDICTS, Group, MatchedRow
from reconcile.tabular import Reader, Row, Unreadable
from reconcile.tabular.dates import DAY, to_iso
from reconcile.tabular.problems import quoted

STAGES_AT_ONCE = 1800


@dataclass(frozen=True)
class Period:
    """When the file is complete, in seconds since 1970. What is not given is taken from its rows."""

    start: float | None = None
    end: float | None = None
    edge: float = 3600

    @classmethod
    def between(cls, start: datetime | None, end: datetime | None, edge: float) -> Self:
        if start and end and start >= end:
            raise InvalidInput(_("The period must begin before it ends."))
        return cls(start.timestamp() if start else None, end.timestamp() if end else None, edge)


class Match:
    """Use it in a `with` block: `run`, then read `summary` and `rows`."""

    def __init__(self, reader: Reader, scope: Scope, period: Period | None = None) -> None:
        self.reader, self.scope, self.period = reader, scope, period or Period()
        self._spool = Spool()
        self._finder = finder.Finder(scope, self._spool.add_ambiguous)
        self._times: list[float] = []  # The earliest and the latest in the file.
        # When a stage must have been sent to be "only here".
        self._covered: tuple[float, float] | None = None
        self._lookalikes = lookalikes.Lookalikes(has_times=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._spool.close()

    def run(self, progress: Callable[[int], None] = lambda rows: None) -> Self:
        """Finds each row's stage, judges each stage with all of its rows, then looks for unlisted stages."""
        for rows in self.reader:
            self._find_stages(rows)
            progress(self.reader.rows)
        self._note_what_is_not_compared()
        waiting = self._spool.waiting_by_stage()
        while rows_by_stage := dict(islice(waiting, STAGES_AT_ONCE)):
            stages = finder.load(rows_by_stage, Stage.objects.all())
            for stage_id, its_rows in rows_by_stage.items():
                self._judge(its_rows, stages.get(stage_id))
            progress(self.reader.rows)
        self._find_unlisted(lambda: progress(self.reader.rows))
        return self

    def rows(self, *verdicts: str) -> Iterator[MatchedRow]:
        """The rows with these verdicts (default: all) in the file's order, then the stages only here."""
        for row in self._spool.judged(verdicts or VERDICTS):
            yield row._replace(lookalikes=self._lookalikes.of(row)) if row.verdict == "unrecorded" else row

    def summary(self) -> dict[str, Any]:
        """As JSON. The totals of the file's five groups add up to `file`, which the reader summed itself."""
        groups: Counter[str] = Counter()
        for verdict, number in self._spool.counts.items():
            groups[VERDICTS[verdict].group] += number
        totals = {}
        for currency in sorted({code for _group, code in self._spool.totals} | set(self.reader.totals)):
            by_group = {group.value: self._spool.totals[group, currency] for group in Group}
            in_file = self.reader.totals[currency]
            stated = self.reader.stated_totals.get(currency, in_file)
            ties_out = sum(by_group.values()) - by_group[Group.ONLY_HERE] == in_file == stated
            totals[currency] = {"file": in_file, **by_group, "ties_out": ties_out}
        return {
            "layout": self.reader.title,
            "rows": self.reader.rows,
            "period": self._covered and {"from": to_iso(self._covered[0]), "to": to_iso(self._covered[1])},
            "counts": {group.value: groups[group] for group in Group},
            "verdicts": dict(self._spool.counts),
            "totals": totals,
            "notes": self.reader.notes.all(),
        }

    def _find_stages(self, rows: list[Row]) -> None:
        if not self.reader.can_be_matched:
            cause = _(
                "The file has no column of references or provider ids, so nothing can be matched. "
                "Export it with one, or choose the column."
            )
            raise Unreadable(cause, option="columns")
        for row, stage in zip(rows, self._finder.stages_of(rows), strict=True):
            if stage is None:
                self._spool.add_judged(MatchedRow.of(row, verdict=judging.judge_unmatched(row.meaning)))
            elif stage is SEVERAL:
                self._spool.add_judged(MatchedRow.of(row, verdict="several"))
            else:
                self._spool.add_waiting(MatchedRow.of(row, stage=stage.id, our_reference=stage.reference))
        if times := [row.at for row in rows if row.at] + self._times:
            self._times = [min(times), max(times)]

    def _judge(self, rows: list[MatchedRow], stage: StoredStage | None) -> None:
        if stage is None:  # Retention deleted it while the file was being read.
            rows = [row._replace(stage=None, our_reference="") for row in rows]
            verdicts = {row.row: judging.judge_unmatched(row.meaning) for row in rows}
        else:
            rows = [row.beside(stage.summary) for row in rows]
            facts, reader = stage.facts, self.reader
            borrowed = {row.row for row in rows if refunds.may_be_borrowed(row, facts, stage.handler, reader)}
            verdicts = judging.judge_stage(rows, facts, reader.has_amounts, borrowed)
        for row in rows:
            self._spool.add_judged(row._replace(verdict=verdicts[row.row]))

    def _note_what_is_not_compared(self) -> None:
        reader = self.reader
        if not reader.has_statuses:
            reader.notes.add(_("The file has no statuses, so a row counts as something that happened."))
        if not reader.has_amounts:
            reader.notes.add(_("The file has no amounts, so none were compared."))
        if reader.unclear:
            words = ", ".join(map(quoted, sorted(reader.unclear)[:20]))
            note = _(
                "These statuses are not known: %(names)s. Say what each means, and match again.", names=words
            )
            reader.notes.add(note)

    def _find_unlisted(self, progress: Callable[[], None]) -> None:
        period, has_times, notes = self.period, self.reader.dates.has_times, self.reader.notes
        first, last = self._times or (None, None)
        start = first if period.start is None else period.start
        end = last if period.end is None else period.end
        if start is None or end is None:
            note = _(
                'The file has no dates, so nothing was looked for "only here". Give its period to do so.'
            )
            notes.add(note)
            return
        # With dates alone, the export may have begun at any time of its first day.
        inner = start + period.edge + (0 if has_times or period.start is not None else DAY), end - period.edge
        if inner[0] < inner[1]:
            self._covered = inner
        else:
            notes.add(_('The file covers too short a time for anything to count as "only here".'))
        self._lookalikes = lookalikes.Lookalikes(has_times)
        reach = lookalikes.WITH_AMOUNT + self._lookalikes.slack
        for stages in finder.unlisted(self.scope, self._spool.is_listed, start - reach, end + reach):
            for stage in stages:
                self._judge_unlisted(stage, *inner)
            progress()
        if self._lookalikes.count > lookalikes.MAX_CANDIDATES:
            limit = f"{lookalikes.MAX_CANDIDATES:,}"
            notes.add(_("Lookalikes were sought among only %(limit)s of our stages.", limit=limit))

    def _judge_unlisted(self, stage: StoredStage, start: float, end: float) -> None:
        ours, facts = stage.summary, stage.facts
        if not (sends := [send for send in (*facts.sends, facts.adopted, facts.restored) if send]):
            return
        earliest, latest = min(send.at for send in sends), max(send.until for send in sends)
        is_expected = start <= earliest and latest <= end and ours.state != State.MISSING
        if is_expected or ours.state in (State.UNKNOWN, State.MISSING):
            self._lookalikes.add(ours, earliest)
        if is_expected and not self._spool.is_ambiguous(ours.id):
            verdict = "still_unknown" if ours.state == State.UNKNOWN else "unlisted"
            self._spool.add_judged(MatchedRow(at=earliest, verdict=verdict).beside(ours))
