import ast
import re
from collections.abc import Iterator

from reconcile.review.code import entries, keys, parts
from reconcile.review.code.analysis import Analysis
from reconcile.review.code.faults import Cause, Fault
from reconcile.review.code.graph import Site
from reconcile.review.code.routes import Route
from reconcile.review.code.rules import unsafe_retry
from reconcile.review.code.syntax import argument, as_written, inside, last_name
from reconcile.review.code.values import Code

_KEY_OR_REFERENCE = re.compile(rf"{keys.KEY.pattern}|^(ref|reference|request[-_]id)$")
_PERIOD = re.compile(r"today\(|localdate\(|\.date\(\)|isocalendar|\.(year|month|day)\b|%[YmdW](?!.*%[MSfs])")
_FIX = "Make the key from what identifies the work, such as the record's id."


def find(analysis: Analysis) -> Iterator[Fault]:
    for frame, sites in analysis.graph.sites.items():
        for site in sites:
            name = analysis.names.library_name(site.node.func, frame)
            if entries.STARTS.fullmatch(name) or last_name(site.node) == "at_most_once":
                yield from _in_our_key(analysis, site)
            elif frame in analysis.in_stages and not name.startswith(("django.", "logging.", "reconcile.")):
                yield from _in_a_stage(analysis, site)
            elif site.outside:
                yield from (
                    _in_a_stage(analysis, site) if frame in analysis.in_stages else _sent(analysis, site)
                )
            elif name and not name.startswith("django.") and not site.enqueue and _names_a_key(site):
                yield from _sent(analysis, site)


def _names_a_key(site: Site) -> bool:
    return any(keys.KEY.search((each.arg or "").lower()) for each in site.node.keywords)


def _fault(key: Code, kind: str, source: Code, route: Route, fix: str = _FIX) -> Fault:
    message = f"This key is made from {kind}, so a repeat has another key and counts as new work."
    return Fault("fresh_key", key, message, fix, route, Cause(source, "differs each time"))


def _in_a_stage(analysis: Analysis, site: Site) -> Iterator[Fault]:
    if "objects" in as_written(site.node.func):
        return
    for key in keys.of_call(analysis, site, _KEY_OR_REFERENCE):
        for kind, source, route in keys.fresh_sources(analysis, key, (site,)):
            yield _fault(key, kind, source, route, "Use call.reference.")
            break


def _sent(analysis: Analysis, site: Site) -> Iterator[Fault]:
    """The keys of a call, and those that its callers hand down in headers or options."""
    for above in analysis.routes.to(site, stop=lambda route: len(route) > 2):
        for key in keys.of_call(analysis, above[0]):
            for kind, source, route in keys.fresh_sources(analysis, key, above):
                if kind == keys.ATTEMPT or not _serves_its_retries(analysis, source, route):
                    yield _fault(key, kind, source, route)
                    break


def _serves_its_retries(analysis: Analysis, source: Code, route: Route) -> bool:
    """A random key is sound if it is made once, outside everything that repeats the call."""
    repeats = list(unsafe_retry.repeats(analysis, route[-1])) if route[-1].outside else []
    for way, retry in repeats:
        node, frame = retry.code
        if isinstance(node, ast.For | ast.While) and frame == source.frame:
            if source.node in inside(node, type(source.node)):
                return False
        elif retry.how != "the session's Retry":
            inside_it = [each.frame for each in way]
            if any(
                layer.frame == frame for layer in way[-1].inner
            ):  # It is in a helper that was handed the call.
                inside_it = [frame]
            elif frame in inside_it:
                inside_it = inside_it[inside_it.index(frame) :]
            else:  # A decorator holds the function that it stands on, and all below.
                held = [n for n, each in enumerate(inside_it) if node in each.scope.decorators]
                inside_it = inside_it[held[0] if held else 0 :]
            if source.frame in analysis.reached_from(inside_it):
                return False
    return bool(repeats)


def _in_our_key(analysis: Analysis, site: Site) -> Iterator[Fault]:
    if not (given := argument(site.node, "key", 0)):
        return
    found = [Code(given, site.frame)]
    if last_name(site.node) == "start_many":
        named = (pair for part in parts.of(analysis, found) for pair in parts.labelled(analysis, part))
        found = [value for label, value in named if label == "key"]
    for key in found:
        if function := analysis.names.function(*key):
            yield from (
                f for each in function.scope.returns for f in _of_key(analysis, site, Code(each, function))
            )
        else:
            yield from _of_key(analysis, site, key)


def _of_key(analysis: Analysis, site: Site, key: Code) -> Iterator[Fault]:
    template = analysis.literal(*key)
    fields = re.findall(r"\{([\w.]+)", template) if isinstance(template, str) else []
    written = as_written(analysis.routes.given((), key).node)
    if "self.request.id" in written or any(
        keys.ATTEMPT_NAME.fullmatch(each.split(".")[-1]) for each in fields
    ):
        yield _fault(key, keys.ATTEMPT, key, (site,))
    for kind, source, route in keys.fresh_sources(analysis, key, (site,)):
        if kind != keys.CLOCK or not _PERIOD.search(
            written + as_written(source.node)
        ):  # "Once a day" is sound.
            yield _fault(key, kind, source, route)
            break
