"""One pass over a file's syntax, which notes what each name is bound to and what surrounds each call."""

import ast
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from reconcile.review.code.syntax import argument, last_name

Part = Literal["with", "try", "except", "loop", "if", "else", "decorator", "call"]
# The statements around a call, innermost first.
Around = tuple[tuple[Part, Any], ...]


class Binding(NamedTuple):
    """How a name got a value. `source` is a scope, a dotted name, an expression or a parameter."""

    how: Literal["defined", "imported", "assigned", "entered", "iterated", "unpacked", "parameter"]
    source: Any
    line: int


@dataclass(eq=False, repr=False)
class Scope:
    """A module, a class or a function."""

    kind: Literal["module", "class", "function"]
    name: str  # In full, with dots.
    node: Any
    path: Path
    parent: "Scope | None" = None
    bindings: dict[str, list[Binding]] = field(default_factory=dict)
    star_imports: list[str] = field(default_factory=list)
    # Assignments to an attribute or an item, each with one target.
    stores: list[ast.Assign] = field(default_factory=list)
    calls: list[tuple[ast.Call, Around]] = field(default_factory=list)
    returns: list[ast.expr] = field(default_factory=list)
    yields: list[Around] = field(default_factory=list)
    children: dict[ast.AST, "Scope"] = field(default_factory=dict)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def line(self) -> int:
        return getattr(self.node, "lineno", 1)

    @property
    def decorators(self) -> list[ast.expr]:
        return getattr(self.node, "decorator_list", [])

    @property
    def parameters(self) -> list[str]:
        """Those that can be given by position."""
        return [each.arg for each in (*self.node.args.posonlyargs, *self.node.args.args)]

    @property
    def is_property(self) -> bool:
        return any("property" in last_name(each) for each in self.decorators)

    @cached_property
    def set_on_self(self) -> dict[str, list[tuple["Scope", ast.expr]]]:
        """For a class: what its methods assign to each attribute of `self`."""
        found = defaultdict(list)
        for method in self.children.values():
            for store in method.stores:
                if last_name(getattr(store.targets[0], "value", None)) == "self":
                    found[last_name(store.targets[0])].append((method, store.value))
        return found

    @property
    def is_abstract(self) -> bool:
        last = self.node.body[-1] if isinstance(self.node.body, list) else None
        is_marked = "abstractmethod" in map(last_name, self.decorators)
        return is_marked or last_name(getattr(last, "exc", None)) == "NotImplementedError"

    def argument(self, call: ast.Call, parameter: str) -> ast.expr | None:
        """What a call of this function gives for a parameter."""
        positional = self.parameters[self.parameters[:1] in (["self"], ["cls"]) :]
        return argument(call, parameter, positional.index(parameter) if parameter in positional else None)

    def default_of(self, name: str) -> ast.expr | None:
        arguments = self.node.args
        defaults = dict(zip(reversed(self.parameters), reversed(arguments.defaults), strict=False))
        defaults |= zip((each.arg for each in arguments.kwonlyargs), arguments.kw_defaults, strict=True)
        return defaults.get(name)

    def with_descendants(self) -> list["Scope"]:
        return [self, *(inner for child in self.children.values() for inner in child.with_descendants())]


def parse(path: Path, name: str, source: bytes) -> Scope:
    module = Scope("module", name, ast.parse(source, str(path)), path)
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    _Reader(module, package).read(module.node.body, ())
    return module


class _Reader:
    def __init__(self, scope: Scope, package: str) -> None:
        self.scope, self.package = scope, package

    def read(self, node: Any, around: Around) -> None:
        if isinstance(node, list):
            for each in node:
                self.read(each, around)
                if type(each) is ast.If and isinstance(each.body[-1], ast.Return | ast.Raise | ast.Continue):
                    around = (("else", each.test), *around)
        elif isinstance(node, ast.AST) and not isinstance(node, ast.Name | ast.Constant):
            _READERS.get(type(node), _Reader.fields)(self, node, around)

    def fields(self, node: ast.AST, around: Around) -> None:
        for name in node._fields:
            self.read(getattr(node, name, None), around)

    def bind(self, name: str, how: Any, source: Any, line: int) -> None:
        self.scope.bindings.setdefault(name, []).append(Binding(how, source, line))

    def assign(self, target: ast.expr, how: str, value: ast.expr, line: int) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, how, value, line)
        elif isinstance(target, ast.Tuple | ast.List):
            for each in target.elts:
                self.assign(each, "unpacked", value, line)
        else:
            self.scope.stores.append(ast.Assign([target], value))

    def definition(self, node: Any, around: Around) -> None:
        name = getattr(node, "name", "<lambda>")
        kind: Any = "class" if isinstance(node, ast.ClassDef) else "function"
        inner = Scope(kind, f"{self.scope.name}.{name}", node, self.scope.path, self.scope)
        self.scope.children[node] = inner
        self.bind(name, "defined", inner, node.lineno)
        self.read(inner.decorators, around)
        reader = _Reader(inner, self.package)
        if kind == "function":
            for each in ast.iter_child_nodes(node.args):
                if isinstance(each, ast.arg):
                    reader.bind(each.arg, "parameter", each, 0)
        if isinstance(node, ast.Lambda):
            inner.returns.append(node.body)
        reader.read(node.body, ())

    def plain_import(self, node: ast.Import, around: Around) -> None:
        for alias in node.names:
            head = alias.name.partition(".")[0]
            self.bind(alias.asname or head, "imported", alias.name if alias.asname else head, node.lineno)

    def import_from(self, node: ast.ImportFrom, around: Around) -> None:
        package = self.package.split(".")
        above = package[: len(package) - node.level + 1] if node.level else []
        origin = [part for part in (*above, node.module) if part]
        for alias in node.names:
            if alias.name == "*":
                self.scope.star_imports.append(".".join(origin))
            else:
                self.bind(
                    alias.asname or alias.name, "imported", ".".join([*origin, alias.name]), node.lineno
                )

    def assignment(self, node: Any, around: Around) -> None:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if node.value:
                self.assign(target, "assigned", node.value, node.end_lineno)
            elif isinstance(target, ast.Name):  # A bare annotation gives a type, as a parameter's does.
                self.bind(target.id, "parameter", ast.arg(target.id, node.annotation), node.lineno)
        self.read(node.value, around)

    def call(self, node: ast.Call, around: Around) -> None:
        self.scope.calls.append((node, around))
        self.fields(node, around)

    def returning(self, node: ast.Return, around: Around) -> None:
        if node.value:
            self.scope.returns.append(node.value)
            self.read(node.value, around)

    def yielding(self, node: ast.Yield, around: Around) -> None:
        self.scope.yields.append(around)
        self.read(node.value, around)

    def with_block(self, node: ast.With, around: Around) -> None:
        for item in node.items:
            self.read(item.context_expr, around)
            if item.optional_vars:
                self.assign(item.optional_vars, "entered", item.context_expr, node.lineno)
            around = (("with", item.context_expr), *around)
        self.read(node.body, around)

    def try_block(self, node: ast.Try, around: Around) -> None:
        self.read(node.body, (("try", node), *around))
        for handler in node.handlers:
            self.read(handler.body, (("except", handler), *around))
        self.read([node.orelse, node.finalbody], around)

    def for_loop(self, node: ast.For, around: Around) -> None:
        self.assign(node.target, "iterated", node.iter, node.lineno)
        self.read([node.iter, node.orelse], around)
        self.read(node.body, (("loop", node), *around))

    def while_loop(self, node: ast.While, around: Around) -> None:
        self.read([node.test, node.body], (("loop", node), *around))
        self.read(node.orelse, around)

    def comprehension(self, node: Any, around: Around) -> None:
        for each in node.generators:
            self.assign(each.target, "iterated", each.iter, node.lineno)
            self.read(each.iter, around)
            loop = ast.copy_location(ast.For(each.target, each.iter, [], []), node)
            around = (("loop", loop), *around)
            self.read(each.ifs, around)
        self.read([node.key, node.value] if isinstance(node, ast.DictComp) else node.elt, around)

    def condition(self, node: ast.If | ast.IfExp, around: Around) -> None:
        self.read(node.test, around)
        self.read(node.body, (("if", node.test), *around))
        self.read(node.orelse, (("else", node.test), *around))


_READERS: dict[type, Any] = {
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef), _Reader.definition),
    **dict.fromkeys((ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr), _Reader.assignment),
    **dict.fromkeys((ast.With, ast.AsyncWith), _Reader.with_block),
    **dict.fromkeys((ast.Try, ast.TryStar), _Reader.try_block),
    **dict.fromkeys((ast.For, ast.AsyncFor), _Reader.for_loop),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), _Reader.comprehension),
    **dict.fromkeys((ast.If, ast.IfExp), _Reader.condition),
    ast.While: _Reader.while_loop,
    ast.Import: _Reader.plain_import,
    ast.ImportFrom: _Reader.import_from,
    ast.Call: _Reader.call,
    ast.Return: _Reader.returning,
    ast.Yield: _Reader.yielding,
}
