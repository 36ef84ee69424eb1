"""Holding work back. Stopping never needs approval."""

from collections.abc import Iterable
from typing import Any

from reconcile.core.redaction import scrub
from reconcile.core.states import Step
from reconcile.db import bulk, clock
from reconcile.engine import wake
from reconcile.models import Pause, Stage

Scope = Pause.Scope


def scope_of(operation: str, batch: str = "") -> tuple[str, str]:
    return (Scope.BATCH, f"{operation}/{batch}") if batch else (Scope.OPERATION, operation)


def pause(scope: str, target: object = "", *, actor: str = "", reason: str = "") -> None:
    """Calls that have been claimed already still finish."""
    if scope == Scope.RECORD:
        target = int(str(target))
    row = Pause(scope=Scope(scope), target=str(target), actor=actor[:200], reason=scrub(reason)[:500])
    row.since = clock.now()
    Pause.objects.bulk_create([row], ignore_conflicts=True)


def resume(scope: str, target: object = "") -> None:
    Pause.objects.filter(scope=scope, target=str(target)).delete()
    wake.everyone()


def is_paused(scope: str, target: object = "") -> bool:
    return Pause.objects.filter(scope=scope, target=str(target)).exists()


class Pauses:
    """The pauses in force, asked about one stage or turned into a query's filter."""

    def __init__(self, found: Iterable[Pause]) -> None:
        self.rows = {(each.scope, each.target): each for each in found}
        self.signature = (len(self.rows), max((each.id for each in self.rows.values()), default=0))

    @classmethod
    def load(cls) -> "Pauses":
        return cls(bulk.select(Pause, "SELECT * FROM reconcile_pause"))

    def of_provider(self, provider: str) -> Pause | None:
        return self.rows.get((Scope.RESTORE, "")) or self.rows.get((Scope.PROVIDER, provider))

    def of_sends(self, stage: Stage) -> Pause | None:
        if not self.rows:
            return None
        record = stage.operation
        return (
            self.rows.get((Scope.OPERATION, record.name))
            or self.rows.get((Scope.BATCH, f"{record.name}/{record.batch}"))
            or self.rows.get((Scope.RECORD, str(record.id)))
        )

    def holding(self, stage: Stage) -> Pause | None:
        """The pause that keeps the stage's next step from being taken."""
        return self.of_provider(stage.provider) or (self.of_sends(stage) if stage.step == Step.SEND else None)

    def must_look_first(self, stage: Stage) -> bool:
        pause = self.rows.get((Scope.LOOK_FIRST, ""))
        if not (pause and pause.until and stage.operation.created_at < pause.until):
            return False
        # People must hear of the cases that a restore opens, even at the risk of hearing twice.
        return not stage.is_urgent

    def filter(self) -> tuple[str, list[Any]]:
        """A condition on a stage `s` and its operation `o`, or "" if no sends are paused."""
        columns = {Scope.OPERATION: "o.name", Scope.BATCH: "o.name || '/' || o.batch", Scope.RECORD: "o.id"}
        tests: list[str] = []
        values: list[Any] = []
        for scope, column in columns.items():
            if targets := [target for each, target in self.rows if each == scope]:
                tests.append(f"{column} IN ({bulk.marks(targets)})")
                values += map(int, targets) if scope == Scope.RECORD else targets
        return (f" AND NOT (s.step = 'send' AND ({' OR '.join(tests)}))", values) if tests else ("", [])
