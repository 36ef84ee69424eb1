"""Finding each event's stage. An event that comes before its stage can be found is kept and tried again."""

import hashlib
from datetime import datetime, timedelta

from django.db import InterfaceError, OperationalError, transaction

from reconcile import logs
from reconcile.engine import clock, evidence
from reconcile.engine.evidence import Report, Taken
from reconcile.models import Stage
from reconcile.models.webhooks import WebhookEvent
from reconcile.states import Source
from reconcile.webhooks.options import options
from reconcile.webhooks.storing import outcome_of

Status = WebhookEvent.Status

CHUNK = 100
SOON = timedelta(seconds=2)

_NOTES = {
    Taken.FOREIGN: "It is of another account, mode or tenant.",
    Taken.UNREADABLE: "No running release knows its stage.",
    Taken.GONE: "Its operation has been purged.",
}


def match_events() -> bool:
    """True while more are due, or soon will be."""
    waiting = WebhookEvent.objects.filter(retry_at__isnull=False).order_by("retry_at")
    upcoming = list(waiting.values_list("id", "retry_at")[:CHUNK])
    if not upcoming:
        return False
    now = clock.now()
    due = [row_id for row_id, at in upcoming if at and at <= now]
    try:
        _match(due, now)
    except (OperationalError, InterfaceError):
        raise
    except Exception:
        for row_id in due:  # One bad event must not hold up the others.
            _match_alone(row_id, now)
    return any(at and at <= now + SOON for _, at in upcoming)


def _match_alone(row_id: int, now: datetime) -> None:
    try:
        _match([row_id], now)
    except Exception as error:
        logs.failure("webhook_failed", error, event_id=row_id)
        row = WebhookEvent.objects.get(id=row_id)
        _unmatched(row, "It could not be applied. The log has the cause.", now)
        row.save()


def _match(ids: list[int], now: datetime) -> None:
    if not ids:
        return
    with transaction.atomic():
        rows = list(
            WebhookEvent.objects.select_for_update(skip_locked=True).filter(id__in=ids, retry_at__lte=now)
        )
        matched = [(row, report) for row in rows if (report := report_of(row, now))]
        matched.sort(key=lambda pair: pair[0].id)
        answers = evidence.take_many(report for _, report in matched)
        for (row, report), taken in zip(matched, answers, strict=True):
            if taken in _NOTES:
                _unmatched(row, _NOTES[taken], now, again=taken == Taken.UNREADABLE)
            else:
                row.status, row.note, row.retry_at, row.stage_id = Status.APPLIED, "", None, report.stage_id
        WebhookEvent.objects.bulk_update(rows, ["status", "note", "retry_at", "stage"])


def report_of(row: WebhookEvent, now: datetime) -> Report | None:
    outcome = outcome_of(row)
    if outcome is None:
        _unmatched(row, "Its content was erased before it found a stage.", now, again=False)
        return None
    found = evidence.find_stages(row.provider, row.reference, row.provider_ref)
    if len(found) > 1 and outcome.tenant is not None:
        own = Stage.objects.filter(id__in=[each for each, _ in found], tenant=outcome.tenant)
        own_ids = set(own.values_list("id", flat=True))
        found = [each for each in found if each[0] in own_ids]
    if len(found) != 1:
        _unmatched(row, "It names several stages." if found else "No stage has its reference or id.", now)
        return None
    token = hashlib.sha256(f"webhook {row.event_id}".encode()).hexdigest()
    return Report(found[0][0], outcome, Source.WEBHOOK, token=token, reference=found[0][1])


def _unmatched(row: WebhookEvent, note: str, now: datetime, *, again: bool = True) -> None:
    age = (now - row.received_at).total_seconds()
    row.status, row.note = Status.UNMATCHED, note
    wait = timedelta(seconds=min(max(age / 2, 0.25), 3600))
    row.retry_at = now + wait if again and age < options().match_for else None
