"""Following a name to the text that it was assigned, and reading literal values."""

import ast
import operator
import re
from typing import Any

from reconcile.review.code.names import Names
from reconcile.review.code.scopes import Scope
from reconcile.review.code.syntax import argument, last_name, words
from reconcile.review.code.values import Code, Frame, Instance

UNKNOWN: Any = type("Unknown", (), {"__bool__": lambda self: False})()
_STEPS = 8
_SECONDS = {"weeks": 604_800, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_OFF_IN_PRODUCTION = re.compile(r"DEBUG|(IS_|UNDER_|IN_)?TEST(ING|S|_MODE)?|\w*ALWAYS_EAGER")
_ARITHMETIC: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


def assigned(names: Names, code: Code, ways: tuple[str, ...] = ("assigned",)) -> list[Code]:
    """What a name or an attribute was assigned, latest first."""
    node, frame = code
    bindings: Any = []
    if isinstance(node, ast.Name):
        bindings, frame = names.bindings(node, frame)
    elif isinstance(node, ast.Attribute):
        holder = names.value(node.value, frame)
        if isinstance(holder, Scope) and holder.kind == "module":
            bindings, frame = holder.bindings.get(node.attr, [])[::-1], Frame(holder)
        elif isinstance(holder, Scope | Instance):
            return list(
                names.assigned_to(Instance(holder) if isinstance(holder, Scope) else holder, node.attr)
            )
    if bindings and bindings[0].how == "imported":
        origin, _, name = bindings[0].source.rpartition(".")
        if module := names.project.module(origin):
            bindings, frame = module.bindings.get(name, [])[::-1], Frame(module)
    return [Code(each.source, frame) for each in bindings if each.how in ways]


def written_out(names: Names, code: Code) -> Code:
    """The expression behind a name, where there is only one."""
    for _ in range(_STEPS):
        is_also_given = isinstance(code.node, ast.Name) and len(names.bindings(*code)[0]) > 1
        if is_also_given or len(found := assigned(names, code)) != 1:
            break
        code = found[0]
    return code


def literal(names: Names, code: Code | None, steps: int = _STEPS) -> Any:
    """A number, string, boolean or None. A setting read from the environment counts as its default."""
    if code is None or not steps:
        return UNKNOWN
    node, frame = written_out(names, code)

    def of(inner: Any) -> Any:
        return literal(names, inner and Code(inner, frame), steps - 1)

    match node:
        case ast.Constant():
            return node.value
        case ast.UnaryOp(op=ast.USub()) if is_number(number := of(node.operand)):
            return -number
        case ast.BinOp() if type(node.op) in _ARITHMETIC:
            left, right = of(node.left), of(node.right)
            return (
                _ARITHMETIC[type(node.op)](left, right) if is_number(left) and is_number(right) else UNKNOWN
            )
        case ast.IfExp() if is_off_in_production(node.test):
            return of(node.orelse)
        case ast.JoinedStr(values=[ast.Constant(value=str(start)), *_]):
            return f"{start}..."
        case ast.Call(func=ast.Name(id="int" | "float"), args=[inner]):
            found = of(inner)
            return int(found) if isinstance(found, str) and found.isdecimal() and len(found) < 20 else found
        case ast.Call() if last_name(node) == "timedelta" and not node.args:
            units = {each.arg: of(each.value) for each in node.keywords}
            if units.keys() <= _SECONDS.keys() and all(map(is_number, units.values())):
                return sum(_SECONDS[str(unit)] * number for unit, number in units.items())
        case ast.Call() if any(word in words(node.func) for word in ("env", "config")):
            return of(argument(node, "default", 1))
    return UNKNOWN


def is_off_in_production(test: ast.expr) -> bool:
    is_setting = isinstance(test, ast.Name) or last_name(getattr(test, "value", None)) == "settings"
    return is_setting and bool(_OFF_IN_PRODUCTION.fullmatch(last_name(test)))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e15


def entries(names: Names, code: Code) -> dict[str, Code]:
    """The entries of a dict, or the keywords of a call, that are written out."""
    node, frame = written_out(names, code)
    pairs: list[tuple[Any, ast.expr]] = []
    if isinstance(node, ast.Dict):
        keys = (key and literal(names, Code(key, frame)) for key in node.keys)
        pairs = list(zip(keys, node.values, strict=True))
    elif isinstance(node, ast.Call):
        pairs = [(keyword.arg, keyword.value) for keyword in node.keywords]
    found = {}
    for key, value in pairs:
        if isinstance(key, str):
            found[key] = Code(value, frame)
        elif key is None and written_out(names, Code(value, frame)).node.lineno < node.lineno:
            found |= entries(names, Code(value, frame))
    return found
