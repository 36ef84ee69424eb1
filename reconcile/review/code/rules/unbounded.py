import ast
import re
from collections.abc import Iterator

from reconcile.review.code import fates, queues, writes
from reconcile.review.code.analysis import Analysis, remembered
from reconcile.review.code.faults import Cause, Fault, place
from reconcile.review.code.graph import Layer, Site
from reconcile.review.code.queues import Job
from reconcile.review.code.routes import Route
from reconcile.review.code.scopes import Scope
from reconcile.review.code.syntax import argument, inside, last_name, words
from reconcile.review.code.values import Code, Rows

_PACES = re.compile(r"sleep|rate_?limit|throttl|limiter|\blimits\b|\bpace|\bpermit\b")
# A table with such a name holds configuration, and does not grow with use.
_SMALL_TABLE = re.compile(
    r"(Integration|Provider|Connector|Backend|Config\w*|Settings?|Site|Plan|Currency|Country)$"
)
_RANGES = ("lt", "lte", "gt", "gte", "isnull", "range", "date", "year", "month", "day")
_HARM = "Work that can never succeed is tried for ever, and nobody is told."
_NEAR = 4  # How many calls away from the loop a call is still taken to be made for each row.


def find(analysis: Analysis) -> Iterator[Fault]:
    for job in analysis.queues.jobs:
        yield from _endless_job(analysis, job)
    for site in analysis.graph.outside_calls:
        yield from _endless_retries(analysis, site)
    for_each_row = [fault for site in analysis.graph.outside_calls for fault in _for_each_row(analysis, site)]
    # One fix serves all the calls in a loop, so the nearest stands for them.
    farthest_first = sorted(for_each_row, key=lambda fault: -len(fault.route))
    yield from {fault.cause and fault.cause.code.node: fault for fault in farthest_first}.values()


def _endless_job(analysis: Analysis, job: Job) -> Iterator[Fault]:
    if analysis.queues.retries(job) is not None:
        return
    if job.queue == queues.DJANGO_Q:
        message = f"With no max_attempts, django-q2 delivers a failed job again without end. {_HARM}"
        setting = analysis.settings.code("Q_CLUSTER.max_attempts") or analysis.settings.code("Q_CLUSTER")
        yield Fault("unbounded", setting or job.code, message, "Set max_attempts in Q_CLUSTER.")
        return
    calls = [call for call, _ in job.frame.scope.calls if last_name(call) == "retry"]
    is_retried = job.queue != queues.CELERY or "autoretry_for" in job.options
    is_retried |= any("max_retries" not in words(call.keywords) for call in calls)
    counts_for_itself = "retries" in words(list(inside(job.frame.scope.node.body, ast.Compare)))
    if is_retried and not counts_for_itself and "max_age" not in job.options:
        message = f"{job.name} is retried without end, since its max_retries is None. {_HARM}"
        fix = "Set max_retries, and give the work that runs out of them an owner."
        limit = job.options["max_retries"]
        where = limit if limit.node in inside(job.frame.scope.decorators, ast.AST) else job.code
        yield Fault("unbounded", Code(where.node, job.frame), message, fix)


def _endless_retries(analysis: Analysis, site: Site) -> Iterator[Fault]:
    assert site.outside

    def ends(route: Route) -> bool:
        return all(fate.is_over for fate in fates.of_each_error(analysis, route))

    for route in analysis.routes.to(site, stop=ends):
        for retry in (fate.retry for fate in fates.of_each_error(analysis, route)):
            if retry and retry.endless:
                message = f"{site.outside.name} is repeated without end by {retry.how} "
                message += f"({place(retry.code)}). {_HARM}"
                cause = Cause(retry.code, "retries without end")
                yield Fault("unbounded", site.code, message, "Limit the number of attempts.", route, cause)


def _for_each_row(analysis: Analysis, site: Site) -> Iterator[Fault]:
    assert site.outside

    def is_paced(route: Route) -> bool:
        return _paces(analysis, route[0].frame.scope)

    for route in analysis.routes.to(site, stop=lambda route: len(route) == _NEAR or is_paced(route)):
        loop = next(
            (each for each in analysis.graph.layers(route[0]) if _is_over_all_rows(analysis, each)), None
        )
        matters = route[0].frame in analysis.reachable or writes.is_write(analysis, route)
        if loop and matters and not is_paced(route):
            message = (
                f"{site.outside.name} is called for each row of the query at {place(loop.code)}, with no "
                "limit on their number or rate. As the table grows, it uses up the provider's quota."
            )
            fix = "Take a limited batch in each run, or queue a job for each row under a rate limit."
            cause = Cause(loop.code, "loops over an unbounded query")
            yield Fault("unbounded", site.code, message, fix, route, cause, "EXT-4")


@remembered
def _paces(analysis: Analysis, scope: Scope) -> bool:
    return bool(_PACES.search(words([*scope.decorators, *(call.func for call, _ in scope.calls)])))


@remembered
def _is_over_all_rows(analysis: Analysis, layer: Layer) -> bool:
    if not isinstance(layer.node, ast.For | ast.AsyncFor) or any(
        inside(layer.node.body, ast.Break | ast.Return)
    ):
        return False
    over = layer.node.iter
    rows = analysis.names.value(
        argument(over, "iterable", 0) if last_name(over) == "enumerate" else over, layer.frame
    )
    if not isinstance(rows, Rows) or rows.sliced:
        return False
    if rows.model and _SMALL_TABLE.search(rows.model.short_name):
        return False
    filters = [call for call in rows.calls if last_name(call) == "filter"]
    conditions = [each for call in filters for each in _own(call)]
    return not any(map(_picks_a_few, conditions)) and not _is_one_period(conditions)


def _is_one_period(conditions: list[ast.keyword]) -> bool:
    """A field that has both a lower and an upper limit."""
    lookups = [(each.arg or "").rpartition("__") for each in conditions]
    lower = {field for field, _, test in lookups if test in ("gt", "gte", "range")}
    return any(field in lower and test in ("lt", "lte", "range") for field, _, test in lookups)


def _own(call: ast.Call) -> list[ast.keyword]:
    return [
        *call.keywords,
        *(each for q in inside(call.args, ast.Call) if last_name(q) == "Q" for each in q.keywords),
    ]


def _picks_a_few(condition: ast.keyword) -> bool:
    """As `order=order` and `id__in=ids` do, unlike a test of a status or a date."""
    field = condition.arg or ""
    if field.rpartition("__")[2] in _RANGES or re.search("status|state|date|_at$|_on$", field):
        return False
    is_fixed = isinstance(condition.value, ast.Constant) or last_name(condition.value).isupper()
    return not is_fixed or bool(re.search(r"^(id|pk|is_staff|is_superuser)$", field))
