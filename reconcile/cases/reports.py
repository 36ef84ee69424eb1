"""Operations as `reconcile list` and `reconcile show` print them."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from django.db.models import Count, QuerySet

from reconcile.access.masking import Mask
from reconcile.cases import routing, wording
from reconcile.core import attempt_logs
from reconcile.core.states import Source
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


def describe(records: list[OperationRecord], *, logs: bool = False, whole: bool = True) -> list[Report]:
    """`logs` adds those of attempts and lookups. A watched job's are always there."""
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
    _add_attempts(stages, logs)
    if logs:
        _add_lookups(stages)
    _mask(reports, whole)
    # A stage's own case has no key, so it comes last and wins over a finding about that stage.
    cases = Case.objects.open().filter(operation_id__in=list(reports))
    for case in cases.select_related("owner").order_by("-key"):
        if stage := reports[case.operation_id or 0]["stages"].get(case.stage_name):
            stage["case"] = {
                "reason": case.reason,
                "team": case.team,
                "owner": routing.owner_name(case),
                "next_action": wording.next_action_for_programs(case),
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


def _add_attempts(stages: dict[int, Report], logs: bool) -> None:
    replies = Evidence.objects.filter(stage_id__in=list(stages), attempt__gt=0).order_by("id")
    rows = replies.values_list("stage_id", "attempt", "kind", "reason", "request_id", "source", _LOG)
    ends = {row[:2]: row[2:] for row in rows}
    attempts = Attempt.objects.filter(stage_id__in=list(stages)).order_by("number")
    for attempt in attempts.values_list("stage_id", "number", "started_at", "reference", named=True):
        end = ends.get((attempt.stage_id, attempt.number), (None, "", "", "", None))
        kind, reason, request_id, source, log = end
        report = {
            "number": attempt.number,
            "started_at": attempt.started_at.isoformat(),
            "reference": attempt.reference,
            "outcome": "unknown" if kind == "lapsed" else kind,
            "error": reason or None,
            "request_id": request_id or None,
        }
        if log and (logs or source == Source.QUEUE):
            report[attempt_logs.KEY] = log
        stages[attempt.stage_id]["attempts"].append(report)


def _add_lookups(stages: dict[int, Report]) -> None:
    found = Evidence.objects.filter(source=Source.LOOKUP, details__has_key=attempt_logs.KEY).order_by("id")
    for stage_id, stage in stages.items():
        if last := found.filter(stage_id=stage_id).last():
            said = {"at": last.at.isoformat(), "outcome": last.kind, "error": last.reason or None}
            stage["last_lookup"] = {**said, attempt_logs.KEY: last.details[attempt_logs.KEY]}


def _mask(reports: dict[int, Report], whole: bool) -> None:
    """A provider's error may repeat what it was sent. Only operations with text have their input read."""
    with_text: dict[int, list[Report]] = {}
    for operation_id, report in reports.items():
        for stage in report["stages"].values():
            for step in filter(None, [*stage["attempts"], stage.get("last_lookup")]):
                if step["error"] or attempt_logs.KEY in step:
                    with_text.setdefault(operation_id, []).append(step)
    for record in OperationRecord.objects.filter(id__in=list(with_text)):
        mask = Mask(record)
        for step in with_text[record.id]:
            step["error"] = step["error"] and mask.text(step["error"])
            if log := mask.log(step, whole=whole):
                step |= {"traceback": log.traceback or None, "requests": list(map(asdict, log.requests))}
            step.pop(attempt_logs.KEY, None)


def printable(text: str) -> str:
    """A key must not be able to steer the terminal, or pass for another line."""
    return text if text.isprintable() else repr(text)
