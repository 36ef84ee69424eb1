"""Who calls whom, and which calls go outside or to a queue."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from reconcile.review.code import clients
from reconcile.review.code.clients import OutsideCall
from reconcile.review.code.names import Names
from reconcile.review.code.queues import Enqueue, Queues
from reconcile.review.code.scopes import Around, Part, Scope
from reconcile.review.code.settings import Settings
from reconcile.review.code.signals import Signals
from reconcile.review.code.syntax import argument, arguments, last_name
from reconcile.review.code.values import Code, Frame, Instance, Library

# Mail backends that only store a message, for something else to send.
_QUEUES_MAIL = re.compile(r"^(mailer|post_office|django_yubin)\.|celery|django_q")
_RUN_ELSEWHERE = {"submit", "to_thread", "run_in_executor"}


class Layer(NamedTuple):
    """A statement or decorator around a call."""

    part: Part
    node: Any
    frame: Frame

    @property
    def code(self) -> Code:
        return Code(self.node, self.frame)


@dataclass(eq=False)
class Site:
    """One call, in one frame."""

    node: ast.Call
    frame: Frame
    around: Around
    outside: OutsideCall | None = None
    enqueue: Enqueue | None = None
    # The function is only handed over here, as to `on_commit` or a thread. Nothing around this call holds it.
    later: bool = False
    # False where the function gets other arguments than this call's, as a receiver or a callback does.
    direct: bool = True
    inner: tuple[Layer, ...] = ()  # What a helper puts around a function that it is given.

    @property
    def code(self) -> Code:
        return Code(self.node, self.frame)


class Graph:
    def __init__(self, names: Names, settings: Settings, queues: Queues, signals: Signals) -> None:
        self.names, self._queues, self._signals = names, queues, signals
        self._mail_is_queued = bool(_QUEUES_MAIL.search(str(settings.get("EMAIL_BACKEND") or "")))
        self.limits_all_sockets = False
        self.sites: dict[Frame, list[Site]] = {}
        self.callers: dict[Frame, list[Site]] = defaultdict(list)
        self.callees: dict[Frame, list[tuple[Site, Frame]]] = defaultdict(list)
        self.outside_calls: list[Site] = []
        self.enqueues: list[Site] = []
        self.leaving: dict[Frame, list[Site]] = defaultdict(list)  # Both of those, by frame.
        self.unfollowed: list[Site] = []
        self.methods: dict[str, list[Scope]] = defaultdict(list)
        for scope in names.project.scopes():
            if scope.kind == "function" and scope.parent and scope.parent.kind == "class":
                self.methods[scope.short_name].append(scope)

    def explore(self, starts: Iterable[Frame]) -> None:
        waiting = list(starts)[::-1]
        while waiting:
            if (frame := waiting.pop()) not in self.sites:
                self.sites[frame] = [Site(node, frame, around) for node, around in frame.scope.calls]
                for site in self.sites[frame]:
                    self._follow(site)
                waiting += [callee for _, callee in self.callees[frame]]

    def _follow(self, site: Site) -> None:
        called = self.names.value(site.node.func, site.frame)
        site.enqueue = self._queues.enqueue(site.node.func, site.frame, site.node)
        if site.enqueue:
            self._note(site)
            return
        if called is None and isinstance(site.node.func, ast.Attribute) and site.node.args:
            guess = Library(f"{last_name(site.node.func.value)}.{site.node.func.attr}")
            called = guess if re.fullmatch(clients.SOME_HTTP.calls, guess.name) else None
        if isinstance(called, Library) and (outside := clients.recognise(called)):
            site.outside = outside
            self._note(site)
            return
        self.limits_all_sockets |= last_name(site.node) == "setdefaulttimeout"
        function = self._function(called, site)
        if function:
            for each in (function, *self._implementations(function)):
                self._link(site, each)
        elif not isinstance(called, Scope):
            self.unfollowed.append(site)
        for receiver in self._signals.set_off_by(site.code):
            self._link(replace(site, direct=False), receiver)
        self._follow_arguments(site, function)

    def goes_outside(self, code: Code) -> bool:
        made = self.names.value(*code)
        return isinstance(made, Library) and bool(clients.recognise(Library(made.name.removesuffix("()"))))

    def _function(self, called: Any, site: Site) -> Frame | None:
        if isinstance(called, Scope) and called.kind == "class":
            called = self.names.attribute(called, "__init__")
        elif isinstance(called, Instance):
            called = self.names.attribute(called, "__call__")
        elif called is None and isinstance(site.node.func, ast.Attribute):
            # The object is not known, but a name of several words that only one class has is that class's.
            name = site.node.func.attr
            if "_" in name.strip("_") and len(only := self.methods.get(name, [])) == 1:
                called = None if only[0].parent is site.frame.owner else Frame.of(only[0])
        return called if isinstance(called, Frame) else None

    def _implementations(self, method: Frame) -> list[Frame]:
        """What may run in place of an abstract method."""
        if not method.owner or not method.scope.is_abstract:
            return []
        named = map(Frame.of, self.methods.get(method.scope.short_name, ()))
        return [each for each in named if each.owner and method.owner in self.names.ancestors(each.owner)[1:]]

    def _follow_arguments(self, site: Site, helper: Frame | None) -> None:
        for given in arguments(site.node):
            is_partial = isinstance(given, ast.Call) and last_name(given) == "partial" and given.args
            named = given.args[0] if is_partial else given  # type: ignore[attr-defined]
            if not isinstance(named, ast.Name | ast.Attribute | ast.Lambda):
                continue
            if last_name(site.node) == "on_commit" and (enqueue := self._queues.enqueue(named, site.frame)):
                self._note(replace(site, enqueue=enqueue, later=True))
                continue
            function = self.names.value(named, site.frame)
            outside = clients.recognise(function) if isinstance(function, Library) else None
            if not outside and not isinstance(function, Frame):
                continue
            inner = () if last_name(site.node) == "map" else self._around_argument(site, helper, given)
            handed = replace(site, direct=False, later=inner is None, inner=inner or ())
            if isinstance(function, Frame):
                self._link(handed, function)
            elif given in site.node.args and (inner is not None or last_name(site.node) in _RUN_ELSEWHERE):
                # As in `with_retries(requests.post, url)`, the arguments that follow are the function's.
                rest = site.node.args[site.node.args.index(given) + 1 :]
                node = ast.copy_location(ast.Call(named, rest, site.node.keywords), site.node)
                self._note(replace(handed, node=node, outside=outside))

    def _around_argument(
        self, site: Site, helper: Frame | None, given: ast.expr, depth: int = 3
    ) -> tuple[Layer, ...] | None:
        """What a helper puts around the function that it is given. None if it is not seen to call it."""
        if not helper or not depth:
            return None
        name = next(
            (each for each in helper.scope.bindings if helper.scope.argument(site.node, each) is given), ""
        )
        if (found := self._around_parameter(helper, name)) is not None:
            return found
        for call, around in helper.scope.calls:
            for onward in (
                each for each in arguments(call) if isinstance(each, ast.Name) and each.id == name
            ):
                next_helper = self.names.function(call.func, helper)
                found = self._around_argument(Site(call, helper, around), next_helper, onward, depth - 1)
                if found is not None:
                    return (*found, Layer("call", call, helper), *(Layer(*each, helper) for each in around))
        return None

    def _only_stores_mail(self, site: Site) -> bool:
        return self._mail_is_queued and not any(
            argument(call, "connection") for call, _ in site.frame.scope.calls
        )

    def _note(self, site: Site) -> None:
        if site.outside and site.outside.client is clients.MAIL and self._only_stores_mail(site):
            site.outside = None
        else:
            (self.outside_calls if site.outside else self.enqueues).append(site)
            self.leaving[site.frame].append(site)

    def _link(self, site: Site, callee: Frame) -> None:
        self.callers[callee].append(site)
        self.callees[site.frame].append((site, callee))

    def layers(self, site: Site) -> list[Layer]:
        """Everything around a call up to the edge of its function, innermost first."""
        found = [*site.inner, *(Layer(part, node, site.frame) for part, node in site.around)]
        scope = site.frame.scope
        outer = Frame(scope).outer
        for decorator in reversed(scope.decorators):
            found.append(Layer("decorator", decorator, outer))
            found += self._inside_decorator(decorator, outer)
        return found

    def _inside_decorator(self, decorator: ast.expr, outer: Frame) -> tuple[Layer, ...]:
        """What one of the project's own decorators puts around the function."""
        wrapper = self.names.value(getattr(decorator, "func", decorator), outer)
        for scope in wrapper.scope.with_descendants() if isinstance(wrapper, Frame) else ():
            first = scope.parameters[0] if scope.kind == "function" and scope.parameters else ""
            if found := self._around_parameter(Frame.of(scope), first, nested=True):
                return found
        return ()

    def _around_parameter(self, helper: Frame, name: str, nested: bool = False) -> tuple[Layer, ...] | None:
        """What surrounds a helper's call of its parameter. None if it never calls it."""
        for scope in helper.scope.with_descendants() if nested else [helper.scope]:
            for call, around in scope.calls:
                if isinstance(call.func, ast.Name) and call.func.id == name:
                    frame = Frame(scope, helper.owner)
                    decorators = [Layer("decorator", each, frame) for each in scope.decorators]
                    return (
                        Layer("call", call, frame),
                        *(Layer(*each, frame) for each in around),
                        *decorators,
                    )
        return None
