import ast
import re
from collections.abc import Iterator

from reconcile.review.code import clients, entries, fates, writes
from reconcile.review.code.analysis import Analysis, route_in
from reconcile.review.code.faults import Cause, Fault, place
from reconcile.review.code.routes import Route
from reconcile.review.code.rules.advice import protect
from reconcile.review.code.syntax import (
    arguments,
    as_written,
    elements,
    inside,
    is_none,
    last_name,
    split_words,
    words,
)
from reconcile.review.code.values import Code

_FAILED = {"fail", "failed", "failure", "error", "errored", "declined", "rejected", "cancelled", "canceled"}
_IN_DOUBT = re.compile(r"unknown|uncertain|doubt|unconfirmed|indeterminate|ambiguous|reconcil|review|verif")
_LOGS = re.compile(
    r"(?<![a-z])(log|logger|logging|print|warn|warnings|sentry|capture|stderr|stdout|traceback|report)"
)
_MEANS_NOT_THERE = re.compile("notfound|doesnotexist|nosuch|stopiteration|indexerror")
_NEAR = 3  # How many calls away a handler of every error is still about this call.

ABSENT = "reports absent after an error"


def find(analysis: Analysis) -> Iterator[Fault]:
    for site in analysis.graph.outside_calls:

        def ends(route: Route) -> bool:
            is_write = writes.is_write(analysis, route)
            return is_write is False or (bool(is_write) and fates.of_timeout(analysis, route).is_over)

        for route in analysis.routes.to(site, stop=ends):
            fate = fates.of_timeout(analysis, route) if writes.is_write(analysis, route) else fates.Fate()
            for handler in [] if fate.retry else fate.handlers:
                if what := _what_it_does(analysis, handler, route):
                    yield _fault(analysis, route, Cause(handler, what))
                    break


def _what_it_does(analysis: Analysis, handler: Code, route: Route) -> str:
    assert route[-1].outside
    body = [each for each in getattr(handler.node, "body", []) if not _only_logs(each)]
    caught = getattr(handler.node, "type", handler.node)
    is_broad = caught is None or "exception" in words(caught).split()
    distance = next(
        (n for n, site in enumerate(reversed(route), 1) if site.frame == handler.frame), len(route)
    )
    if _IN_DOUBT.search(words(body)) or fates.tells_errors_apart(body) or (is_broad and distance > _NEAR):
        return ""
    if any(map(_records_failure, inside(body, ast.Assign | ast.Call | ast.Return))):
        return "records the timeout as a failure"
    in_a_stage = route[-1].frame in analysis.in_stages
    if in_a_stage and any(last_name(each.value) in ("Retry", "Done") for each in inside(body, ast.Return)):
        return "reports an outcome that it does not know"
    if not all(map(_does_nothing, body)):
        return ""
    if any(as_written(each.func) == "self.stderr.write" for each in inside(handler.node, ast.Call)):
        return ""  # A command tells the person who runs it.
    # Mail and notices that are given up with a line in the log are taken as meant to be.
    is_logged = len(body) < len(getattr(handler.node, "body", []))
    is_mail = route[-1].outside.client in (clients.MAIL, clients.SMTP)
    return "" if is_logged and is_mail and not in_a_stage else "swallows the timeout"


def _only_logs(statement: ast.stmt) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and bool(_LOGS.search(words(call.func)))


def _does_nothing(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        return isinstance(statement.targets[0], ast.Name) and is_none(statement.value)
    if isinstance(statement, ast.Return):
        return statement.value is None or as_written(statement.value) in ("None", "False", "{}", "[]")
    return isinstance(statement, ast.Pass | ast.Continue) or as_written(statement) == "..."


def _records_failure(node: ast.Assign | ast.Call | ast.Return) -> bool:
    if isinstance(node, ast.Return):
        returned = node.value.values if isinstance(node.value, ast.Dict) else [node.value]
        return any(each and "failed" in _said(each) and len(_said(each)) < 3 for each in returned)
    if isinstance(node, ast.Assign):
        fields = [
            each for each in node.targets if isinstance(each, ast.Attribute) or last_name(each) == "status"
        ]
        return any(_is_failure(last_name(each), node.value) for each in fields)
    name = split_words(last_name(node))
    if last_name(node) == "Rejected" or name == ["fail"]:
        return True
    if name[:1] in (["mark"], ["set"], ["record"]) and {*name} & (_FAILED - {"error"}):
        return True
    is_saving = {*name} & {"update", "create", "set", "transition", "save", "mark"}
    pairs = [(each.arg or "", each.value) for each in node.keywords]
    pairs += [(last_name(node), each) for each in arguments(node)[:2]]
    return bool(is_saving) and any(_is_failure(*pair) for pair in pairs)


def _is_failure(field: str, value: ast.expr) -> bool:
    named = {*split_words(field)}
    if isinstance(value, ast.Constant) and isinstance(value.value, bool):
        return bool(named & ({"failed"} if value.value else {"success", "succeeded", "paid", "sent"}))
    return bool(named & {"status", "state", "result", "outcome"} and _FAILED & {*_said(value)})


def _said(value: ast.expr) -> list[str]:
    """The words of a string, or of a constant's name."""
    if isinstance(value, ast.Constant):
        return split_words(str(value.value))
    return (
        split_words(last_name(value))
        if isinstance(value, ast.Attribute) or last_name(value).isupper()
        else []
    )


def _fault(analysis: Analysis, route: Route, cause: Cause) -> Fault:
    site = route[-1]
    assert site.outside
    message = (
        f"{site.outside.name} may have had its effect when it times out, but the handler at "
        f"{place(cause.code)} {cause.text}. Nobody finds out whether the work was done."
    )
    fix = "Let the error rise. The engine then marks the stage unknown and looks it up."
    if site.frame not in analysis.in_stages:
        fix = f"Record it as unknown and look it up, or let the error rise and {protect(route[0].frame)}."
    return Fault("timeout_as_failure", site.code, message, fix, route, cause, is_mended_at_cause=True)


def find_in_lookups(analysis: Analysis) -> Iterator[Fault]:
    """An `Absent()` that any error leads to: in a broad `except`, or after one that lets the error go."""
    message = "This lookup reports absent on an error, which would clear a redo of work that was done."
    reached = analysis.reached_from_kind(entries.LOOKUP)
    for frame in reached:
        absences = [call for call, _ in frame.scope.calls if last_name(call) == "Absent"]
        for node in _absent_on_error(frame.scope.node, absences) if absences else ():
            code, route = Code(node, frame), route_in(reached, frame)
            yield Fault(
                "timeout_as_failure", code, message, "Let the error rise.", route, Cause(code, ABSENT)
            )


def _absent_on_error(function: ast.AST, absences: list[ast.Call]) -> Iterator[ast.AST]:
    last = max(each.lineno for each in absences)
    for node in inside(function, ast.ExceptHandler):
        if _is_broad(node.type) and not _chooses(node):
            within = [each for each in inside(node, ast.Call) if each in absences]
            yield from within or [node] * (_falls_through(node) and last > node.lineno)
    for node in inside(function, ast.With):
        suppressed = [each.context_expr for each in node.items if last_name(each.context_expr) == "suppress"]
        if last > node.end_lineno and any(_is_broad(kind) for each in suppressed for kind in each.args):
            yield node


def _is_broad(caught: ast.expr | None) -> bool:
    return not caught or any(not _MEANS_NOT_THERE.search(words(each)) for each in elements(caught))


def _chooses(handler: ast.ExceptHandler) -> bool:
    branches = list(inside(handler, ast.If | ast.Match))
    return any(inside(branches, ast.Raise | ast.Return)) or any(inside(handler, ast.IfExp))


def _falls_through(handler: ast.ExceptHandler) -> bool:
    """Whether it goes on, and leaves nothing by which later code could tell that it ran."""
    last = handler.body[-1]
    if isinstance(last, ast.Assign):
        return as_written(last.value) in ("[]", "()", "{}", "None", "False")
    return isinstance(last, ast.Pass | ast.Expr)
