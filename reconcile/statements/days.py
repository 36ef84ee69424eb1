"""For each provider, which days are reconciled, which differ and which have no statement."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from django.db.models import QuerySet

from reconcile.core.states import Source
from reconcile.db import clock
from reconcile.models import Evidence, OperationRecord
from reconcile.models.cases import Case
from reconcile.models.statements import Statement
from reconcile.statements import plans

State = Statement.State
RECONCILED, DIFFERS, MISSING = "reconciled", "differs", "missing"
SHOWN = 28


@dataclass(frozen=True)
class Day:
    date: date
    state: str  # Empty before the first work was started.
    statement: int | None = None


@dataclass(frozen=True)
class Account:
    provider: str
    tenant: str
    days: list[Day]

    def count(self, state: str) -> int:
        return sum(day.state == state for day in self.days)


def recent(statements: "QuerySet[Statement]", providers: list[str], every_tenant: bool) -> list[Account]:
    """The last whole days in UTC. A tenant's own statements get a line of their own."""
    today = clock.now().astimezone(UTC).date()
    dates = [today - timedelta(days=back) for back in range(SHOWN, 0, -1)]
    first = OperationRecord.objects.order_by("id").values_list("created_at", flat=True).first()
    began = first.astimezone(UTC).date() if first else today
    found: dict[tuple[str, str], dict[str, Day]] = {(name, ""): {} for name in providers if every_tenant}
    whole = statements.filter(
        state__in=[State.PREVIEW, State.APPLYING, State.APPLIED, State.AGREED],
        operation="",
        created_at__gte=datetime.combine(dates[0], time(), UTC),
    )
    troubled = _with_open_cases()
    for statement in whole.defer("header").order_by("id"):
        if _is_believed(statement):
            _add(found.setdefault((statement.provider, statement.tenant), {}), statement, troubled)
    return [
        Account(*key, [days.get(str(day)) or Day(day, MISSING if day >= began else "") for day in dates])
        for key, days in sorted(found.items())
    ]


def _is_believed(statement: Statement) -> bool:
    """An upload that was probably misread says nothing of its days."""
    return bool(statement.day or statement.state != State.PREVIEW or not statement.summary.get("warnings"))


def _add(days: dict[str, Day], statement: Statement, troubled: set[int | None]) -> None:
    """The latest statement of a day decides, but an earlier one's open cases still count."""
    summary = statement.summary
    is_waiting = statement.state in (State.PREVIEW, State.APPLYING) and summary["plan"]["parts"]
    ties_out = all(total["ties_out"] for total in summary["totals"].values())
    differences = summary.get("days", {})
    if statement.day:  # Its rows reach a little way into the days on either side.
        differences = {str(statement.day): summary["plan"]["parts"]}
    for day, count in differences.items():
        differs = not ties_out or (count and (is_waiting or statement.id in troubled))
        if differs or day not in days or days[day].state != DIFFERS or days[day].statement not in troubled:
            days[day] = Day(date.fromisoformat(day), DIFFERS if differs else RECONCILED, statement.id)


def _with_open_cases() -> set[int | None]:
    """The ids of the statements that have an open finding, or gave evidence on a stage with an open case."""
    findings = Case.objects.open().filter(key__startswith="statement:")
    said = Evidence.objects.filter(source=Source.STATEMENT, stage__in=Case.objects.open().values("stage_id"))
    return {
        *findings.order_by().values_list("details__statement", flat=True).distinct(),
        *(plans.statement_id_of(token, reason) for token, reason in said.values_list("token", "reason")),
    }
