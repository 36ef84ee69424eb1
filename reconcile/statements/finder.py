"""Finds the stages that a file's rows name, thousands at a time and with no model instance."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from django.db.models import Q, QuerySet

from reconcile.core import registry
from reconcile.core.facts import Facts
from reconcile.core.states import State
from reconcile.db.clock import as_datetime
from reconcile.errors import InvalidInput
from reconcile.models import Alias, Stage
from reconcile.statements.sets import IdSet, among, columns_of
from reconcile.statements.verdicts import StageSummary
from reconcile.tabular import Batch
from reconcile.tabular.messages import say
from reconcile.tabular.statuses import OTHER

COLUMNS = ("id", "reference", "provider_ref", "state", "amount", "currency")
SEVERAL: StageSummary = (0, "", "", "", None, "")
SCAN = 20_000


@dataclass(frozen=True)
class Scope:
    """The stages that a file speaks of. With no tenant, it speaks of every tenant's."""

    provider: str
    tenant: str = ""
    operation: str = ""  # Only this operation's stages are expected in the file.

    def checked(self) -> "Scope":
        """A slip in a name would leave every row "only at the provider", so it is refused."""
        if self.provider not in provider_names():
            known = ", ".join(provider_names()) or "none"
            raise InvalidInput(f"No provider is named {self.provider!r}. Those declared are: {known}.")
        if self.operation and not registry.latest(self.operation):
            raise InvalidInput(f"No operation is named {self.operation!r}.")
        if self.tenant and not self.stages().exists():
            raise InvalidInput(
                say(
                    "Tenant %(tenant)s has no work with the provider %(provider)s.",
                    tenant=repr(self.tenant),
                    provider=repr(self.provider),
                )
            )
        return self

    def stages(self) -> "QuerySet[Stage]":
        found = Stage.objects.filter(provider=self.provider)
        return found.filter(tenant=self.tenant) if self.tenant else found


def provider_names() -> list[str]:
    return sorted(registry.providers.keys() - registry.internal_providers())


class Finder:
    def __init__(self, scope: Scope, shared: IdSet) -> None:
        self.scope = scope
        self.shared = shared  # Stages that a row may name, along with another.

    def stages_of(self, batch: Batch) -> list[StageSummary | None]:
        """Each row's stage. A provider's id that we recorded outranks a reference, which others may copy."""
        found = list(map(self._by("reference", batch.reference).get, batch.reference))
        open_rows = [
            index
            for index, (ours, theirs) in enumerate(zip(found, batch.provider_ref, strict=True))
            if ours is None or (theirs and theirs != ours[2])
        ]
        by_id = self._by("provider_ref", [batch.provider_ref[index] for index in open_rows])
        for index in open_rows if by_id else ():
            ours = by_id.get(batch.provider_ref[index])
            if ours and (ours is not SEVERAL or not found[index]):
                found[index] = ours
        if open_rows := [index for index in open_rows if not found[index]]:
            names = batch.second_reference, batch.reference, batch.provider_ref
            late = self._by_alias([column[index] for column in names for index in open_rows])
            late |= self._by("reference", [batch.second_reference[index] for index in open_rows])
            for index in open_rows if late else ():
                found[index] = next((late[name[index]] for name in names if name[index] in late), None)
        if OTHER in batch.meaning:
            # A hold or fee copies the ids of its payment. A payout that one of our stages made is ours.
            for index, (ours, meaning) in enumerate(zip(found, batch.meaning, strict=True)):
                own = (
                    batch.provider_ref[index],
                    State.DONE,
                    abs(batch.amount[index] or 0),
                    batch.currency[index],
                )
                if ours and meaning == OTHER and (not ours[2] or ours[2:] != own):
                    found[index] = None
        return found

    def _by(self, field: str, values: list[str]) -> dict[str, StageSummary]:
        if not any(values):
            return {}
        # Leaving out the blanks also lets the database use the partial index on provider_ref.
        stages = self.scope.stages().filter(**{f"{field}__in": among(values)}).exclude(**{field: ""})
        rows = list(stages.values_list(*COLUMNS))
        return self._keyed(list(map(itemgetter(COLUMNS.index(field)), rows)), rows)

    def _by_alias(self, values: list[str]) -> dict[str, StageSummary]:
        """An alias brings the reference that it belongs under, in place of the stage's present one."""
        aliases = Alias.objects.filter(value__in=among(list(filter(None, values))))
        aliases = aliases.filter(stage__provider=self.scope.provider)
        if self.scope.tenant:
            aliases = aliases.filter(stage__tenant=self.scope.tenant)
        columns = ("value", "stage_id", "reference", *(f"stage__{name}" for name in COLUMNS[2:]))
        rows = list(aliases.values_list(*columns))
        return self._keyed([row[0] for row in rows], [row[1:] for row in rows])

    def _keyed(self, keys: list[str], rows: list[Any]) -> dict[str, StageSummary]:
        found = dict(zip(keys, rows, strict=True))
        if len(found) < len(rows):
            shared = {key for key, row in zip(keys, rows, strict=True) if found[key][0] != row[0]}
            self.shared.add([row[0] for key, row in zip(keys, rows, strict=True) if key in shared])
            found |= dict.fromkeys(shared, SEVERAL)
        return found


def current(ids: Collection[int]) -> dict[int, tuple[StageSummary, Facts]]:
    """These stages as they are now."""
    rows = Stage.objects.filter(id__in=among(ids, "bigint")).values_list(*COLUMNS, "known") if ids else []
    return {row[0]: (row[:-1], Facts.load(row[-1])) for row in rows}


def refunds_among(ids: Collection[int]) -> set[int]:
    """Those that are declared under the name of a refund."""
    named = Q(name__icontains="refund") | Q(operation__name__icontains="refund")
    found = Stage.objects.filter(named, id__in=among(ids, "bigint"))
    return set(found.values_list("id", flat=True)) if ids else set()


def unlisted(
    scope: Scope, listed: IdSet, start: float, end: float
) -> Iterator[tuple[StageSummary, float, float]]:
    """Stages that may have had an effect in a period and that no row names, with their sends' span."""
    states = [State.DONE, State.ACCEPTED, State.UNKNOWN, State.MISSING]
    recent = scope.stages().filter(state__in=states, changed_at__gte=as_datetime(start)).order_by("id")
    last = 0
    while first := recent.filter(id__gt=last).values_list("id", flat=True).first():
        last = first + SCAN
        (ids,) = columns_of(recent.filter(id__range=(first, last)), "id")
        stages = Stage.objects.filter(
            id__in=among(listed.without(ids), "bigint"),
            operation__created_at__lte=as_datetime(end),
        )
        if scope.operation:
            stages = stages.filter(operation__name=scope.operation)
        for *ours, known in stages.order_by("id").values_list(*COLUMNS, "known"):
            facts = Facts.load(known)
            if sends := [send for send in (*facts.sends, facts.adopted, facts.restored) if send]:
                yield tuple(ours), min(send.at for send in sends), max(send.until for send in sends)  # type: ignore[misc]
