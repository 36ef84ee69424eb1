"""The people layer's share of the sweep. With nothing to do it makes three queries."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.db import connection, transaction
from django.db.models import Q, QuerySet

from reconcile import logs
from reconcile.cases import escalation, grouping, lifecycle, locks
from reconcile.db import clock
from reconcile.engine.capacity import limits
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.notifications import alerts
from reconcile.proposals import drafts, execution, items
from reconcile.worker import clock_correction

State = Proposal.State
Chore = Callable[[datetime], bool | None]
CHUNK = 500


def _proposals(now: datetime) -> QuerySet[Proposal]:
    expired = Q(state=State.PENDING, expires_at__lte=now)
    emptied = items.spent(Proposal.objects.filter(state=State.PENDING))
    return Proposal.objects.filter(
        Q(state=State.RUNNING) | expired | Q(id__in=emptied.values("id")),
        state__in=[State.PENDING, State.RUNNING],
    )


def _move_proposals(now: datetime) -> bool:
    more = False
    for each in _proposals(now).order_by("id").only("id", "operation_id"):
        try:
            more |= _move(each, now)
        except Exception as error:  # One bad proposal must not hold up the others.
            logs.failure("proposal_failed", error, proposal_id=each.id)
    return more


@transaction.atomic
def _move(proposal: Proposal, now: datetime) -> bool:
    proposal = locks.proposal(proposal)
    if not proposal.is_open:
        return False
    late = proposal.expires_at and proposal.expires_at <= now
    if late and (proposal.state == State.PENDING or proposal.items.filter(status__in=items.UNSENT).exists()):
        execution.end(proposal, State.EXPIRED, "lapsed", now)
        return False
    if proposal.state == State.RUNNING:
        return execution.advance(proposal, now)
    items.finish(Proposal.objects.filter(id=proposal.id), now)
    return False


def _expired(now: datetime) -> QuerySet[Case]:
    """Those that offer a redo of work that has expired since. No change to the stage tells of that."""
    found = Case.objects.open().filter(next_action__in=lifecycle.OFFER_A_REDO, operation__expires_at__lte=now)
    return found.exclude(provider="")


@transaction.atomic
def _withdraw_redos(now: datetime) -> bool:
    cases = locks.free_cases(_expired(now)[:CHUNK])
    _expired(now).filter(id__in=[case.id for case in cases]).update(next_action=lifecycle.NO_REDO)
    drafts.discard([case.stage_id for case in cases if case.stage_id], "expired", now)
    return len(cases) == CHUNK


def _any(questions: list[QuerySet[Any, Any]]) -> list[bool]:
    """Whether each has a row, in one query."""
    parts = [each.order_by().values("pk").query.sql_with_params() for each in questions]
    with connection.cursor() as cursor:
        sql = "SELECT " + ", ".join(f"EXISTS ({text})" for text, _ in parts)
        cursor.execute(sql, [value for _, values in parts for value in values])
        return [bool(each) for each in cursor.fetchone()]


def sweep() -> bool:
    now = clock.now()
    chores: list[tuple[QuerySet[Any, Any], Chore]] = [
        (_proposals(now), _move_proposals),
        (_expired(now), _withdraw_redos),
        (clock_correction.gates_ahead(now), clock_correction.gates),
        (escalation.cases_ahead(now), escalation.rewind),
        (escalation.incidents_ahead(now), escalation.rewind),
        (limits.awaiting_a_send(), limits.close_idle),
        (grouping.ungrouped(), lifecycle.group_the_rest),
        (grouping.new_outages(), transaction.atomic(grouping.raise_outages)),
        (grouping.ended_outages(), transaction.atomic(grouping.end_outages)),
        (grouping.emptied(now), transaction.atomic(grouping.resolve_emptied)),
        (escalation.orphans(), escalation.adopt_orphans),
        (escalation.orphaned_incidents(), escalation.adopt_orphans),
        (escalation.late_cases(now), escalation.escalate),
        (escalation.late_outages(now), escalation.escalate),
        (alerts.due(), alerts.send_due),
    ]
    answers = _any([question for question, _ in chores])
    wanted = [chore for (_, chore), needed in zip(chores, answers, strict=True) if needed]
    if any(answers[1:]):
        wanted.append(alerts.send_due)  # Those before it may have made one due.
    more = False
    for chore in dict.fromkeys(wanted):
        try:
            more |= bool(chore(now))
        except Exception as error:  # An alert must go out even if a proposal cannot move.
            logs.failure("sweep_failed", error, task=chore.__name__)
    return more
