"""`call_in_transaction` and `enqueue_before_commit`."""

import math
import re
from collections.abc import Container, Iterator

from reconcile.review.code import entries, queues
from reconcile.review.code.analysis import Analysis, remembered
from reconcile.review.code.constants import is_number
from reconcile.review.code.faults import Cause, Fault, place
from reconcile.review.code.graph import Layer, Site
from reconcile.review.code.routes import Route
from reconcile.review.code.syntax import argument, last_name, words
from reconcile.review.code.values import Code, Frame, Instance, Rows

_ATOMIC = "django.db.transaction.atomic"
_BY_CODE = "opens a transaction"
_LONGER_THAN_A_TRANSACTION = 10  # Seconds.
_MAY_WRITE_ROWS = re.compile(
    r"save|create|update|delete|destroy|execute|log_?(in|out)|^a?(add|remove|set|clear)(_|$)"
)


def find_calls(analysis: Analysis) -> Iterator[Fault]:
    for site in analysis.graph.outside_calls:
        if site.later or not site.outside:
            continue
        for route, cause in _transactions(analysis, site):
            message = (
                f"{site.outside.name} is called inside {_named(cause)}. The transaction holds its locks and "
                "its connection while the other side answers, and a rollback does not undo the call."
            )
            fix = "Commit first. Make the call after the transaction, or in a job queued with on_commit()."
            if cause.text == entries.BY_REQUEST:
                fix = "Make the call in a job, or mark the view @transaction.non_atomic_requests."
            elif cause.text == entries.BY_ENGINE:
                fix = "Move the call to a stage with a provider."
            yield Fault("call_in_transaction", site.code, message, fix, route, cause)


def find_enqueues(analysis: Analysis) -> Iterator[Fault]:
    for site in analysis.graph.enqueues:
        assert site.enqueue
        if site.later or not analysis.queues.leaves_at_once(site.enqueue) or _is_put_off(analysis, site):
            continue
        for route, cause in _transactions(analysis, site):
            if cause.text == entries.BY_REQUEST and not _may_write_rows(analysis, route[0].frame):
                continue
            job = site.enqueue.job.name if site.enqueue.job else "A job"
            message = (
                f"{job} is queued inside {_named(cause)}, which {site.enqueue.queue} does not share. A "
                "worker can start before the commit and miss the data, or run after a rollback."
            )
            fix = "Queue it with transaction.on_commit(lambda: ...)."
            if site.enqueue.queue == queues.CELERY:
                fix = "Use delay_on_commit(), or queue it with transaction.on_commit(lambda: ...)."
            yield Fault("enqueue_before_commit", site.code, message, fix, route, cause)


def _is_put_off(analysis: Analysis, site: Site) -> bool:
    """Whether the job is told to wait until the transaction must be over."""
    assert site.enqueue
    given = argument(site.node, "countdown") or argument(site.node, "delay")
    if site.enqueue.through.endswith("enqueue_in"):
        given = argument(site.node, "time_delta", 0)
    elif site.enqueue.through not in ("apply_async", "send_with_options", "schedule"):
        return False  # The other ways hand every keyword to the job.
    wait = analysis.literal(given, site.frame)
    units_in_a_second = (
        1000 if site.enqueue.queue == queues.DRAMATIQ and last_name(given) != "timedelta" else 1
    )
    return is_number(wait) and wait >= _LONGER_THAN_A_TRANSACTION * units_in_a_second


@remembered
def _may_write_rows(analysis: Analysis, view: Frame) -> bool:
    """A request that writes nothing has nothing for a job to miss, or to roll back."""
    names = (last_name(call) for frame in analysis.reached_from([view]) for call, _ in frame.scope.calls)
    is_hook = view.scope.short_name.startswith(("form_valid", "perform_"))  # Its library writes around it.
    return is_hook or any(name == "super" or _MAY_WRITE_ROWS.search(name) for name in names)


def _named(cause: Cause) -> str:
    if cause.text == _BY_CODE:
        return f"the transaction opened at {place(cause.code)}"
    return f"a transaction ({cause.text})"


def _transactions(analysis: Analysis, site: Site) -> Iterator[tuple[Route, Cause]]:
    """The nearest transaction on each route to the call."""

    def ends(route: Route) -> bool:
        cause = _around(analysis, route[0])
        is_nearest = bool(cause and cause.text == _BY_CODE)
        return is_nearest or route[0].frame not in _below_transactions(analysis) or _checks_for_one(route[0])

    for route in analysis.routes.to(site, stop=ends, limit=math.inf):
        cause = None if _checks_for_one(route[0]) else _around(analysis, route[0])
        is_admins_save = (
            cause and cause.text == entries.BY_ADMIN and analysis.kind_of(route[0].frame) == entries.ADMIN
        )
        if cause and (not is_admins_save or analysis.routes.is_taken_by_default(route)):
            yield route, cause


@remembered
def _below_transactions(analysis: Analysis) -> Container[Frame]:
    """The frames that some transaction leads to. Above any other there is none to look for."""
    links = (link for frame in analysis.leading_outside for link in analysis.graph.callees.get(frame, ()))
    return analysis.reached_from(callee for site, callee in links if _around(analysis, site))


def _checks_for_one(site: Site) -> bool:
    around = [*site.around, *((layer.part, layer.node) for layer in site.inner)]
    tests = [test for part, test in around if part in ("if", "else")]
    return any(each in words(tests) for each in ("in_atomic_block", "get_autocommit"))


@remembered
def _around(analysis: Analysis, site: Site) -> Cause | None:
    for layer in analysis.graph.layers(site):
        if _is_transaction(analysis, layer):
            return Cause(layer.code, _BY_CODE)
    on = analysis.names.value(getattr(site.node.func, "value", None), site.frame)
    if isinstance(on, Rows) and last_name(site.node) in (
        "get_or_create",
        "update_or_create",
    ):  # They use one.
        return Cause(site.code, _BY_CODE)
    scope, owner = site.frame
    for decorator in owner.decorators if owner and scope.kind == "function" else ():
        layer = Layer("decorator", decorator, Frame(owner or scope).outer)
        method = analysis.literal(argument(decorator, "name", 1), layer.frame)
        covers = method == scope.short_name or (method == "dispatch" and site.frame in analysis.entries)
        if covers and _is_transaction(analysis, layer):
            return Cause(layer.code, _BY_CODE)
    if (entry := analysis.entries.get(site.frame)) and entry.transaction:
        # One setting is one cause, however many views it holds.
        setting = entry.transaction == entries.BY_REQUEST and analysis.settings.code(entries.ATOMIC_REQUESTS)
        return Cause(setting or Code(scope.node, site.frame), entry.transaction)
    return None


def _is_transaction(analysis: Analysis, layer: Layer, depth: int = 3) -> bool:
    if layer.part not in ("with", "decorator") or not depth:
        return False
    node = layer.node
    if last_name(node) in ("method_decorator", "enter_context"):
        node = argument(node, "decorator", 0)
    if analysis.names.library_name(node, layer.frame).removesuffix("()") == _ATOMIC:
        database = argument(node, "using", 0)
        return not database or "replica" not in words(database)  # One there only reads.
    made = analysis.names.value(node, layer.frame)
    if isinstance(made, Instance):
        return "django.db.transaction.Atomic" in analysis.names.library_bases(made.of)
    manager = analysis.names.function(getattr(node, "func", None), layer.frame)
    inner = (Layer(*each, manager) for around in manager.scope.yields for each in around) if manager else ()
    return any(_is_transaction(analysis, each, depth - 1) for each in inner)
