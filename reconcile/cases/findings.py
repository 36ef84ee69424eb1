"""Cases that no stage's concern stands behind, such as a statement's findings."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any

from django.db import IntegrityError, transaction

from reconcile.cases import lifecycle
from reconcile.core.identity import checked_text
from reconcile.core.redaction import scrub, scrub_json
from reconcile.db import bulk, clock
from reconcile.engine.listeners import StageChange
from reconcile.errors import InvalidInput
from reconcile.models import Stage
from reconcile.models.cases import Case

CHUNK = 500


@dataclass(frozen=True)
class Finding:
    """`key` opens one case, ever. With `stage_id`, whatever is left blank is taken from that stage."""

    key: str
    reason: str
    summary: str = ""
    tenant: str = ""
    team: str = ""
    provider: str = ""
    operation_id: int | None = None
    operation_name: str = ""
    amount: int | None = None
    currency: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    stage_id: int | None = None


def _stored_key(key: str) -> str:
    if not key:
        raise InvalidInput("A finding needs a key, so that it opens only one case.")
    fits = len(key) <= 200 and scrub(key) == key
    return key if fits else hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()


def open_many(findings: Iterable[Finding]) -> int:
    """Returns how many were new."""
    new, remaining = 0, iter(findings)
    while chunk := list(islice(remaining, CHUNK)):
        new += open_with(chunk, ())
    return new


def open_with(findings: Iterable[Finding], changes: Collection[StageChange]) -> int:
    """Opens them in one pass with the cases of what `opening.put_off` collected."""
    by_key = {_stored_key(each.key): each for each in findings}
    try:
        return _open(by_key, changes)
    except IntegrityError:  # Another transaction has just opened some of them.
        return _open(by_key, changes)


def open_one(finding: Finding) -> Case:
    open_many([finding])
    return Case.objects.exclude(key="").get(key=_stored_key(finding.key))


@transaction.atomic
def _open(findings: dict[str, Finding], changes: Collection[StageChange]) -> int:
    known = set(Case.objects.exclude(key="").filter(key__in=findings).values_list("key", flat=True))
    new = {key: each for key, each in findings.items() if key not in known}
    stages = Stage.objects.select_related("operation").in_bulk({each.stage_id or 0 for each in new.values()})
    now = clock.now()
    opened = [_row(key, each, stages.get(each.stage_id), now) for key, each in new.items()]
    lifecycle.follow(changes, now, opened)
    return len(new)


def _row(key: str, finding: Finding, stage: Stage | None, now: datetime) -> bulk.Row:
    given = {
        "key": key,
        "reason": finding.reason[:40],
        "next_action": "investigate",
        "summary": scrub(finding.summary)[:500],
        "details": scrub_json(finding.details),
        "tenant": checked_text(finding.tenant, "tenant"),
        "team": finding.team,
        "provider": finding.provider[:60],
        "operation_id": finding.operation_id,
        "operation_name": finding.operation_name[:60],
        "amount": finding.amount,
        "currency": finding.currency.upper()[:3],
        "stage_name": "",
        "state": "",
    }
    # `stage` stays empty: that column is for the case that follows the stage's own concern.
    inherited = lifecycle.about(stage, now) if stage else {}
    row = {
        name: inherited.get(name, value) if value in ("", None) else value for name, value in given.items()
    }
    return {**row, "stage_id": None}
