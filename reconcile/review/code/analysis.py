"""Everything that the rules ask about: the calls, the entry points, and what leads to what."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from reconcile.review.code import constants, entries
from reconcile.review.code.entries import Entry, EntryFinder
from reconcile.review.code.graph import Graph, Site
from reconcile.review.code.names import Names
from reconcile.review.code.project import Project
from reconcile.review.code.queues import Queues
from reconcile.review.code.routes import MAX_CALLS, Route, Routes
from reconcile.review.code.scopes import Scope
from reconcile.review.code.settings import Settings
from reconcile.review.code.signals import Signals
from reconcile.review.code.values import Code, Frame

Question = TypeVar("Question", bound=Callable[..., Any])


class Analysis:
    def __init__(self, project: Project, root: Path | None = None) -> None:
        """Settings are read from the files under `root`."""
        self.project, self.root = project, root
        self.names = Names(project)
        self.settings = Settings(self.names, root)
        self.queues = Queues(self.names, self.settings)
        self.signals = Signals(self.names)
        self.graph = Graph(self.names, self.settings, self.queues, self.signals)
        self.routes = Routes(self.graph)
        self.entries: dict[Frame, Entry] = {}
        self.answers: dict[Any, Any] = {}  # For `remembered`.

    def explore_everything(self) -> None:
        found = list(EntryFinder(self.names, self.settings, self.queues, self.signals).all())
        self.graph.explore(map(Frame.of, self.project.scopes()))
        classes = {frame.scope.parent for frame in self._leading_outside()}
        found = [replace(entry, frame=self._as_read(entry.frame, classes)) for entry in found]
        # A job that is only named in an enqueue is known once all calls are.
        self.explore([*found, *(Entry(job.frame, entries.JOB) for job in self.queues.jobs)])

    def _as_read(self, method: Frame, calling_outside: set[Scope | None]) -> Frame:
        """Many views inherit one method. It is read again only for a class that adds an outside call."""
        own = Frame.of(method.scope)
        if not method.owner or not own.owner:
            return method
        added = {each for each in self.names.ancestors(method.owner) if isinstance(each, Scope)}
        added -= {each for each in self.names.ancestors(own.owner) if isinstance(each, Scope)}
        return method if added & calling_outside else own

    def explore(self, found: list[Entry]) -> None:
        for entry in found:
            known = self.entries.setdefault(entry.frame, entry)
            if known.kind == entry.kind == entries.VIEW and not entry.transaction:  # Its route exempts it.
                self.entries[entry.frame] = entry
        self.graph.explore(entry.frame for entry in found)

    def literal(self, node: Any, frame: Frame) -> Any:
        return constants.literal(self.names, node and Code(node, frame))

    def kind_of(self, frame: Frame) -> str:
        return self.entries[frame].kind if frame in self.entries else ""

    def reached_from(self, starts: Iterable[Frame]) -> dict[Frame, Site | None]:
        """Each frame that these lead to, with the call that reaches it by the shortest way."""
        reached: dict[Frame, Site | None] = dict.fromkeys(starts)
        waiting = deque(reached)
        while waiting:
            for site, callee in self.graph.callees.get(waiting.popleft(), ()):
                if callee not in reached:
                    reached[callee] = site
                    waiting.append(callee)
        return reached

    def routes_from(self, start: Frame) -> list[Route]:
        """To each outside call and enqueue, by the shortest way."""
        found: list[Route] = []
        waiting: list[tuple[Frame, Route]] = [(start, ())]
        seen = {start}
        for frame, route in waiting:
            found += [(*route, site) for site in self.graph.leaving.get(frame, ())]
            for site, callee in self.graph.callees.get(frame, ()):
                if callee in self.leading_outside and callee not in seen and len(route) < MAX_CALLS:
                    seen.add(callee)
                    waiting.append((callee, (*route, site)))
        return found

    def reached_from_kind(self, kind: str) -> dict[Frame, Site | None]:
        return self.reached_from(frame for frame, entry in self.entries.items() if entry.kind == kind)

    @cached_property
    def reachable(self) -> dict[Frame, Site | None]:
        return self.reached_from(self.entries)

    @cached_property
    def in_stages(self) -> dict[Frame, Site | None]:
        return self.reached_from_kind(entries.STAGE)

    @cached_property
    def leading_outside(self) -> set[Frame]:
        """The frames that call outside or queue a job, however indirectly."""
        return self._leading_outside()

    def _leading_outside(self) -> set[Frame]:
        found = set(self.graph.leaving)
        waiting = list(found)
        while waiting:
            above = {site.frame for site in self.graph.callers.get(waiting.pop(), ())} - found
            found |= above
            waiting += above
        return found


def remembered(question: Question) -> Question:
    """Like `functools.cache`, for a function of an analysis, but the answers go when the analysis does."""

    @wraps(question)
    def ask(analysis: Analysis, *arguments: Any) -> Any:
        if (key := (question, arguments)) not in analysis.answers:
            analysis.answers[key] = question(analysis, *arguments)
        return analysis.answers[key]

    return cast(Question, ask)


def route_in(reached: dict[Frame, Site | None], frame: Frame) -> Route:
    """Empty for a frame where the search began, and for one that it did not reach."""
    found: list[Site] = []
    while site := reached.get(frame):
        found.append(site)
        frame = site.frame
    return tuple(reversed(found))
