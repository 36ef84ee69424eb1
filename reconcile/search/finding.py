"""A search. Indexes only name candidates: each is then checked against its rows as they are now."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet

from reconcile.core import registry
from reconcile.db import django_internals, queries
from reconcile.errors import InvalidInput
from reconcile.models import Alias, Evidence, OperationRecord, Stage
from reconcile.models.derived import SearchTerm
from reconcile.search import index, links, terms, values
from reconcile.search.matching import How, Match, Query
from reconcile.search.values import Field

LONGEST = values.LONGEST
MOST_UNREAD = 1000
MOST_CANDIDATES = 300  # From each range of an index.
FEW_TENANTS = 4

Ids = QuerySet[Any, Any]
Tenants = list[str] | None  # None for all.

# The engine's own indexes, which hold every row from the moment of its commit.
_EXACT: list[tuple[Any, str, str, str]] = [
    (OperationRecord, "key", "id", "tenant"),
    (OperationRecord, "batch", "id", "tenant"),
    (Stage, "reference", "operation_id", "tenant"),
    (Stage, "provider_ref", "operation_id", "tenant"),
    (Alias, "value", "stage__operation_id", "stage__tenant"),
    (Evidence, "request_id", "stage__operation_id", "stage__tenant"),
]


@dataclass
class Found:
    matches: dict[int, Match] = field(default_factory=dict)  # By the operation's id, best first.
    more: bool = False  # Others may match too.
    is_behind: bool = False  # Some work is not indexed yet, and was compared only with the exact text.
    pages: list[links.Page] = field(default_factory=list)

    @property
    def is_hidden(self) -> bool:
        """Whether the text holds a value that may not be shown."""
        return any(match.value is None for match in self.matches.values())


def find(pasted: str, among: QuerySet[OperationRecord], tenants: Tenants, most: int) -> Found:
    """`among` is all that the caller may see and wants. `tenants` narrows the indexes before `most` does."""
    if len(pasted) > LONGEST:
        raise InvalidInput(
            f"The text to search for has {len(pasted):,} characters; the limit is {LONGEST:,}."
        )
    query, typed = Query.of(pasted), pasted.strip()
    if not typed or tenants == [] or among.query.is_empty():
        return Found()
    among = among.prefetch_related(None).defer(None)
    among = among if tenants is None else among.filter(tenant__in=tenants)
    # Before the index is asked, so that work which is being indexed is in one or the other.
    unread, is_behind = _unread(tenants)
    own = [*_exact(query, typed, tenants), *_by_start(query, tenants)]
    shared = [_beginning(SearchTerm.objects.all(), part) for part in terms.middles_for(query.folded)]
    count = max(MOST_CANDIDATES, most + 1)
    answers = _first_ids([*own, *shared], count)
    # That other tenants have many matches is not for this caller to learn.
    was_cut = any(len(ids) == count for ids in (answers if tenants is None else answers[: len(own)]))
    wanted = set(among.filter(id__in=set().union(*answers)).values_list("id", flat=True))
    answers = [[pk for pk in dict.fromkeys(ids) if pk in wanted] for ids in answers]
    was_cut |= any(len(ids) > most for ids in answers)

    matches = _on_pages(query, among, most + 1)
    candidates = unread.union([query.number], *(ids[:most] for ids in answers))
    for record, theirs in values.of(among.filter(id__in=candidates)).items():
        found = [query.match(value) for value in theirs]
        found += [
            Match(value.field, How.WHOLE, typed) for value in theirs if value == (value.field, typed, False)
        ]
        found += [Match(Field.ID, How.WHOLE, str(record.id))] if record.id == query.number else []
        if best := min(filter(None, found), key=lambda match: match.rank, default=None):
            matches.setdefault(record.id, best)
    ranked = sorted(_without_stray_pieces(matches), key=lambda pair: (pair[1].rank, -pair[0]))
    return Found(dict(ranked[:most]), was_cut or len(ranked) > most, is_behind, query.pages)


def narrowed(allowed: Tenants, tenant: str | None) -> Tenants:
    if tenant is None:
        return allowed
    return [tenant] if allowed is None or tenant in allowed else []


def _within(rows: Ids, path: str, tenants: Tenants) -> Ids:
    return rows if tenants is None else rows.filter(**{f"{path}__in": tenants})


def _unread(tenants: Tenants) -> tuple[set[int], bool]:
    """The newest operations that the index has not caught up with, and whether there are more."""
    ids, is_behind, ours = set(), False, registry.internal_names()
    for feed, prefix in ((index.OPERATIONS, ""), (index.EVIDENCE, "stage__operation__")):
        rows = feed.unread(feed.bookmark()).order_by("-id")
        newest = list(rows.values_list(f"{prefix}id", f"{prefix}tenant", f"{prefix}name")[: MOST_UNREAD + 1])
        is_behind |= len(newest) > MOST_UNREAD
        ids |= {
            pk for pk, tenant, name in newest if name not in ours and (tenants is None or tenant in tenants)
        }
    return ids, is_behind


def _exact(query: Query, typed: str, tenants: Tenants) -> Iterator[Ids]:
    texts = [*query.wholes.values(), *query.pieces.values()]
    spellings = {spelling for text in texts for spelling in (text, text.upper(), text.lower())}
    if typed.isprintable():
        spellings.add(typed)
    for model, column, owner, tenant in _EXACT if spellings else ():
        # SQLite uses a partial index only if the query repeats its condition, as exclude() does here.
        rows = model.objects.filter(**{f"{column}__in": sorted(spellings)}).exclude(**{column: ""})
        yield _within(rows, tenant, tenants).values_list(owner)


def _by_start(query: Query, tenants: Tenants) -> Iterator[Ids]:
    for rows in _shares(tenants):
        for whole in query.wholes | query.pieces:
            for term in (terms.start(whole), terms.digest(whole)):
                yield rows.filter(term=term).order_by("-operation_id").values_list("operation_id")
        if len(query.folded) >= terms.SHORTEST_START:
            yield _beginning(rows, terms.start(query.folded))


def _shares(tenants: Tenants) -> list[Ids]:
    """One tenant's terms are in order in the index, so a few tenants are best asked one by one."""
    rows, codes = SearchTerm.objects.all(), set(map(terms.tenant_code, tenants or ()))
    if tenants is None:
        return [rows]
    nameless = [rows.filter(tenant_code=None)] if None in codes else []
    named = codes - {None}
    if len(named) > FEW_TENANTS:
        return [rows.filter(tenant_code__in=named), *nameless]
    return [*(rows.filter(tenant_code=code) for code in named), *nameless]


def _beginning(rows: Ids, prefix: bytes) -> Ids:
    found = rows.filter(term__gte=prefix, term__lt=prefix + terms.NOT_TEXT)
    return found.order_by("term").values_list("operation_id")


def _first_ids(questions: list[Ids], count: int) -> list[list[int]]:
    """One statement asks them all."""
    answers: list[list[int]] = [[] for _ in questions]
    if parts := [django_internals.sql_of(question[:count]) for question in questions]:
        sql = " UNION ALL ".join(f"SELECT {n}, q.* FROM ({part}) q" for n, (part, _) in enumerate(parts))
        for number, operation_id in queries.rows(sql, [value for _, some in parts for value in some]):
            answers[number].append(operation_id)
    return answers


def _on_pages(query: Query, among: QuerySet[OperationRecord], count: int) -> dict[int, Match]:
    for page in query.pages[:1]:
        if condition := links.operations_on(page):
            how = How.WHOLE if page.is_of_this_site else How.PART
            ids = among.filter(condition).values_list("id", flat=True)[:count]
            return dict.fromkeys(ids, Match(Field.PAGE, how, ""))
    return {}


def _without_stray_pieces(matches: dict[int, Match]) -> list[tuple[int, Match]]:
    """Pieces count only if the text as a whole found nothing, and 42 does not if E-42 found something."""
    if direct := [(pk, match) for pk, match in matches.items() if match.how != How.WITHIN]:
        return direct
    pieces = {match.piece for match in matches.values()}
    longest = {piece for piece in pieces if not any(piece in other for other in pieces - {piece})}
    return [(pk, match) for pk, match in matches.items() if match.piece in longest]
