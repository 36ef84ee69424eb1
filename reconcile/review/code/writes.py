"""Whether an outside call has a second effect if it is repeated."""

import ast
import re

from reconcile.review.code import clients
from reconcile.review.code.analysis import Analysis, remembered
from reconcile.review.code.routes import Route, is_parameter
from reconcile.review.code.syntax import argument, inside, is_none, last_name, split_words
from reconcile.review.code.values import Code

# A POST to an address with such a word, or from a function that is so named, is taken for a question.
_QUESTIONS = {"oauth", "oauth2", "authenticate", "token", "login", "search", "query", "graphql", "lookup"}
_QUESTIONS |= {"verify", "siteverify", "validate", "captcha", "recaptcha", "introspect", "translate"}
_QUESTIONS |= {
    "purge",
    "revalidate",
    "invalidate",
    "preview",
    "render",
    "convert",
    "embeddings",
    "completions",
    "shorten",
}
# Nor does it matter if one of these is repeated or lost.
_SIGNS_OF_LIFE = {"ping", "heartbeat", "snitch", "healthcheck", "stats", "metrics", "telemetry", "analytics"}
_SIGNS_OF_LIFE |= {"track"}
_ASKING_VERBS = {"get", "fetch", "list", "check", "is", "has", "find", "load", "download", "refresh", "test"}


@remembered
def is_write(analysis: Analysis, route: Route) -> bool | None:
    """None where it depends on a caller above the route."""
    if len(route) > 1 and (known := is_write(analysis, route[1:])) is not None:
        return known
    site = route[-1]
    assert site.outside
    client, method = site.outside.client, site.outside.function
    if client not in clients.SPEAK_HTTP:
        return bool(re.search(rf"\.({client.writes})$", site.outside.called.name))
    effect = argument(site.node, "effect") if client is clients.OURS else None
    if isinstance(effect, ast.Constant) and isinstance(effect.value, bool):
        return effect.value
    takes_method = method in ("request", "stream")
    address = argument(site.node, "url", int(takes_method))
    if client is clients.URLLIB:
        method, address = _of_urllib(analysis, route)
    elif takes_method:
        method = _method(analysis, route, argument(site.node, "method", 0))
    if not method:
        return None
    if not re.fullmatch(client.writes, method):
        return False
    if client is clients.OURS:
        return True
    words = _address_words(analysis, route, Code(address, site.frame)) if address else []
    if words is None:
        return None
    name = split_words(site.frame.scope.short_name)
    is_asking = site.frame not in analysis.entries and not _ASKING_VERBS.isdisjoint(name[:1])
    return not is_asking and (_QUESTIONS | _SIGNS_OF_LIFE).isdisjoint([*words, *name])


def _method(analysis: Analysis, route: Route, node: ast.expr | None) -> str:
    if isinstance(node, ast.Call) and last_name(node) in ("upper", "lower"):
        node = getattr(node.func, "value", None)
    found = node and analysis.literal(*analysis.routes.given(route, Code(node, route[-1].frame)))
    return found.lower() if isinstance(found, str) else ""


def _of_urllib(analysis: Analysis, route: Route) -> tuple[str, ast.expr | None]:
    site = route[-1]
    address, bodies = argument(site.node, "url", 0), [argument(site.node, "data", 1)]
    if last_name(site.node) == "urlretrieve":
        return "get", address
    request = analysis.routes.given(route[-1:], Code(address, site.frame))
    if isinstance(request.node, ast.Call) and last_name(request.node) == "Request":
        address = argument(request.node, "url", 0)
        if method := argument(request.node, "method"):
            return _method(analysis, route, method), address
        bodies.append(argument(request.node, "data", 1))
    sent = (analysis.routes.given(route, Code(body, site.frame)).node for body in bodies if body)
    return "get" if all(map(is_none, sent)) else "post", address


def _address_words(analysis: Analysis, route: Route, address: Code) -> list[str] | None:
    """Those in the text of an address and in the names of addresses. None if a caller is yet to say."""
    found: list[str] = []
    waiting = [address]
    for _ in range(3):
        behind = []
        for node, frame in waiting:
            for text in inside(node, ast.Constant):
                found += split_words(re.sub(r"//[^/]*|\?.*|\{.*?\}", "", str(text.value)))
            for name in inside(node, ast.Name | ast.Attribute):
                if re.search("url|uri|endpoint|path", last_name(name).lower()) or name is node:
                    found += split_words(last_name(name))
                    behind.append(analysis.routes.given(route, Code(name, frame)))
        waiting = behind
    is_open = any(is_parameter(each) and each.frame == route[0].frame for each in waiting)
    return None if is_open and any(analysis.routes.longer(route)) else found
