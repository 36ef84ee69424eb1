"""Compares a stage with the rows that name it. Pure: no database."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from reconcile.core import effects as flags
from reconcile.core.facts import Facts
from reconcile.core.states import State
from reconcile.statements.verdicts import MatchedRow
from reconcile.tabular.statuses import ACCEPTED, DONE, FAILED, OTHER, UNCLEAR

_IN_DOUBT = (State.UNKNOWN, State.SENDING)
_GIVES_BACK = re.compile(
    "refund|dispute|chargeback|rückzahlung|remboursement|reembolso|rimborso|terugbetaling", re.IGNORECASE
)


def judge_unmatched(meaning: str) -> str:
    return {OTHER: "bookkeeping", FAILED: "no_effect"}.get(meaning, "unrecorded")


def gives_back(kind: str) -> bool:
    return bool(kind and _GIVES_BACK.search(kind))


def judge(line: MatchedRow, facts: Facts, has_amounts: bool, borrowed: bool = False) -> str:
    """The verdict on the one row that speaks for a stage. A `borrowed` reference may be its payment's."""
    if line.meaning == UNCLEAR:
        return "unclear"
    effects = facts.effects_under(line.our_reference)
    named = {name for name in effects if name}
    if _may_be_inherited(line, effects):
        if named & _standing(effects):
            return "refund_of"
        if line.meaning == FAILED and line.our_state in (*_IN_DOUBT, State.ACCEPTED, State.DONE):
            return "which_try"  # That its refund failed is no sign that a payment did.
    if borrowed and line.meaning != FAILED and not _has_our_id(line, effects):
        return "whose_refund"
    if line.our_amount is not None and line.amount is not None:
        # Files sign an amount by its direction, and stages do not.
        if (abs(line.amount), line.currency) != (abs(line.our_amount), line.our_currency):
            if line.meaning == FAILED:
                return "failed_otherwise"
            return "amount" if line.currency == line.our_currency else "currency"
    elif line.our_amount is not None and has_amounts and line.meaning != FAILED:
        return "no_amount"
    if line.provider_ref and named:
        known = effects.get(line.provider_ref, 0)
    else:
        known = max(effects.values(), default=0)
    if line.meaning == FAILED:
        return _judge_failure(line, facts, known, named)
    if known & flags.DISPUTED:
        return "failed_since"  # The file may be older than the failure, so it cannot settle the dispute.
    if known & flags.REVERSED and (line.provider_ref or line.our_state == State.FAILED):
        return "failed_since"
    if known & flags.DONE or (known & flags.ACCEPTED and line.meaning == ACCEPTED):
        return "status" if line.our_state == State.MISSING else "agreed"
    if line.provider_ref and line.provider_ref not in named and named & _standing(effects):
        return "other_id"
    if line.our_state in (*_IN_DOUBT, State.ACCEPTED):
        return "happened" if line.meaning == DONE else "taken"
    return "status"


def _may_be_inherited(line: MatchedRow, effects: dict[str, int]) -> bool:
    """A refund or dispute is listed under its payment's reference, which may be the stage's."""
    return bool(line.provider_ref and line.provider_ref not in effects and gives_back(line.kind))


def _has_our_id(line: MatchedRow, effects: dict[str, int]) -> bool:
    ours = (line.our_provider_ref, line.our_reference, *effects)  # An adopted reference may be the id.
    return bool(line.provider_ref) and line.provider_ref in ours


def _standing(effects: dict[str, int]) -> set[str]:
    return {name for name, known in effects.items() if not known & flags.REVERSED}


def _judge_failure(line: MatchedRow, facts: Facts, known: int, named: set[str]) -> str:
    """A failure makes a redo look safe, so it counts only when it is clear which try it speaks of."""
    if known & flags.REVERSED or line.our_state not in (*_IN_DOUBT, State.ACCEPTED, State.DONE):
        return "agreed"
    if line.provider_ref not in named and ((named and line.provider_ref) or len(facts.sends) > 1):
        return "which_try"
    return "refused" if line.our_state in _IN_DOUBT and not known else "status"


def judge_together(
    lines: Sequence[MatchedRow], facts: Facts, has_amounts: bool, borrowed: Container[int | None]
) -> dict[int | None, str]:
    """The verdict on each of several rows that name one stage. Both it and `borrowed` go by row number."""
    verdicts: dict[int | None, str] = {}
    effects: defaultdict[str, list[MatchedRow]] = defaultdict(list)
    ours = _direction(lines)
    known = facts.effects_under(lines[0].our_reference)
    # If the stage's own row is a refund too, a second one is its duplicate.
    elsewhere = _standing(known) - {""} and not any(line.provider_ref in known for line in lines)
    is_payment = elsewhere or any(not gives_back(line.kind) for line in lines)
    is_refund = any(gives_back(line.kind) and _has_our_id(line, known) for line in lines)
    for line in lines:
        if (line.amount or 0) * ours < 0 and line.meaning != FAILED:
            verdicts[line.row] = "opposite"
        elif is_payment and _may_be_inherited(line, known):
            verdicts[line.row] = "refund_of"
        elif line.row in borrowed and not is_refund:
            verdicts[line.row] = "whose_refund"
        elif line.meaning == UNCLEAR:
            verdicts[line.row] = "unclear"
        else:
            verdicts[line.row] = "earlier"
            effects[line.provider_ref].append(line)
    latest = [_latest(rows) for rows in effects.values()]
    if None in latest:
        return verdicts | {line.row: "contradictory" for rows in effects.values() for line in rows}
    deciding = [line for line in latest if line]
    standing = [line for line in deciding if line.meaning != FAILED]
    for line in deciding:
        if line.meaning != FAILED or line.provider_ref == line.our_provider_ref != "":
            verdicts[line.row] = judge(line, facts, has_amounts)
    if deciding and not standing:
        alone = len(lines) == sum(map(len, effects.values())) and len(deciding) == 1
        if not any(verdicts[line.row] != "earlier" for line in deciding):
            verdict = judge(deciding[0], facts, has_amounts)
            verdicts[deciding[0].row] = verdict if alone or verdict == "agreed" else "which_try"
    for line in standing:
        rows = effects[line.provider_ref]
        if len(standing) > 1:
            verdicts[line.row] = "duplicate" if line.provider_ref else "repeated"
        if Counter(row.meaning for row in rows)[line.meaning] > 1:
            verdicts |= {row.row: "repeated" for row in rows if row.meaning == line.meaning}
    return verdicts


def _direction(lines: Sequence[MatchedRow]) -> int:
    """A payment's refund inherits its reference. Ours is the row with our id, or else the first in time."""
    first = min(
        (line for line in lines if line.amount),
        key=lambda line: (line.provider_ref != line.our_provider_ref, line.at or 0),
        default=None,
    )
    return 0 if first is None or first.amount is None else 1 if first.amount > 0 else -1


def _latest(rows: list[MatchedRow]) -> MatchedRow | None:
    """The row with an effect's final status. None if the file leaves that open."""
    final = [row for row in rows if row.meaning != ACCEPTED] or rows
    last = max(final, key=lambda row: row.at or 0)
    rivals = [row for row in final if row.meaning != last.meaning]
    # With no id, a failure after a success may be another try's.
    unsure = last.meaning == FAILED and not last.provider_ref and any(row.meaning != FAILED for row in rows)
    return None if unsure or any(row.at == last.at or row.at is None for row in rivals) else last
