"""What becomes of an error on its way up from an outside call: who catches it, and who tries again."""

import ast
import re
from typing import NamedTuple

from reconcile.review.code import entries, retries
from reconcile.review.code.analysis import Analysis, remembered
from reconcile.review.code.graph import Layer, Site
from reconcile.review.code.retries import Error, Retry
from reconcile.review.code.routes import Route
from reconcile.review.code.scopes import Scope
from reconcile.review.code.syntax import inside, last_name, words
from reconcile.review.code.values import Code

# A test with one of these tells one kind of error from another.
_TELLS_APART = re.compile(r"isinstance|status|\bcode\b|errno|response|retryable|transient")


class Fate(NamedTuple):
    error: Error | None = None  # What the callers above the route see, if anything.
    handlers: tuple[Code, ...] = ()  # Each `except` or `suppress` that it meets.
    retry: Retry | None = None

    @property
    def is_over(self) -> bool:
        return self.error is None


def of_timeout(analysis: Analysis, route: Route) -> Fate:
    assert route[-1].outside
    return _follow(analysis, route, route[-1].outside.client.errors[0])


def of_each_error(analysis: Analysis, route: Route) -> list[Fate]:
    assert route[-1].outside
    return [_follow(analysis, route, each) for each in route[-1].outside.client.errors]


@remembered
def _follow(analysis: Analysis, route: Route, classes: str) -> Fate:
    below = _follow(analysis, route[1:], classes) if len(route) > 1 else Fate(frozenset(classes.split()))
    return below if below.error is None else _through(analysis, route[0], below.error, below.handlers)


def _through(analysis: Analysis, site: Site, error: Error, met: tuple[Code, ...]) -> Fate:
    """From one call to the edge of its function."""
    layers = analysis.graph.layers(site)
    for index, layer in enumerate(layers):
        if layer.part == "decorator" and last_name(layer.node) == "at_most_once":
            return Fate(None, met)
        if layer.part in ("decorator", "loop") and (retry := retries.by_library(analysis, layer, error)):
            return Fate(None, met, retry)
        if not (handler := _handler(analysis, layer, error)):
            continue
        met += (Code(handler, layer.frame),)
        body = getattr(handler, "body", [ast.Pass()])
        retry = _retry_in(analysis, body, layer) or _next_turn(analysis, body, layers[index:], site)
        if retry or not isinstance(body[-1], ast.Raise):
            return Fate(None, met, retry)
        error = _raised(analysis, Code(body[-1], layer.frame), handler, error)
    if analysis.kind_of(site.frame) == entries.STAGE:
        return Fate(None, met)
    job = analysis.queues.job_of(site.frame)
    retry = retries.by_queue(analysis, job, error) if job else None
    return Fate(None if retry else error, met, retry)


def _handler(analysis: Analysis, layer: Layer, error: Error) -> ast.AST | None:
    def catches(caught: ast.expr | None) -> bool:
        return retries.catches(analysis, Code(caught, layer.frame), error)

    if layer.part == "try":
        return next((each for each in layer.node.handlers if catches(each.type)), None)
    if layer.part == "with" and last_name(layer.node) == "suppress":
        return layer.node if any(map(catches, getattr(layer.node, "args", []))) else None
    return None


def tells_errors_apart(body: list[ast.stmt]) -> bool:
    """An `if` counts only where it changes the course, since one that only logs changes nothing."""
    branches = [each for each in inside(body, ast.If) if _TELLS_APART.search(words(each.test))]
    return any(inside(branches, ast.Raise | ast.Return | ast.Continue | ast.Break | ast.Assign)) or any(
        last_name(each) == "retry" for each in inside(branches, ast.Call)
    )


def _retry_in(analysis: Analysis, body: list[ast.stmt], layer: Layer) -> Retry | None:
    chosen = [each for each in inside(body, ast.If) if _TELLS_APART.search(words(each.test))]
    only_for_some = set(inside([line for each in chosen for line in each.body], ast.Call))
    calls = (each for each in inside(body, ast.Call) if each not in only_for_some)
    found = next(filter(None, (retries.by_call(analysis, each, layer.frame) for each in calls)), None)
    return None if any(inside(chosen, ast.Raise | ast.Return)) and not only_for_some else found


def _next_turn(analysis: Analysis, body: list[ast.stmt], layers: list[Layer], site: Site) -> Retry | None:
    """The loop that goes round again once the handler has ended."""
    leaves = isinstance(body[-1], ast.Raise | ast.Return | ast.Break) and not any(inside(body, ast.Continue))
    loop = next((each for each in layers if each.part == "loop" and each.frame == layers[0].frame), None)
    return (
        retries.by_loop(analysis, loop, site)
        if loop and not leaves and not tells_errors_apart(body)
        else None
    )


def _raised(analysis: Analysis, statement: Code, handler: ast.AST, caught: Error) -> Error:
    node, frame = statement
    if node.exc is None or last_name(node.exc) == getattr(handler, "name", None):
        return caught
    kind = analysis.names.value(getattr(node.exc, "func", node.exc), frame)
    classes = analysis.names.ancestors(kind) if isinstance(kind, Scope) and kind.kind == "class" else []
    return frozenset({last_name(node.exc), *(each.name.rpartition(".")[2] for each in classes)})
