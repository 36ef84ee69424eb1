"""What each attempt did: its requests, and how it ended. Lookups are listed too, less their repeats."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.utils.translation import gettext as _

from reconcile.console.wording.masking import Mask
from reconcile.console.wording.stored import reason_of
from reconcile.core import attempt_logs
from reconcile.core.attempt_logs import MAX_BODY, AttemptLog, RequestLog
from reconcile.core.states import Concern, Source, State
from reconcile.engine.batch import EvidenceKind
from reconcile.models import Evidence, Stage

_RUNS_OPEN = 2  # Two runs of a job are there to be compared.
_GOOD_NEWS = ("done", "accepted", "absent")
_STATES = {"done": "done", "accepted": "accepted", "queued": "accepted", "unknown": "unknown", "mismatch": ""}


@dataclass
class ShownRequest:
    address: str
    result: str
    went_wrong: bool
    took: str
    request_id: str
    body: str
    about_body: str


@dataclass
class ShownAttempt:
    id: str
    stage: str
    is_lookup: bool
    title: str
    at: datetime
    state: str
    reason: str
    gist: str  # Its error, in a line.
    traceback: str
    requests: list[ShownRequest]
    earlier_requests: int
    saw_requests: bool
    makes_requests: bool
    is_on_change: bool
    is_last_trouble: bool = False  # Its stage's card quotes it.
    is_open: bool = False


def with_logs(
    evidence: list[Evidence], stages: Iterable[Stage], mask: Mask, *, whole: bool
) -> list[ShownAttempt]:
    """`evidence` is newest first, and so is the result. A later word on an attempt replaces an earlier."""
    by_id = {stage.id: stage for stage in stages}
    latest: dict[tuple[object, ...], Evidence] = {}
    for entry in evidence:
        if attempt_logs.KEY in entry.details:
            latest.setdefault(
                (entry.stage_id, entry.attempt or (entry.source, entry.kind, entry.reason)), entry
            )
    shown: list[ShownAttempt] = []
    quoted = set()
    for entry in latest.values():
        if log := mask.log(entry.details, whole=whole):
            stage = by_id[entry.stage_id]
            attempt, kind = _attempt(entry, stage, log, mask, whole), (stage.id, entry.source)
            is_trouble = not stage.operation.is_watched and entry.kind not in _GOOD_NEWS
            has_later_end = any(send.verdict for send in stage.facts.sends[entry.attempt :])
            is_over = stage.state == State.DONE or bool(entry.attempt and has_later_end)
            if attempt.is_on_change:
                is_over = stage.concern != Concern.HOOK_FAILED
            attempt.is_last_trouble = is_trouble and kind not in quoted and not is_over
            attempt.is_open = attempt.is_last_trouble or (
                stage.operation.is_watched and len(shown) < _RUNS_OPEN
            )
            quoted.add(kind)
            shown.append(attempt)
    return shown


def _attempt(entry: Evidence, stage: Stage, log: AttemptLog, mask: Mask, whole: bool) -> ShownAttempt:
    is_lookup, is_on_change = entry.source == Source.LOOKUP, entry.kind == EvidenceKind.ON_CHANGE_FAILED
    numbered = _("Attempt %(number)s") % {
        "number": entry.attempt or "?"
    }  # A restore may have lost its marker.
    return ShownAttempt(
        f"attempt-{stage.id}-{entry.attempt}" if entry.attempt else f"log-{entry.id}",
        stage.name,
        is_lookup,
        "on_change" if is_on_change else _("A lookup") if is_lookup else numbered,
        entry.at,
        "" if is_lookup or is_on_change else _STATES.get(entry.kind, "failed"),
        reason_of(entry, mask),
        _gist(log),
        log.traceback,
        [_request(request, whole) for request in log.requests],
        log.earlier_requests,
        log.saw_requests,
        bool(stage.provider) and not is_on_change,
        is_on_change,
    )


def _gist(log: AttemptLog) -> str:
    """A provider's own words say more than the exception that its status raised."""
    body = log.requests[-1].body if log.requests else ""
    if log.error in ("", "HTTPStatusError"):
        return " ".join(body.split())
    return ": ".join(filter(None, [log.error, log.message.partition("\n")[0]]))


def _request(request: RequestLog, whole: bool) -> ShownRequest:
    unanswered = (_("No reply") if request.method else "") if request.sent else _("Not sent")
    size, about_body = {"bytes": f"{request.body_bytes:,}"}, ""
    if whole and request.body_bytes and not request.body:
        about_body = _("The reply is not text. Its size in bytes: %(bytes)s.") % size
    elif whole and request.body_bytes > MAX_BODY:
        about_body = _("This is the start of a reply of %(bytes)s bytes.") % size
    return ShownRequest(
        f"{request.method} {request.host}{request.path}".strip(),
        str(request.status or unanswered),
        request.is_unanswered_write or (request.status or 0) >= 400,
        "" if request.took_ms is None else f"{request.took_ms:,} ms",
        request.request_id,
        request.body,
        about_body,
    )
