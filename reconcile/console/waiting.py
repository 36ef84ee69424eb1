"""The calls that have yet to be made, and what each is waiting for."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Case, Count, F, Min, Q, QuerySet, Value, When
from django.db.models.functions import Concat, Greatest
from django.utils.translation import gettext_lazy as _

from reconcile.console import accounts
from reconcile.core.states import HELD_LANES, Lane, Step
from reconcile.engine.capacity.pauses import Pauses, Scope
from reconcile.models import AccountGate, Gate, Stage, Worker

REASONS = {
    "paused": _("Paused"),
    "restore": _("Held until the database is confirmed"),
    "key_refused": _("Held until our credentials work"),
    "down": _("Held while the breaker is open"),
    "slowed": _("Held because the provider asked us to wait"),
    "account": _("Held because its account is in trouble"),
    "no_worker": _("No live worker can take it"),
    "remote": _("Waiting for a service to claim it"),
    "due": _("Waiting for its turn"),
    "retry": _("Waiting to try again"),
    "lookup": _("Waiting for its next lookup"),
    "scheduled": _("Scheduled for later"),
}


@dataclass
class Wait:
    reason: Any
    count: int
    due_at: datetime  # Of the first of them.


def by(column: str, stages: QuerySet[Stage], pauses: Pauses, now: datetime) -> dict[str, list[Wait]]:
    """For each value of the column, in three queries. It reads only the stages that have a step set."""
    gates = Gate.objects.in_bulk()
    served = Worker.objects.alive(now).handlers_by_lane()
    held = AccountGate.objects.filter(~Q(opened_at=None) | Q(hold_until__gt=now.timestamp()))
    own_reason = Case(
        When(operation__run_at__gt=now, step=Step.SEND, then=Value("scheduled")),
        When(_paused_sends(pauses), then=Value("paused")),
        When(gate_key__in=_targets(pauses, Scope.ACCOUNT), then=Value("paused")),
        When(due_at__lte=now, gate_key__in=held.values("key"), then=Value("account")),
        When(due_at__lte=now, then=Value("due")),
        When(step=Step.SEND, then=Value("retry")),
        default=Value("lookup"),
    )
    rows: Any = stages.filter(due_at__isnull=False).exclude(provider="")
    rows = rows.alias(batch=Concat("operation__name", Value("/"), "operation__batch"))
    of_account = When(provider__in=accounts.providers(), then=Concat("provider", Value("/"), "account"))
    rows = rows.alias(gate_key=Case(of_account, default=F("provider")))
    # A later stage is given its operation's start as its place in the queue, before it is really due.
    groups = rows.values("provider", "lane", "handler", of=F(column), reason=own_reason)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    first: dict[tuple[str, str], datetime] = {}
    for group in groups.annotate(count=Count("id"), at=Min(Greatest("due_at", "changed_at"))):
        reason = group["reason"]
        if reason != "scheduled" and (pause := pauses.of_provider(group["provider"])):
            reason = "restore" if pause.scope == Scope.RESTORE else "paused"
        elif reason == "due":
            reason = _held_by(gates.get(group["provider"]), now) or _unserved(group, served) or reason
        counts[group["of"]][reason] += group["count"]
        first[group["of"], reason] = min(first.get((group["of"], reason), group["at"]), group["at"])
    return {
        name: [
            Wait(REASONS[reason], found[reason], first[name, reason]) for reason in REASONS if found[reason]
        ]
        for name, found in counts.items()
    }


def _targets(pauses: Pauses, wanted: str) -> list[str]:
    return [target for scope, target in pauses.rows if scope == wanted]


def _paused_sends(pauses: Pauses) -> Q:
    names, batches, records = (
        _targets(pauses, each) for each in (Scope.OPERATION, Scope.BATCH, Scope.RECORD)
    )
    by_id = Q(operation_id__in=records) | Q(operation__parent_id__in=records)
    return Q(step=Step.SEND) & (Q(operation__name__in=names) | Q(batch__in=batches) | by_id)


def _held_by(gate: Gate | None, now: datetime) -> str:
    if gate and gate.opened_at:
        return "key_refused" if gate.key_refused_at else "down"
    return "slowed" if gate and gate.hold_until > now.timestamp() else ""


def _unserved(group: dict[str, Any], served: dict[str, set[str]]) -> str:
    lane = next((lane for lane, held in HELD_LANES.items() if held == group["lane"]), group["lane"])
    if lane == Lane.REMOTE:
        return "remote"
    return "" if group["handler"] in served[lane] else "no_worker"
