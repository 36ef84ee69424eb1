"""The stage of a protected function: running its body, and saying what its return means."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from asgiref.sync import async_to_sync

from reconcile.core.calls import Call
from reconcile.core.identity import canonical
from reconcile.core.reasons import _, not_sent
from reconcile.core.redaction import describe_error
from reconcile.errors import ReconcileError
from reconcile.outcomes import Done, Outcome, Retry, Unknown
from reconcile.protection.arguments import Arguments, NotStored

RESULT = "result"
# What the details of an outcome can hold without being cut.
MAX_RESULT_BYTES, MAX_RESULT_DEPTH = 16_384, 11
REBUILD_AGAIN_AFTER = 30.0

_call: ContextVar[Call] = ContextVar("reconcile_current_call")


def current_call() -> Call:
    """The call of the `at_most_once` function, or of its lookup, that is running."""
    if (call := _call.get(None)) is None:
        raise ReconcileError(
            "current_call() works only inside a function under at_most_once. "
            "For a thread of your own, read it first and pass it on."
        )
    return call


@dataclass
class Ran:
    """What the body gave to the caller that ran it."""

    value: Any = None
    error: BaseException | None = None


def with_stored(function: Callable[..., Any], arguments: Arguments, call: Call) -> Outcome:
    """As a worker runs it, for a retry or a redo."""
    try:
        bound = arguments.restore(call.input)
    except Exception as error:
        why = str(error) if isinstance(error, NotStored) else describe_error(error)
        # Another process, or a repeat of the call, may manage it. With a wait, the provider is not blamed.
        reason = not_sent(_("Its arguments could not be made again. %(reason)s", reason=why))
        return Retry(REBUILD_AGAIN_AFTER, reason)
    return with_given(function, bound.args, bound.kwargs, Ran(), call)


def with_given(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], ran: Ran, call: Call
) -> Outcome:
    try:
        with _as_current(call):
            value = _blocking(function)(*args, **kwargs)
    except BaseException as error:
        ran.error = error
        raise
    if isinstance(value, Outcome):
        ran.value = value.details.get(RESULT)
        return value
    if inspect.isawaitable(value) or inspect.isgenerator(value) or inspect.isasyncgen(value):
        return Unknown(_("The function returned work that has not run yet, such as a coroutine."))
    ran.value = value
    return Done(details=_kept(value))


def look_up(lookup: Callable[..., Any], call: Call) -> Any:
    with _as_current(call):
        return _blocking(lookup)(call)


def _blocking(function: Callable[..., Any]) -> Callable[..., Any]:
    return async_to_sync(function) if inspect.iscoroutinefunction(function) else function


@contextmanager
def _as_current(call: Call) -> Iterator[None]:
    token = _call.set(call)
    try:
        yield
    finally:
        _call.reset(token)


def _kept(value: Any) -> dict[str, Any]:
    """A repeat gets the very result or none, and never a rendering of it."""
    try:
        canonical(value, MAX_RESULT_BYTES, MAX_RESULT_DEPTH, only_json=True)
    except ReconcileError:
        return {"left_out": f"The result was a {type(value).__name__} that is too large, or is not JSON."}
    return {} if value is None else {RESULT: value}
