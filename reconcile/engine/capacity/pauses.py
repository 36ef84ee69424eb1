"""Holding work back. Stopping never needs approval."""

from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db import transaction

from reconcile.core import registry
from reconcile.core.redaction import scrub
from reconcile.core.states import State, Step
from reconcile.db import clock, queries
from reconcile.engine import wake
from reconcile.engine.capacity import account_health
from reconcile.models import AccountGate, OperationRecord, Pause, Stage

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
    if scope == Scope.ACCOUNT:
        with transaction.atomic():
            for gate in AccountGate.objects.filter(key=str(target)).select_for_update(no_key=True):
                account_health.reconsider(gate, clock.time_now())
                gate.save()
    wake.everyone()


def is_paused(scope: str, target: object = "") -> bool:
    return Pause.objects.filter(scope=scope, target=str(target)).exists()


def _may_have_run(record: OperationRecord, look_first: Pause) -> bool:
    """In the time that a restore lost. A child may be started again long after its parent was."""
    if not look_first.until:
        return False
    if record.created_at >= look_first.until:
        return record.parent is not None and _may_have_run(record.parent, look_first)
    # The backup knew of it, and it was not due until after the restore.
    return not (record.run_at and record.run_at > look_first.until and record.created_at <= look_first.since)


class Pauses:
    """The pauses in force, asked about one stage or turned into a query's filter."""

    def __init__(self, found: Iterable[Pause]) -> None:
        self.rows = {(row.scope, row.target): row for row in found}
        self.signature = (len(self.rows), max((row.id for row in self.rows.values()), default=0))

    @classmethod
    def load(cls) -> "Pauses":
        return cls(queries.instances(Pause, queries.PAUSES))

    @property
    def hold_all_calls(self) -> bool:
        return (Scope.RESTORE, "") in self.rows

    def of_provider(self, provider: str) -> Pause | None:
        restore = None if provider == registry.TELLS_OF_A_RESTORE else self.rows.get((Scope.RESTORE, ""))
        return restore or self.rows.get((Scope.PROVIDER, provider))

    def of_account(self, key: str) -> Pause | None:
        return self.rows.get((Scope.ACCOUNT, key))

    def of_sends(self, stage: Stage) -> Pause | None:
        if not self.rows:
            return None
        record = stage.operation
        return (
            self.rows.get((Scope.OPERATION, record.name))
            or self.rows.get((Scope.BATCH, f"{record.name}/{record.batch}"))
            or self.rows.get((Scope.RECORD, str(record.id)))
            or self.rows.get((Scope.RECORD, str(record.parent_id)))
        )

    def holding(self, stage: Stage) -> Pause | None:
        """The pause that keeps the stage's next step from being taken."""
        if not self.rows:
            return None
        of_calls = self.of_provider(stage.provider) or self.of_account(stage.gate_key)
        return of_calls or (self.of_sends(stage) if stage.step == Step.SEND else None)

    def awaits_restore(self, stage: Stage) -> bool:
        pause = self.of_provider(stage.provider)
        return pause is not None and pause.scope == Scope.RESTORE

    def may_have_forgotten(self, stage: Stage, now: datetime) -> bool:
        """It seems unsent, in a database that may have lost the record of a send."""
        if stage.state not in (State.WAITING, State.READY) or not stage.may_outlast_a_restore:
            return False
        is_restored = self.awaits_restore(stage) or self.unchecked_backup(stage) is not None
        return is_restored and not stage.operation.is_scheduled(now)

    def unchecked_backup(self, stage: Stage) -> float | None:
        """The time of a restored backup that may have forgotten a send, if the stage is not yet in doubt."""
        pause, doubt = self.rows.get((Scope.LOOK_FIRST, "")), stage.facts.restored
        if not (pause and stage.may_outlast_a_restore and _may_have_run(stage.operation, pause)):
            return None
        # People must hear of the cases that a restore opens, even at the risk of hearing twice.
        if stage.is_urgent:
            return None
        backup_at = pause.since.timestamp()
        return None if doubt and doubt.until >= backup_at else backup_at

    @cached_property
    def query_values(self) -> dict[str, Any]:
        """What makes a query of `db/queries.py` leave out paused sends. Empty if no sends are paused."""
        operations, batches, records = (
            [target for scope, target in self.rows if scope == wanted]
            for wanted in (Scope.OPERATION, Scope.BATCH, Scope.RECORD)
        )
        paused: dict[str, Any] = {"paused_operations": operations, "paused_batches": batches}
        paused["paused_records"] = [int(target) for target in records]
        return {"unpaused": queries.UNPAUSED, **paused} if any(paused.values()) else {}
