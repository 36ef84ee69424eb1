"""Reading the functions of a stage for the mistakes that show in their text. Nothing is run."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

DEPTH = 3  # How far calls into the project's own functions are followed.

_UUIDS = ("uuid.uuid1", "uuid.uuid4", "uuid.uuid7", "uuid4")
_RANDOM = ("secrets.", "random.", "os.urandom", "posix.urandom", "django.utils.crypto.get_random_string")
_CLOCKS = ("time.time", "time.monotonic", "django.utils.timezone.now")
_DATES = ("datetime.datetime.now", "datetime.datetime.utcnow", "datetime.date.today")
_FRESH = _UUIDS + _RANDOM + _CLOCKS + _DATES
_KEY_WORDS = ("idempoten", "dedup", "request_id", "request-id", "clienttoken", "client_token")
_SENDS = (".post", ".put", ".patch", ".request", ".create")
_VERBS = ("get", "post", "put", "patch", "delete", "head", "request")
_NO_TIMEOUT = {"urllib.request.urlopen", *(f"requests.{verb}" for verb in _VERBS)}
_NETWORK = {*_NO_TIMEOUT, *(f"httpx.{verb}" for verb in _VERBS), "httpx.Client", "requests.Session"}
_NETWORK |= {"smtplib.SMTP", "smtplib.SMTP_SSL", "django.core.mail.send_mail", "boto3.client"}
_COUNTED = re.compile(r"range\(|(itertools\.)?count\(|[(\[]\d")
_MEANS_NOT_THERE = ("notfound", "doesnotexist", "nosuch", "stopiteration", "indexerror")


def unwrapped(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return inspect.unwrap(getattr(function, "__func__", function))


def place(function: Any, line: int = 0) -> str:
    """ "file:line", relative to the working directory where it is inside it."""
    code = getattr(unwrapped(function), "__code__", None)
    if code is None:
        return getattr(function, "__qualname__", type(function).__qualname__)
    path = Path(code.co_filename)
    with suppress(ValueError):
        path = path.relative_to(Path.cwd())
    return f"{path}:{line or code.co_firstlineno}"


@dataclass
class Body:
    function: Any
    tree: ast.AST

    def place(self, node: Any) -> str:
        return place(self.function, self.function.__code__.co_firstlineno + node.lineno - 1)

    def calls(self, within: ast.AST | None = None) -> Iterator[tuple[ast.Call, str]]:
        found = (node for node in ast.walk(within or self.tree) if isinstance(node, ast.Call))
        return ((node, self.name_of(node)) for node in found)

    def name_of(self, node: ast.Call) -> str:
        """The full dotted name, whatever it was imported as."""
        head, *rest = ast.unparse(node.func).split(".")
        found = self._named(head)
        if isinstance(found, ModuleType):
            head = found.__name__
        elif hasattr(found, "__name__") and getattr(found, "__module__", None):
            head = f"{found.__module__}.{found.__name__}".replace("._api.", ".").replace(".api.", ".")
        return ".".join([head, *rest])

    def helper(self, node: ast.Call) -> "Body | None":
        """What is called, if it is a plain function of the project's, which may itself be installed."""
        head, *rest = ast.unparse(node.func).split(".")
        found = self._named(head)
        for name in rest:
            found = inspect.getattr_static(found, name, None)  # A property must not be run.
        if type(found) is not FunctionType or not inspect.isfunction(found := unwrapped(found)):
            return None
        is_the_projects = _package(found) == _package(self.function) or not _is_library(found)
        return _body_of(found) if is_the_projects else None

    def _named(self, name: str) -> Any:
        """What a name refers to. A lazy object is left out, since even asking for its class evaluates it."""
        function = self.function
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        with suppress(ValueError):
            found = cells[name].cell_contents if name in cells else function.__globals__.get(name)
            return None if hasattr(type(found), "_wrapped") else found
        return None


def _body_of(function: Any) -> Body | None:
    function = unwrapped(function)
    if not inspect.isfunction(function) or _package(function) == "reconcile":
        return None
    return _parsed(function)


@cache
def _parsed(function: Any) -> Body | None:
    try:
        text = inspect.getsource(function)
        if not text[:1].isspace():
            return Body(function, ast.parse(text))
        # Dedenting would fail on a string or a comment that goes back to the margin.
        return Body(function, ast.increment_lineno(ast.parse(f"if True:\n{text}").body[0], -1))
    except (OSError, SyntaxError):
        return None


def bodies(function: Any) -> list[Body]:
    """The function, and the project's own functions that it calls."""
    level = list(filter(None, [_body_of(function)]))
    found = {body.function: body for body in level}
    for _ in range(DEPTH):
        called = (body.helper(node) for body in level for node, _name in body.calls())
        level = [
            found.setdefault(body.function, body) for body in called if body and body.function not in found
        ]
    return list(found.values())


def _package(function: Any) -> str:
    return (function.__module__ or "").partition(".")[0]


def _is_library(function: Any) -> bool:
    file = function.__code__.co_filename
    return "-packages" in file or file.startswith(("<", str(Path(ast.__file__).parent)))


def found_in(rule: Callable[[Body], Iterator[ast.AST]], *functions: Any) -> list[str]:
    """The places in these functions that break the rule. A function may be None."""
    searched = (body for function in functions if function for body in bodies(function))
    return list(dict.fromkeys(body.place(node) for body in searched for node in rule(body)))


class _Freshness:
    """Which values in a function differ from one attempt to the next."""

    def __init__(self, body: Body, depth: int = DEPTH) -> None:
        self._body, self._depth = body, depth
        self._names: set[str] = set()
        for target, value in _assignments(body.tree):
            if isinstance(target, ast.Name) and not isinstance(value, ast.Dict) and self.of(value):
                self._names.add(target.id)

    def of(self, value: ast.AST) -> bool:
        if isinstance(value, ast.Name):
            return value.id in self._names
        if isinstance(value, ast.Attribute) and ast.unparse(value) == "call.attempt":
            return True
        if isinstance(value, ast.Call):
            name = self._body.name_of(value)
            if name.startswith(_FRESH) or self._returned_by(value):
                return True
            if name.endswith(_SENDS):  # A reply is not made of what was sent.
                return False
        return any(map(self.of, ast.iter_child_nodes(value)))

    def _returned_by(self, call: ast.Call) -> bool:
        if not (helper := self._depth and self._body.helper(call)):
            return False
        inner = _Freshness(helper, self._depth - 1)
        returned = (node.value for node in ast.walk(helper.tree) if isinstance(node, ast.Return))
        return any(inner.of(value) for value in returned if value and not isinstance(value, ast.Dict))


def _assignments(tree: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            found += [(target, node.value) for target in node.targets]
        elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
            found.append((node.target, node.value))
    return sorted(found, key=lambda pair: pair[0].lineno)


def fresh_keys(body: Body) -> Iterator[ast.AST]:
    """A random value, the time or the attempt's number, given to something named like a key."""
    given = [
        (ast.unparse(target.slice), value)
        for target, value in _assignments(body.tree)
        if isinstance(target, ast.Subscript)
    ]
    for node in ast.walk(body.tree):
        if isinstance(node, ast.Call) and not body.name_of(node).startswith("reconcile.outcomes."):
            given += [(keyword.arg or "", keyword.value) for keyword in node.keywords]
        elif isinstance(node, ast.Dict):
            given += [(ast.unparse(k), v) for k, v in zip(node.keys, node.values, strict=True) if k]
    fresh = _Freshness(body)
    for label, value in given:
        label = label.strip("'\"").lower()
        is_key = label in ("ref", "reference") or any(word in label for word in _KEY_WORDS)
        if is_key and label != "x-request-id" and fresh.of(value):  # That header only traces.
            yield value


def absent_on_error(body: Body) -> Iterator[ast.AST]:
    """An `Absent()` that any error leads to: in a broad `except`, or after one that lets the error go."""
    absences = [node for node, name in body.calls() if name.split(".")[-1] == "Absent"]
    last_absence = max((absence.lineno for absence in absences), default=0)
    for node in ast.walk(body.tree):
        if isinstance(node, ast.ExceptHandler) and _is_broad(node.type) and not _tells_errors_apart(node):
            if inside := [inner for inner in ast.walk(node) if inner in absences]:
                yield from inside
            elif _falls_through(node) and last_absence > node.lineno:
                yield node
        elif isinstance(node, ast.With) and last_absence > (node.end_lineno or 0):
            calls = (call for item in node.items for call in body.calls(item))
            if any(name == "contextlib.suppress" and any(map(_is_broad, call.args)) for call, name in calls):
                yield node


def _is_broad(caught: ast.expr | None) -> bool:
    if isinstance(caught, ast.Tuple):
        return any(map(_is_broad, caught.elts))
    return not caught or not any(word in ast.unparse(caught).lower() for word in _MEANS_NOT_THERE)


def _tells_errors_apart(handler: ast.ExceptHandler) -> bool:
    """An `if` counts only where it raises or returns, since one that only logs changes nothing."""
    branches = (node for node in ast.walk(handler) if isinstance(node, ast.If | ast.Match))
    leaves = any(isinstance(node, ast.Raise | ast.Return) for branch in branches for node in ast.walk(branch))
    return leaves or any(isinstance(node, ast.IfExp) for node in ast.walk(handler))


def _falls_through(handler: ast.ExceptHandler) -> bool:
    """Whether the handler goes on, and leaves nothing by which later code could tell that it ran."""
    last = handler.body[-1]
    if isinstance(last, ast.Assign):
        return ast.unparse(last.value) in ("[]", "()", "{}", "None", "False")
    return isinstance(last, ast.Pass | ast.Expr)


def network_calls(body: Body) -> Iterator[ast.AST]:
    return (node for node, name in body.calls() if name in _NETWORK)


def calls_without_timeout(body: Body) -> Iterator[ast.AST]:
    for node, name in body.calls():
        given = {keyword.arg: ast.unparse(keyword.value) for keyword in node.keywords}
        if name == "urllib.request.urlopen" and len(node.args) > 2:
            given["timeout"] = ast.unparse(node.args[2])
        if name in _NO_TIMEOUT and None not in given and given.get("timeout", "None") == "None":
            yield node


def own_retries(body: Body) -> Iterator[ast.AST]:
    """A retry decorator, or a counted loop that swallows the error of a write."""
    for node in ast.walk(body.tree):
        if isinstance(node, ast.FunctionDef):
            for decorator in node.decorator_list:
                name = ast.unparse(getattr(decorator, "func", decorator)).lower()
                if name.endswith(("retry", "on_exception")):
                    yield decorator
        counted = isinstance(node, ast.For) and _COUNTED.match(ast.unparse(node.iter))
        for attempt in ast.walk(node) if counted or isinstance(node, ast.While) else ():
            if isinstance(attempt, ast.Try) and attempt.handlers:
                writes = (name for line in attempt.body for _, name in body.calls(line))
                if any(name.endswith((".post", ".patch")) for name in writes):
                    yield node
