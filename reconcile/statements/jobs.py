"""Large statements are matched, applied and withdrawn by the engine, in the bulk lane.

The stage is not atomic, because within one transaction no progress could be seen, and on SQLite nothing else
could write.
"""

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from reconcile import Absent, Done, Operation, conf
from reconcile.core.calls import Call
from reconcile.core.states import Status
from reconcile.errors import LimitExceeded
from reconcile.models import OperationRecord
from reconcile.models.statements import Statement
from reconcile.outcomes import Outcome

SLICE = 60.0  # Seconds of applying, after which the rest is queued behind other work.
_BUSY = (Statement.State.MATCHING, Statement.State.APPLYING, Statement.State.WITHDRAWING)


def deadline() -> float:
    try:
        return min(conf.statements().deadline, conf.options().max_run_time)
    except ImproperlyConfigured:
        return conf.Statements().deadline  # The system checks say what is wrong, if start-up gets that far.


operation = Operation("reconcile.statement", lane="bulk", internal=True)


def queue(statement: Statement) -> None:
    """Call it in the transaction that makes the statement `matching`, `applying` or `withdrawing`."""
    statement.job = f"{statement.id}/{statement.state}/{statement.run}/{statement.done}"
    Statement.objects.filter(id=statement.id).update(job=statement.job)
    work = {"statement": statement.id, "state": statement.state}
    operation.start(statement.job, work, statement.tenant or None)


def record_of(statement: Statement) -> OperationRecord | None:
    """The job that the statement is waiting for."""
    is_queued = statement.job and statement.state in _BUSY
    return operation.get(statement.job, statement.tenant or None) if is_queued else None


def noting_stopped(statements: "QuerySet[Statement]") -> "QuerySet[Statement]":
    """Sets `is_stalled`. In one query, or a job that ends meanwhile would seem to have left its work."""
    live = operation.records().filter(key=OuterRef("job"), status__in=[Status.PENDING, Status.UNKNOWN])
    return statements.annotate(is_stalled=Q(~Exists(live), ~Q(job=""), state__in=_BUSY))


@operation.stage(
    description="Match or apply a large statement",
    atomic=False,
    deadline=deadline(),
    attempts=3,
    stored_provider="reconcile.statements",  # Work from earlier releases is stored under it.
)
def process(call: Call) -> Outcome:
    from reconcile.statements import plans, previews, undoing  # Late: many workers never meet a statement.

    def in_time() -> None:
        if call.time_left <= 0:
            raise LimitExceeded('Matching took longer than RECONCILE["STATEMENTS"]["DEADLINE"].', "DEADLINE")

    enough = max(call.time_left - SLICE, call.time_left / 2)
    carry_out = undoing.carry_out if call.input["state"] == Statement.State.WITHDRAWING else plans.carry_out
    if call.input["state"] == Statement.State.MATCHING:
        if _in_hand(call).exists():
            previews.match(call.input["statement"], in_time)
    elif not carry_out(call.input["statement"], lambda: call.time_left > enough):
        with transaction.atomic():
            for statement in _in_hand(call).select_for_update():
                queue(statement)
    return Done()


@process.lookup
def find(call: Call) -> Outcome:
    return Absent() if _in_hand(call).exists() else Done()


def _in_hand(call: Call) -> "QuerySet[Statement]":
    return Statement.objects.filter(id=call.input["statement"], state=call.input["state"], job=call.key)
