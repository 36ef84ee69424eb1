"""What becomes of an error on its way up from an outside call: who catches it, and who tries again."""

import ast
import re
from dataclasses import dataclass, field

from reconcile.review.code import entries, retries
from reconcile.review.code.analysis import Analysis
from reconcile.review.code.graph import Layer, Site
from reconcile.review.code.retries import Error, Retry
from reconcile.review.code.routes import Route
from reconcile.review.code.scopes import Scope
from reconcile.review.code.syntax import inside, last_name, words
from reconcile.review.code.values import Code

# A test with one of these tells one kind of error from another.
_TELLS_APART = re.compile(r"isinstance|status|\bcode\b|errno|response|retryable|transient")


@dataclass
class Fate:
    handlers: list[Code] = field(default_factory=list)  # Each `except` or `suppress` that it meets.
    retry: Retry | None = None
    is_over: bool = False  # No caller above the route sees it.


def of_timeout(analysis: Analysis, route: Route) -> Fate:
    assert route[-1].outside
    return _follow(analysis, route, frozenset(route[-1].outside.client.errors[0].split()))


def of_each_error(analysis: Analysis, route: Route) -> list[Fate]:
    assert route[-1].outside
    return [_follow(analysis, route, frozenset(each.split())) for each in route[-1].outside.client.errors]


def _follow(analysis: Analysis, route: Route, error: Error) -> Fate:
    fate = Fate(is_over=True)
    for site in reversed(route):
        layers = analysis.graph.layers(site)
        for index, layer in enumerate(layers):
            if layer.part == "decorator" and last_name(layer.node) == "at_most_once":
                return fate
            if layer.part in ("decorator", "loop") and (retry := retries.by_library(analysis, layer, error)):
                fate.retry = retry
                return fate
            if not (handler := _handler(analysis, layer, error)):
                continue
            fate.handlers.append(Code(handler, layer.frame))
            body = getattr(handler, "body", [ast.Pass()])
            fate.retry = _retry_in(analysis, body, layer) or _next_turn(analysis, body, layers[index:], site)
            if fate.retry or not isinstance(body[-1], ast.Raise):
                return fate
            error = _raised(analysis, Code(body[-1], layer.frame), handler, error)
        if analysis.kind_of(site.frame) == entries.STAGE:
            return fate
        if (job := analysis.queues.job_of(site.frame)) and (retry := retries.by_queue(analysis, job, error)):
            fate.retry = retry
            return fate
    fate.is_over = False
    return fate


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
