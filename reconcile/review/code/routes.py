"""The ways by which a call is reached, and what its callers' arguments make of it."""

import ast
from collections import deque
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

from reconcile.review.code import constants
from reconcile.review.code.graph import Graph, Site
from reconcile.review.code.syntax import argument, has_unpacking, is_none, last_name, root_name, words
from reconcile.review.code.values import Code, Frame

# Calls that lead to one another, the outermost first.
Route = tuple[Site, ...]

MAX_CALLS = 20  # In one route, unless a rule asks for more.
_ARGUMENTS_REACH = 8  # How many calls down an argument is followed to a condition.


class Routes:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._names = graph, graph.names

    def to(
        self, site: Site, stop: Callable[[Route], Any] = lambda route: False, limit: float = MAX_CALLS
    ) -> Iterator[Route]:
        """The shortest route from each call that leads to this one. None goes above one that `stop` holds."""
        waiting: deque[Route] = deque([(site,)] if self._runs_in_production(site) else [])
        seen = {site}
        while waiting:
            yield (route := waiting.popleft())
            if len(route) < limit and not stop(route):
                for longer in self.longer(route):
                    if longer[0] not in seen:
                        seen.add(longer[0])
                        waiting.append(longer)

    def longer(self, route: Route) -> Iterator[Route]:
        """The route with each call that runs its first function there and then."""
        for caller in self._graph.callers.get(route[0].frame, ()):
            if not caller.later and self._is_possible((caller, *route[:_ARGUMENTS_REACH])):
                yield (caller, *route)

    def given(self, route: Route, code: Code) -> Code:
        """The expression behind a name, following parameters to the arguments on this route."""
        code = constants.written_out(self._names, code)
        for caller, site in zip(route[-2::-1], route[::-1], strict=False):
            if site.frame == code.frame and is_parameter(code):
                found = argument_for(caller, site.frame, code.node.id)
                code = constants.written_out(self._names, found) if found else code
        return code

    def is_taken_by_default(self, route: Route) -> bool:
        """Whether it can be taken when its first function is given no option."""
        top = route[0].frame
        bare = Site(ast.Call(ast.Name(top.scope.short_name), [], []), top.outer, ())
        return self._is_possible((bare, *route[:_ARGUMENTS_REACH]))

    def _runs_in_production(self, site: Site) -> bool:
        """A plain helper does not if each call of it stands under a condition such as `settings.DEBUG`."""
        callers = () if site.frame.scope.decorators else self._graph.callers.get(site.frame, ())
        return self._is_possible((site,)) and (
            not callers or any(self._is_possible((each,)) for each in callers)
        )

    def _is_possible(self, route: Route) -> bool:
        """It is not where, for one, `save(notify=False)` leads to a call under `if notify:`."""
        return not any(
            self._truth(route, Code(test, site.frame)) is (part == "else")
            for site in route
            for part, test in site.around
            if part in ("if", "else")
        )

    def _truth(self, route: Route, test: Code) -> bool | None:
        node, frame = test
        match node:
            case ast.UnaryOp(op=ast.Not()):
                inner = self._truth(route, Code(node.operand, frame))
                return None if inner is None else not inner
            case ast.BoolOp():
                deciding = isinstance(node.op, ast.Or)
                found = {self._truth(route, Code(each, frame)) for each in node.values}
                return deciding if deciding in found else None if None in found else not deciding
            case ast.Attribute() if constants.is_off_in_production(node):
                return False
            case ast.Name(id="created" | "update_fields") if is_parameter(test) and (
                save := _save(route, frame)
            ):
                is_update = isinstance(argument(save, "update_fields"), ast.List | ast.Tuple | ast.Set)
                return is_update == (node.id == "update_fields")
            case ast.Compare(ops=[ast.In() | ast.NotIn() as op], comparators=[ast.Name(id="update_fields")]):
                fields = argument(_save(route, frame), "update_fields")
                if fields and isinstance(node.left, ast.Constant):
                    return (node.left.value in words(fields).split()) == isinstance(op, ast.In)
            case ast.Name() if is_parameter(test):
                given = self.given(route, test).node
                return bool(given.value) if isinstance(given, ast.Constant) else None
            case ast.Compare(ast.Call(ast.Name("len"), [listed]), [ast.Gt()], [ast.Constant(0)]):
                return self._truth(route, Code(listed, frame))
            case ast.Name() if self._stays_empty(route, test):
                return False
            case ast.Compare(ops=[op], comparators=[ast.Constant() as other]):
                left = Code(node.left, frame)
                given = self.given(route, left).node if is_parameter(left) else None
                if isinstance(given, ast.Constant) and (is_none(other) or isinstance(op, ast.Eq | ast.NotEq)):
                    return (given.value == other.value) == isinstance(op, ast.Eq | ast.Is)
        return None

    def _stays_empty(self, route: Route, name: Code) -> bool:
        """A list that is added to only under options that this route rules out."""
        node, frame = name
        bindings = frame.scope.bindings.get(node.id, [])
        if len(bindings) != 1 or not isinstance(bindings[0].source, ast.List) or bindings[0].source.elts:
            return False
        adding = [around for call, around in frame.scope.calls if root_name(call.func) == node.id]
        return bool(adding) and all(
            any(
                part == "if"
                and is_parameter(Code(each, frame))
                and self._truth(route, Code(each, frame)) is False
                for part, test in around
                for each in _all_of(test)
            )
            for around in adding
        )


def _all_of(test: Any) -> list[Any]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]


def _save(route: Route, receiver: Frame) -> Any:
    """The call that set off a receiver, where it shows whether the row is new or which fields are saved."""
    above = takewhile(lambda site: site.frame != receiver, route)
    for call in reversed([site.node for site in above]):
        if last_name(call) in ("create", "get_or_create"):
            return call
        if last_name(call) != "save":
            break
        if isinstance(argument(call, "update_fields"), ast.List | ast.Tuple | ast.Set):
            return call
    return None


def is_parameter(code: Code) -> bool:
    """One that its function never assigns."""
    node, frame = code
    bindings = frame.scope.bindings.get(node.id, ()) if isinstance(node, ast.Name) else ()
    return frame.scope.kind == "function" and [each.how for each in bindings] == ["parameter"]


def argument_for(caller: Site, callee: Frame, parameter: str) -> Code | None:
    """What a call gives for a parameter, or else its default."""
    if caller.direct and (given := callee.scope.argument(caller.node, parameter)):
        return Code(given, caller.frame)
    # Django's `create()` calls `save()` with none of a model's own options.
    takes_default = not has_unpacking(caller.node) if caller.direct else callee.scope.short_name == "save"
    default = callee.scope.default_of(parameter) if takes_default else None
    return Code(default, callee.outer) if default else None
