"""Tells a stage's own row from a refund, reversal, dispute or fee that is listed under the stage's ids."""

import re
from collections import defaultdict
from collections.abc import Sequence

from reconcile.core import registry
from reconcile.core.facts import Facts
from reconcile.statements.verdicts import MatchedRow, StageSummary
from reconcile.tabular import Reader, Row
from reconcile.tabular.categories import DISPUTE, FEE, IN, OUT, REFUND, REVERSAL
from reconcile.tabular.statuses import FAILED, OTHER

_REFUND = re.compile(
    r"refund|\breturns?\b|credit.?note|rückzahlung|erstattung|remboursement|reembolso|devoluci|rimborso"
    "|terugbetaling|退款|返金",
    re.IGNORECASE,
)
_REVERSAL = re.compile("reversal|dispute|charge.?back|storno|rückbuchung", re.IGNORECASE)
# Under these headings Stripe and PayPal give a refund an id of its own.
_OWN_ID_HEADING = re.compile("^sourceid|transa[ckz]")
_REFUND_ID, _PAYMENT_ID = re.compile("(re|pyr)_"), re.compile("(ch|py|pi)_")  # Stripe's.
ENOUGH_TO_LEARN = 3  # How many rows show which way a stage's money goes, if none goes the other.


def is_refund_stage(handler: str) -> bool:
    """A stage that does not declare `refund` is one if its name or its operation's name has that word."""
    stage, names = registry.handlers.get(handler), handler.rpartition(":")[0]
    return "refund" in names.lower() if stage is None or stage.refund is None else stage.refund


def declared_direction(handler: str) -> str:
    stage = registry.handlers.get(handler)
    return "" if stage is None else stage.direction or (OUT if stage.refund else "")


def gives_back(row: Row | MatchedRow) -> bool:
    """A reversal that says "it failed" is about the effect itself."""
    is_reversal = row.category == REVERSAL and row.meaning != FAILED
    return is_reversal or row.category in (REFUND, DISPUTE) or _mentions_giving_back(row.kind)


def is_bookkeeping(row: Row | MatchedRow) -> bool:
    return row.meaning == OTHER or (row.category == FEE and row.meaning != FAILED)


def _mentions_giving_back(text: str) -> bool:
    return bool(text and (_REFUND.search(text) or _REVERSAL.search(text)))


def has_our_id(row: MatchedRow, effects: dict[str, int]) -> bool:
    ours = (row.our_provider_ref, row.our_reference, *effects)  # An adopted reference may be the id.
    return bool(row.provider_ref) and row.provider_ref in ours


class Kinds:
    """For one file. It is shown every row through `learn` before it is asked about any."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.has_negatives = False
        self._ways: defaultdict[tuple[str, bool], dict[str, int]] = defaultdict(lambda: {IN: 0, OUT: 0})

    def learn(self, row: Row, stage: StageSummary | None) -> None:
        """Rows that bear the id of their stage show which way such stages move money."""
        if not row.amount:
            return
        self.has_negatives |= row.amount < 0
        has_its_id = stage and stage.amount and row.provider_ref and row.provider_ref == stage.provider_ref
        if stage and has_its_id and row.meaning not in (FAILED, OTHER):
            self._ways[stage.handler, (stage.amount or 0) < 0][OUT if row.amount < 0 else IN] += 1

    def direction_of(self, row: MatchedRow) -> str:
        """Empty if the file may simply have left its signs out."""
        if not row.amount:
            return ""
        is_signed = self.has_negatives or not {"kind", "direction", "debit"}.isdisjoint(self.reader.columns)
        return OUT if row.amount < 0 else IN if self.has_negatives or (is_signed and row.direction) else ""

    def of_other_effects(
        self, rows: Sequence[MatchedRow], facts: Facts, handler: str
    ) -> dict[int | None, str]:
        """The verdicts, by row number, on those of a stage's rows that are surely not its own."""
        verdicts = {row.row: self._verdict(row, facts, handler) for row in rows if row.meaning != FAILED}
        # A fee or transfer for the stage's amount is its own row only if it has no other.
        transfers = [row.row for row in rows if is_bookkeeping(row)]
        verdicts |= dict.fromkeys(transfers[len(transfers) == len(rows) :], "bookkeeping")
        return {number: verdict for number, verdict in verdicts.items() if verdict}

    def _verdict(self, row: MatchedRow, facts: Facts, handler: str) -> str:
        effects = facts.effects_under(row.our_reference)
        is_ours = has_our_id(row, effects)
        if row.category in (DISPUTE, REVERSAL):
            undoes_on_purpose = (
                row.category == REVERSAL and is_refund_stage(handler) and self._has_own_id(row)
            )
            if is_ours:
                return "" if undoes_on_purpose else "gives_back"
            return "refund_of" if row.provider_ref and any(effects) else "whose_refund"
        if gives_back(row):
            return "gives_back" if is_ours and not self._is_the_stages_refund(row, handler) else ""
        return "opposite" if self._goes_the_other_way(row, handler, is_ours) else ""

    def _is_the_stages_refund(self, row: MatchedRow, handler: str) -> bool:
        """Where an export gives a refund its payment's id, a stage's name is too little to go by."""
        if _PAYMENT_ID.match(row.provider_ref):
            return False
        stage = registry.handlers.get(handler)
        is_refund = is_refund_stage(handler) if self.reader.is_plain else bool(stage and stage.refund)
        return is_refund or self._has_own_id(row)

    def _goes_the_other_way(self, row: MatchedRow, handler: str, is_ours: bool) -> bool:
        if declared := declared_direction(handler):
            return self.direction_of(row) not in ("", declared)
        if is_ours or not row.amount:
            return False
        if row.kind and row.direction == IN and is_refund_stage(handler):
            return True
        ways = self._ways[handler, (row.our_amount or 0) < 0]
        return not ways[OUT if row.amount < 0 else IN] and max(ways.values()) >= ENOUGH_TO_LEARN

    def _has_own_id(self, row: MatchedRow) -> bool:
        """Whether a refund's row surely has the refund's id. Many files repeat the payment's."""
        reader, heading = self.reader, self.reader.heading("provider_ref")
        if "refund_provider_ref" in reader.columns or heading.startswith("refund"):
            return True
        return bool(
            _REFUND_ID.match(row.provider_ref) or (not reader.is_plain and _OWN_ID_HEADING.search(heading))
        )

    def may_be_borrowed(self, row: MatchedRow, facts: Facts, handler: str) -> bool:
        """Whether the row may be about a refund or dispute of the stage's effect, and not the effect."""
        if row.meaning == FAILED:
            return self._failure_may_be_borrowed(row, facts, handler)
        if not row.reference or not gives_back(row):
            return False
        own_reference = None if row.found_in_text else self.reader.has_own_reference(row.kind)
        return not (is_refund_stage(handler) if own_reference is None else own_reference)

    def _failure_may_be_borrowed(self, row: MatchedRow, facts: Facts, handler: str) -> bool:
        """A failure makes a redo look safe, so any hint of a refund is enough to doubt it."""
        reader = self.reader
        hints = " ".join(
            [row.kind, row.status, *map(reader.heading, ("reference", "provider_ref", "status"))]
        )
        moves_money_back = reader.is_plain and (row.amount or 0) < 0 <= (row.our_amount or 0)
        if row.found_in_text:
            return True  # The text of a failed row may name another payment.
        if not gives_back(row) and not _mentions_giving_back(hints) and not moves_money_back:
            return False
        is_ours = has_our_id(row, facts.effects_under(row.our_reference))
        if is_ours and not reader.is_plain and self._has_own_id(row):
            return False
        has_payments_reference = bool(row.reference) and reader.has_own_reference(row.kind) is False
        is_reversal = row.category == DISPUTE or bool(_REVERSAL.search(hints))
        return not is_refund_stage(handler) or has_payments_reference or is_reversal
