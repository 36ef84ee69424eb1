import ast
from collections.abc import Iterator
from typing import Any

from reconcile.review.code import constants, queues
from reconcile.review.code.analysis import Analysis
from reconcile.review.code.constants import UNKNOWN, is_number
from reconcile.review.code.faults import Cause, Fault
from reconcile.review.code.syntax import argument, inside, last_name, words
from reconcile.review.code.values import Code

_VISIBILITY = "broker_transport_options.visibility_timeout"
_DEFAULT_VISIBILITY = {"redis": 3600, "rediss": 3600, "sentinel": 3600, "sqs": 1800}
_HARM = "A second worker then runs the same job."


def find(analysis: Analysis) -> Iterator[Fault]:
    if analysis.queues.django_q_redelivers():
        yield from _under_django_q(analysis)
    scheme = _broker(analysis)
    visibility = analysis.settings.get(_VISIBILITY, _DEFAULT_VISIBILITY.get(scheme))
    if is_number(visibility) and not scheme.endswith(("amqp", "amqps")):
        yield from _running_under_celery(analysis, visibility)
        yield from _waiting_under_celery(analysis, visibility)


def _broker(analysis: Analysis) -> str:
    """Its address's scheme. An address from the environment is judged by the names in Celery's settings."""
    if isinstance(address := analysis.settings.get("broker_url"), str) and ":" in address:
        return address.partition(":")[0]
    given = analysis.settings.code("broker_url")
    hints = (
        [words(given.node), *(name for name in analysis.settings.names() if name.islower())] if given else []
    )
    return "redis" if any("redis" in each for each in hints if "." not in each) else ""


def _under_django_q(analysis: Analysis) -> Iterator[Fault]:
    settings = analysis.settings
    retry, timeout = settings.get("Q_CLUSTER.retry", 60), settings.get("Q_CLUSTER.timeout", None)
    yield from _of_cluster(analysis, "Q_CLUSTER", retry, timeout)
    others = settings.code("Q_CLUSTER.ALT_CLUSTERS")
    for name in constants.entries(analysis.names, others) if others else ():
        cluster = f"Q_CLUSTER.ALT_CLUSTERS.{name}"
        if settings.code(f"{cluster}.retry") or settings.code(f"{cluster}.timeout"):
            own = settings.get(f"{cluster}.retry", retry), settings.get(f"{cluster}.timeout", timeout)
            yield from _of_cluster(analysis, cluster, *own)
    for site in analysis.graph.enqueues:
        options = site.enqueue.options if site.enqueue and site.enqueue.queue == queues.DJANGO_Q else {}
        limit = constants.literal(analysis.names, options.get("timeout"))
        if is_number(limit) and is_number(retry) and limit > retry and "cluster" not in options:
            message = f"This job may run for {limit:g} s, and is delivered again after {retry:g} s. {_HARM}"
            yield Fault(
                "redelivery", site.code, message, "Raise Q_CLUSTER's retry above this timeout.", (site,)
            )


def _of_cluster(analysis: Analysis, cluster: str, retry: Any, timeout: Any) -> Iterator[Fault]:
    if is_number(retry) and (timeout is None or (is_number(timeout) and timeout > retry)):
        runs = "with no time limit" if timeout is None else f"for {timeout:g} s"
        message = f"django-q2 lets a job run {runs}, and delivers it again after {retry:g} s. {_HARM}"
        places = (
            analysis.settings.code(name) for name in (f"{cluster}.retry", f"{cluster}.timeout", cluster)
        )
        fix = "Set timeout, and set retry well above it."
        yield Fault("redelivery", next(filter(None, places)), message, fix)


def _running_under_celery(analysis: Analysis, visibility: float) -> Iterator[Fault]:
    setting = analysis.settings.code(_VISIBILITY)
    late = list(filter(analysis.queues.acknowledges_late, analysis.queues.jobs))
    is_everywhere = analysis.settings.get("task_acks_late") is True
    if is_everywhere and not setting and any(analysis.queues.time_limit(job) is None for job in late):
        message = (
            f"Every task is acknowledged late, some have no time limit, and by default the broker delivers "
            f"one again after {visibility:g} s. {_HARM}"
        )
        fix = "Set task_time_limit, and set the broker's visibility_timeout above it."
        yield Fault("redelivery", analysis.settings.code("task_acks_late") or late[0].code, message, fix)
    for job in late:
        limit = analysis.queues.time_limit(job)
        # Few jobs run for as long as the default allows, so having no limit counts only under a shorter one.
        if (is_number(limit) and limit > visibility) or (limit is None and setting and visibility < 1800):
            runs = "with no time limit" if limit is None else f"for {limit:g} s"
            message = (
                f"With acks_late, {job.name} may run {runs}, and the broker delivers it again after "
                f"{visibility:g} s. {_HARM}"
            )
            fix = "Keep the task's time_limit under the broker's visibility_timeout."
            yield Fault(
                "redelivery", setting or job.code, message, fix, cause=Cause(job.code, "is acknowledged late")
            )


def _waiting_under_celery(analysis: Analysis, visibility: float) -> Iterator[Fault]:
    """A worker holds a job with a countdown unacknowledged until it is due."""
    for frame, sites in analysis.graph.sites.items():
        for site in sites:
            is_retry = last_name(site.node) == "retry" and analysis.queues.job_of(frame)
            if is_retry or (site.enqueue and site.enqueue.queue == queues.CELERY):
                wait = _wait(analysis, site.code)
                if is_number(wait) and wait > visibility:
                    message = (
                        f"This job may wait {wait:g} s, and until then the broker delivers it again every "
                        f"{visibility:g} s. Each copy runs."
                    )
                    fix = "Raise visibility_timeout above the wait, or keep the due time in the database."
                    yield Fault("redelivery", site.code, message, fix, (site,))


def _wait(analysis: Analysis, call: Code) -> Any:
    if eta := argument(call.node, "eta"):
        node, frame = constants.written_out(analysis.names, Code(eta, call.frame))
        from_now = [
            each for each in inside(getattr(node, "left", []), object) if last_name(each).endswith("now")
        ]
        return analysis.literal(node.right, frame) if from_now else UNKNOWN
    job = analysis.queues.job_of(call.frame)
    retries: Any = analysis.literal(argument(call.node, "max_retries"), call.frame) or (
        job and analysis.queues.retries(job)
    )
    last_retry = min(retries, 30) - 1 if is_number(retries) else 0
    return _longest(analysis, Code(argument(call.node, "countdown"), call.frame), last_retry)


def _longest(analysis: Analysis, wait: Code, last_retry: int, steps: int = 8) -> float:
    """The longest wait that is certain to be possible. What is not known counts as 0."""
    node, frame = wait

    def of(inner: Any) -> float:
        return _longest(analysis, Code(inner, frame), last_retry, steps - 1)

    if not node or not steps:
        return 0
    if is_number(found := analysis.literal(node, frame)):
        return found
    match node:
        case ast.Attribute(attr="retries"):
            return last_retry
        case ast.BinOp(op=ast.Add()):
            return of(node.left) + of(node.right)
        case ast.BinOp(op=ast.Mult()):
            return of(node.left) * of(node.right)
        case ast.BinOp(op=ast.Pow()):
            return min(of(node.left), 100) ** min(of(node.right), 30)
        case ast.Call(func=ast.Name(id="min" | "max" | "int" as name), args=[_, *_]):
            return (min if name == "min" else max)(map(of, node.args))
    assigned = constants.assigned(analysis.names, wait)
    return max((_longest(analysis, each, last_retry, steps - 1) for each in assigned), default=0)
