"""What a project can do with an operation that it has declared.

This module alone imports the engine late, so that declaring an operation needs no Django set-up.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from reconcile.core.definitions import OperationDefinition

if TYPE_CHECKING:
    from django.db.models import QuerySet

    from reconcile.models import OperationRecord


class Operation(OperationDefinition):
    def start(
        self,
        key: Any,
        input: Any = None,
        tenant: Any = None,
        *,
        lane: str | None = None,
        batch: str = "",
        expires_at: datetime | None = None,
        run_at: datetime | None = None,
    ) -> "OperationRecord":
        """Record the work in the caller's transaction. Repeating it returns the existing record."""
        from reconcile.engine import start

        request = start.Request(key, input, tenant, expires_at, run_at=run_at)
        return start.start(self, request, lane=lane, batch=batch)

    def start_many(
        self,
        items: Iterable[Mapping[str, Any]],
        *,
        tenant: Any = None,
        lane: str = "bulk",
        batch: str = "",
        run_at: datetime | None = None,
    ) -> int:
        """Start one for each `{"key", "input"}`, in bounded memory. Returns how many were new."""
        from reconcile.engine import start

        return start.start_many(self, items, tenant=tenant, lane=lane, batch=batch, run_at=run_at)

    def adopt(
        self,
        key: Any,
        input: Any = None,
        references: Mapping[str, Any] | None = None,
        tenant: Any = None,
        *,
        started_at: datetime | None = None,
        lane: str | None = None,
        reason: str = "",
        accounts: Mapping[str, Any] | None = None,
    ) -> "OperationRecord":
        """Take in work that other code may have done in part. It is looked up, and nothing is sent.

        `reason` is what went wrong there, for the console to show. `accounts` has, by provider, the id of
        the account that it was sent to, if that may not be the tenant's present one.
        """
        from reconcile.engine import start

        request = start.Request(
            key,
            input,
            tenant,
            references=references or {},
            started_at=started_at,
            reason=reason,
            accounts=accounts,
        )
        return start.start(self, request, lane=lane)

    def run(self, key: Any, input: Any = None, tenant: Any = None, *, wait: float = 1) -> "OperationRecord":
        """Start it, then run what is due here and now. Whatever is left goes to the workers."""
        from reconcile.worker import inline

        return inline.start_and_run(self, key, input, tenant, wait)

    def get(self, key: Any, tenant: Any = None) -> "OperationRecord | None":
        from reconcile.models import OperationRecord

        return OperationRecord.objects.identified(self.name, key, tenant).first()

    def records(self, batch: str | None = None) -> "QuerySet[OperationRecord]":
        from reconcile.models import OperationRecord

        found = OperationRecord.objects.filter(name=self.name)
        return found if batch is None else found.filter(batch=batch).exclude(batch="")

    def look_up(self, key: Any, tenant: Any = None, *, stages: Iterable[str] = ()) -> int:
        """Have a worker look at the named stages, or all, again. Returns how many it will."""
        from reconcile.engine import redo

        record, names = self.get(key, tenant), set(stages)
        found = record.stages.all() if record else []
        return redo.look_up_now([stage.id for stage in found if not names or stage.name in names])

    def cancel(self, key: Any, tenant: Any = None, *, actor: str = "", reason: str = "") -> None:
        """Send no more of it. What is in doubt is still looked up."""
        from reconcile.engine import cancel

        if record := self.get(key, tenant):
            cancel.cancel([record.id], actor=actor, reason=reason)

    def abandon(
        self, key: Any, tenant: Any = None, *, actor: str = "", reason: str = ""
    ) -> "OperationRecord | None":
        """Send no more of it, and have workers undo what was done. None if there is no such work."""
        from reconcile.engine import abandon

        if record := self.get(key, tenant):
            abandon.abandon(record.id, actor=actor, reason=reason)
            record.refresh_from_db()
        return record

    def cancel_batch(self, batch: str, *, actor: str = "", reason: str = "") -> None:
        from reconcile.engine import cancel

        cancel.cancel_batch(self.name, batch, actor=actor, reason=reason)

    def pause(self, batch: str = "", *, actor: str = "", reason: str = "") -> None:
        """Hold back the sends of this operation, or of one batch of it."""
        from reconcile.engine.capacity import pauses

        pauses.pause(*pauses.scope_of(self.name, batch), actor=actor, reason=reason)

    def resume(self, batch: str = "") -> None:
        from reconcile.engine.capacity import pauses

        pauses.resume(*pauses.scope_of(self.name, batch))

    def is_paused(self, batch: str = "") -> bool:
        from reconcile.engine.capacity import pauses

        return pauses.is_paused(*pauses.scope_of(self.name, batch))
