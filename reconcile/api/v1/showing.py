"""Rows as the API shows them, with masked fields hidden."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from django.db.models import QuerySet

from reconcile.access.masking import Mask
from reconcile.api.v1 import shapes
from reconcile.core import attempt_logs
from reconcile.core.states import REMOTE_LANES
from reconcile.models import Evidence, OperationRecord, Stage


def stage(row: Stage, mask: Mask) -> dict[str, Any]:
    step = {"step": row.step, "due_at": row.due_at, "claimable": row.lane in REMOTE_LANES}
    return {
        **{name: getattr(row, name) for name in ("name", "state", "reference", "provider_ref", "concern")},
        "account": row.account,
        "attempts": len(row.facts.sends),
        "last_error": mask.text(row.last_error),
        "result": mask.json(row.result),
        "next": step if row.step else None,
    }


def operation(record: OperationRecord) -> dict[str, Any]:
    mask = Mask(record)
    plain = ("id", "tenant", "key", "status", "user_status", "created_at", "run_at", "settled_at")
    return {
        **{name: getattr(record, name) for name in plain},
        "operation": record.name,
        "parent_id": record.parent_id,
        "adopted": record.adopted,
        "abandoned_at": record.abandoned_at,
        "input": mask.input,
        "current_input": mask.hidden if mask.everything else mask.json(record.current_input),
        "stages": {row.name: stage(row, mask) for row in record.stages.all()},
    }


def evidence(row: Evidence, mask: Mask, sees_logs: bool) -> dict[str, Any]:
    log = mask.log(row.details, whole=sees_logs)
    ours = ("id", "at", "source", "kind", "attempt", "state_before", "state_after")
    return {
        **{name: getattr(row, name) for name in (*ours, "reference", "provider_ref", "request_id")},
        "stage": row.stage.name,
        "reason": mask.text(row.reason),
        "details": mask.json(attempt_logs.without_log(row.details)),
        "log": log and asdict(log),
    }


def page(found: QuerySet[Any], paging: shapes.Paging, show: Callable[[Any], Any]) -> dict[str, Any]:
    """Newest first, by id, so that a page costs the same however deep it is."""
    rows = list(found.filter(id__lt=paging.before).order_by("-id")[: paging.limit + 1])
    shown = rows[: paging.limit]
    return {"items": [show(row) for row in shown], "next": shown[-1].id if len(rows) > len(shown) else None}
