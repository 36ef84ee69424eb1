"""Putting Reconcile's own messages on the host's queue. Each library is imported only if it is chosen."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import django
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router

from reconcile import conf
from reconcile.core.states import Lane

SCHEDULE = "Reconcile: sweep"
SPARE_TIME = 120

Function = Callable[..., None]


def _time_limit() -> int:
    """A queue's usual limit could end a step that is within its deadline, and so leave it unknown."""
    return int(conf.options().max_run_time) + SPARE_TIME


def _path_of(function: Function) -> str:
    return f"{function.__module__}.{function.__name__}"


def _queue_of(lane: str) -> str | None:
    return conf.options().run_on_queues.get(lane)


class Library:
    app = ""  # What INSTALLED_APPS must have.

    def declare(self, function: Function) -> Any:
        """What the library's workers must find at the function's dotted path."""
        return function

    def send(self, task: Any, arguments: tuple[Any, ...], lane: str) -> None:
        raise NotImplementedError

    def check(self, function: Function) -> None:
        """Raises if no message could be sent. It makes no connection."""
        if self.app and not apps.is_installed(self.app):
            raise ImproperlyConfigured(f'Add "{self.app}" to INSTALLED_APPS.')
        self.declare(function)


class DjangoQ(Library):
    app = "django_q"

    def send(self, task: Any, arguments: tuple[Any, ...], lane: str) -> None:
        from django_q.tasks import async_task

        async_task(_path_of(task), *arguments, q_options={**self._options(), "cluster": _queue_of(lane)})

    def _options(self) -> dict[str, Any]:
        return {"save": False, "ack_failure": True, "timeout": _time_limit()}

    def on_start(self, receiver: Callable[..., None]) -> None:
        from django_q.signals import post_spawn

        post_spawn.connect(receiver)

    def schedule(self, task: Any) -> None:
        """Have the cluster run it every minute. With None, stop that."""
        from django_q.models import Schedule

        if (
            Schedule._meta.db_table
            not in connections[router.db_for_write(Schedule)].introspection.table_names()
        ):
            return
        ours = Schedule.objects.filter(name=SCHEDULE)
        if task is None:
            ours.delete()
            return
        wanted = {
            "func": _path_of(task),
            "kwargs": repr({"q_options": self._options()}),
            "cluster": _queue_of(Lane.INTERACTIVE),
        }
        if not ours.update(**wanted):
            ours.create(name=SCHEDULE, schedule_type=Schedule.MINUTES, minutes=1, **wanted)
        # Workers that start together may each have made one.
        ours.filter(id__gt=ours.earliest("id").id).delete()


class Celery(Library):
    def declare(self, function: Function) -> Any:
        from celery import shared_task

        limits = {"soft_time_limit": _time_limit(), "time_limit": _time_limit() + 1}
        return shared_task(name=_path_of(function), ignore_result=True, **limits)(function)

    def send(self, task: Any, arguments: tuple[Any, ...], lane: str) -> None:
        # The sweep makes up for a lost message, so the caller is not kept waiting for the broker.
        task.apply_async(arguments, queue=_queue_of(lane), retry=False)


class Rq(Library):
    app = "django_rq"

    def send(self, task: Any, arguments: tuple[Any, ...], lane: str) -> None:
        self._queue(lane).enqueue(_path_of(task), args=arguments, job_timeout=_time_limit(), result_ttl=0)

    def _queue(self, lane: str) -> Any:
        from django_rq import get_queue

        return get_queue(_queue_of(lane) or "default")

    def check(self, function: Function) -> None:
        super().check(function)
        for lane in (Lane.INTERACTIVE, Lane.BULK):
            self._queue(lane)


class Tasks(Library):
    def declare(self, function: Function) -> Any:
        tasks = import_module("django.tasks" if django.VERSION >= (6,) else "django_tasks")
        return tasks.task(queue_name=_queue_of(Lane.INTERACTIVE) or "default")(function)

    def send(self, task: Any, arguments: tuple[Any, ...], lane: str) -> None:
        task.using(queue_name=_queue_of(lane) or "default").enqueue(*arguments)

    def check(self, function: Function) -> None:
        self.declare(function).using(queue_name=_queue_of(Lane.BULK) or "default")


DJANGO_Q = DjangoQ()
LIBRARIES: dict[str, Library] = {"django_q": DJANGO_Q, "celery": Celery(), "rq": Rq(), "tasks": Tasks()}
