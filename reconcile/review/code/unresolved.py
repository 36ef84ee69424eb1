"""The calls that could not be followed and may lead outside, so that a clean report does not overclaim."""

import ast
import builtins
import re
from collections.abc import Iterator

from reconcile.review.code.analysis import Analysis
from reconcile.review.code.graph import Site
from reconcile.review.code.project import KNOWN_LIBRARIES
from reconcile.review.code.routes import is_parameter
from reconcile.review.code.syntax import last_name
from reconcile.review.code.values import Code, Library

_SOUNDS_OUTSIDE = {
    "post",
    "put",
    "patch",
    "request",
    "send",
    "publish",
    "charge",
    "refund",
    "delay",
    "enqueue",
}
_CLIENTS_NOT_READ = ("urllib3.", "ftplib.", "imaplib.", "xmlrpc.", "socket.create_connection")
_MAKE_NO_CALLS = re.compile(
    r"django_\w+|drf_\w+|rest_\w+|structlog|pydantic|packaging|dateutil|pytz|yaml|jinja2|markdown|bleach|bs4|lxml"
    r"|PIL|numpy|pandas|openpyxl|cryptography|jwt|pyotp|six|attr|attrs|click|tqdm|more_itertools|orjson|ninja"
)
_EVERY_OBJECTS = {*dir(dict), *dir(list), *dir(str), *dir(set), "save", "delete", "create", "filter", "all"}


def calls(analysis: Analysis) -> Iterator[tuple[Site, str]]:
    for site in analysis.graph.enqueues:
        if site.enqueue and not site.enqueue.job:
            yield site, "The job that it queues was not found."
    outward = {frame.scope.short_name for frame in analysis.leading_outside} - _EVERY_OBJECTS
    libraries = set()
    for site in analysis.graph.unfollowed:
        if site.frame not in analysis.reachable:
            continue
        called = analysis.names.value(site.node.func, site.frame)
        if not isinstance(called, Library):
            if called is None and (reason := _why_not_known(analysis, site, outward)):
                yield site, reason
            continue
        library = called.name.partition(".")[0]
        is_known = library in KNOWN_LIBRARIES and not called.name.startswith(_CLIENTS_NOT_READ)
        is_listed = (library, site.frame.scope.path) in libraries  # Once for each file is enough.
        is_local = called.subclass or last_name(site.node)[:1].isupper() or _MAKE_NO_CALLS.fullmatch(library)
        if not is_known and not is_listed and not is_local:
            libraries.add((library, site.frame.scope.path))
            yield site, f"It goes into {library}, which was not read."


def _why_not_known(analysis: Analysis, site: Site, outward: set[str]) -> str:
    function, name = site.node.func, last_name(site.node)
    if isinstance(function, ast.Attribute):
        is_suspect = name in outward or name in _SOUNDS_OUTSIDE or name.startswith("send_")
        return "The class of its object is not known." if is_suspect else ""
    if isinstance(function, ast.Name) and not analysis.names.bindings(function, site.frame)[0]:
        return "" if hasattr(builtins, name) else "Its definition was not found."
    if is_parameter(Code(function, site.frame)):
        return "It calls a function that it is given."
    return "The function is chosen while the program runs."
