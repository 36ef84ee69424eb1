import ast
import re
from collections.abc import Iterator

from reconcile.review.code import constants, entries, fates, keys, retries, writes
from reconcile.review.code.analysis import Analysis, remembered
from reconcile.review.code.faults import Cause, Fault, place
from reconcile.review.code.graph import Layer, Site
from reconcile.review.code.retries import Retry
from reconcile.review.code.routes import Route
from reconcile.review.code.rules.advice import protect
from reconcile.review.code.syntax import as_written, inside, last_name, words
from reconcile.review.code.values import Frame

_LATE = "acks_late, if the worker dies"
_IN_A_STAGE = "Remove the retry. The engine retries what is safe."
_BAD_REPLY = re.compile(
    r"\.ok\b|is_success|is_server_error|status(_code)? (>=? [45]\d\d|[!=]= 20\d|< [345]00|in .*50\d)"
)


def find(analysis: Analysis) -> Iterator[Fault]:
    for site in analysis.graph.outside_calls:
        repeated: set[object] = set()  # A job with two kinds of retry needs one fix.
        for route, retry in repeats(analysis, site):
            if (retry.job or retry.code) not in repeated and not keys.is_keyed(analysis, route):
                repeated.add(retry.job or retry.code)
                yield _fault(analysis, route, retry)
    yield from _in_sessions_handed_on(analysis)
    yield from _around_stages(analysis)


def _around_stages(analysis: Analysis) -> Iterator[Fault]:
    """A stage is known to write, even through a library that was not read."""
    for frame in analysis.entries:
        if analysis.kind_of(frame) == entries.STAGE and frame not in analysis.leading_outside:
            decorators = frame.scope.decorators
            names = [last_name(each) for each in decorators]
            for node in decorators[names.index("at_most_once") if "at_most_once" in names else 0 :]:
                layer = Layer("decorator", node, frame.outer)
                if retry := retries.by_library(analysis, layer, frozenset()):
                    message = f"This stage is repeated by {retry.how}, so one attempt can send twice."
                    yield Fault("unsafe_retry", layer.code, message, _IN_A_STAGE)


def _in_sessions_handed_on(analysis: Analysis) -> Iterator[Fault]:
    """A session that is told to retry POST, and whose calls another library makes."""
    seen = {
        retry.code.node
        for site in analysis.graph.outside_calls
        if (retry := retries.by_client(analysis, site))
    }
    for site in analysis.graph.unfollowed:
        if last_name(site.node) == "Retry" and site.node not in seen:
            options = constants.entries(analysis.names, site.code)
            if retries.retries_writes(analysis, options) and "post" in words(site.node).split():
                message = "This Retry repeats a POST that may have arrived, and no idempotency key was seen."
                yield Fault("unsafe_retry", site.code, message, "Take POST out of its methods.", (site,))


def repeats(analysis: Analysis, site: Site) -> Iterator[tuple[Route, Retry]]:
    """Each way in which a write is run again when it may already have had its effect."""
    by_client = retries.by_client(analysis, site)

    def ends(route: Route) -> bool:
        is_write = writes.is_write(analysis, route)
        return is_write is False or (bool(is_write) and analysis.kind_of(route[0].frame) == entries.STAGE)

    for route in analysis.routes.to(site, stop=ends):
        if writes.is_write(analysis, route):
            found = [by_client, *(fate.retry for fate in fates.of_each_error(analysis, route))]
            found += [_after_a_bad_reply(analysis, route), _by_late_acknowledgement(analysis, route)]
            found += [_after_a_later_error(analysis, route)]
            yield from ((route, retry) for retry in found if retry)


def _is_protected(analysis: Analysis, route: Route) -> bool:
    return any(analysis.kind_of(site.frame) == entries.STAGE for site in route)


def _by_late_acknowledgement(analysis: Analysis, route: Route) -> Retry | None:
    job = analysis.queues.job_of(route[0].frame)
    if not job or not analysis.queues.acknowledges_late(job) or _is_protected(analysis, route):
        return None
    return Retry(job.options.get("acks_late", job.code), _LATE, job=job)


def _after_a_later_error(analysis: Analysis, route: Route) -> Retry | None:
    """A job runs again from its first line, so an error in a later call repeats a write that went well."""
    first = route[0]
    if not analysis.queues.job_of(first.frame) or _is_protected(analysis, route):
        return None
    if any(part in ("if", "else", "except") for site in route for part, _ in site.around):
        return None  # The condition may be that it is not done yet.
    later = (
        retry for line, retry in _retried_calls(analysis, first.frame) if line > (first.node.end_lineno or 0)
    )
    return next(later, None)


@remembered
def _retried_calls(analysis: Analysis, job: Frame) -> list[tuple[int, Retry]]:
    """The lines of a job at which an outside call's error has the job run again."""
    return [
        (route[0].node.lineno, fate.retry)
        for route in analysis.routes_from(job)
        for fate in (fates.of_each_error(analysis, route) if route[-1].outside else ())
        if fate.retry and fate.retry.job and fate.retry.job.frame == job
    ]


def _after_a_bad_reply(analysis: Analysis, route: Route) -> Retry | None:
    """A 500 does not say that nothing was done. A 429 does."""
    site = route[0]
    later = (
        each for each in _retries_by_reply(analysis, site.frame) if each.code.node.lineno > site.node.lineno
    )
    retry = next(later, None) or _by_loop_around(analysis, site)
    return None if retry and _is_protected(analysis, route if retry.job else route[1:]) else retry


@remembered
def _retries_by_reply(analysis: Analysis, frame: Frame) -> list[Retry]:
    found = []
    for call, around in frame.scope.calls:
        retry = retries.by_call(analysis, call, frame) if around else None
        tests = (as_written(test) for part, test in around if part in ("if", "else"))
        if retry and all(part != "except" for part, _ in around) and any(map(_BAD_REPLY.search, tests)):
            found.append(retry)
    return found


@remembered
def _by_loop_around(analysis: Analysis, site: Site) -> Retry | None:
    loop = next((each for each in analysis.graph.layers(site) if each.part == "loop"), None)
    if not loop or re.search("429|page", as_written(loop.node).lower()):
        return None
    deciding = (
        each
        for each in inside(loop.node.body, ast.If)
        if any(inside(each, ast.Break | ast.Return | ast.Continue))
    )
    is_by_reply = any(_BAD_REPLY.search(as_written(each.test)) for each in deciding)
    return retries.by_loop(analysis, loop, site) if is_by_reply else None


def _fault(analysis: Analysis, route: Route, retry: Retry) -> Fault:
    site = route[-1]
    assert site.outside
    message = (
        f"{site.outside.name} writes with no idempotency key, and is repeated by {retry.how} "
        f"({place(retry.code)}). If the first call arrived, its effect happens twice."
    )
    if retry.job:
        fix = f"Send an idempotency key made from the record's id, or {protect(retry.job.frame)}."
    elif site.frame in analysis.in_stages:
        fix = _IN_A_STAGE
    else:
        fix = "Send an idempotency key made from the record's id, or retry only a failure to connect."
    cause = Cause(retry.code, "is acknowledged late" if retry.how == _LATE else "repeats the call")
    return Fault("unsafe_retry", site.code, message, fix, route, cause, is_mended_at_cause=retry.how != _LATE)
