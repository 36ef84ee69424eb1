"""The functions that Django calls for us: signal receivers, and the hooks behind `save` and `create`."""

import ast
from collections import defaultdict
from typing import Any

from reconcile.review.code import constants
from reconcile.review.code.names import Names
from reconcile.review.code.scopes import Scope
from reconcile.review.code.syntax import argument, elements, last_name
from reconcile.review.code.values import Code, Frame, Instance, Library, Rows

SAVING, DELETING = ("pre_save", "post_save"), ("pre_delete", "post_delete")
_CREATING = ("create", "get_or_create", "update_or_create")


class Signals:
    def __init__(self, names: Names) -> None:
        self._names = names
        # By the name of one of Django's signals and its sender, or by the call that made the project's own.
        self._receivers: dict[Any, list[Frame]] = defaultdict(list)
        self.heard_by: dict[Frame, list[str]] = defaultdict(list)
        for scope in names.project.scopes():
            self._read(scope)

    def _read(self, scope: Scope) -> None:
        for decorator in scope.decorators:
            if last_name(decorator) == "receiver" and (signals := argument(decorator, "signal", 0)):
                for signal in elements(signals):
                    self._connect(Frame.of(scope), signal, Code(decorator, Frame(scope).outer))
        frame = Frame.of(scope)
        for call, _ in scope.calls:
            given = argument(call, "receiver", 0) if last_name(call) == "connect" else None
            if isinstance(call.func, ast.Attribute) and (receiver := self._names.function(given, frame)):
                self._connect(receiver, call.func.value, Code(call, frame))

    def _connect(self, receiver: Frame, signal: ast.expr, call: Code) -> None:
        self.heard_by[receiver].append(last_name(signal))
        if last_name(signal) not in SAVING + DELETING:
            self._receivers[self._made_by(Code(signal, call.frame))].append(receiver)
        elif sender := argument(call.node, "sender", 1):
            label = constants.literal(self._names, Code(sender, call.frame))
            model = label.rpartition(".")[2] if isinstance(label, str) else last_name(sender)
            named = (
                self._names.user_model()
                if model == "AUTH_USER_MODEL"
                else self._names.value(sender, call.frame)
            )
            model = named.short_name if isinstance(named, Scope) else model
            self._receivers[last_name(signal), model].append(receiver)

    def _made_by(self, signal: Code) -> Any:
        found = self._names.value(*signal)
        return found.calls[-1].node if isinstance(found, Library) and found.calls else None

    def set_off_by(self, call: Code) -> list[Frame]:
        if not isinstance(call.node.func, ast.Attribute):
            return []
        method, on = call.node.func.attr, Code(call.node.func.value, call.frame)
        if method in ("send", "send_robust"):
            return self._receivers.get(self._made_by(on) or "", [])
        target = self._names.value(*on)
        if isinstance(target, Rows) and target.model and method in _CREATING:
            return self.saving(target.model)
        if not isinstance(target, Instance) or method not in ("save", "delete"):
            return []
        inherited = self._names.attribute(target, method)
        if not isinstance(
            inherited, Library
        ):  # The project's own method, which reaches Django's by `super()`.
            return []
        if inherited.name.startswith("rest_framework."):
            return self._methods(target.of, "create", "update")
        return self._hearing(target.of, SAVING if method == "save" else DELETING)

    def saving(self, model: Scope) -> list[Frame]:
        return self._methods(model, "save") or self._hearing(model, SAVING)

    def _hearing(self, model: Scope, signals: tuple[str, ...]) -> list[Frame]:
        return [each for signal in signals for each in self._receivers.get((signal, model.short_name), [])]

    def _methods(self, of: Scope, *names: str) -> list[Frame]:
        return [found for name in names if isinstance(found := self._names.attribute(of, name), Frame)]
