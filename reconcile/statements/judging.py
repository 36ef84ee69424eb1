"""Compares a stage with the rows that name it. Every verdict on a row is decided here, with no database."""

from collections import defaultdict
from collections.abc import Container, Sequence

from reconcile.core import effects as flags
from reconcile.core.facts import Facts
from reconcile.core.states import State
from reconcile.statements import parts
from reconcile.statements.kinds import gives_back, has_our_id, is_bookkeeping
from reconcile.statements.verdicts import MatchedRow
from reconcile.tabular.statuses import ACCEPTED, DONE, FAILED, UNCLEAR

_IN_DOUBT = (State.UNKNOWN, State.SENDING)
_MAY_HAVE_EFFECT = (*_IN_DOUBT, State.ACCEPTED, State.DONE)

Verdicts = dict[int | None, str]  # By row number.


def judge_unmatched(row: MatchedRow) -> MatchedRow:
    verdict = "no_effect" if row.meaning == FAILED else "bookkeeping" if is_bookkeeping(row) else "unrecorded"
    return row._replace(stage=None, our_reference="", verdict=verdict)


def judge_stage(
    rows: Sequence[MatchedRow],
    facts: Facts,
    has_amounts: bool,
    borrowed: Container[int | None],
    of_other_effects: Verdicts,
) -> list[MatchedRow]:
    """Gives a verdict to each row that names one stage. `borrowed` holds those that may be of its refund."""
    if len(rows) == 1:
        (row,) = rows
        verdict = of_other_effects.get(row.row) or judge(row, facts, has_amounts, row.row in borrowed)
        return [row._replace(verdict=verdict)]
    rest = [row for row in rows if row.row not in of_other_effects]
    verdicts = of_other_effects | (_set_aside(rest, facts, borrowed) if rest else {})
    own = {row.row: row for row in rest if row.row not in verdicts}
    whole, other_parts = parts.joined([*own.values()]) or (None, [])
    for part in other_parts:
        del own[part.row]
    if whole:
        own[whole.row] = whole
    verdicts |= _judge_own_rows([*own.values()], facts, has_amounts, some_set_aside=bool(verdicts))
    if whole:
        verdict = "agreed" if verdicts[whole.row] == "agreed" else "part"
        verdicts |= {part.row: verdict for part in other_parts}
    return [own.get(row.row, row)._replace(verdict=verdicts[row.row]) for row in rows]


def judge(row: MatchedRow, facts: Facts, has_amounts: bool, borrowed: bool = False) -> str:
    """The verdict on the one row that speaks for a stage."""
    effects = facts.effects_under(row.our_reference)
    if row.meaning == UNCLEAR:
        return "unclear"
    if _is_refund_with_another_id(row, effects) and _standing_ids(effects):
        return "refund_of"
    if borrowed and row.meaning == FAILED and row.our_state in _MAY_HAVE_EFFECT:
        return "which_try"  # That a refund failed is no sign that its payment did.
    if borrowed and row.meaning != FAILED and not has_our_id(row, effects):
        return "whose_refund"
    if verdict := _compare_money(row, has_amounts):
        return verdict
    if row.meaning == FAILED:
        return _judge_failure(row, effects, len(facts.sends))
    return _judge_success(row, effects)


def _compare_money(row: MatchedRow, has_amounts: bool) -> str:
    """The verdict if the money differs, or else ""."""
    if row.our_amount is None:
        return ""
    amount, currency = row.money
    if amount is None:
        return "no_amount" if has_amounts and row.meaning != FAILED else ""
    # Files sign an amount by its direction, and stages do not.
    if (abs(amount), currency) == (abs(row.our_amount), row.our_currency):
        return ""
    if row.meaning == FAILED:
        return "failed_otherwise"
    if row.our_state == State.DONE and parts.is_instalment(row):
        return "instalment"
    return "amount" if currency == row.our_currency else "currency"


def _judge_success(row: MatchedRow, effects: dict[str, int]) -> str:
    recorded = _flags_of(row, effects)
    if recorded & flags.DISPUTED:
        return "failed_since"  # The file may be older than the failure, so it cannot settle the dispute.
    if recorded & flags.REVERSED and (row.provider_ref or row.our_state == State.FAILED):
        # If only a person said that it failed, the engine weighs the row against that ruling.
        return "status" if recorded & flags.RULED else "failed_since"
    if recorded & flags.DONE or (recorded & flags.ACCEPTED and row.meaning == ACCEPTED):
        return "status" if row.our_state == State.MISSING else "agreed"
    if row.provider_ref and row.provider_ref not in effects and _standing_ids(effects):
        return "other_id"
    if row.our_state in (*_IN_DOUBT, State.ACCEPTED):
        return "happened" if row.meaning == DONE else "taken"
    return "status"


def _judge_failure(row: MatchedRow, effects: dict[str, int], attempts: int) -> str:
    """A failure makes a redo look safe, so it counts only when it is clear which attempt it speaks of."""
    recorded, ids = _flags_of(row, effects), effects.keys() - {flags.UNNAMED}
    if recorded & flags.REVERSED or row.our_state not in _MAY_HAVE_EFFECT:
        return "agreed"
    if row.provider_ref not in ids and ((ids and row.provider_ref) or attempts > 1):
        return "which_try"
    return "refused" if row.our_state in _IN_DOUBT and not recorded else "status"


def _flags_of(row: MatchedRow, effects: dict[str, int]) -> int:
    """What we have recorded about the row's effect. If either side has no id, it may be any effect."""
    if row.provider_ref and effects.keys() - {flags.UNNAMED}:
        return effects.get(row.provider_ref, 0)
    return max(effects.values(), default=0)


def _standing_ids(effects: dict[str, int]) -> set[str]:
    return {name for name, recorded in effects.items() if name and not recorded & flags.REVERSED}


def _is_refund_with_another_id(row: MatchedRow, effects: dict[str, int]) -> bool:
    return bool(row.provider_ref) and row.provider_ref not in effects and gives_back(row)


def _set_aside(rows: Sequence[MatchedRow], facts: Facts, borrowed: Container[int | None]) -> Verdicts:
    """The verdicts on those of a stage's rows that cannot speak for its own effect."""
    effects, direction = facts.effects_under(rows[0].our_reference), _direction(rows)
    ours_is_unlisted = _standing_ids(effects) and not any(row.provider_ref in effects for row in rows)
    # If the stage's own row is a refund too, a second refund is its duplicate.
    is_payment = ours_is_unlisted or any(not gives_back(row) for row in rows)
    is_refund = any(gives_back(row) and has_our_id(row, effects) for row in rows)
    verdicts = {}
    for row in rows:
        if (row.amount or 0) * direction < 0 and row.meaning != FAILED:
            verdicts[row.row] = "opposite"
        elif is_payment and _is_refund_with_another_id(row, effects):
            verdicts[row.row] = "refund_of"
        elif row.row in borrowed and row.meaning == FAILED:
            verdicts[row.row] = "which_try"
        elif row.row in borrowed and not is_refund:
            verdicts[row.row] = "whose_refund"
        elif row.meaning == UNCLEAR:
            verdicts[row.row] = "unclear"
    return verdicts


def _judge_own_rows(
    rows: list[MatchedRow], facts: Facts, has_amounts: bool, some_set_aside: bool
) -> Verdicts:
    """Rows with one id are the history of one effect, and the latest of them decides."""
    histories: defaultdict[str, list[MatchedRow]] = defaultdict(list)
    for row in rows:
        histories[row.provider_ref].append(row)
    deciding = list(filter(None, map(_latest, histories.values())))
    if len(deciding) < len(histories):
        return {row.row: "contradictory" for row in rows}
    standing = [row for row in deciding if row.meaning != FAILED]
    ours = [row for row in deciding if row.provider_ref and row.provider_ref == row.our_provider_ref]
    verdicts = {row.row: "earlier" for row in rows}
    verdicts |= {row.row: judge(row, facts, has_amounts) for row in (*standing, *ours)}
    if deciding and not standing and not ours:  # Every effect failed, and none has our id.
        verdict = judge(deciding[0], facts, has_amounts)
        is_alone = len(deciding) == 1 and not some_set_aside
        verdicts[deciding[0].row] = verdict if is_alone or verdict == "agreed" else "which_try"
    for row in standing:
        if len(standing) > 1:
            verdicts[row.row] = "duplicate" if row.provider_ref else "repeated"
        copies = [other for other in histories[row.provider_ref] if other.meaning == row.meaning]
        if len(copies) > 1:
            verdicts |= {copy.row: "repeated" for copy in copies}
    return verdicts


def _direction(rows: Sequence[MatchedRow]) -> int:
    """The sign of the stage's own amount: that of the row with our id, or else of the first in time."""
    signed = (row for row in rows if row.amount)
    first = min(signed, key=lambda row: (row.provider_ref != row.our_provider_ref, row.at or 0), default=None)
    return 0 if first is None or first.amount is None else 1 if first.amount > 0 else -1


def _latest(rows: list[MatchedRow]) -> MatchedRow | None:
    """The row with an effect's final status. None if the file leaves that open."""
    final = [row for row in rows if row.meaning != ACCEPTED] or rows
    last = max(final, key=lambda row: row.at or 0)
    rivals = [row for row in final if row.meaning != last.meaning]
    # With no id, a failure after a success may be another attempt's.
    unsure = last.meaning == FAILED and not last.provider_ref and any(row.meaning != FAILED for row in rows)
    return None if unsure or any(row.at == last.at or row.at is None for row in rivals) else last
