"""Small questions about a piece of syntax."""

import ast
import re
from collections.abc import Iterator
from typing import Any


def last_name(node: Any) -> str:
    """`post` for `requests.post`, `post` and `session.post(...)` alike."""
    if isinstance(node, ast.Call):
        node = node.func
    return getattr(node, "attr", None) or getattr(node, "id", "")


def argument(call: ast.AST, name: str, position: int | None = None) -> ast.expr | None:
    if not isinstance(call, ast.Call):
        return None
    for keyword in call.keywords:
        if keyword.arg == name:
            return keyword.value
    if position is not None and position < len(call.args):
        return None if isinstance(call.args[position], ast.Starred) else call.args[position]
    return None


def arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def has_unpacking(call: ast.Call) -> bool:
    return any(isinstance(each, ast.Starred) for each in call.args) or any(not k.arg for k in call.keywords)


def elements(node: Any) -> list[ast.expr]:
    """Those of a tuple, list or set. Anything else stands for itself."""
    return node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]


def inside(nodes: Any, kind: Any) -> Iterator[Any]:
    """Each node of this kind in a node or a list of them."""
    for node in nodes if isinstance(nodes, list) else [nodes]:
        yield from (each for each in ast.walk(node) if isinstance(each, kind))


def words(nodes: Any) -> str:
    """Every name and string in the code, in lower case, for a search."""
    found = []
    for node in inside(nodes, ast.AST):
        for field in ("id", "attr", "arg", "value"):
            if isinstance(text := getattr(node, field, None), str):
                found.append(text)
    return " ".join(found).lower()


def is_none(node: Any) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def root_name(node: Any) -> str:
    """`session` for `session.headers["Accept"]` and for `self.session.mount`."""
    while isinstance(node, ast.Attribute | ast.Subscript) and last_name(node.value) not in ("self", "cls"):
        node = node.value
    return last_name(node)


def split_words(name: str) -> list[str]:
    """In lower case, from snake case, camel case or a path."""
    return [each.lower() for each in re.findall(r"[A-Z]+\d*(?![a-z])|[A-Za-z][a-z\d]*", name)]


def as_written(node: ast.AST) -> str:
    """Blank for an expression that parses, but is nested too deeply to be written back."""
    try:
        return ast.unparse(node)
    except RecursionError:
        return ""
