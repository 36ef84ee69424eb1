"""The case that a row opens. A row has one, however often it is applied and however it was read before."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from django.db.models import QuerySet

from reconcile.cases import findings, routing
from reconcile.cases.findings import Finding
from reconcile.core.reasons import _
from reconcile.models.cases import Case
from reconcile.models.statements import Statement
from reconcile.statements import finder
from reconcile.statements.kinds import gives_back
from reconcile.statements.verdicts import OF_MONEY, VERDICTS, Group, MatchedRow, digest_of
from reconcile.tabular.dates import to_iso

_REASONS = {
    Group.DIFFERS: "differs",
    Group.TWICE: "twice_at_provider",
    Group.ONLY_PROVIDER: "only_at_provider",
    Group.ONLY_HERE: "only_here",
}
_OF_A_STAGE = [name for name, verdict in VERDICTS.items() if verdict.case or name in OF_MONEY]

Known = dict[str, Case]  # By key.


def news(statement: Statement, rows: Sequence[MatchedRow]) -> set[MatchedRow]:
    """The rows that have had no case, or whose open case gives other money."""
    known = _cases_of(statement, rows)
    return {row for row in rows if not (case := _case_of(statement, row, known)) or _is_outdated(case, row)}


def open_for(statement: Statement, rows: Sequence[MatchedRow]) -> int:
    """Returns how many cases are new. The caller holds the operations of the rows' stages."""
    known, new = _cases_of(statement, rows), []
    for row in rows:
        case, finding = _case_of(statement, row, known), _finding(statement, row)
        if case is None:
            is_another_tenants = finding.key in known
            new.append(replace(finding, key=_keys(statement, row)[1]) if is_another_tenants else finding)
        elif _is_outdated(case, row) and case.details.get("statement") != statement.id:
            earlier = [*case.details.get("earlier", ()), case.details.get("statement")]
            key = finding.key if finding.key not in known else case.key
            findings.correct(case, replace(finding, key=key, details=finding.details | {"earlier": earlier}))
    return len(findings.open_many(new))


def open_of(statement: Statement) -> "QuerySet[Case]":
    return Case.objects.open().filter(key__startswith="statement:", details__statement=statement.id)


def open_among(statement: Statement, rows: Sequence[MatchedRow]) -> list[Case]:
    """The statement's own open findings for these rows."""
    cases = _cases_of(statement, rows).values()
    return [case for case in cases if not case.closed_at and case.details.get("statement") == statement.id]


def shares_a_key(statement: Statement, row: MatchedRow, keys: Collection[str]) -> bool:
    return any(key in keys for key in _keys(statement, row))


def _is_about_its_stage(row: MatchedRow) -> bool:
    return bool(row.stage) and row.group != Group.ONLY_PROVIDER


def _keys(statement: Statement, row: MatchedRow) -> list[str]:
    """The row's own key, and then the others under which it may have had a case."""
    provider = statement.provider
    if _is_about_its_stage(row):
        verdicts = [row.verdict, *(name for name in _OF_A_STAGE if name != row.verdict)]
        return [
            digest_of(provider, row.stage, row.our_reference, name, row.provider_ref) for name in verdicts
        ]
    identity = _identity(row)
    rank, repeat = ([number] if number else [] for number in (row.rank, row.repeat))
    first_release = (statement.tenant, row.provider_ref or (row.reference, row.at), row.amount, row.currency)
    return [
        digest_of(provider, *identity, *rank),
        digest_of(provider, *identity, statement.tenant, *rank),
        digest_of(provider, *first_release, *repeat),
    ]


def _has_own_id(row: MatchedRow) -> bool:
    """A payment's refunds may all bear its id."""
    return bool(row.entry or (row.provider_ref and not gives_back(row)))


def _identity(row: MatchedRow) -> tuple[object, object]:
    digits = str(abs(row.amount or 0)).rstrip("0")  # They are the same in any unit, sign or currency.
    when = None if _has_own_id(row) else (row.at, "" if row.provider_ref or row.reference else row.amount)
    return (row.provider_ref or row.reference, row.entry, gives_back(row), digits), when


def numbered(rows_of: Callable[..., Iterable[MatchedRow]]) -> Iterator[MatchedRow]:
    """Alike rows with no id of their own may each be an effect, so each must have a case.

    `rows_of` gives a file's rows with the given verdicts, or all. A rank is the same in any order or unit.
    """
    amounts: defaultdict[int, list[int]] = defaultdict(list)  # By a hash, which takes less memory.
    for row in filter(_lacks_an_identity, rows_of(*(name for name, each in VERDICTS.items() if each.case))):
        insort(amounts[hash(_identity(row))], abs(row.amount or 0))
    seen: Counter[tuple[int, int]] = Counter()
    for row in rows_of():
        if _lacks_an_identity(row) and len(amounts[alike := hash(_identity(row))]) > 1:
            amount = abs(row.amount or 0)
            repeat = seen[alike, amount]
            seen[alike, amount] += 1
            yield row._replace(rank=bisect_left(amounts[alike], amount) + repeat, repeat=repeat)
        else:
            yield row


def _lacks_an_identity(row: MatchedRow) -> bool:
    return row.opens_a_case and not (_is_about_its_stage(row) or _has_own_id(row))


def _cases_of(statement: Statement, rows: Sequence[MatchedRow]) -> Known:
    keys, cases = (key for row in rows for key in _keys(statement, row)), Case.objects.exclude(key="")
    ids = [case_id for (case_id,) in finder.values_where(cases, "key", keys, "id")]
    return {case.key: case for case in Case.objects.in_bulk(ids).values()}


def _case_of(statement: Statement, row: MatchedRow, known: Known) -> Case | None:
    own, *others = _keys(statement, row)
    if _is_about_its_stage(row):
        # A case that a person closed for another reason does not speak for this one.
        still_open = (known[key] for key in others if key in known and not known[key].closed_at)
        return known.get(own) or next(still_open, None)
    # Two tenants' accounts may use the same ids.
    cases = (known[key] for key in (own, *others) if key in known)
    return next(
        (case for case in cases if not statement.tenant or case.tenant in ("", statement.tenant)), None
    )


def _is_outdated(case: Case, row: MatchedRow) -> bool:
    said = (case.details.get("verdict"), case.amount, case.currency)
    money = _money(row) if row.amount is not None else said[1:]  # With none, a case takes its stage's.
    return not case.closed_at and said != (row.verdict, *money)


def _money(row: MatchedRow) -> tuple[int | None, str]:
    amount, currency = row.money if row.row else (row.our_amount, row.our_currency)
    return amount and abs(amount), currency if amount is not None else ""


def _finding(statement: Statement, row: MatchedRow) -> Finding:
    amount, currency = _money(row)
    place = _("Statement %(number)s", number=statement.id)
    if row.row:
        place = _("%(place)s, row %(row)s", place=place, row=row.row)
    if name := row.provider_ref or row.reference or row.entry or row.our_provider_ref or row.our_reference:
        place = _("%(place)s (%(name)s)", place=place, name=name[:200])
    details: dict[str, Any] = {"statement": statement.id, "row": row.row, "verdict": row.verdict}
    details |= {"reference": (row.reference or row.our_reference)[:200], "at": to_iso(row.at)}
    details |= {"provider_ref": (row.provider_ref or row.entry)[:200], "status": row.status or row.kind}
    if row.row and statement.summary.get("dates_alone"):
        details["dates_alone"] = True
    if row.verdict in (*OF_MONEY, "failed_otherwise"):
        details["expected"] = {"amount": abs(row.our_amount or 0), "currency": row.our_currency}
        details["found"] = {"amount": amount, "currency": currency}
    return Finding(
        _keys(statement, row)[0],
        _REASONS[row.group],
        summary=_("%(place)s: %(reason)s", place=place, reason=VERDICTS[row.verdict].text),
        tenant=statement.tenant,
        team="" if row.stage else routing.team_of_provider(statement.provider),
        provider=statement.provider,
        stage_id=row.stage,
        amount=amount,
        currency=currency,
        details=details,
    )
