"""How long an outside call may wait: in seconds, None for no limit, or `UNKNOWN`."""

import ast
from typing import Any

from reconcile.review.code import clients, constants, parts
from reconcile.review.code.analysis import Analysis
from reconcile.review.code.constants import UNKNOWN
from reconcile.review.code.graph import Site
from reconcile.review.code.routes import Route, is_parameter
from reconcile.review.code.scopes import Scope
from reconcile.review.code.syntax import argument, elements, last_name, words
from reconcile.review.code.values import Code

_NOT_GIVEN: Any = object()
_USE_PLAIN_SOCKETS = (clients.URLLIB, clients.HTTP_CLIENT, clients.SMTP)
_LIMITS = ("read", "sock_read", "timeout", "total")
_SMTP_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
_POSITIONS = {"urlopen": 2, "open": 2, "SMTP": 3}


def on(analysis: Analysis, route: Route) -> Any:
    """A wrapper may leave the limit to its callers, so it depends on the route."""
    site = route[-1]
    assert site.outside
    client, made_by = site.outside.client, site.outside.called.calls
    helpers = [layer.frame.scope.node for layer in site.inner if layer.part == "call"]
    if client is clients.SOME_HTTP or "timeout" in words(helpers):
        return UNKNOWN
    if client is clients.MAIL:
        return _of_mail(analysis, site)
    if client is clients.BOTO3:
        return _among_parts(analysis, route, "read_timeout")
    if client is clients.TWILIO:
        return _of_twilio(analysis, route)
    if client in (clients.STRIPE, clients.OURS):
        return client.default_timeout if client is clients.STRIPE else UNKNOWN
    found = _NOT_GIVEN if client is clients.SMTP else _given(analysis, route, site.code)
    if found is _NOT_GIVEN and "()" in site.outside.called.name:
        if not made_by or _is_limited_elsewhere(analysis, site):
            return UNKNOWN
        found = _NOT_GIVEN if client is clients.REQUESTS else _given(analysis, route, made_by[0])
    if found is _NOT_GIVEN and client in _USE_PLAIN_SOCKETS and analysis.graph.limits_all_sockets:
        return UNKNOWN
    return client.default_timeout if found is _NOT_GIVEN else found


def _given(analysis: Analysis, route: Route, call: Code) -> Any:
    node, frame = call
    fixed = constants.written_out(analysis.names, Code(node.func, frame))
    if given := argument(node, "timeout", _POSITIONS.get(last_name(node))):
        return _seconds(analysis, route, Code(given, frame))
    if last_name(fixed.node) == "partial" and (given := argument(fixed.node, "timeout")):
        return _seconds(analysis, route, Code(given, fixed.frame))
    unpacked = [Code(each.value, frame) for each in node.keywords if not each.arg]
    return UNKNOWN if any(_may_hold_one(analysis, route, each) for each in unpacked) else _NOT_GIVEN


def _may_hold_one(analysis: Analysis, route: Route, options: Code) -> bool:
    """Whether `**options` may have a timeout in it."""
    node, frame = options
    if "timeout" in words(frame.scope.node):
        return True
    rest = getattr(getattr(frame.scope.node, "args", None), "kwarg", None)
    if is_parameter(options) and rest and rest.arg == node.id and frame == route[-1].frame:
        if len(route) == 1 or not route[-2].direct or frame.scope.decorators:
            return True
        return _given(analysis, route[:-1], route[-2].code) is not _NOT_GIVEN
    written = analysis.routes.given(route, options)
    is_plain = isinstance(written.node, ast.Dict) and all(written.node.keys)
    is_plain |= last_name(written.node) == "dict" and not written.node.args
    return not is_plain or "timeout" in words(written.frame.scope.node)


def _seconds(analysis: Analysis, route: Route, code: Code) -> Any:
    node, frame = analysis.routes.given(route, code)
    if last_name(node) in ("Timeout", "ClientTimeout") and isinstance(node, ast.Call):
        given = [argument(node, name, 0 if name in ("timeout", "total") else None) for name in _LIMITS]
        found = [analysis.literal(each, frame) for each in given if each]
        return next((each for each in found if each is not None), None if found else UNKNOWN)
    if isinstance(node, ast.Constant | ast.Tuple):
        last = elements(node)[-1:]  # Of a pair, the limit on reading.
        return analysis.literal(last[0], frame) if last else UNKNOWN
    # A None that comes from a setting or an attribute is likely to be set somewhere else.
    return analysis.literal(node, frame) or UNKNOWN


def _is_limited_elsewhere(analysis: Analysis, site: Site) -> bool:
    """A session may get its limit from a subclass, a mounted adapter or a replaced method."""
    assert site.outside
    subclass = site.outside.called.subclass
    if subclass and _mentions_timeout(analysis, subclass):
        return True
    if site.outside.client is not clients.REQUESTS:
        return False
    for node, frame in parts.of(
        analysis, [Code(getattr(site.node.func, "value", site.node.func), site.frame)]
    ):
        if isinstance(node, ast.Call):
            called = analysis.names.value(node.func, frame)
            if argument(node, "timeout") or (
                isinstance(called, Scope) and _mentions_timeout(analysis, called)
            ):
                return True
        elif isinstance(node, ast.Assign) and last_name(node.targets[0]) in ("request", "send"):
            return True
    return False


def _mentions_timeout(analysis: Analysis, of: Scope) -> bool:
    classes = analysis.names.ancestors(of) if of.kind == "class" else []
    return any(isinstance(each, Scope) and "timeout" in words(each.node) for each in classes)


def _among_parts(analysis: Analysis, route: Route, name: str) -> Any:
    assert route[-1].outside
    for part in parts.of(analysis, list(route[-1].outside.called.calls)):
        for label, value in parts.labelled(analysis, part):
            if label == name:
                return _seconds(analysis, route, value)
    return route[-1].outside.client.default_timeout


def _of_twilio(analysis: Analysis, route: Route) -> Any:
    assert route[-1].outside
    made_by = [each for each in route[-1].outside.called.calls if last_name(each.node).endswith("Client")]
    if not made_by or any(not each.arg for each in made_by[0].node.keywords):
        return UNKNOWN
    if not (given := argument(made_by[0].node, "http_client")):
        return UNKNOWN if "http_client" in words(made_by[0].frame.scope.stores) else None
    is_theirs = analysis.names.library_name(given, made_by[0].frame).endswith(".TwilioHttpClient()")
    return _among_parts(analysis, route, "timeout") if is_theirs else UNKNOWN


def _of_mail(analysis: Analysis, site: Site) -> Any:
    settings = analysis.settings
    if given := settings.code("EMAIL_TIMEOUT"):
        return settings.get("EMAIL_TIMEOUT") or (None if isinstance(given.node, ast.Constant) else UNKNOWN)
    backend = settings.get("EMAIL_BACKEND", _SMTP_BACKEND if settings.code("EMAIL_HOST") else UNKNOWN)
    has_its_own = "connection" in words(site.frame.scope.node) or analysis.graph.limits_all_sockets
    return None if backend == _SMTP_BACKEND and not has_its_own else UNKNOWN
