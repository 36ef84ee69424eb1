"""Where running begins: jobs, views, receivers, commands and stages."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from reconcile.review.code import constants
from reconcile.review.code.names import Names
from reconcile.review.code.queues import Queues
from reconcile.review.code.scopes import Scope
from reconcile.review.code.settings import Settings
from reconcile.review.code.signals import DELETING, SAVING, Signals
from reconcile.review.code.syntax import argument, inside, is_none, last_name, words
from reconcile.review.code.values import Code, Frame, Value

JOB, VIEW, RECEIVER, COMMAND, ADMIN = "job", "view", "receiver", "command", "the admin runs"
STAGE, LOCAL_STAGE, LOOKUP, ON_CHANGE = "stage", "local stage", "lookup", "on_change"

STARTS = re.compile(r"reconcile\.(operation\.)?Operation\(\)\.(start|run|start_many)")
ATOMIC_REQUESTS = "DATABASES.default.ATOMIC_REQUESTS"

BY_REQUEST = "ATOMIC_REQUESTS puts the whole request in a transaction"
BY_ADMIN = "Django's admin calls it in a transaction"
BY_SIGNAL = "Django sends this signal in a transaction"
BY_ENGINE = "Reconcile runs it in a transaction"

_VIEW_CLASS = re.compile(r"(View|ViewSet|ModelAdmin|Mutation)$")
_VIEW_METHODS = {"get", "post", "put", "patch", "delete", "dispatch", "form_valid", "mutate"}
_VIEW_METHODS |= {"list", "retrieve", "create", "update", "partial_update", "destroy"}
_VIEW_METHODS |= {"perform_create", "perform_update", "perform_destroy"}
_ADMIN_METHODS = {
    "save_model",
    "save_related",
    "save_formset",
    "delete_model",
    "response_change",
    "response_add",
}


@dataclass(frozen=True)
class Entry:
    frame: Frame
    kind: str
    transaction: str = ""  # Why it starts inside one, if it does.


class EntryFinder:
    def __init__(self, names: Names, settings: Settings, queues: Queues, signals: Signals) -> None:
        self._names, self._queues, self._signals = names, queues, signals
        self._has_admin = settings.has_admin
        self._atomic_requests = settings.get(ATOMIC_REQUESTS) is True

    def all(self) -> Iterator[Entry]:
        for scope in self._names.project.scopes():
            if scope.kind == "function":
                yield from self._function(Frame.of(scope))
            elif scope.kind == "class":
                yield from self._methods(scope)
            for call, _ in scope.calls:
                yield from self._registered_by(Code(call, Frame.of(scope)))
        for receiver, heard in self._signals.heard_by.items():
            if {*heard} & {*DELETING, "m2m_changed"}:
                yield Entry(receiver, RECEIVER, BY_SIGNAL)
            else:
                yield Entry(
                    receiver, RECEIVER, BY_REQUEST * (self._atomic_requests and bool({*heard} & {*SAVING}))
                )

    def _function(self, function: Frame) -> Iterator[Entry]:
        scope = function.scope
        self._queues.job_of(function)
        for decorator in scope.decorators:
            yield from self._part_of_operation(function, Code(decorator, Frame(scope).outer))
        takes_request = scope.parameters[:1] == ["request"] and not scope.short_name.startswith("_")
        is_routed = any(last_name(each) in ("api_view", *_VIEW_METHODS) for each in scope.decorators)
        if takes_request and not function.owner and (is_routed or "views" in scope.name.split(".")):
            yield self._view(function)

    def _view(self, view: Frame, route: ast.AST | None = None) -> Entry:
        marks = [*view.scope.decorators, *filter(None, [route])]
        for each in self._names.ancestors(view.owner) if view.owner else ():
            if isinstance(each, Scope):
                marks += [
                    *each.decorators,
                    *(d for method in each.children.values() for d in method.decorators),
                ]
        is_exempt = "non_atomic_requests" in words(marks) or isinstance(view.scope.node, ast.AsyncFunctionDef)
        return Entry(view, VIEW, BY_REQUEST if self._atomic_requests and not is_exempt else "")

    def _methods(self, of: Scope) -> Iterator[Entry]:
        bases = self._names.library_bases(of)
        is_command = any(base.startswith("django.core.management.") for base in bases)
        for decorator in of.decorators:
            yield from self._edited_in_admin(Code(decorator, Frame(of).outer), of)
        if not is_command and not any(map(_VIEW_CLASS.search, bases)):
            return
        classes = [each for each in self._names.ancestors(of) if isinstance(each, Scope)]
        for name in dict.fromkeys(name for each in classes for name in each.bindings):
            method = self._names.attribute(of, name)
            if not isinstance(method, Frame):
                continue
            if is_command:
                yield from [Entry(method, COMMAND)] * (name == "handle")
            elif name in _ADMIN_METHODS:
                yield Entry(method, VIEW, BY_ADMIN)
            elif name in _VIEW_METHODS or "action" in map(last_name, method.scope.decorators):
                yield self._view(method)

    def _edited_in_admin(self, registration: Code, page: Value) -> Iterator[Entry]:
        node, frame = registration
        name = self._names.library_name(getattr(node, "func", None), frame)
        if not re.fullmatch(r"django\.contrib\.admin\.(site\.)?register", name) or not node.args:
            return
        classes = self._names.ancestors(page) if isinstance(page, Scope) and page.kind == "class" else []
        may_be_read_only = any(
            isinstance(each, Scope) and "has_change_permission" in each.bindings for each in classes
        )
        if (
            isinstance(model := self._names.value(node.args[0], frame), Scope)
            and self._has_admin
            and not may_be_read_only
        ):
            yield from (Entry(each, ADMIN, BY_ADMIN) for each in self._signals.saving(model))

    def _registered_by(self, call: Code) -> Iterator[Entry]:
        node, frame = call
        if last_name(node) in ("path", "re_path", "url") and (route := argument(node, "view", 1)):
            for each in inside(route, ast.Name | ast.Attribute):
                view = self._names.value(each, frame)
                if isinstance(view, Frame) and view.scope.parameters[:1] == ["request"]:
                    yield self._view(view, route)
        elif last_name(node) == "register" and last_name(getattr(node.func, "value", None)) == "site":
            yield from self._edited_in_admin(call, self._names.value(argument(node, "admin_class", 1), frame))
        elif node.args and last_name(node) in ("stage", "lookup", "on_change"):
            function = self._names.function(node.args[0], frame)
            yield from self._part_of_operation(function, call) if function else ()

    def _part_of_operation(self, function: Frame, declaration: Code) -> Iterator[Entry]:
        name = last_name(declaration.node)
        if name == "at_most_once":
            yield Entry(function, STAGE)
            if isinstance(
                lookup := self._names.value(argument(declaration.node, "lookup"), declaration.frame), Frame
            ):
                yield Entry(lookup, LOOKUP)
        elif name in ("stage", "lookup", "on_change") and self._is_ours(declaration):
            if name != "stage":
                yield Entry(function, name, BY_ENGINE * (name == ON_CHANGE))
                return
            options = constants.entries(self._names, declaration)
            if "provider" in options and not is_none(options["provider"].node):
                yield Entry(function, STAGE)
            else:
                is_atomic = (
                    "atomic" not in options or constants.literal(self._names, options["atomic"]) is True
                )
                yield Entry(function, LOCAL_STAGE, BY_ENGINE * is_atomic)

    def _is_ours(self, declaration: Code) -> bool:
        node, frame = declaration
        method = getattr(node, "func", node)
        stage = self._names.value(getattr(method, "value", None), frame)
        if isinstance(stage, Frame):
            return "stage" in map(last_name, stage.scope.decorators)
        return self._names.library_name(method, frame).startswith("reconcile.")
