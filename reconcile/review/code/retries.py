"""Loops, decorators, clients and queues that run a call again."""

import ast
import re
from typing import Any, NamedTuple

from reconcile.review.code import clients, constants, parts, queues
from reconcile.review.code.analysis import Analysis, remembered
from reconcile.review.code.graph import Layer, Site
from reconcile.review.code.keys import ATTEMPT_NAME
from reconcile.review.code.queues import Job
from reconcile.review.code.routes import is_parameter
from reconcile.review.code.syntax import (
    argument,
    arguments,
    as_written,
    elements,
    inside,
    is_none,
    last_name,
    words,
)
from reconcile.review.code.values import Code, Frame

# A class of error and its bases, by their last names.
Error = frozenset[str]

_LIBRARIES = re.compile(
    r"tenacity\.(retry|(Async)?Retrying)|backoff\.on_exception|stamina\.retry(_context)?|(retry|retrying)\.retry"
)
_UNTIL_IT_WORKS = re.compile(r"attempt|retr[yi]|tries|succe|sent|done|deadline")
_COUNTING = re.compile(r"attempt|retr[yi]|tries|backoff|delays")


class Retry(NamedTuple):
    code: Code
    how: str  # It follows "is repeated by".
    endless: bool = False
    job: Job | None = None


def catches(analysis: Analysis, caught: Code, error: Error) -> bool:
    """Whether the class, or the tuple of them, in an `except` or an option covers the error."""
    if caught.node is None or is_parameter(caught):  # A helper is told which errors to retry.
        return True
    classes = [each for listed in _listed(analysis, caught) for each in _listed(analysis, listed)]
    names = (
        analysis.names.library_name(*each).rpartition(".")[2] or last_name(each.node) for each in classes
    )
    return not {*error, "Exception", "BaseException"}.isdisjoint(names)


def _listed(analysis: Analysis, code: Code) -> list[Code]:
    node, frame = constants.written_out(analysis.names, code)
    return [Code(each.value if isinstance(each, ast.Starred) else each, frame) for each in elements(node)]


def by_library(analysis: Analysis, layer: Layer, error: Error) -> Retry | None:
    """A decorator of tenacity's, backoff's or the like, or a loop over its attempts."""
    node = layer.node.iter if isinstance(layer.node, ast.For | ast.AsyncFor) else layer.node
    name = analysis.names.library_name(node, layer.frame).removesuffix("()")
    if not _LIBRARIES.fullmatch(name):
        return None
    node, frame = constants.written_out(analysis.names, Code(node, layer.frame))
    options = constants.entries(analysis.names, Code(node, frame))
    choice = next(
        (options[each] for each in ("retry", "on", "exception", "exceptions") if each in options), None
    )
    given = getattr(node, "args", [])
    position = int(name.startswith("backoff"))
    if not choice and len(given) > position:
        choice = Code(given[position], frame)
    if "retry_on_exception" in options or (choice and not _chooses(analysis, choice, error)):
        return None
    limits = [each for label, each in options.items() if re.match("stop|max_t|tries|attempts|timeout", label)]
    endless = all(is_none(each.node) or last_name(each.node) == "stop_never" for each in limits)
    if name.startswith("stamina"):  # It has two limits by default.
        endless &= len(limits) == 2
    if any(analysis.literal(*each) == 1 or as_written(each.node).endswith("attempt(1)") for each in limits):
        return None
    is_open = len(given) > position + 1 or any(not each.arg for each in getattr(node, "keywords", []))
    return Retry(Code(layer.node, layer.frame), name, endless and not is_open)


def _chooses(analysis: Analysis, choice: Code, error: Error) -> bool:
    node, frame = constants.written_out(analysis.names, choice)
    chosen = [each for each in inside(node, ast.Call) if last_name(each) == "retry_if_exception_type"]
    classes = [argument(each, "exception_types", 0) for each in chosen] or [node]
    return any(catches(analysis, Code(each, frame), error) for each in classes)


def by_loop(analysis: Analysis, layer: Layer, site: Site) -> Retry | None:
    """A loop whose turns are attempts at the same thing, and not one thing after another."""
    loop = layer.node
    is_while = isinstance(loop, ast.While)
    repeats = _while_repeats(loop, site) if is_while else _for_repeats(analysis, layer, site)
    has_a_test = is_while and not isinstance(loop.test, ast.Constant)
    ends_on_success = has_a_test or any(inside(loop.body, ast.Break | ast.Return))
    return Retry(layer.code, "a loop", _is_endless(loop)) if repeats and ends_on_success else None


def _while_repeats(loop: ast.While, site: Site) -> bool:
    counted = {
        last_name(each.target) for each in inside(loop.body, ast.AugAssign) if as_written(each.value) == "1"
    }
    counts_turns = bool(counted & {*words(loop.test).split()} - _used_by(site)) and "len" not in words(
        loop.test
    )
    if not (isinstance(loop.test, ast.Constant) or counts_turns or _UNTIL_IT_WORKS.search(words(loop.test))):
        return False
    # One that fetches the next piece of work in each turn sends something else each time.
    earlier = (each for each in inside(loop.body, ast.Assign) if each.end_lineno < site.node.lineno)
    targets = [target for each in earlier if any(inside(each.value, ast.Call)) for target in each.targets]
    takes_the_next = not _used_by(site).isdisjoint(each.id for each in inside(targets, ast.Name))
    return not takes_the_next or bool(_COUNTING.search(words(loop)))


def _for_repeats(analysis: Analysis, layer: Layer, site: Site) -> bool:
    loop, counter = layer.node, last_name(layer.node.target)
    over, frame = constants.written_out(analysis.names, Code(loop.iter, layer.frame))
    is_numbers = all(constants.is_number(analysis.literal(each, frame)) for each in elements(over))
    if not is_numbers and last_name(over) not in ("range", "count"):
        return False
    if ATTEMPT_NAME.fullmatch(counter) or _COUNTING.search(words(loop.iter)):
        return True
    indexes = words([each.slice for each in inside(loop.body, ast.Subscript)]).split()
    return counter not in {*indexes, *_used_by(site)}


def _used_by(site: Site) -> set[str]:
    return {each.id for each in inside(arguments(site.node), ast.Name)}


def _is_endless(loop: Any) -> bool:
    """Nothing in it counts, watches the clock or gives up."""
    if isinstance(loop, ast.While):
        has_no_limit = not any(inside(loop.test, ast.Compare | ast.Call | ast.Attribute))
    else:
        has_no_limit = last_name(loop.iter) == "count"
    orderings = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
    compared = [each for each in inside(loop.body, ast.Compare) if "status" not in words(each)]
    counts = any(isinstance(each.ops[0], orderings) or _COUNTING.search(words(each)) for each in compared)
    gives_up = any(inside(list(inside(loop.body, ast.ExceptHandler)), ast.Raise | ast.Return | ast.Break))
    return has_no_limit and not counts and not gives_up


def by_queue(analysis: Analysis, job: Job, error: Error) -> Retry | None:
    """What the queue does with an error that the job lets rise."""

    def covers(option: str) -> bool:
        return option in job.options and catches(analysis, job.options[option], error)

    if analysis.queues.retries(job) == 0 or covers("dont_autoretry_for") or covers("throws"):
        return None
    if job.queue == queues.CELERY:
        return (
            Retry(job.options["autoretry_for"], "the task's autoretry_for", job=job)
            if covers("autoretry_for")
            else None
        )
    if analysis.queues.retries(job) is constants.UNKNOWN and not job.options.keys() & {
        "retries",
        "retry",
        "max_retries",
    }:
        return None
    return Retry(job.code, f"{job.queue}'s retries", job=job)


def by_call(analysis: Analysis, call: ast.Call, frame: Frame) -> Retry | None:
    """A call by which a function has itself run again."""
    job, code = analysis.queues.job_of(frame), Code(call, frame)
    if last_name(call) == "retry" and (job or re.search("self|task", words(call.func))):
        return Retry(code, "the task's retry()", job=job)
    if last_name(call) == "RetryTask":
        return Retry(code, "RetryTask", job=job)
    called = analysis.names.function(call.func, frame)
    if not (enqueue := analysis.queues.enqueue(call.func, frame, call)):
        return Retry(code, "the function calling itself") if called and called.scope is frame.scope else None
    if not job or enqueue.job is not job:
        return None
    tests = words([frame.scope.node.args, *inside(frame.scope.node, ast.Compare)])
    return Retry(
        code, "the job queueing itself again", not _COUNTING.search(tests) and "count" not in tests, job
    )


@remembered
def by_client(analysis: Analysis, site: Site) -> Retry | None:
    """Stripe's SDK adds a key of its own to what it retries, and httpx retries only connecting."""
    assert site.outside
    client = site.outside.client
    if client not in (clients.REQUESTS, clients.BOTO3) or not site.outside.called.calls:
        return None
    for part in parts.of_call(analysis, site):
        if not isinstance(part.node, ast.Call):
            continue
        options = constants.entries(analysis.names, part)
        if last_name(part.node) == "Retry" and retries_writes(analysis, options):
            return Retry(part, "the session's Retry")
        if last_name(part.node).endswith("Config") and "retries" in options:
            limits = constants.entries(analysis.names, options["retries"])
            total, more = (
                constants.literal(analysis.names, limits.get(n))
                for n in ("total_max_attempts", "max_attempts")
            )
            if (constants.is_number(total) and total > 1) or (constants.is_number(more) and more > 0):
                return Retry(part, "botocore's retries")
    return None


def retries_writes(analysis: Analysis, options: dict[str, Code]) -> bool:
    def is_zero(name: str) -> bool:
        return constants.literal(analysis.names, options.get(name)) in (0, False)

    methods = options.get("allowed_methods") or options.get("method_whitelist")
    if not methods or is_zero("total") or (is_zero("read") and "status_forcelist" not in options):
        return False
    written = constants.written_out(analysis.names, methods).node
    return (isinstance(written, ast.Constant) and not written.value) or "post" in words(written).split()
