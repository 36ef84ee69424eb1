"""What each attempt did: its requests, and how it ended."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.utils.translation import gettext as _

from reconcile.console.wording.masking import Mask
from reconcile.console.wording.stored import reason_of
from reconcile.core import attempt_logs
from reconcile.core.attempt_logs import AttemptLog, RequestLog
from reconcile.models import Evidence, Stage


@dataclass
class ShownRequest:
    method: str
    host: str
    result: str
    is_unanswered: bool
    took: str
    request_id: str


@dataclass
class ShownAttempt:
    id: str
    stage: str
    number: int
    at: datetime
    state: str
    reason: str
    traceback: str
    requests: list[ShownRequest]
    earlier_requests: int
    saw_requests: bool


def with_logs(evidence: list[Evidence], stages: Iterable[Stage], mask: Mask) -> list[ShownAttempt]:
    """`evidence` is newest first, and so is the result. A later word on an attempt replaces an earlier."""
    names = {stage.id: stage.name for stage in stages}
    latest: dict[tuple[int, int], Evidence] = {}
    for entry in evidence:
        if attempt_logs.KEY in entry.details:
            latest.setdefault((entry.stage_id, entry.attempt), entry)
    return [_attempt(entry, names[entry.stage_id], mask) for entry in latest.values()]


def _attempt(entry: Evidence, stage: str, mask: Mask) -> ShownAttempt:
    log = AttemptLog.load(entry.details[attempt_logs.KEY])
    return ShownAttempt(
        f"attempt-{entry.stage_id}-{entry.attempt}",
        stage,
        entry.attempt,
        entry.at,
        entry.kind if entry.kind in ("done", "unknown") else "failed",
        reason_of(entry, mask),
        mask.text(log.traceback),
        [_request(request, mask) for request in log.requests],
        log.earlier_requests,
        log.saw_requests,
    )


def _request(request: RequestLog, mask: Mask) -> ShownRequest:
    result = str(request.status or (_("No reply") if request.sent else _("Not sent")))
    took = "" if request.took_ms is None else f"{request.took_ms:,} ms"
    host, request_id = mask.text(request.host), mask.text(request.request_id)
    return ShownRequest(request.method, host, result, request.is_unanswered_write, took, request_id)
