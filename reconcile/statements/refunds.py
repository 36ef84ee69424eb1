"""Tells a stage's own row from a refund, reversal or dispute that is listed under the stage's reference."""

import re

from reconcile.core import registry
from reconcile.core.facts import Facts
from reconcile.statements.verdicts import MatchedRow
from reconcile.tabular import Reader
from reconcile.tabular.statuses import FAILED

_REFUND = re.compile(
    r"refund|\breturns?\b|credit.?note|rückzahlung|erstattung|remboursement|reembolso|devoluci|rimborso"
    "|terugbetaling|退款|返金",
    re.IGNORECASE,
)
_REVERSAL = re.compile("reversal|dispute|charge.?back|storno|rückbuchung", re.IGNORECASE)


def is_refund_stage(handler: str) -> bool:
    """A stage that does not declare `refund` is one if its name or its operation's name has that word."""
    stage, names = registry.handlers.get(handler), handler.rpartition(":")[0]
    return "refund" in names.lower() if stage is None or stage.refund is None else stage.refund


def gives_back(kind: str) -> bool:
    return bool(_REFUND.search(kind) or _REVERSAL.search(kind))


def has_our_id(row: MatchedRow, effects: dict[str, int]) -> bool:
    ours = (row.our_provider_ref, row.our_reference, *effects)  # An adopted reference may be the id.
    return bool(row.provider_ref) and row.provider_ref in ours


def may_be_borrowed(row: MatchedRow, facts: Facts, handler: str, reader: Reader) -> bool:
    """Whether the row may be about a refund or dispute of the stage's effect, and not the effect itself."""
    if row.meaning == FAILED:
        return _failure_may_be_borrowed(row, facts, handler, reader)
    if not row.reference or not gives_back(row.kind):
        return False
    own_reference = reader.has_own_reference(row.kind)
    return not (is_refund_stage(handler) if own_reference is None else own_reference)


def _failure_may_be_borrowed(row: MatchedRow, facts: Facts, handler: str, reader: Reader) -> bool:
    """A failure makes a redo look safe, so any hint of a refund is enough to doubt it."""
    hints = " ".join([row.kind, row.status, *map(reader.heading, ("reference", "provider_ref", "status"))])
    moves_money_back = reader.is_plain and (row.amount or 0) < 0 <= (row.our_amount or 0)
    if not gives_back(hints) and not moves_money_back:
        return False
    # The exports that we recognise give a refund an id of its own. A plain file may repeat the payment's.
    if not reader.is_plain and has_our_id(row, facts.effects_under(row.our_reference)):
        return False
    has_payments_reference = bool(row.reference) and reader.has_own_reference(row.kind) is False
    return not is_refund_stage(handler) or has_payments_reference or bool(_REVERSAL.search(hints))
