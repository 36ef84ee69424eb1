"""What each queue's module tells the watcher, in words that all four share.

Such a module has `listen(watcher)`, `enqueue_again(message)`, `failures()`, and `TIMEOUTS`, which are the
exceptions with which its queue stops a job.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

from reconcile.errors import ReconcileError

KEEP_THEIR_RETRIES = ("celery",)  # In the others, a rerun takes the place of a retry that is waiting.


class NotQueued(ReconcileError):
    """The job was not put back on its queue, and the queue was not changed."""


@dataclass
class Job:
    task: str
    key: str
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    function: Callable[..., Any] | None = None  # It gives positional arguments their names.
    takes_first: bool = False  # The queue itself supplies the function's first argument.
    pack: Callable[[], bytes] | None = None  # Makes the message for `enqueue_again`.
    instance: str = ""  # Tells jobs apart that were given the same key.
    key_may_be_reused: bool = False  # After a success, this may be new work rather than a second delivery.
    succeeded_before: bool = False
    has_followers: Callable[[], bool] = bool  # Other jobs run only once it has succeeded.


@dataclass
class Success:
    keep_for: float | None = None  # For so long, a second delivery may come that the queue cannot recognise.


@dataclass
class Failure:
    traceback: str
    timed_out: bool = False
    lost: bool = False
    retry_in: float | None = None  # None unless the queue will run it again.
    patience: int | None = None  # How many failed runs call for a person, though the queue goes on.


@dataclass
class PastFailure:
    """One that the queue has kept."""

    job: Job
    failure: Failure
    at: datetime | None


class Watcher(Protocol):
    """No method raises, except to pass on the queue's own timeout."""

    def begin(self, describe: Callable[[], Job | None]) -> None:
        """In the job's thread. `describe` returns None for a job that is not to be watched."""

    def end(self, key: str, describe: Callable[[], Success | Failure]) -> None:
        """In the same thread."""

    def forking(self) -> AbstractContextManager[None]:
        """Around the whole life of a child process that runs one job."""


def module_for(queue: str) -> ModuleType:
    return import_module(f"reconcile.queues.watch_{queue}")
