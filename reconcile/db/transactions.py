"""Limits on our own transactions, so that a worker which freezes or hangs keeps no lock for long."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from django.db import DatabaseError, connection, connections, transaction

from reconcile.core.reasons import ran_past
from reconcile.db import clock, dialect, django_internals
from reconcile.db.base import TimeLimit
from reconcile.errors import InsideTransaction, ReconcileError

IDLE = 15  # Seconds. PostgreSQL is told the same in `postgres.LIMITS`.


class TooLate(ReconcileError, DatabaseError):
    """The transaction has outlived its time."""


def refuse_open(what: str) -> None:
    """A call inside a transaction could outlive a rollback of its own marker."""
    if any(map(django_internals.is_in_real_transaction, connections.all(initialized_only=True))):
        raise InsideTransaction(
            f"{what} cannot run inside a database transaction. Use start(), which joins the transaction, "
            "or leave the atomic block first. Under ATOMIC_REQUESTS, mark the view non_atomic_requests."
        )


def require_intact() -> None:
    """Django leaves a block whose connection was closed or aborted as if it had committed."""
    if transaction.get_rollback() or dialect().is_aborted():
        raise transaction.TransactionManagementError(
            "The transaction was closed or aborted before its commit."
        )


@contextmanager
def limited() -> Iterator[None]:
    """Give lock and idle limits to each transaction that this thread begins. A host's own is left alone."""
    leave_alone = _is_limited() or django_internals.is_in_atomic()
    with nullcontext() if leave_alone else connection.execute_wrapper(dialect().limit_waits):
        yield


def _is_limited() -> bool:
    return dialect().limit_waits in django_internals.execute_wrappers()


def can_be_timed() -> bool:
    """Whether the open transaction is ours alone, and has no time limit yet."""
    is_timed = any(isinstance(wrapper, _Refusing) for wrapper in django_internals.execute_wrappers())
    return _is_limited() and not is_timed


@contextmanager
def until_deadline(deadline: float, span: float) -> Iterator[None]:
    """For a local stage, inside its transaction. `deadline` is in local ticks, and `span` is as declared."""
    dialect().limit_statements(span)
    # A test's transaction is not ours to end, and a timer cannot follow a test's clock.
    if not clock.is_real() or django_internals.atomic_depth() > 1:
        yield
        return
    with ended_after(deadline - clock.ticks(), ran_past(span)):
        yield


@contextmanager
def ended_after(seconds: float, message: str) -> Iterator[None]:
    """Around the host's code. Once the time is up, the open transaction can do nothing more, nor commit."""
    limit = _Refusing(seconds, message)
    try:
        with dialect().rolling_back_at(limit), connection.execute_wrapper(limit):
            yield
    finally:
        limit.refuse_if_up()


class _Refusing(TimeLimit):
    """An execute wrapper that refuses every statement once the time is up."""

    def __init__(self, seconds: float, message: str) -> None:
        super().__init__(seconds)
        self._message = message

    def __call__(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        with self.lock:
            self.refuse_if_up()
            return execute(*arguments)

    def refuse_if_up(self) -> None:
        if self.is_up():
            raise TooLate(self._message)
