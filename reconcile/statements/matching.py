"""Matches a file against our stages. It only reads the database, and needs little memory at any size."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any, Self

from reconcile.core import registry
from reconcile.core.facts import PossibleSend
from reconcile.core.reasons import _
from reconcile.core.states import State
from reconcile.db import clock
from reconcile.errors import InvalidInput
from reconcile.models import Stage
from reconcile.statements import finder, judging, lookalikes
from reconcile.statements.finder import SEVERAL, Scope, StoredStage
from reconcile.statements.kinds import Kinds, is_bookkeeping
from reconcile.statements.misreadings import Signs
from reconcile.statements.spool import Spool
from reconcile.statements.verdicts import VERDICTS, Group, MatchedRow, StageSummary
from reconcile.tabular import Options, Reader, Row, Unreadable
from reconcile.tabular.cells import word
from reconcile.tabular.dates import DAY, to_datetime, to_iso
from reconcile.tabular.problems import quoted
from reconcile.tabular.statuses import ACCEPTED, DONE, MEANINGS

STAGES_AT_ONCE = 1800
MOST_NAMED = 20
MOST_DAYS = 400
WHY_NOT_EXPECTED = {
    "no_period": _("No dates were read from the file."),
    "before": _("It was sent before the period that the file covers."),
    "after": _("It was sent after the period that the file covers."),
    "edge": _(
        "It may have happened so near an end of the file, or past it, that its row could be in another."
    ),
}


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
        self._kinds = Kinds(reader)
        self.signs = Signs(reader, scope, self._kinds)
        self._differences: Counter[int] = Counter()  # By the number of the day, counted from 1970 in UTC.
        self._span: tuple[float, float] | None = None  # From when until when the file is complete.
        self._not_expected: dict[str, Any] = {"count": 0, "stages": []}
        self._times: list[float] = []  # The earliest and the latest in the file.
        # When a stage must have been sent to be "only here".
        self._covered: tuple[float, float] | None = None
        self._lookalikes = lookalikes.Lookalikes(has_times=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._spool.close()

    def run(self, progress: Callable[[Reader], None] = lambda reader: None) -> Self:
        """Finds each row's stage, judges each stage with all of its rows, then looks for unlisted stages."""
        for rows in self.reader:
            self._find_stages(rows)
            progress(self.reader)
        self._note_what_is_not_compared()
        waiting = self._spool.waiting_by_stage()
        while rows_by_stage := dict(islice(waiting, STAGES_AT_ONCE)):
            stages = finder.load(rows_by_stage, Stage.objects.all())
            judged = (self._judge(rows, stages.get(stage_id)) for stage_id, rows in rows_by_stage.items())
            self._keep([row for rows in judged for row in rows])
            progress(self.reader)
        self._find_unlisted(lambda: progress(self.reader))
        self._name_unknowns_not_expected()
        return self

    def rows(self, *verdicts: str, limit: int | None = None) -> Iterator[MatchedRow]:
        """The rows with these verdicts (default: all) in the file's order, then the stages only here."""
        for row in self._spool.judged(verdicts or VERDICTS, limit):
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
            "warnings": [vars(misreading) for misreading in self.signs.misreadings()],
            "layout": self.reader.title,
            "rows": self.reader.rows,
            "period": self._covered and {"from": to_iso(self._covered[0]), "to": to_iso(self._covered[1])},
            "counts": {group.value: groups[group] for group in Group},
            "verdicts": dict(self._spool.counts),
            "totals": totals,
            "notes": self.reader.notes.all(),
            "not_expected": self._not_expected,
            "days": self._days(),
        }

    def _days(self) -> dict[str, int]:
        """The days that the file covers whole, each with how many of its rows differ."""
        start, end = self._span or (0, 0)
        if not self.reader.dates.has_times:  # The export may have begun or ended at any time of day.
            start += DAY if self.period.start is None else 0
            end -= DAY if self.period.end is None else 0
        end = min(end, clock.time_now())  # Whatever its period, a file cannot list what has yet to happen.
        days = range(max(-int(-start // DAY), int(end // DAY) - MOST_DAYS), int(end // DAY))
        undated = self._differences[0]
        return {_date_of(day): self._differences[day] + undated for day in days}

    def differing_days(self) -> list[str]:
        """The latest days that have a difference, whole or not. A blank stands for rows with no date."""
        latest = sorted(filter(None, self._differences))[-MOST_DAYS:]
        return [*([""] if self._differences[0] else []), *map(_date_of, latest)]

    def _keep(self, judged: list[MatchedRow]) -> None:
        self._spool.add_judged(judged)
        self._differences.update(int((row.at or 0) // DAY) for row in judged if VERDICTS[row.verdict].acts)

    def _find_stages(self, rows: list[Row]) -> None:
        if not self.reader.can_be_matched:
            cause = _(
                "The file has no column of references or provider ids, so nothing can be matched. "
                "Export it with one, or choose the column."
            )
            raise Unreadable(cause, option="columns")
        found = list(zip(rows, self._finder.stages_of(rows), strict=True))
        unfound = [row for row, stage in found if stage is None and not is_bookkeeping(row)]
        in_text = dict(
            zip((row.row for row in unfound), self._finder.stages_mentioned_in(unfound), strict=True)
        )
        judged, waiting = [], []
        for row, named in found:
            stage = named or in_text.get(row.row)
            self._kinds.learn(row, named)
            if stage is None:
                judged.append(judging.judge_unmatched(MatchedRow.of(row)))
                self.signs.add_unmatched(judged[-1])
            elif stage is SEVERAL:
                judged.append(MatchedRow.of(row, verdict="several"))
            else:
                waiting.append(self._with_stage(row, stage, found_in_text=named is None))
        self._keep(judged)
        self._spool.add_waiting(waiting)
        if times := [row.at for row in rows if row.at] + self._times:
            self._times = [min(times), max(times)]

    def _with_stage(self, row: Row, stage: StageSummary, found_in_text: bool) -> MatchedRow:
        matched = MatchedRow.of(row, stage=stage.id, our_reference=stage.reference)
        if found_in_text:
            matched = matched._replace(reference=stage.reference, found_in_text=True)
        # A bank numbers its own entries. Taken for the effect's id, such a number would make it a duplicate.
        if (found_in_text or self.reader.header.is_from_bank) and row.provider_ref != stage.provider_ref:
            return matched._replace(provider_ref="", entry=row.entry or row.provider_ref)
        return matched

    def _judge(self, rows: list[MatchedRow], stage: StoredStage | None) -> list[MatchedRow]:
        if stage is None:  # Retention deleted it while the file was being read.
            return list(map(judging.judge_unmatched, rows))
        facts, handler, kinds = stage.facts, stage.summary.handler, self._kinds
        rows = [self._as_far_as_it_shows(row.beside(stage.summary), handler) for row in rows]
        borrowed = {row.row for row in rows if kinds.may_be_borrowed(row, facts, handler)}
        others = kinds.of_other_effects(rows, facts, handler)
        judged = judging.judge_stage(rows, facts, self.reader.has_amounts, borrowed, others)
        for row in judged:
            self.signs.add(row, handler)
        return judged

    def _as_far_as_it_shows(self, row: MatchedRow, handler: str) -> MatchedRow:
        """A ledger lists a bank debit when it is submitted, so a row with no status may yet fail."""
        if row.our_state == State.DONE or row.meaning != DONE or "status" in self.reader.columns:
            return row
        if MEANINGS.get(word(row.kind)) == DONE:  # Such as "Settled".
            return row
        stage = registry.handlers.get(handler)
        ends_later = stage is not None and bool(stage.policy.has_lookup or stage.policy.settles_within)
        return row._replace(meaning=ACCEPTED) if ends_later or row.our_state == State.ACCEPTED else row

    def _note_what_is_not_compared(self) -> None:
        reader = self.reader
        if not reader.has_statuses:
            reader.notes.add(_("No statuses were read, so a row shows that the provider has it."))
        if not reader.has_amounts:
            reader.notes.add(_("No amounts were read, so none were compared."))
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
            note = _('No dates were read, so nothing was looked for "only here". Give the period to do so.')
            notes.add(note)
            return
        self._span = start, end + (0 if has_times or period.end is not None else DAY)
        # With dates alone, the export may have begun at any time of its first day.
        inner = start + period.edge + (0 if has_times or period.start is not None else DAY), end - period.edge
        if inner[0] < inner[1]:
            self._covered = inner
        else:
            notes.add(_('The file covers too short a time for anything to count as "only here".'))
        self._lookalikes = lookalikes.Lookalikes(has_times)
        reach = lookalikes.WITH_AMOUNT + self._lookalikes.slack
        for stages in finder.unlisted(self.scope, self._spool.listed_between, start - reach, end + reach):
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
            self._keep([MatchedRow(at=earliest, verdict=verdict).beside(ours)])

    def _name_unknowns_not_expected(self) -> None:
        """People match a file to settle these, and must not take its silence for an answer."""
        stages = self.scope.stages().filter(state=State.UNKNOWN)
        if self.scope.operation:
            stages = stages.filter(operation__name=self.scope.operation)
        for stage in stages.select_related("operation").order_by("-id").iterator():
            sends = [send for send in (*stage.facts.sends, stage.facts.adopted, stage.facts.restored) if send]
            is_named = self._spool.listed_between(stage.id, stage.id) or self._spool.is_ambiguous(stage.id)
            if sends and not is_named and (why := self._why_not_expected(sends)):
                self._not_expected["count"] += 1
                if self._not_expected["count"] <= MOST_NAMED:
                    self._not_expected["stages"].append({"stage": stage.id, "why": why})

    def _why_not_expected(self, sends: list[PossibleSend]) -> str:
        earliest, latest = min(send.at for send in sends), max(send.until for send in sends)
        if self._span is None:
            return "no_period"
        if self._covered and self._covered[0] <= earliest and latest <= self._covered[1]:
            return ""
        end = self._span[1] + (60 if self.period.end is None else 0)  # A row's time may lack its seconds.
        return "before" if latest < self._span[0] else "after" if earliest > end else "edge"


def _date_of(day: int) -> str:
    return to_datetime(day * DAY).date().isoformat()


@contextmanager
def matched(
    read: Callable[[Options], Reader],
    options: Options,
    scope: Scope,
    period: Period,
    progress: Callable[[Reader], None],
    *,
    may_choose_units: bool = True,
) -> Iterator[Match]:
    """A match that has run. A file of whole numbers is read again if our amounts show them to be cents."""
    with Match(read(options), scope, period) as match:
        if not (match.run(progress).signs.are_all_in_minor_units and may_choose_units):
            yield match
            return
    reader = read(replace(options, minor_units=True))
    reader.notes.add(_("The amounts were read as minor units, because they then agree with ours."))
    with Match(reader, scope, period) as match:
        yield match.run(progress)
