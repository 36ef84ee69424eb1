"""Finds the stages that a file's rows name, thousands at a time and with no model instance."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db.models import QuerySet

from reconcile.core import registry
from reconcile.core.facts import Facts
from reconcile.core.reasons import _
from reconcile.core.states import State
from reconcile.db.clock import as_datetime
from reconcile.errors import InvalidInput
from reconcile.models import AccountTenant, Alias, Stage
from reconcile.statements import mentions
from reconcile.statements.kinds import is_bookkeeping
from reconcile.statements.verdicts import StageSummary
from reconcile.tabular import Row
from reconcile.tabular.categories import FEE
from reconcile.tabular.statuses import OTHER

COLUMNS = StageSummary._fields
SEVERAL = StageSummary(0, "", "", "", None, "")  # Stands for the stages that share a reference or id.
MAX_PARAMETERS = 900  # Every SQLite allows 999 in one query.
SCAN = 20_000  # Stage ids are searched in ranges of this length, so that the primary key bounds each query.


class StoredStage(NamedTuple):
    summary: StageSummary
    facts: Facts


@dataclass(frozen=True)
class Scope:
    """The stages that a file speaks of. With no tenant, it speaks of every tenant's."""

    provider: str
    tenant: str = ""
    operation: str = ""  # Only this operation's stages are expected in the file.
    account: str = ""

    def checked(self, *, to_match: bool = True) -> "Scope":
        """A slip in a name would leave every row "only at the provider", so it is refused."""
        if self.provider not in provider_names():
            declared = ", ".join(provider_names()) or "none"
            raise InvalidInput(f"No provider is named {self.provider!r}. Those declared are: {declared}.")
        if self.operation and not registry.latest(self.operation):
            raise InvalidInput(f"No operation is named {self.operation!r}.")
        if self.tenant and not self.stages().exists():
            cause = _(
                "Tenant %(tenant)s has no work with the provider %(provider)s.",
                tenant=repr(self.tenant),
                provider=repr(self.provider),
            )
            raise InvalidInput(cause)
        if to_match and not (self.tenant or self.account) and self._has_several_accounts():
            cause = _(
                "Tenants have different accounts at %(provider)s. Name the tenant whose statement this is.",
                provider=repr(self.provider),
            )
            raise InvalidInput(cause)
        return self

    def _has_several_accounts(self) -> bool:
        """Their ids can be alike, and one account's file says nothing of another's work."""
        used = AccountTenant.objects.filter(provider=self.provider).values("account").distinct()
        return bool(registry.providers[self.provider].accounts) and len(used[:2]) > 1

    def stages(self) -> "QuerySet[Stage]":
        found = Stage.objects.filter(provider=self.provider)
        found = found.filter(account=self.account) if self.account else found
        return found.filter(tenant=self.tenant) if self.tenant else found


def provider_names() -> list[str]:
    return sorted(registry.providers.keys() - registry.internal_providers())


class Finder:
    def __init__(self, scope: Scope, note_ambiguous: Callable[[int], None]) -> None:
        self.scope = scope
        self.note_ambiguous = note_ambiguous  # Told the id of every stage that a row may or may not name.

    def stages_of(self, rows: list[Row]) -> list[StageSummary | None]:
        """Each row's stage. Each look-up asks only about the rows that the earlier ones left open."""
        by_reference = self._by("reference", (row.reference for row in rows))
        unconfirmed = [row for row in rows if not _confirms(row, by_reference.get(row.reference))]
        by_id = self._by("provider_ref", (row.provider_ref for row in unconfirmed))
        unfound = [row for row in rows if row.reference not in by_reference and row.provider_ref not in by_id]
        by_other_name = self._by_alias(name for row in unfound for name in _names(row))
        by_other_name |= self._by("reference", (row.second_reference for row in unfound))

        def stage_of(row: Row) -> StageSummary | None:
            with_reference, with_id = by_reference.get(row.reference), by_id.get(row.provider_ref)
            if _confirms(row, with_reference) or (with_reference and with_id is SEVERAL):
                return with_reference
            with_other_names = (by_other_name[name] for name in _names(row) if name in by_other_name)
            # A provider's id that we recorded outranks a reference, which others may copy.
            return with_id or with_reference or next(with_other_names, None)

        return [self._unless_bookkeeping(row, stage_of(row)) for row in rows]

    def _unless_bookkeeping(self, row: Row, stage: StageSummary | None) -> StageSummary | None:
        """A hold or fee copies the ids of its payment. A payout that one of our stages made is ours."""
        if stage is None or not is_bookkeeping(row):
            return stage
        if row.meaning != OTHER:  # A plain file calls it a fee, and the stage may be one that charges a fee.
            return stage if _same_money(row, stage) else None
        same_id = bool(row.provider_ref) and row.provider_ref == stage.provider_ref
        if not (same_id and _same_money(row, stage)) or row.category == FEE:
            return None
        if stage.state == State.DONE:
            return stage
        self.note_ambiguous(stage.id)  # The row may be its own, so it settles nothing but is not unlisted.
        return None

    def stages_mentioned_in(self, rows: list[Row]) -> list[StageSummary | None]:
        """The stage that each row's text names. A word that may be there by chance needs the amount too."""
        named = [(mentions.our_references(row), mentions.other_names(row)) for row in rows]
        ours, others = ({name for names in named for name in names[side]} for side in (0, 1))
        known = self._by_alias(ours | others) | self._by("provider_ref", others)
        known |= self._by("reference", ours | others)

        def stage_of(row: Row, references: list[str], words: list[str]) -> StageSummary | None:
            found = [known[name] for name in references if name in known]
            found = found or [
                known[name] for name in words if name in known and _same_money(row, known[name])
            ]
            if len({stage.id for stage in found}) > 1:
                for stage in found:
                    self.note_ambiguous(stage.id)
                return SEVERAL
            return found[0] if found else None

        return [stage_of(row, *names) for row, names in zip(rows, named, strict=True)]

    def _by(self, field: str, names: Iterable[str]) -> dict[str, StageSummary]:
        # Leaving out the blanks lets the database use the partial index on provider_ref.
        stages = self.scope.stages().exclude(**{field: ""})
        return self._keyed(values_where(stages, field, names, field, *COLUMNS))

    def _by_alias(self, names: Iterable[str]) -> dict[str, StageSummary]:
        """An alias brings the reference that it belongs under, in place of the stage's present one."""
        aliases = Alias.objects.filter(stage__provider=self.scope.provider)
        if self.scope.tenant:
            aliases = aliases.filter(stage__tenant=self.scope.tenant)
        if self.scope.account:
            aliases = aliases.filter(stage__account=self.scope.account)
        columns = [name if name == "reference" else f"stage__{name}" for name in COLUMNS]
        return self._keyed(values_where(aliases, "value", names, "value", *columns))

    def _keyed(self, found: Iterable[Any]) -> dict[str, StageSummary]:
        stages: dict[str, StageSummary] = {}
        shared = set()
        for name, *columns in found:
            stage = StageSummary(*columns)
            if name in stages and stages[name].id != stage.id:
                shared.add(name)
                self.note_ambiguous(stages[name].id)
                self.note_ambiguous(stage.id)
            stages[name] = stage
        return stages | dict.fromkeys(shared, SEVERAL)


def _names(row: Row) -> list[str]:
    return [row.second_reference, row.reference, row.provider_ref]


def _confirms(row: Row, stage: StageSummary | None) -> bool:
    """Whether the row's id, if it has one, is that of the stage that its reference names."""
    return stage is not None and row.provider_ref in ("", stage.provider_ref)


def _same_money(row: Row, stage: StageSummary) -> bool:
    theirs = {(abs(row.amount or 0), row.currency), (abs(row.own_amount or 0), row.own_currency)}
    return stage.amount is not None and (abs(stage.amount), stage.currency) in theirs


def values_where(table: "QuerySet[Any]", field: str, values: Iterable[Any], *columns: str) -> Iterator[Any]:
    """These columns of the records whose `field` is one of `values`, however many those are."""
    wanted = sorted(set(filter(None, values)))
    for start in range(0, len(wanted), MAX_PARAMETERS):
        chosen = table.filter(**{f"{field}__in": wanted[start : start + MAX_PARAMETERS]})
        yield from chosen.values_list(*columns)


def load(ids: Iterable[int], stages: "QuerySet[Stage]") -> dict[int, StoredStage]:
    """Those of `stages` that have these ids, as they are now."""
    found = values_where(stages.order_by("id"), "id", ids, "known", *COLUMNS)
    loaded = (StoredStage(StageSummary(*rest), Facts.load(facts)) for facts, *rest in found)
    return {stage.summary.id: stage for stage in loaded}


def unlisted(
    scope: Scope, listed_between: Callable[[int, int], set[int]], start: float, end: float
) -> Iterator[list[StoredStage]]:
    """The stages that may have had an effect in a period and that no row names, some at a time."""
    states = [State.DONE, State.ACCEPTED, State.UNKNOWN, State.MISSING]
    recent = scope.stages().filter(state__in=states, changed_at__gte=as_datetime(start)).order_by("id")
    expected = Stage.objects.filter(operation__created_at__lte=as_datetime(end))
    if scope.operation:
        expected = expected.filter(operation__name=scope.operation)
    last = 0
    while first := recent.filter(id__gt=last).values_list("id", flat=True).first():
        last = first + SCAN
        ids = recent.filter(id__range=(first, last)).values_list("id", flat=True)
        missed = sorted(set(ids) - listed_between(first, last))
        for offset in range(0, len(missed), MAX_PARAMETERS):
            yield list(load(missed[offset : offset + MAX_PARAMETERS], expected).values())
