"""Notices from a match as a whole that the file was probably read wrongly, and what would put it right."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from reconcile.core.reasons import _
from reconcile.core.states import State
from reconcile.models import Stage
from reconcile.money import digits
from reconcile.statements import finder
from reconcile.statements.finder import Scope
from reconcile.statements.kinds import Kinds, declared_direction, is_refund_stage
from reconcile.statements.verdicts import MatchedRow
from reconcile.tabular import Reader
from reconcile.tabular.categories import IN, OUT, PAYMENT, REFUND
from reconcile.tabular.problems import quoted
from reconcile.tabular.statuses import DONE, FAILED, OTHER

MOST = 0.8  # The share of the rows that must show a fault for it to be the reading's.
HARDLY_ANY = 0.1
SAMPLE = 200
_TAKINGS = ("charge", "sale", "capture")  # Kinds of payment whose money can only come in.


@dataclass(frozen=True)
class Misreading:
    code: str
    text: str
    fix: dict[str, Any] = field(default_factory=dict)  # Options to match with, or another `provider`.


class Signs:
    """Is shown every row as it is judged."""

    def __init__(self, reader: Reader, scope: Scope, kinds: Kinds) -> None:
        self.reader, self.scope, self.kinds = reader, scope, kinds
        self._rows: Counter[str] = Counter()
        self._failures: Counter[tuple[str, bool]] = Counter()  # By status, and whether its stage is done.
        self._currencies: Counter[str] = Counter()  # Ours, where only the currency differs.
        self._factors: set[int] = set()  # By which amounts are out. It depends on the currency.
        self._unmatched: list[MatchedRow] = []

    def add_unmatched(self, row: MatchedRow) -> None:
        if row.verdict == "bookkeeping":
            self._rows["bookkeeping"] += 1
        else:
            self._rows["unmatched"] += 1
            if len(self._unmatched) < SAMPLE:
                self._unmatched.append(row)

    def add(self, row: MatchedRow, handler: str) -> None:
        self._rows["matched"] += 1
        if row.meaning == FAILED and row.status:
            self._failures[row.status, row.our_state == State.DONE] += 1
        if row.meaning in (FAILED, OTHER):
            return
        self._rows["with_both_ids"] += bool(row.provider_ref and row.our_provider_ref)
        self._rows["other_id"] += row.verdict == "other_id"
        self._add_direction(row, handler)
        theirs, currency = row.money
        if theirs and row.our_amount:
            theirs, ours, unit = abs(theirs), abs(row.our_amount), 10 ** digits(currency)
            self._rows["compared"] += unit > 1
            self._rows["equal"] += unit > 1 and theirs == ours
            self._rows["too_large"] += unit > 1 and theirs == ours * unit
            self._rows["too_small"] += unit > 1 and theirs * unit == ours
            if unit > 1 and (theirs == ours * unit or theirs * unit == ours):
                self._factors.add(unit)
            if theirs == ours and currency != row.our_currency:
                self._currencies[row.our_currency] += 1

    def _add_direction(self, row: MatchedRow, handler: str) -> None:
        expected = declared_direction(handler) if row.category in ("", PAYMENT) else ""
        if row.category == REFUND or (not expected and not row.category and is_refund_stage(handler)):
            expected = OUT
        elif not expected and row.kind.lower() in _TAKINGS:
            expected = IN
        if expected and (direction := self.kinds.direction_of(row)):
            self._rows["as_expected" if direction == expected else "reversed"] += 1

    @property
    def are_all_in_minor_units(self) -> bool:
        """Whether the amounts on record settle a file of whole numbers."""
        return self.reader.may_be_minor_units and 0 < self._rows["too_large"] == self._rows["compared"]

    def misreadings(self) -> list[Misreading]:
        return [*self._of_ids(), *self._of_other_ids(), *self._of_amounts(), *self._of_statuses()]

    def _of_other_ids(self) -> Iterator[Misreading]:
        """A column called "id" may number the rows, and would make a duplicate of every stage."""
        rows, reader = self._rows, self.reader
        if rows["other_id"] >= max(2, MOST * rows["with_both_ids"]) and "provider_ref" in reader.columns:
            text = _(
                "The ids in the column %(column)s are not those that we have on record, "
                "so these stages would look like duplicates.",
                column=quoted(reader.header.label(reader.columns["provider_ref"])),
            )
            yield Misreading("other_ids", text, {"columns": reader.options.columns | {"provider_ref": ""}})

    def _most_amounts_are(self, fault: str) -> bool:
        """Some may really differ, so half are enough if none agrees."""
        rows = self._rows
        return rows[fault] >= (MOST if rows["equal"] else 0.5) * rows["compared"] > 0

    def _of_amounts(self) -> Iterator[Misreading]:
        rows, options = self._rows, self.reader.options
        factor = "/".join(f"{each:,}" for each in sorted(self._factors))
        if self._most_amounts_are("too_large"):
            text = _(
                "The amounts are %(factor)s times ours, "
                "so the file is probably in minor units, such as cents.",
                factor=factor,
            )
            is_read_so = self.reader.amounts.minor_units or self.reader.amounts.hundredths
            yield Misreading("too_large", text, {} if is_read_so else {"minor_units": True})
        elif self._most_amounts_are("too_small"):
            text = _(
                "Our amounts are %(factor)s times these, so the file is probably not in minor units.",
                factor=factor,
            )
            yield Misreading("too_small", text, {"minor_units": False} if options.minor_units else {})
        # A lone row that goes the wrong way is more likely a finding than a fault of the whole file.
        if rows["reversed"] > 1 and not rows["as_expected"]:
            text = _(
                "Every sign seems to be reversed: money that went out is shown as coming in, or the opposite."
            )
            yield Misreading("signs", text, {"reverse_signs": not options.reverse_signs})
        for currency, number in self._currencies.most_common(1):
            if options.currency and number >= MOST * rows["matched"]:
                text = _("The amounts agree with ours, but ours are in %(currency)s.", currency=currency)
                yield Misreading("currency", text, {"currency": currency})

    def _of_statuses(self) -> Iterator[Misreading]:
        """Only a meaning that a person gave is doubted."""
        for status, meaning in self.reader.options.statuses.items():
            here = {done: self._count(status, done) for done in (True, False)}
            if meaning == FAILED and here[True] and here[True] >= here[False]:
                text = _(
                    "%(status)s was taken to mean that it failed, but half or more of those stages are done.",
                    status=quoted(status),
                )
                yield Misreading("status", text, {"statuses": self.reader.options.statuses | {status: DONE}})

    def _count(self, status: str, done: bool) -> int:
        counted = self._failures.items()
        return sum(n for (word, is_done), n in counted if word.lower() == status.lower() and is_done == done)

    def _of_ids(self) -> Iterator[Misreading]:
        if not self._unmatched:
            return
        total = self.reader.rows - self._rows["bookkeeping"]
        matched = total - self._rows["unmatched"]
        hardly_any = matched <= HARDLY_ANY * total
        cause = self._skipped_column() or (self._other_stages() if hardly_any else None)
        if not hardly_any:
            yield from filter(None, [cause])
            return
        unknown = _("Check the provider, the period, and the columns of references and ids.")
        text = _(
            "Rows that match our stages: %(matched)s of %(total)s. %(reason)s",
            matched=f"{matched:,}",
            total=f"{self.reader.rows:,}",
            reason=cause.text if cause else unknown,
        )
        yield Misreading("few_match", text, cause.fix if cause else {})

    def _other_stages(self) -> Misreading | None:
        """Whose the rows are, if they are not this provider's."""
        names = {name for row in self._unmatched for name in (row.reference, row.provider_ref)}
        owners = Counter(
            owner
            for column in ("reference", "provider_ref")
            for owner in finder.values_where(
                Stage.objects.exclude(**{column: ""}), column, names, "provider", "tenant"
            )
            # A tenant's people must not learn of other tenants' work.
            if owner[0] != self.scope.provider and self.scope.tenant in ("", owner[1])
        )
        for (provider, _tenant), _number in owners.most_common(1):
            if provider in finder.provider_names():
                text = _("The rows name work of the provider %(provider)s.", provider=quoted(provider))
                return Misreading("provider", text, {"provider": provider})
        return None

    def _skipped_column(self) -> Misreading | None:
        """A column that holds our references or ids, and was not read as such."""
        header, columns = self.reader.header, self.reader.columns
        unmatched = {row.row for row in self._unmatched}
        rows = [row for number, row in enumerate(header.below, header.row + 1) if number in unmatched]
        cells = {cell.strip() for row in rows for cell in row if len(cell) <= 200 and "\0" not in cell}
        for column in ("reference", "provider_ref"):
            stages = self.scope.stages().exclude(**{column: ""})
            known = {name for (name,) in finder.values_where(stages, column, cells, column)}
            hits = Counter(index for row in rows for index, cell in enumerate(row) if cell.strip() in known)
            for index, number in hits.most_common(1):
                is_read = index in {columns.get(name) for name in (column, f"refund_{column}", "text")}
                is_of_originals = any(row.category not in ("", PAYMENT) for row in self._unmatched)
                if (
                    index < len(header.names)
                    and 2 * number >= len(rows)
                    and not is_read
                    and not is_of_originals
                ):
                    return _use_column(column, header.label(index), index, self.reader)
        return None


def _use_column(column: str, label: str, index: int, reader: Reader) -> Misreading:
    if column == "reference":
        text = _("The column %(column)s holds our references, and was not read so.", column=quoted(label))
    else:
        text = _("The column %(column)s holds the provider's ids, and was not read so.", column=quoted(label))
    freed = {name: "" for name in ("reference", "provider_ref") if reader.columns.get(name) == index}
    return Misreading("column", text, {"columns": reader.options.columns | freed | {column: label}})
