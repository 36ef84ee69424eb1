"""The arguments that each function is called with, which stand in for the annotations that it lacks."""

import ast
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

from reconcile.review.code.project import Project
from reconcile.review.code.scopes import Scope
from reconcile.review.code.syntax import last_name
from reconcile.review.code.values import Code, Frame, Value


class Callers:
    def __init__(self, project: Project, value: Callable[[Any, Frame], Value]) -> None:
        """`value` must not itself ask for callers, so that no answer depends on the order of asking."""
        self._project, self._value = project, value
        self._resolved: dict[str, dict[Scope, list[Code]]] = {}

    def arguments(self, function: Scope, parameter: str) -> list[Code]:
        called = function.parent if function.short_name == "__init__" and function.parent else function
        given = ((function.argument(call, parameter), frame) for call, frame in self._calls_of(called))
        return [Code(node, frame) for node, frame in given if node]

    def _calls_of(self, called: Scope) -> list[Code]:
        if (name := called.short_name) not in self._resolved:
            self._resolved[name] = defaultdict(list)
            for call, frame in self._by_name.get(name, ()):
                found = self._value(call.func, frame)
                if isinstance(found, Frame | Scope):
                    self._resolved[name][found.scope if isinstance(found, Frame) else found].append(
                        Code(call, frame)
                    )
        return self._resolved[name][called]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[ast.Call, Frame]]]:
        found = defaultdict(list)
        for frame in map(Frame.of, self._project.scopes()):
            for call, _ in frame.scope.calls:
                found[last_name(call)].append((call, frame))
        return found
