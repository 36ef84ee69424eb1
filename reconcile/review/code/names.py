"""Working out what an expression stands for, through imports, assignments, classes and returned values."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from reconcile.review.code.callers import Callers
from reconcile.review.code.project import Project
from reconcile.review.code.scopes import Binding, Scope
from reconcile.review.code.syntax import argument, inside, last_name
from reconcile.review.code.values import Code, Frame, Instance, Library, Package, Rows, Value

MAX_DEPTH = 60  # Of one value defined by another. Past it, the value is not known.

_GIVE_BACK_THEIR_ARGUMENT = {"partial", "sync_to_async", "async_to_sync", "closing", "list", "tqdm"}
_ONE_ROW = {"get", "first", "last", "create", "latest", "earliest", "get_or_create", "update_or_create"}
_MORE_ROWS = {"all", "filter", "exclude", "order_by", "distinct", "iterator", "only", "defer", "annotate"}
_MORE_ROWS |= {"select_related", "prefetch_related", "select_for_update", "using", "values", "values_list"}


class Names:
    def __init__(self, project: Project, from_callers: bool = True) -> None:
        self.project = project
        self._callers = Callers(project, Names(project, from_callers=False).value) if from_callers else None
        self._values: dict[Any, Value] = {}
        self._ancestors: dict[Scope, list[Scope | Library]] = {}
        self._depth = 0

    def value(self, node: Any, frame: Frame) -> Value:
        return self._once((node, frame), self._evaluate, node, frame)

    def library_name(self, node: Any, frame: Frame) -> str:
        found = self.value(node, frame)
        return found.name if isinstance(found, Library) else ""

    def function(self, node: Any, frame: Frame) -> Frame | None:
        found = self.value(node, frame)
        return found if isinstance(found, Frame) else None

    def _once(self, key: Any, work_out: Any, *arguments: Any) -> Value:
        if key not in self._values and self._depth < MAX_DEPTH:
            self._values[key] = None  # So that a definition in terms of itself ends.
            self._depth += 1
            self._values[key] = work_out(*arguments)
            self._depth -= 1
        return self._values.get(key)

    def _first(self, nodes: Iterable[Any], frame: Frame) -> Value:
        return next(filter(None, (self.value(node, frame) for node in nodes)), None)

    def _evaluate(self, node: Any, frame: Frame) -> Value:
        match node:
            case ast.Name():
                bindings, home = self.bindings(node, frame)
                return self._of_bindings(bindings, home) if bindings else self._starred(home.scope, node.id)
            case ast.Attribute(value=ast.Name(id="call"), attr="http"):
                return Library("reconcile.Call().http")
            case ast.Attribute():
                return self.attribute(self.value(node.value, frame), node.attr)
            case ast.Call():
                return self._result(node, frame)
            case ast.Lambda() if node in frame.scope.children:
                return Frame(frame.scope.children[node], frame.owner)
            case ast.Await() | ast.NamedExpr():
                return self.value(node.value, frame)
            case ast.BoolOp():
                return self._first(node.values, frame)
            case ast.IfExp():
                return self._first([node.body, node.orelse], frame)
            case ast.Subscript() if isinstance(rows := self.value(node.value, frame), Rows):
                return replace(rows, sliced=True) if isinstance(node.slice, ast.Slice) else _row_of(rows)
        return None

    def bindings(self, name: ast.Name, frame: Frame) -> tuple[list[Binding], Frame]:
        """Those that this use of a name may see, latest first, and the frame that holds them."""
        scope = frame.scope
        found = [each for each in scope.bindings.get(name.id, ()) if each.line <= name.lineno]
        while not found and scope.parent:
            scope = scope.parent
            found = scope.bindings.get(name.id, []) if scope.kind != "class" else []
        return found[::-1], Frame(scope, frame.owner if scope.kind == "function" else None)

    def _of_bindings(self, bindings: Iterable[Binding], frame: Frame) -> Value:
        return next(filter(None, (self._bound(each, frame) for each in bindings)), None)

    def _bound(self, binding: Binding, frame: Frame) -> Value:
        how, source, _ = binding
        if how == "defined":
            return Frame(source, frame.owner) if source.kind == "function" else source
        if how == "imported":
            return self.imported(source)
        if how == "parameter":
            return self._parameter(source, frame)
        found = self.value(source, frame)
        if how == "iterated":
            return _row_of(found) if isinstance(found, Rows) else None
        return found if how != "unpacked" or last_name(source).endswith("_or_create") else None

    def _parameter(self, parameter: ast.arg, frame: Frame) -> Value:
        if frame.owner and parameter.arg in ("self", "cls"):
            return Instance(frame.owner) if parameter.arg == "self" else frame.owner
        return self._annotated(parameter.annotation, frame) or self._once(
            parameter, self._passed, parameter, frame
        )

    def _passed(self, parameter: ast.arg, frame: Frame) -> Value:
        """The object that a function is given, if most of its callers show it and none shows another."""
        if not self._callers or frame.scope.kind != "function":
            return None
        given = [self.value(*each) for each in self._callers.arguments(frame.scope, parameter.arg)]
        known = [
            each for each in given if isinstance(each, Instance) or (isinstance(each, Library) and each.calls)
        ]
        return known[0] if len(set(known)) == 1 and 2 * len(known) >= len(given) else None

    def _annotated(self, annotation: Any, frame: Frame) -> Value:
        match annotation:
            case ast.BinOp(left=inner) | ast.Subscript(value=ast.Name(id="Optional"), slice=inner):
                return self._annotated(inner, frame)
            case ast.Constant(value=str(text)) if text.isidentifier():
                annotation = ast.copy_location(ast.Name(text), annotation)
        kind = annotation and self.value(annotation, frame)
        if isinstance(kind, Library) and not kind.name.startswith("typing."):
            return Library(f"{kind.name}()")
        return Instance(kind) if isinstance(kind, Scope) and kind.kind == "class" else None

    def imported(self, dotted: str) -> Value:
        return self._once(dotted, self._import, dotted)

    def _import(self, dotted: str) -> Value:
        above, _, name = dotted.rpartition(".")
        if module := self.project.module(dotted):
            return module
        if self.project.has_package(dotted):
            return Package(dotted)
        return self.attribute(self.imported(above), name) if above else Library(dotted)

    def _starred(self, module: Scope, name: str) -> Value:
        origins = filter(None, map(self.project.module, module.star_imports))
        found = (self._once((each, name), self.attribute, each, name) for each in origins)
        return next(filter(None, found), None)

    def attribute(self, of: Value, name: str) -> Value:
        match of:
            case Library():
                return (
                    Rows(None)
                    if name == "objects" and not of.calls
                    else replace(of, name=f"{of.name}.{name}")
                )
            case Package():
                return self.imported(f"{of.name}.{name}")
            case Scope(kind="module"):
                found = self._of_bindings(of.bindings.get(name, [])[::-1], Frame(of))
                return found or self.project.module(f"{of.name}.{name}") or self._starred(of, name)
            case Scope():
                return Rows(of) if name == "objects" else self._member(Instance(of), name, "")
            case Instance():
                managed = self._managed_by(of.of) if name == "model" else None
                return managed or self._member(of, name, "()")
            case Rows(model=Scope() as model):
                manager = self._manager(model)
                method = manager and self._member(Instance(manager), name, "()")
                return method if isinstance(method, Frame) else None
        return None

    def _manager(self, model: Scope) -> Scope | None:
        """The project's own manager or queryset class behind a model's `objects`."""
        for node, frame in self.assigned_to(Instance(model), "objects"):
            classes = (self.value(each, frame) for each in inside(node, ast.Name))
            return next((each for each in classes if isinstance(each, Scope) and each.kind == "class"), None)
        return None

    def _managed_by(self, manager: Scope) -> Scope | None:
        beside = manager.parent.children.values() if manager.parent else ()
        managers = {each: self._manager(each) for each in beside if "objects" in each.bindings}
        models = [model for model, its in managers.items() if its and manager in self.ancestors(its)]
        return models[0] if len(models) == 1 else None

    def user_model(self) -> Value:
        return self._once("the user model", self._find_user_model)

    def _find_user_model(self) -> Scope | None:
        found = [
            each
            for each in self.project.scopes()
            if each.kind == "class"
            and any(last_name(base) in ("AbstractUser", "AbstractBaseUser") for base in each.node.bases)
        ]
        return found[0] if len(found) == 1 else None

    def _member(self, instance: Instance, name: str, called: str) -> Value:
        if codes := list(self.assigned_to(instance, name)):
            found = next(filter(None, (self.value(*code) for code in codes)), None)
            return self._related(found) if isinstance(found, Library) else found
        for ancestor in self._searched(instance):
            if name in ancestor.bindings:
                found = self._of_bindings(ancestor.bindings[name], Frame(ancestor, instance.of))
                if isinstance(found, Frame) and found.scope.is_property:
                    return self._returned_by(found)
                return found
        bases = self.library_bases(instance.of)
        return Library(f"{bases[-1]}{called}.{name}", subclass=instance.of) if bases else None

    def _related(self, field: Library) -> Value:
        """A model's foreign key stands for a row of the other model."""
        if not field.name.endswith((".ForeignKey()", ".OneToOneField()")) or not field.calls:
            return field
        call, frame = field.calls[-1]
        return self._annotated(argument(call, "to", 0), frame)

    def _searched(self, instance: Instance) -> list[Scope]:
        classes = [each for each in self.ancestors(instance.of) if isinstance(each, Scope)]
        return classes[classes.index(instance.after) + 1 :] if instance.after in classes else classes

    def assigned_to(self, instance: Instance, name: str) -> Iterator[Code]:
        """What the nearest class that sets this attribute assigns to it, in a method or in its body."""
        for ancestor in self._searched(instance):
            found = [
                Code(value, Frame(method, instance.of))
                for method, value in ancestor.set_on_self.get(name, ())
            ]
            own = ancestor.bindings.get(name, [])
            found += [Code(each.source, Frame(ancestor)) for each in own if each.how == "assigned"]
            if found or own:
                yield from found
                return

    def ancestors(self, of: Scope) -> list[Scope | Library]:
        """The class and its bases, in the order in which an attribute is sought."""
        if of not in self._ancestors:
            found: list[Scope | Library] = [of]
            self._ancestors[of] = found  # So that a class that is its own base ends.
            for node in of.node.bases:
                node = node.value if isinstance(node, ast.Subscript) else node
                base = self.value(node, Frame(of).outer)
                is_class = isinstance(base, Scope) and base.kind == "class"
                more: Any = self.ancestors(base) if is_class else [base] * isinstance(base, Library)  # type: ignore[arg-type]
                found[:] = [*(each for each in found if each not in more), *more]
        return self._ancestors[of]

    def library_bases(self, of: Scope) -> list[str]:
        bases = (each.name for each in self.ancestors(of) if isinstance(each, Library))
        return [name for name in bases if not name.startswith(("abc.", "typing."))]

    def _result(self, call: ast.Call, frame: Frame) -> Value:
        name, called = last_name(call), self.value(call.func, frame)
        if isinstance(called, Frame) and (returned := self._returned_by(called)):
            return returned
        if isinstance(called, Scope):
            return Instance(called) if called.kind == "class" else None
        if name == "get_user_model":
            return self.user_model()
        if name == "super" and frame.owner:
            return Instance(frame.owner, after=Frame.of(frame.scope).owner)
        if name in _GIVE_BACK_THEIR_ARGUMENT and call.args:
            return self.value(call.args[0], frame)
        if name == "get_object_or_404" and call.args:
            among = self.value(call.args[0], frame)
            return _row_of(among) if isinstance(among, Rows) else self._annotated(call.args[0], frame)
        if name == "getattr" and len(call.args) > 1:
            holder = self.value(call.args[0], frame)
            is_client = isinstance(holder, Library) and holder.name.startswith(("requests", "httpx"))
            return self.attribute(holder, "request") if is_client else None
        if isinstance(called, Library):
            return replace(called, name=f"{called.name}()", calls=(*called.calls, Code(call, frame)))
        if isinstance(call.func, ast.Attribute) and isinstance(
            rows := self.value(call.func.value, frame), Rows
        ):
            if name in _MORE_ROWS:
                return replace(rows, calls=(*rows.calls, call))
            return _row_of(rows) if name in _ONE_ROW else None
        return None

    def _returned_by(self, function: Frame) -> Value:
        annotation = getattr(function.scope.node, "returns", None)
        return self._first(function.scope.returns, function) or self._annotated(annotation, function)


def _row_of(rows: Rows) -> Instance | None:
    return Instance(rows.model) if rows.model else None
