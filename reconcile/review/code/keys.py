"""The idempotency keys of a call, and whether they are the same each time."""

import ast
import re
from collections.abc import Iterator, Sequence

from reconcile.review.code import constants, parts
from reconcile.review.code.analysis import Analysis, remembered
from reconcile.review.code.graph import Site
from reconcile.review.code.routes import Route, argument_for
from reconcile.review.code.syntax import arguments, as_written, inside, last_name, words
from reconcile.review.code.values import Code

# X-Request-Id is not among these, because it only traces.
KEY = re.compile(r"idempoten|dedup|client_?(request_?)?token|paypal-request-id|repeatability-request-id")

CHANCE, CLOCK, ATTEMPT = "chance", "the clock", "the attempt"
_SOURCES = {
    CHANCE: re.compile(
        r"uuid\.uuid[1467]|(secrets|random|shortuuid|ulid|nanoid)\.(?!Random).*|os\.urandom"
        r"|django\.utils\.crypto\.get_random_string"
    ),
    CLOCK: re.compile(
        r"time\.(time|monotonic|perf_counter)(_ns)?|django\.utils\.timezone\.(now|localtime|localdate)"
        r"|datetime\.date(time)?\.(now|utcnow|today)|(arrow|pendulum)\.(utc)?now"
    ),
}
_COUNTS_ATTEMPTS = re.compile(
    r"(request\.retries|(call|call\(\)|context)\.attempt|\.retries_left|\.attempt_number)$"
)
ATTEMPT_NAME = re.compile(r"_*(n_|num_)?(attempts?|retry|retries|tries|try)(_?(count|number|num|no|n))?_*")
_STEPS = 8
_PURE = {"str", "int", "round", "repr", "hash", "format", "join", "force_str", "force_bytes"}


@remembered
def of_call(analysis: Analysis, site: Site, label: re.Pattern[str] = KEY) -> list[Code]:
    named = (pair for part in parts.of_call(analysis, site) for pair in parts.labelled(analysis, part))
    return [value for name, value in named if label.search(name)]


def is_keyed(analysis: Analysis, route: Route, callers: int = 2) -> bool:
    """Whether a key is given anywhere on the route, or else by every caller above it."""
    for site in route:
        for key in of_call(analysis, site):
            given = analysis.routes.given(route, key).node
            if not (isinstance(given, ast.Constant) and not given.value):
                return True
    above = list(analysis.routes.longer(route)) if callers else []
    return bool(above) and all(is_keyed(analysis, each, callers - 1) for each in above)


def fresh_sources(analysis: Analysis, key: Code, route: Route = ()) -> Iterator[tuple[str, Code, Route]]:
    """What makes a value differ each time: its kind, its place, and the callers that pass it down."""
    waiting, seen = [(key, route, 0)], set()
    while waiting:
        code, route, steps = waiting.pop()
        if code in seen or steps > _STEPS:
            continue
        seen.add(code)
        if kind := _kind(analysis, code):
            yield kind, code, route
            continue
        waiting += [(each, route, steps) for each in _operands(analysis, code)]
        waiting += [(each, (*above, *route), steps + 1) for each, above in _origins(analysis, code)]


def _kind(analysis: Analysis, code: Code) -> str:
    node, frame = code
    if isinstance(node, ast.Call):
        name = analysis.names.library_name(node.func, frame)
        return next((kind for kind, pattern in _SOURCES.items() if pattern.fullmatch(name)), "")
    if isinstance(node, ast.Attribute):
        return ATTEMPT if _COUNTS_ATTEMPTS.search(as_written(node)) else ""
    if isinstance(node, ast.Name) and ATTEMPT_NAME.fullmatch(node.id):
        counters = constants.assigned(analysis.names, code, ("iterated", "assigned"))
        is_counted = any(
            last_name(n) in ("range", "count") or isinstance(n, ast.Constant) for n, _ in counters
        )
        return ATTEMPT if is_counted else ""
    return ""


def _operands(analysis: Analysis, code: Code) -> list[Code]:
    """The parts of an expression that its value is computed from."""
    node, frame = code
    found: Sequence[ast.AST] = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        name = analysis.names.library_name(node.func, frame)
        is_pure = (
            name.startswith(("hashlib.", "uuid.", "base64.", "json.", "hmac.")) or last_name(node) in _PURE
        )
        on = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        found = [*on, *arguments(node)] if is_pure else on
    elif isinstance(node, ast.IfExp):
        found = [node.body, node.orelse]
    elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        entries = constants.entries(analysis.names, Code(node.value, frame))
        return [entries[name] for name in [node.slice.value] if name in entries]
    return [Code(each, frame) for each in found]


def _origins(analysis: Analysis, code: Code) -> Iterator[tuple[Code, Route]]:
    """Where a name or a call gets its value."""
    node, frame = code
    called = analysis.names.function(node.func, frame) if isinstance(node, ast.Call) else None
    if called and "cache" not in words(called.scope.decorators):
        yield from ((Code(each, called), ()) for each in called.scope.returns)
    if not isinstance(node, ast.Name | ast.Attribute) or _is_saved(code):
        return
    for each in constants.assigned(analysis.names, code):
        # An attribute that another method set may have been saved since.
        if isinstance(node, ast.Name) or each.frame.scope.short_name == "__init__":
            yield each, ()
    if isinstance(node, ast.Name):
        bindings, home = analysis.names.bindings(node, frame)
        if home.scope.kind == "function" and [each.how for each in bindings] == ["parameter"]:
            for caller in analysis.graph.callers.get(home, ()):
                if given := argument_for(caller, home, node.id):
                    yield given, (caller,)


def _is_saved(code: Code) -> bool:
    """A key that is made once and kept with the record is sound."""
    node, frame = code
    kept = [each.value for each in frame.scope.stores if _is_a_field(each.targets[0])]
    kept += [call for call, _ in frame.scope.calls if "objects" in words(call.func).split()]
    return isinstance(node, ast.Name) and any(each.id == node.id for each in inside(kept, ast.Name))


def _is_a_field(target: ast.expr) -> bool:
    """Of a record, or of the session. An entry in a request's headers or options is none."""
    return last_name(target.value) == "session" if isinstance(target, ast.Subscript) else True
