"""Running the periodic tasks that `startup.py` lists. Several workers may run one at the same time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from reconcile import db, logs
from reconcile.db import clock, django_internals, queries
from reconcile.engine import after_commit

Question = Callable[[datetime], QuerySet[Any, Any]]
_ENDED = object()
MOST_RUNS = 21  # A task may stay unfinished because it waits for a step, so it is not run without end.


@dataclass(eq=False)
class Task:
    """Its function returns true if it has more to do. A generator is advanced once in each run."""

    name: str
    function: Callable[[], object]
    every: float = 0  # Seconds from one run's end to the next. With 0 it runs in every sweep.
    ended_at: float | None = None
    _steps: Iterator[object] | None = field(default=None, init=False)

    def run(self) -> bool:
        if self.ended_at is not None and 0 <= clock.ticks() - self.ended_at < self.every:
            return False
        # A task that fails waits its interval too.
        steps, self._steps, self.ended_at = self._steps, None, clock.ticks()
        more = steps or self.function()
        if isinstance(more, Iterator):
            more = self._steps = None if next(more, _ENDED) is _ENDED else more
        if more:
            self.ended_at = None
        return bool(more)


@dataclass(eq=False)
class OnDemand:
    """A task that runs only if one of its questions finds a row. One query asks all the questions."""

    name: str
    function: Callable[[datetime], object]
    questions: Sequence[Question]


installed: list[Task | OnDemand] = []


def run(tasks: Sequence[Task | OnDemand] | None = None) -> list[Task | OnDemand]:
    """Run every task, or those given, in order. Returns the ones that have more to do."""
    tasks, unfinished = installed if tasks is None else tasks, []
    asked: tuple[datetime, set[OnDemand]] | None = None
    for place, task in enumerate(tasks):
        try:
            more: object = False
            if isinstance(task, Task):
                more = task.run()
            else:
                now, wanted = asked = asked or _ask(tasks[place:])
                if task in wanted:
                    asked = None  # It may make work for those after it.
                    more = task.function(now)
            if more:
                unfinished.append(task)
        except BaseException as error:  # A task may run the host's code, and must not hold up the others.
            after_commit.raise_if_interrupt(error)
            logs.failure("sweep_failed", error, task=task.name)
            db.disconnect()
    return unfinished


def finish(tasks: Sequence[Task | OnDemand]) -> None:
    """For a sweep that will not be here to run them again soon."""
    for _ in range(MOST_RUNS):
        tasks = run(tasks)


def _ask(tasks: Sequence[Task | OnDemand]) -> tuple[datetime, set[OnDemand]]:
    now = clock.now()
    asked = [(task, question) for task in tasks if isinstance(task, OnDemand) for question in task.questions]
    parts = [django_internals.sql_of(question(now).order_by().values("pk")) for _, question in asked]
    answers = queries.one_value_each([(f"SELECT EXISTS ({sql})", list(values)) for sql, values in parts])
    return now, {task for (task, _), found in zip(asked, answers, strict=True) if found}
