"""What is known about each queue: how a job is declared and queued, and what the queue then does."""

import ast
import re
from dataclasses import dataclass, field
from typing import Any

from reconcile.review.code import constants
from reconcile.review.code.names import Names
from reconcile.review.code.scopes import Scope
from reconcile.review.code.settings import Settings
from reconcile.review.code.syntax import argument, as_written, is_none, last_name, words
from reconcile.review.code.values import Code, Frame, Instance, Library

CELERY, DJANGO_Q, RQ, TASKS, DRAMATIQ, HUEY = "Celery", "django-q2", "RQ", "django.tasks", "Dramatiq", "Huey"

_DECORATORS = {
    CELERY: re.compile(r"celery\.(.*\.)?(shared_task|task|periodic_task)"),
    RQ: re.compile(r"(django_)?rq\.(decorators\.)?job"),
    TASKS: re.compile(r"django[._]tasks\.(base\.)?task"),
    DRAMATIQ: re.compile(r"dramatiq\.actor"),
    HUEY: re.compile(r"huey\..*[._]task"),
}
_METHODS = {
    CELERY: {"delay", "apply_async", "delay_on_commit", "apply_async_on_commit"},
    RQ: {"delay", "enqueue"},
    TASKS: {"enqueue", "aenqueue"},
    DRAMATIQ: {"send", "send_with_options"},
    HUEY: {"schedule"},
}
# Functions that are given the job, or its dotted name.
_FUNCTIONS = {
    DJANGO_Q: re.compile(r"django_q\.tasks\.(async_task|async_iter|schedule)"),
    RQ: re.compile(r"(django_)?rq\.(.*\.)?enqueue(_in|_at|_call)?"),
    CELERY: re.compile(r"celery\..*\.send_task"),
}
_SIGNATURES = {"s", "si", "set", "signature", "subtask", "using"}


@dataclass(eq=False)
class Job:
    frame: Frame
    queue: str
    options: dict[str, Code] = field(default_factory=dict)
    declared_by: str = ""  # The decorator's full name.
    waits_for_commit: bool = False  # Its decorator or its class puts off the enqueue.
    bases: list[Scope] = field(default_factory=list)  # The project's own task classes.

    @property
    def name(self) -> str:
        scope, owner = self.frame
        return owner.short_name if owner and scope.short_name == "run" else scope.short_name

    @property
    def code(self) -> Code:
        return Code(self.frame.scope.node, self.frame)


@dataclass
class Enqueue:
    queue: str
    job: Job | None
    through: str  # The method's name, or the function's full name.
    options: dict[str, Code] = field(default_factory=dict)


class Queues:
    def __init__(self, names: Names, settings: Settings) -> None:
        self._names, self._settings = names, settings
        self._jobs: dict[Scope, Job | None] = {}
        self._made_by: dict[ast.Call, Job] = {}  # As by `send_job = job(send)`.
        for frame in map(Frame, list(names.project.modules.values())):
            for call, _ in frame.scope.calls:
                self._note_if_made(Code(call, frame))

    def _note_if_made(self, call: Code) -> None:
        node, frame = call
        function = self._names.function(node.args[0], frame) if node.args else None
        declaration = Code(node.func, frame) if isinstance(node.func, ast.Call) else call
        # Calling a Huey job queues it, which could then not be told from calling the plain function.
        if (
            function
            and (job := self._by_declaration(function, declaration, declaration))
            and job.queue != HUEY
        ):
            self._jobs[function.scope] = self._made_by[node] = job

    @property
    def jobs(self) -> list[Job]:
        return [job for job in self._jobs.values() if job]

    def job_of(self, function: Any) -> Job | None:
        if isinstance(function, Library) and function.calls and function.name.endswith("()"):
            return self._made_by.get(function.calls[-1].node)
        if isinstance(function, Instance):  # A Celery task written as a class.
            function = self._names.attribute(function, "run")
        if not isinstance(function, Frame):
            return None
        if function.scope not in self._jobs:
            self._jobs[function.scope] = self._declared(Frame.of(function.scope))
        return self._jobs[function.scope]

    def _declared(self, function: Frame) -> Job | None:
        for decorator in (Code(each, function.outer) for each in function.scope.decorators):
            for declaration in (decorator, *self._used_by(decorator)):
                if job := self._by_declaration(function, declaration, decorator):
                    return job
        bases = self._names.library_bases(function.owner) if function.owner else []
        if function.scope.short_name == "run" and any(
            re.fullmatch(r"celery\..*Task", each) for each in bases
        ):
            return self._inheriting(Job(function, CELERY), function.owner)
        return None

    def _by_declaration(self, function: Frame, declaration: Code, decorator: Code) -> Job | None:
        called = getattr(declaration.node, "func", declaration.node)
        name = self._names.library_name(called, declaration.frame).removesuffix("()")
        is_some_apps = not name and as_written(called).endswith("app.task")
        if not (queue := _matching(_DECORATORS, name) or (CELERY if is_some_apps else "")):
            return None
        options = constants.entries(self._names, declaration) | constants.entries(self._names, decorator)
        job = Job(function, queue, options, name, waits_for_commit="on_commit" in name)
        return self._inheriting(job, self._base_class(job))

    def _used_by(self, decorator: Code) -> list[Code]:
        """The decorators and calls inside one of the project's own decorators, which may make the job."""
        wrapper = self._names.function(getattr(decorator.node, "func", decorator.node), decorator.frame)
        scopes = wrapper.scope.with_descendants() if wrapper else []
        found = [Code(call, Frame.of(scope)) for scope in scopes for call, _ in scope.calls]
        return found + [Code(each, Frame(scope).outer) for scope in scopes for each in scope.decorators]

    def _base_class(self, job: Job) -> Any:
        """The task's own, or the one that its Celery app gives to every task."""
        base = job.options.get("base") or (self._settings.code("task_cls") if job.queue == CELERY else None)
        dotted = constants.literal(self._names, base)
        if isinstance(dotted, str):
            return self._names.imported(dotted.replace(":", "."))
        return base and self._names.value(*base)

    def _inheriting(self, job: Job, base: Any) -> Job:
        if isinstance(base, Scope) and base.kind == "class":
            job.bases = [each for each in self._names.ancestors(base) if isinstance(each, Scope)]
        for each in job.bases:
            for name, (*_, binding) in each.bindings.items():
                if binding.how == "assigned":
                    job.options.setdefault(name, Code(binding.source, Frame(each)))
                elif binding.how == "defined" and name in ("apply_async", "delay"):
                    job.waits_for_commit |= "on_commit" in words(binding.source.node)
        return job

    def enqueue(self, function: ast.expr, frame: Frame, call: ast.Call | None = None) -> Enqueue | None:
        """What calling `function` puts on a queue."""
        job = self.job_of(self._names.value(function, frame))
        if job and job.queue == HUEY:
            return Enqueue(HUEY, job, "")
        name = self._names.library_name(function, frame)
        if call and (queue := _matching(_FUNCTIONS, name)):
            options = constants.entries(self._names, Code(call, frame))
            if "q_options" in options:
                options |= constants.entries(self._names, options["q_options"])
            return Enqueue(queue, self._given_job(queue, Code(call, frame), options), name, options)
        if re.fullmatch(r"celery\.(canvas\.)?(chain|group|chord)\(\)", name):
            return Enqueue(CELERY, None, "")
        if not isinstance(function, ast.Attribute):
            return None
        task = constants.written_out(self._names, Code(function.value, frame)).node
        task = task if last_name(task) in _SIGNATURES else function.value
        while isinstance(task, ast.BinOp):  # A chain, written with `|`.
            task = task.left
        while isinstance(task, ast.Call) and isinstance(task.func, ast.Attribute):
            if task.func.attr not in _SIGNATURES:
                break
            task = task.func.value
        job = self.job_of(self._names.value(task, frame))
        if job and function.attr in _METHODS.get(job.queue, ()):
            return Enqueue(job.queue, job, function.attr)
        if function.attr not in _METHODS[CELERY]:
            return None
        is_celerys = name.startswith("celery.") or (not job and self._is_task_not_read(task, frame))
        return Enqueue(CELERY, None, function.attr) if is_celerys else None

    def _is_task_not_read(self, task: ast.expr, frame: Frame) -> bool:
        """Where there is Celery, an imported name with `.delay()` is a task, wherever it is defined."""
        bindings = self._names.bindings(task, frame)[0] if isinstance(task, ast.Name) else []
        is_imported = any(each.how == "imported" for each in bindings)
        return is_imported and self._settings.code("broker_url") is not None

    def _given_job(self, queue: str, call: Code, options: dict[str, Code]) -> Job | None:
        position = 1 if last_name(call.node) in ("enqueue_in", "enqueue_at") else 0
        given = argument(call.node, "func", position) or argument(call.node, "f")
        dotted = constants.literal(self._names, Code(given, call.frame))
        is_named = isinstance(dotted, str) and all(map(str.isidentifier, dotted.split(".")))
        function = self._names.imported(dotted) if is_named else self._names.value(given, call.frame)
        if not isinstance(function, Frame):
            return None
        job = self._jobs[function.scope] = self.job_of(function) or Job(Frame.of(function.scope), queue)
        for name in options.keys() & {"retry", "timeout", "job_timeout", "ack_failure"}:
            job.options.setdefault(name, options[name])
        return job

    def option(self, job: Job, name: str, default: Any = None) -> Any:
        return constants.literal(self._names, job.options[name]) if name in job.options else default

    def leaves_at_once(self, enqueue: Enqueue) -> bool:
        """Whether the message is known to leave without waiting for the caller's transaction."""
        settings = self._settings
        if enqueue.through.endswith("on_commit") or (enqueue.job and enqueue.job.waits_for_commit):
            return False
        if enqueue.queue == DJANGO_Q:
            in_the_database = settings.get("Q_CLUSTER.orm", None) not in (None, "")
            is_written_out = settings.code("Q_CLUSTER") is not None
            return is_written_out and not in_the_database and not enqueue.through.endswith("schedule")
        if enqueue.queue == RQ:
            used = [enqueue.through, enqueue.job.declared_by if enqueue.job else ""]
            if not any(name.startswith("django_rq.") for name in used):
                return True
            return settings.get("RQ.COMMIT_MODE") == "auto" or settings.get("RQ.AUTOCOMMIT") is True
        if enqueue.queue == TASKS:
            backend = settings.get("TASKS.default.BACKEND") or "immediate"
            waits = settings.get("TASKS.default.ENQUEUE_ON_COMMIT")
            return not waits and not re.search("database|immediate|dummy", str(backend).lower())
        return True

    def django_q_redelivers(self) -> bool:
        """Redis, the default broker, takes no receipts and never gives a message out again."""
        return any(self._settings.code(f"Q_CLUSTER.{name}") for name in ("orm", "sqs", "mongo", "iron_mq"))

    def acknowledges_late(self, job: Job) -> bool:
        everywhere = self._settings.get("task_acks_late")
        return job.queue == CELERY and self.option(job, "acks_late", everywhere) is True

    def retries(self, job: Job) -> Any:
        """How many times it may run again after an error. None is without end."""
        if job.queue == CELERY:
            given = job.options.get("retry_kwargs")
            limit = given and constants.entries(self._names, given).get("max_retries")
            if limit and not is_none(limit.node):  # There, None means the task's own limit.
                return constants.literal(self._names, limit)
            return self.option(job, "max_retries", 3)
        if job.queue == DRAMATIQ:
            return constants.UNKNOWN if "retry_when" in job.options else self.option(job, "max_retries", 20)
        if job.queue == RQ and "retry" in job.options:
            node, frame = constants.written_out(self._names, job.options["retry"])
            return constants.literal(self._names, Code(argument(node, "max", 0) or node, frame)) or 0
        gives_up = self.option(job, "ack_failure", self._settings.get("Q_CLUSTER.ack_failures", False))
        if job.queue == DJANGO_Q and self.django_q_redelivers() and gives_up is False:
            attempts = self._settings.get("Q_CLUSTER.max_attempts", 0)
            return (attempts - 1 if attempts else None) if constants.is_number(attempts) else attempts
        return self.option(job, "retries", 0) if job.queue == HUEY else 0

    def retries_in_use(self, job: Job) -> Any:
        """Celery has a limit by default, but retries only a task that asks."""
        asks = "autoretry_for" in job.options or any(
            last_name(call) == "retry" for call, _ in job.frame.scope.calls
        )
        return self.retries(job) if asks or job.queue != CELERY else 0

    def time_limit(self, job: Job) -> Any:
        """Seconds after which the queue stops it. None is no limit."""
        if job.queue == CELERY:
            limits = ("time_limit", "soft_time_limit")
            found = [self.option(job, name, self._settings.get(f"task_{name}", None)) for name in limits]
            return next((each for each in found if each is not None), None)
        if job.queue == DRAMATIQ:
            limit = self.option(job, "time_limit", 600_000)
            return limit / 1000 if constants.is_number(limit) else limit
        default = {
            DJANGO_Q: self._settings.get("Q_CLUSTER.timeout", None),
            RQ: self._settings.get("RQ_QUEUES.default.DEFAULT_TIMEOUT", 180),
        }
        return self.option(job, "timeout", self.option(job, "job_timeout", default.get(job.queue)))


def _matching(patterns: dict[str, re.Pattern[str]], name: str) -> str:
    return next((queue for queue, pattern in patterns.items() if name and pattern.fullmatch(name)), "")
