"""Cases that do not follow a stage's concern, such as a row of a statement that no stage made."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import CharField, QuerySet, Value
from django.db.models.functions import Cast, Concat

from reconcile.cases import grouping, lifecycle, locks
from reconcile.cases.reasons import reason_for
from reconcile.core import reasons
from reconcile.core.definitions.names import LONGEST_PATH
from reconcile.core.identity import checked_text
from reconcile.core.redaction import scrub, scrub_json
from reconcile.db import clock
from reconcile.errors import InvalidInput
from reconcile.models import Stage
from reconcile.models.cases import Case

_FROM_THE_STAGE = (
    *("reason", "tenant", "team", "provider", "operation_id", "operation_name"),
    *("amount", "currency", "stage_name", "state"),
)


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
    account: str = ""


def open_many(findings: Iterable[Finding]) -> list[Case]:
    """Returns the cases that are new. It waits for no incident, so it may follow a batch's flush."""
    by_key = {_stored_key(finding.key): finding for finding in findings}
    try:
        return _open(by_key) if by_key else []
    except IntegrityError:  # Another transaction has just opened some of them.
        return _open(by_key)


def correct(case: Case, finding: Finding) -> None:
    """Have an open case say what is now known. It keeps its owner, its deadline and its notes."""
    right = _case(_stored_key(finding.key), finding, None, clock.now())
    money = ("amount", "currency") if finding.amount is not None else ()
    columns = ("key", "reason", "summary", "summary_code", "details", *money)
    Case.objects.open().filter(id=case.id).update(**{name: getattr(right, name) for name in columns})


@transaction.atomic
def clear(cases: "QuerySet[Case]", by: str = "") -> int:
    """Close findings whose cause is gone. They give up their keys, so that the same can be found again."""
    closed, now = locks.cases(cases), clock.now()
    Case.objects.filter(id__in=[case.id for case in closed]).update(
        key=Concat(Value("cleared:"), Cast("id", CharField())),
        closed_at=now,
        closed_by=by,
        resolution=Case.Resolution.CLEARED,
    )
    if closed:
        grouping.resolve_emptied(now, [case.incident_id for case in closed])
    return len(closed)


def _stored_key(key: str) -> str:
    if not key:
        raise InvalidInput("A finding needs a key, so that it opens only one case.")
    fits = len(key) <= 200 and scrub(key) == key
    return key if fits else hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()


@transaction.atomic
def _open(findings: dict[str, Finding]) -> list[Case]:
    opened = set(Case.objects.exclude(key="").filter(key__in=findings).values_list("key", flat=True))
    new = {key: finding for key, finding in findings.items() if key not in opened}
    stage_ids, now = {finding.stage_id or 0 for finding in new.values()}, clock.now()
    stages = Stage.objects.select_related("operation").in_bulk(stage_ids)
    cases = [_case(key, finding, stages.get(finding.stage_id), now) for key, finding in new.items()]
    lifecycle.open_cases(cases, now)
    return cases


def _case(key: str, finding: Finding, stage: Stage | None, now: datetime) -> Case:
    """Its `stage` stays empty, because that column is for the case that follows the stage's own concern."""
    summary, summary_code = reasons.dump(finding.summary)
    case = Case(
        key=key,
        reason=finding.reason[:40],
        next_action=reason_for(finding.reason).next_action,
        summary=summary,
        summary_code=summary_code,
        details=scrub_json(finding.details),
        tenant=checked_text(finding.tenant, "tenant"),
        team=finding.team,
        provider=finding.provider[:60],
        account=finding.account,
        operation_id=finding.operation_id,
        operation_name=finding.operation_name[:LONGEST_PATH],
        amount=finding.amount,
        currency=finding.currency.upper()[:3],
    )
    if stage:
        of_the_stage = lifecycle.case_about(stage, now)
        for name in _FROM_THE_STAGE:
            if getattr(case, name) in ("", None):
                setattr(case, name, getattr(of_the_stage, name))
    return case
