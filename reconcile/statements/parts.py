"""Several rows may make one effect, as partial captures and instalments do. They are judged by their sum."""

import re
from collections.abc import Sequence

from reconcile.statements.verdicts import MatchedRow
from reconcile.tabular.statuses import ACCEPTED, DONE

_INSTALMENT = re.compile("instal+ment", re.IGNORECASE)


def is_instalment(row: MatchedRow) -> bool:
    """The others are paid in later months, so a file need not have them all."""
    amount, currency = row.money
    is_less = currency == row.our_currency and abs(amount or 0) < abs(row.our_amount or 0)
    return is_less and bool(_INSTALMENT.search(row.kind))


def joined(rows: Sequence[MatchedRow]) -> tuple[MatchedRow, list[MatchedRow]] | None:
    """One row that stands for the sum, and the other parts. None if the rows are not parts of one effect."""
    parts = [row for row in rows if row.meaning in (DONE, ACCEPTED)]
    amounts = [row.money[0] or 0 for row in parts]
    alike = {(row.money[1], row.meaning, amount > 0) for row, amount in zip(parts, amounts, strict=True)}
    if len(parts) < 2 or len(alike) > 1 or not all(amounts):
        return None
    whole = abs(parts[0].our_amount or 0)
    if any(abs(amount) >= whole for amount in amounts):
        return None
    has_one_id = len({row.provider_ref for row in parts}) == 1
    are_told_apart = len({row.entry for row in parts} - {""}) == len(parts) or all(map(is_instalment, parts))
    if abs(sum(amounts)) != whole and not (has_one_id and are_told_apart):
        return None
    first, *others = sorted(parts, key=lambda row: row.provider_ref != row.our_provider_ref)
    return first._replace(own_amount=sum(amounts), own_currency=first.money[1]), others
