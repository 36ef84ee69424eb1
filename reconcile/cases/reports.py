"""Operations as `reconcile list` and `reconcile show` print them."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Count, QuerySet

from reconcile.access.masking import Mask
from reconcile.cases import routing, wording
from reconcile.core import attempt_logs
from reconcile.models import Attempt, Evidence, OperationRecord, Stage
from reconcile.models.cases import Case

CHUNK = 500
_LOG = f"details__{attempt_logs.KEY}"
Report = dict[str, Any]


def stream(records: QuerySet[OperationRecord], limit: int | None = None) -> Iterator[Report]:
    """Oldest first, in bounded memory, with no cursor held open between chunks."""
    last, left = 0, limit
    records = records.defer("input").prefetch_related("parent").order_by("id")
    while left != 0 and (chunk := list(records.filter(id__gt=last)[: min(CHUNK, left or CHUNK)])):
        yield from describe(chunk)
        last, left = chunk[-1].id, left and left - len(chunk)


def describe(records: list[OperationRecord]) -> list[Report]:
    reports: dict[int, Report] = {}
    for record in records:
        identity = {"operation": record.name, "tenant": record.tenant, "key": record.key}
        reports[record.id] = {**identity, "status": record.status, **_extras(record), "stages": {}}
    stages: dict[int, Report] = {}
    found = Stage.objects.filter(operation_id__in=list(reports)).order_by("position")
    rows = found.values_list("id", "operation_id", "name", "state", "reference")
    for stage_id, operation_id, name, state, reference in rows:
        stages[stage_id] = {"state": state, "reference": reference, "attempts": [], "case": None}
        reports[operation_id]["stages"][name] = stages[stage_id]
    children = OperationRecord.objects.filter(parent_id__in=list(reports))
    counts = children.values_list("parent_id", "parent_stage", "status").annotate(Count("id"))
    for parent_id, name, status, count in counts.order_by("status"):
        if stage := reports[parent_id]["stages"].get(name):
            stage.setdefault("children", {})[status] = count
    _add_attempts(stages)
    _mask_errors(reports)
    # A stage's own case has no key, so it comes last and wins over a finding about that stage.
    cases = Case.objects.open().filter(operation_id__in=list(reports))
    for case in cases.select_related("owner").order_by("-key"):
        if stage := reports[case.operation_id or 0]["stages"].get(case.stage_name):
            stage["case"] = {
                "reason": case.reason,
                "team": case.team,
                "owner": routing.owner_name(case),
                "next_action": wording.next_action(case),
            }
    return list(reports.values())


def _extras(record: OperationRecord) -> Report:
    """Keys that only the operations which use them have."""
    extras = {
        "run_at": record.run_at and record.run_at.isoformat(),
        "amendments": record.times_amended,
        "abandoned_at": record.abandoned_at and record.abandoned_at.isoformat(),
        "parent": record.parent and {"operation": record.parent.name, "key": record.parent.key},
    }
    return {name: value for name, value in extras.items() if value}


def _add_attempts(stages: dict[int, Report]) -> None:
    replies = Evidence.objects.filter(stage_id__in=list(stages), attempt__gt=0).order_by("id")
    rows = replies.values_list("stage_id", "attempt", "kind", "reason", "request_id", _LOG)
    ends = {row[:2]: row[2:] for row in rows}
    attempts = Attempt.objects.filter(stage_id__in=list(stages)).order_by("number")
    for attempt in attempts.values_list("stage_id", "number", "started_at", "reference", named=True):
        kind, reason, request_id, log = ends.get((attempt.stage_id, attempt.number), (None, "", "", None))
        report = {
            "number": attempt.number,
            "started_at": attempt.started_at.isoformat(),
            "reference": attempt.reference,
            "outcome": "unknown" if kind == "lapsed" else kind,
            "error": reason or None,
            "request_id": request_id or None,
        }
        if log:
            report |= {"traceback": log["traceback"] or None, "requests": log["requests"]}
        stages[attempt.stage_id]["attempts"].append(report)


def _mask_errors(reports: dict[int, Report]) -> None:
    """A provider's error may repeat what it was sent. Only operations with an error have their input read."""
    erring: dict[int, list[Report]] = {}
    for operation_id, report in reports.items():
        for stage in report["stages"].values():
            if attempts := [attempt for attempt in stage["attempts"] if attempt["error"]]:
                erring.setdefault(operation_id, []).extend(attempts)
    for record in OperationRecord.objects.filter(id__in=list(erring)):
        mask = Mask(record)
        for attempt in erring[record.id]:
            attempt["error"] = mask.text(attempt["error"])
            if attempt.get("traceback"):
                attempt["traceback"] = mask.text(attempt["traceback"])


def printable(text: str) -> str:
    """A key must not be able to steer the terminal, or pass for another line."""
    return text if text.isprintable() else repr(text)
