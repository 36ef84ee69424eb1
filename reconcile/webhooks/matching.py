"""Finding each event's stage. An event that comes before its stage can be found is kept and tried again."""

import hashlib
from datetime import datetime, timedelta

from django.db import InterfaceError, OperationalError, transaction

from reconcile import conf, logs
from reconcile.cases import findings
from reconcile.core.reasons import _
from reconcile.core.states import Source, State
from reconcile.db import clock
from reconcile.engine import evidence, redo
from reconcile.engine.batch import locked_batch
from reconcile.engine.evidence import Report, Taken
from reconcile.models import Alias, Stage
from reconcile.models.webhooks import WebhookEvent
from reconcile.outcomes import Unknown
from reconcile.webhooks.storing import outcome_of, trouble_of

Status = WebhookEvent.Status

CHUNK = 100
NEW_AT_ONCE = 20 * CHUNK
SOON = timedelta(seconds=2)

_NO_STAGE = _("No stage has its reference or id.")
_NONE_OF_ITS_OWN = _("No stage of its account and tenant has its reference or id.")
_NOTES = {
    Taken.FOREIGN: _("It is of another account, mode or tenant."),
    Taken.UNREADABLE: _("The worker that tried it does not know its stage."),
    Taken.GONE: _("Its operation has been purged."),
}


def match_events() -> bool:
    """New events, and then one chunk of those to try again. True while more are due, or soon will be."""
    waiting = WebhookEvent.objects.filter(retry_at__isnull=False).order_by("retry_at")
    soonest = waiting.values_list("retry_at", flat=True).first()
    if soonest is None:
        return False
    now = clock.now()
    if soonest <= now:
        due = waiting.filter(retry_at__lte=now).values_list("id", flat=True)
        new = list(due.filter(status=Status.PENDING)[:NEW_AT_ONCE])
        for start in range(0, len(new), CHUNK):
            _match_chunk(new[start : start + CHUNK], now)
        if len(new) < NEW_AT_ONCE:
            _match_chunk(list(due.exclude(status=Status.PENDING)[:CHUNK]), now)
    return soonest <= now + SOON


def _match_chunk(ids: list[int], now: datetime) -> None:
    try:
        _match(ids, now)
    except (OperationalError, InterfaceError):
        raise
    except Exception:
        for row_id in ids:  # One bad event must not hold up the others.
            _match_alone(row_id, now)


def _match_alone(row_id: int, now: datetime) -> None:
    try:
        _match([row_id], now)
    except Exception as error:
        logs.failure("webhook_failed", error, event_id=row_id)
        row = WebhookEvent.objects.get(id=row_id)
        _unmatched(row, _("It could not be applied. The log has the cause."), now)
        row.save()


def _match(ids: list[int], now: datetime) -> None:
    if not ids:
        return
    with transaction.atomic():
        due = WebhookEvent.objects.filter(id__in=ids, retry_at__lte=now).order_by("id")
        events = list(due.select_for_update(skip_locked=True))
        ours, matched = _our_names(events), []
        for row in events:
            if row.outcome and ours.isdisjoint((row.reference, row.provider_ref)):
                _unmatched(row, _NO_STAGE, now)
            elif report := report_of(row, now):
                matched.append((row, report))
        if matched:
            _apply(matched, now)
        WebhookEvent.objects.bulk_update(events, ["status", "note", "retry_at", "stage_id"])


def _our_names(events: list[WebhookEvent]) -> set[str]:
    """The references and ids that are ours, in three queries. On a shared account most events are not."""
    names = {name for row in events for name in (row.reference, row.provider_ref) if name}
    stages = Stage.objects.filter(provider__in={row.provider for row in events})
    ours = set(Alias.objects.filter(value__in=names).values_list("value", flat=True))
    for column in ("reference", "provider_ref"):
        named = stages.filter(**{f"{column}__in": names}).exclude(**{column: ""})
        ours.update(named.values_list(column, flat=True))
    return ours


def _apply(matched: list[tuple[WebhookEvent, Report]], now: datetime) -> None:
    reports = [report for _, report in matched]
    with locked_batch() as batch:
        batch.lock_stages(report.stage_id for report in reports)
        answers = evidence.take_locked(batch, reports)
    taken_in = []
    for (row, report), answer in zip(matched, answers, strict=True):
        if answer in _NOTES:
            _unmatched(row, _NOTES[answer], now, again=answer == Taken.UNREADABLE)
        else:
            row.status, row.note, row.retry_at, row.stage_id = Status.APPLIED, "", None, report.stage_id
            taken_in.append((row, report))
    _follow_up(taken_in, batch.stages, now)


def _follow_up(taken_in: list[tuple[WebhookEvent, Report]], stages: dict[int, Stage], now: datetime) -> None:
    """News that settles nothing by itself is looked up, or calls for a case."""
    found, to_look_up = [], []
    for row, report in taken_in:
        stage, trouble = stages[report.stage_id], trouble_of(row)
        calls_a_person = trouble is not None and (stage.state == State.DONE or not trouble.only_if_done)
        if calls_a_person:
            found.append(_finding(row, report))
        if not isinstance(report.outcome, Unknown):
            continue
        obstacle = redo.lookup_obstacle(stage)
        if stage.facts.running or stage.facts.looking_until:  # Its answer may be older than this news.
            _unmatched(row, _("It waits for a call to end, so that its stage can be looked up."), now)
        elif not obstacle:
            to_look_up.append(stage.id)
        elif obstacle != "under_way" and not calls_a_person:
            note = _("It does not say what happened, and its stage cannot be looked up.")
            _unmatched(row, note, now, again=False)
    if to_look_up:
        redo.look_up_now(to_look_up)
    findings.open_many(found)


def _finding(row: WebhookEvent, report: Report) -> findings.Finding:
    trouble = trouble_of(row)
    assert trouble is not None
    return findings.Finding(
        f"webhook {report.stage_id} {trouble.reason} {trouble.key}",
        trouble.reason,
        summary=getattr(report.outcome, "reason", ""),
        stage_id=report.stage_id,
        details={"event": row.event_id, "type": row.type, "provider_ref": row.provider_ref},
    )


def report_of(row: WebhookEvent, now: datetime) -> Report | None:
    outcome = outcome_of(row)
    if outcome is None:
        _unmatched(row, _("Its content was erased before it found a stage."), now, again=False)
        return None
    found = evidence.find_stages(row.provider, row.reference, row.provider_ref, row.account)
    if len(found) > 1 and outcome.tenant is not None:
        own = Stage.objects.filter(id__in=[stage_id for stage_id, _ in found], tenant=outcome.tenant)
        own_ids = set(own.values_list("id", flat=True))
        found = [(stage_id, reference) for stage_id, reference in found if stage_id in own_ids]
    if len(found) != 1:
        none = _NO_STAGE if row.account is None and outcome.tenant is None else _NONE_OF_ITS_OWN
        _unmatched(row, _("It names several stages.") if found else none, now)
        return None
    token = hashlib.sha256(f"webhook {row.event_id}".encode()).hexdigest()
    return Report(found[0][0], outcome, Source.WEBHOOK, token=token, reference=found[0][1])


def _unmatched(row: WebhookEvent, note: str, now: datetime, *, again: bool = True) -> None:
    age = (now - row.received_at).total_seconds()
    row.status, row.note = Status.UNMATCHED, note
    wait = timedelta(seconds=min(max(age, 0.25), 3600))
    row.retry_at = now + wait if again and age < conf.webhooks().match_for else None
