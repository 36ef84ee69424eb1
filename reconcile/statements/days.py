"""For each provider, which days are reconciled, which differ and which have no statement."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from django.db.models import Count, Q, QuerySet
from django.db.models.functions import TruncHour

from reconcile.core.facts import PossibleSend
from reconcile.core.states import Source
from reconcile.core.states import State as StageState
from reconcile.db import clock
from reconcile.models import Attempt, Evidence, OperationRecord, Stage
from reconcile.models.cases import Case
from reconcile.models.statements import Statement
from reconcile.statements import plans

State = Statement.State
RECONCILED, DIFFERS, MISSING = "reconciled", "differs", "missing"
MOST_ACCOUNTS = 20
SHOWN = 28
_IN_FORCE = (State.PREVIEW, State.APPLYING, State.APPLIED, State.AGREED)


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
    since = datetime.combine(dates[0], time(), UTC)
    read = statements.filter(
        state__in=[*_IN_FORCE, State.WITHDRAWING, State.WITHDRAWN], created_at__gte=since
    )
    # Of thousands of accounts, those whose statements differed come first.
    by_account = read.exclude(account="").values_list("account")
    counted = by_account.annotate(differed=Count("id", filter=~Q(state=State.AGREED)))
    shown = [account for account, _ in counted.order_by("-differed", "account")[:MOST_ACCOUNTS]]
    with_uploads = read.filter(account="").exclude(tenant="").values("tenant")  # Each has a line anyway.
    read = read.filter(Q(account__in=["", *shown]) | Q(tenant__in=with_uploads))
    kept, with_cases = list(read.defer("header").order_by("id")), _with_open_cases()
    troubled = [each for each in kept if each.id in with_cases and each.state in _IN_FORCE]
    withdrawn = [each for each in kept if each.state not in _IN_FORCE]
    in_doubt = _with_stages_in_doubt(since)
    applied = [each for each in kept if each.state == State.APPLIED]
    for statement in filter(_speaks_of_whole_days, kept):  # The latest statement of a day decides.
        account = (statement.provider, statement.tenant or statement.account)
        days = found.setdefault(account, {})
        for day in _days_of(statement):
            if not any(_has_leaned_on(statement, other, day) for other in withdrawn):
                cause = next((other for other in troubled if _also_differs(statement, other, day)), None)
                differs = cause or (*account, day) in in_doubt or _differs(statement, day, applied)
                state = DIFFERS if differs else RECONCILED
                days[day] = Day(date.fromisoformat(day), state, (cause or statement).id)
    for (provider, _whose), days in found.items():  # A statement of every tenant is one of each.
        days.update(found.get((provider, ""), {}) | days)
    return [
        Account(*key, [days.get(str(day)) or Day(day, MISSING if day >= began else "") for day in dates])
        for key, days in sorted(found.items())
    ]


def _speaks_of_whole_days(statement: Statement) -> bool:
    """An upload that was probably misread says nothing of its days."""
    is_doubted = not statement.day and statement.state == State.PREVIEW and statement.summary.get("warnings")
    return statement.state in _IN_FORCE and not statement.operation and not is_doubted


def _days_of(statement: Statement) -> dict[str, int]:
    """Each has the number of its differences. A fetched one answers for its rows of the days beside it."""
    days: dict[str, int] = statement.summary.get("days", {})
    if statement.day:
        return {str(statement.day): days.get(str(statement.day)) or statement.summary["plan"]["parts"]}
    return days


def _differs(statement: Statement, day: str, applied: Iterable[Statement] = ()) -> bool:
    """One of those `applied` may be another upload of its file, which has since carried out its plan."""
    summary = statement.summary
    twins = (each.applied_at for each in applied if each.digest == statement.digest)
    is_done = any(at and at.timestamp() >= summary.get("matched_at", 0) for at in twins)
    is_waiting = (
        statement.state in (State.PREVIEW, State.APPLYING) and summary["plan"]["parts"] and not is_done
    )
    ties_out = all(total["ties_out"] for total in summary["totals"].values())
    return not ties_out or bool(is_waiting and _days_of(statement)[day])


def _also_differs(statement: Statement, other: Statement, day: str) -> bool:
    """Whether the other found a difference on this day. It need not cover all of the day."""
    is_same_account = not other.tenant or statement.tenant in ("", other.tenant)
    is_same_account &= statement.account == other.account or not (statement.account and other.account)
    if other.provider != statement.provider or not is_same_account:
        return False
    differing = other.summary.get("differing_days", ())
    may_be_undated = "" in differing and _days_of(statement)[day]
    return bool(day in differing or may_be_undated or _days_of(other).get(day))


def _has_leaned_on(statement: Statement, withdrawn: Statement, day: str) -> bool:
    """A preview leaves out what is already applied, and unlike an applied statement is not weighed again."""
    matched = statement.summary.get("matched_at", 0)
    ended = withdrawn.withdrawn_at.timestamp() if withdrawn.withdrawn_at else matched
    began = withdrawn.created_at.timestamp()
    is_meanwhile = statement.state == State.PREVIEW and began <= matched <= ended
    return is_meanwhile and not _differs(statement, day) and _also_differs(statement, withdrawn, day)


def _with_stages_in_doubt(since: datetime) -> set[tuple[str, str, str]]:
    """Each provider, tenant or account, and day on which such a stage was sent. A blank stands for any."""
    sent = Attempt.objects.filter(started_at__gte=since).order_by()
    hours = sent.values_list(
        "stage__provider", "stage__tenant", "stage__account", TruncHour("started_at", tzinfo=UTC)
    )
    unknown = hours.filter(stage__state=StageState.UNKNOWN)
    questioned = hours.filter(stage__in=_said_of_open_cases().values("stage_id"))
    return {
        (provider, name, str(hour.astimezone(UTC).date()))
        for provider, tenant, account, hour in (*unknown.distinct(), *questioned.distinct(), *_adopted(since))
        for name in (tenant, account, "")
    }


def _adopted(since: datetime) -> Iterator[tuple[str, str, str, datetime]]:
    """Other code sent these unknown stages, so the time at which their work began stands for an attempt's."""
    found = Stage.objects.filter(state=StageState.UNKNOWN, operation__adopted=True)
    recent = found.filter(operation__created_at__gte=since, known__has_key="adopted")
    for provider, tenant, account, sent in recent.values_list(
        "provider", "tenant", "account", "known__adopted"
    ):
        yield provider, tenant, account, clock.as_datetime(PossibleSend.load(sent).at)


def _said_of_open_cases() -> "QuerySet[Evidence]":
    return Evidence.objects.filter(source=Source.STATEMENT, stage__in=Case.objects.open().values("stage_id"))


def _with_open_cases() -> set[int | None]:
    """The ids of the statements that have an open finding, or gave evidence on a stage with an open case."""
    findings = Case.objects.open().filter(key__startswith="statement:")
    said = _said_of_open_cases()
    return {
        *findings.order_by().values_list("details__statement", flat=True).distinct(),
        *(plans.statement_id_of(token, reason) for token, reason in said.values_list("token", "reason")),
    }
