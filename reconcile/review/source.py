"""Reading the functions of a stage for the mistakes that show in their text. Nothing is run."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

DEPTH = 3  # How far calls into the project's own functions are followed.

_FRESH = ("uuid.uuid1", "uuid.uuid4", "uuid.uuid7", "secrets.", "random.", "os.urandom", "time.time")
_FRESH += ("django.utils.crypto.get_random_string",)  # type: ignore[assignment]
_KEY_WORDS = ("idempoten", "dedup", "request_id", "request-id")
_VERBS = ("get", "post", "put", "patch", "delete", "head", "request")
_NO_TIMEOUT = {"urllib.request.urlopen", *(f"requests.{verb}" for verb in _VERBS)}
_NETWORK = {*_NO_TIMEOUT, *(f"httpx.{verb}" for verb in _VERBS), "httpx.Client", "requests.Session"}
_NETWORK |= {"smtplib.SMTP", "smtplib.SMTP_SSL", "django.core.mail.send_mail", "boto3.client"}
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
        """Each call with its full dotted name, whatever it was imported as."""
        for node in ast.walk(within or self.tree):
            if isinstance(node, ast.Call):
                head, *rest = ast.unparse(node.func).split(".")
                found = self._named(head)
                if isinstance(found, ModuleType):
                    head = found.__name__
                elif hasattr(found, "__name__") and getattr(found, "__module__", None):
                    head = f"{found.__module__}.{found.__name__}".replace("._api.", ".").replace(".api.", ".")
                yield node, ".".join([head, *rest])

    def callee(self, node: ast.Call) -> Any:
        head, *rest = ast.unparse(node.func).split(".")
        found = self._named(head)
        for name in rest:
            found = inspect.getattr_static(found, name, None)  # A property must not be run.
        return found

    def _named(self, name: str) -> Any:
        """Lazy objects are left out, since even asking for their class wakes them."""
        function = self.function
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        with suppress(ValueError):
            found = cells[name].cell_contents if name in cells else function.__globals__.get(name)
            return None if hasattr(type(found), "_wrapped") else found
        return None


def bodies(function: Any, depth: int = DEPTH, seen: set[Any] | None = None) -> Iterator[Body]:
    """The function, and the project's own functions that it calls."""
    function, seen = unwrapped(function), set() if seen is None else seen
    if not inspect.isfunction(function) or function in seen or function.__module__.startswith("reconcile."):
        return
    seen.add(function)
    try:
        body = Body(function, ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, SyntaxError):
        return
    yield body
    for node, _ in body.calls() if depth else ():
        callee = body.callee(node)
        if type(callee) is type(bodies) and not _is_library(callee):
            yield from bodies(callee, depth - 1, seen)


def _is_library(function: Any) -> bool:
    file = function.__code__.co_filename
    return "site-packages" in file or file.startswith(("<", str(Path(ast.__file__).parent)))


def found_in(function: Any, look: Callable[[Body], Iterator[ast.AST]]) -> list[str]:
    return list(dict.fromkeys(body.place(node) for body in bodies(function) for node in look(body)))


def fresh_keys(body: Body) -> Iterator[ast.AST]:
    """A random value or the time, given to something named like a key or a reference."""
    fresh_names: set[str] = set()

    def is_fresh(value: ast.AST) -> bool:
        named = any(isinstance(each, ast.Name) and each.id in fresh_names for each in ast.walk(value))
        return named or any(name.startswith(_FRESH) for _, name in body.calls(value))

    given: list[tuple[str, ast.AST]] = []
    for node in ast.walk(body.tree):
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            if not isinstance(node.value, ast.Dict) and is_fresh(node.value):
                fresh_names.add(target.id)
        elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
            given.append((ast.unparse(target.slice), node.value))
        elif isinstance(node, ast.keyword):
            given.append((node.arg or "", node.value))
        elif isinstance(node, ast.Dict):
            given += [(ast.unparse(k), v) for k, v in zip(node.keys, node.values, strict=True) if k]
    for label, value in given:
        label = label.strip("'\"").lower()
        if (label in ("ref", "reference") or any(word in label for word in _KEY_WORDS)) and is_fresh(value):
            yield value


def absent_on_error(body: Body) -> Iterator[ast.AST]:
    """`Absent()` in an `except` that neither catches a "not found" alone nor looks at the error."""
    for handler in ast.walk(body.tree):
        if isinstance(handler, ast.ExceptHandler):
            kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
            narrow = all(
                kind and any(word in ast.unparse(kind).lower() for word in _MEANS_NOT_THERE) for kind in kinds
            )
            if not narrow and not any(isinstance(each, ast.If | ast.IfExp) for each in ast.walk(handler)):
                yield from (node for node, name in body.calls(handler) if name.split(".")[-1] == "Absent")


def network_calls(body: Body) -> Iterator[ast.AST]:
    return (node for node, name in body.calls() if name in _NETWORK)


def calls_without_timeout(body: Body) -> Iterator[ast.AST]:
    for node, name in body.calls():
        given = {keyword.arg: ast.unparse(keyword.value) for keyword in node.keywords}
        if name in _NO_TIMEOUT and None not in given and given.get("timeout", "None") == "None":
            yield node


def own_retries(body: Body) -> Iterator[ast.AST]:
    """A retry decorator, or a counted loop that swallows the error of a write."""
    for node in ast.walk(body.tree):
        if isinstance(node, ast.FunctionDef):
            words = ("retry", "on_exception")
            named = ((each, ast.unparse(getattr(each, "func", each)).lower()) for each in node.decorator_list)
            yield from (each for each, name in named if name.endswith(words))
        counted = isinstance(node, ast.For) and ast.unparse(node.iter).startswith("range(")
        for attempt in ast.walk(node) if counted or isinstance(node, ast.While) else ():
            if isinstance(attempt, ast.Try) and attempt.handlers:
                writes = (name for line in attempt.body for _, name in body.calls(line))
                if any(name.endswith((".post", ".patch")) for name in writes):
                    yield node
