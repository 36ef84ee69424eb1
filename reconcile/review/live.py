"""Risks in the data. Each query follows a partial index and reads at most `SCAN` rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

from django.contrib.auth import get_user_model
from django.db import connections
from django.db.models import Exists, OuterRef, QuerySet
from django.utils.translation import gettext as _

from reconcile.access import permissions
from reconcile.cases import routing
from reconcile.core import registry
from reconcile.core.definitions import OperationDefinition
from reconcile.core.redaction import describe_error, scrub
from reconcile.core.states import Lane, Status
from reconcile.db import clock
from reconcile.errors import ReconcileError
from reconcile.models import OperationRecord, Pause, Stage, Worker
from reconcile.models.cases import WORK, Case, Team
from reconcile.review import source
from reconcile.review.risks import HIGH, MEDIUM, Risk, span

SCAN = 1000
SHOWN = 10
MAX_BREAKS = 20
STUCK_AFTER = timedelta(minutes=15)

_READS = ("SELECT", "WITH", "BEGIN", "SAVEPOINT", "RELEASE", "ROLLBACK", "EXPLAIN", "SHOW")
_SET_UP = ("SET ", "PRAGMA")  # What a project runs on each new connection.
_INERT = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_WRITES = re.compile(r"\bINTO\b|\bDELETE\s+FROM\b|\bUPDATE\b[^()]*\bSET\b|\bSETVAL\s*\(")

Tenants = list[str] | None  # None for all.
Rows = TypeVar("Rows", bound=QuerySet[Any])


class BadCheck(ReconcileError):
    pass


def _only_reads(sql: str) -> bool:
    """A write can follow WITH, EXPLAIN ANALYZE or a semicolon."""
    bare = _INERT.sub(" ", sql).upper()
    statements = filter(None, (part.lstrip("( \t\r\n") for part in bare.split(";")))
    return all(
        statement.startswith(_READS + _SET_UP) and not _WRITES.search(statement) for statement in statements
    )


@contextmanager
def only_reading() -> Iterator[None]:
    """A check that writes by mistake is stopped. No transaction is used, since a check may call out."""

    def refuse_writes(execute: Any, sql: str, *rest: Any) -> Any:
        if not _only_reads(str(sql)):
            raise BadCheck(_("It tried to write to the database."))
        return execute(sql, *rest)

    with ExitStack() as stack:
        for connection in connections.all():
            stack.enter_context(connection.execute_wrapper(refuse_writes))
        yield


def _within(rows: Rows, tenants: Tenants) -> Rows:
    return rows if tenants is None else rows.filter(tenant__in=tenants)


def _groups(rows: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, list[int], str]]:
    """Groups rows by their columns after the second. Gives those, the ids and how many.

    A row begins with what it counts as, and an id. The cases of one operation count as one, as in the queue.
    """
    scanned, groups = list(islice(rows, SCAN)), defaultdict[Any, dict[Any, int]](dict)
    for counts_as, row_id, *columns in scanned:
        groups[tuple(columns)].setdefault(counts_as, row_id)
    for key, found in groups.items():
        ids = list(found.values())
        count = f"{len(ids):,}"
        yield key, ids, _("at least %(count)s") % {"count": count} if len(scanned) == SCAN else count


def _named(what: str, ids: Iterable[int]) -> list[str]:
    return [f"{what} {number}" for number in islice(dict.fromkeys(ids), SHOWN)]


def stuck_work(tenants: Tenants) -> Iterator[Risk]:
    now = clock.now()
    late, alive = now - STUCK_AFTER, Worker.objects.alive(now)[:SCAN].handlers_by_lane()
    paused = Pause.objects.exclude(scope=Pause.Scope.LOOK_FIRST).exists()
    # One scan for each lane, so that a bulk backlog cannot hide an interactive stage.
    # A later stage is given its operation's start as its place in the queue, before it is really due.
    due = Stage.objects.filter(due_at__isnull=False, due_at__lt=late, changed_at__lt=late)
    scans = [due.filter(lane=lane) for lane in Lane]
    scans.append(Stage.objects.filter(leased_until__isnull=False, leased_until__lt=late))
    internal = [name for name, stage in registry.handlers.items() if stage.operation.internal]
    for scan in scans:
        rows = _within(scan.exclude(handler__in=internal), tenants)[:SCAN]
        for (handler, lane), ids, count in _groups(rows.values_list("id", "operation_id", "handler", "lane")):
            served = handler in alive[lane]
            if not served:
                fix = _("No live worker of the %(lane)s lane knows it. Start one that does.") % {"lane": lane}
            elif paused:
                fix = _("See whether it is paused, on the Providers page.")
            else:
                fix = _("See whether its provider is down or at its rate limit. If not, add workers.")
            values = {"span": span(STUCK_AFTER.total_seconds()), "count": count}
            summary = _("Stages due for over %(span)s: %(count)s.") % values
            severity = MEDIUM if served else HIGH
            yield Risk("stuck", severity, subject_of(handler), summary, _named("operation", ids), fix)


def subject_of(handler: str) -> str:
    return f"{handler.partition('@')[0]}.{handler.partition('/')[2].partition(':')[0]}"


def unfinished(handler: str) -> list[str]:
    """Operations whose stage of this handler may still need a worker."""
    statuses = [status.value for status in Status]  # Naming the column keeps it on the index of open work.
    unsettled = OperationRecord.objects.filter(settled_at=None, status__in=statuses)
    own = Stage.objects.filter(operation=OuterRef("id"), handler=handler)
    found = unsettled.filter(Exists(own), name=handler.partition("@")[0])
    return _named("operation", found.values_list("id", flat=True)[:SHOWN])


def cases(tenants: Tenants) -> Iterator[Risk]:
    opened = _within(Case.objects.open(), tenants)
    owners = opened.exclude(owner=None).order_by("owner").values_list("owner", flat=True).distinct()[:SCAN]
    orphaned = [opened.filter(owner=None)]
    for user in get_user_model()._default_manager.filter(pk__in=list(owners)):
        if not permissions.can_own(user):
            orphaned.append(opened.filter(owner=user))
        elif (theirs := permissions.tenants_of(user)) is not None:
            orphaned.append(opened.filter(owner=user).exclude(tenant__in=theirs))
    unowned = (row for rows in orphaned for row in rows.values_list(WORK, "id", "team")[:SCAN])
    for (team,), ids, count in sorted(_groups(unowned)):
        summary = _("This team's open cases with no active owner: %(count)s.") % {"count": count}
        fix = _("Assign them, and put someone on call for %(team)s.") % {"team": team}
        yield Risk("no_active_owner", HIGH, team, summary, _named("case", ids), fix)
    overdue = opened.overdue(clock.now()).order_by("deadline").values_list(WORK, "id", "team")[:SCAN]
    for (team,), ids, count in sorted(_groups(overdue)):
        summary = _("This team's overdue cases: %(count)s.") % {"count": count}
        fix = _("Settle them, oldest first.")
        yield Risk("case_overdue", MEDIUM, team, summary, _named("case", ids), fix)


def teams(operations: list[OperationDefinition]) -> Iterator[Risk]:
    places: dict[str, list[str]] = defaultdict(list)
    for operation in operations:
        own = [source.place(stage.send) for stage in operation.stages.values()]
        places[routing.team_name(operation.team)] += own[:1]
    found = Team.objects.filter(name__in=places).select_related("on_call")
    covered = {team.name for team in found if permissions.can_own(team.on_call)}
    for name in sorted(places.keys() - covered):
        summary = _(
            "Nobody who can take a case is on call for this team, so its cases go to whoever can be found."
        )
        yield Risk("nobody_on_call", MEDIUM, name, summary, places[name], _("Hand over on the Teams page."))


def breaks_of(check: Callable[[], Any]) -> Iterator[str]:
    found = check()
    if isinstance(found, bool):  # False would otherwise be read as "no breaks".
        raise BadCheck(_("It returned True or False, and must yield a sentence for each break."))
    return map(str, [found] if isinstance(found, str) and found else found or ())


def ledger_breaks(operation: OperationDefinition) -> Iterator[Risk]:
    for check in operation.checks:
        place, breaks = source.place(check), []
        try:
            for sentence in islice(breaks_of(check), MAX_BREAKS + 1):
                breaks.append(scrub(sentence)[:500])
        except Exception as error:
            why = str(error) if isinstance(error, BadCheck) else describe_error(error)
            summary = _("A check of its books did not finish, so breaks may be hidden.")
            fix = _("Mend the check. It may only read.")
            yield Risk("check_failed", HIGH, operation.name, summary, [place, why], fix)
        if breaks:
            count = _("over %(count)d") % {"count": MAX_BREAKS} if len(breaks) > MAX_BREAKS else len(breaks)
            summary = _("Breaks in its books: %(count)s.") % {"count": count}
            fix = _("Compare each with the provider's records, and correct the books with a new entry.")
            yield Risk("ledger_break", HIGH, operation.name, summary, [*breaks[:MAX_BREAKS], place], fix)
