"""Telling what the host's own code did from what its provider did. Pure."""

from collections.abc import Iterator, Sequence

from reconcile.core.reasons import _, not_sent
from reconcile.core.redaction import arose_in_library
from reconcile.errors import (
    Cancelled,
    DefinitionError,
    InsideTransaction,
    LimitExceeded,
    NoSuchStage,
    SubjectInDoubt,
    Unfinished,
)
from reconcile.outcomes import Outcome, Rejected, Retry, Unknown, Unsendable
from reconcile.providers.http.exchanges import Exchange
from reconcile.providers.other_errors import is_of_network, status_of

_MISUSE = (DefinitionError, InsideTransaction, NoSuchStage)
_LIMITS = (Cancelled, LimitExceeded, SubjectInDoubt, Unfinished)
_MOST_CAUSES = 100


def _is_of_a_request(error: BaseException) -> bool:
    return is_of_network(error) or bool(status_of(error))


def is_bug(error: BaseException, *, has_meaning: bool = False) -> bool:
    """False for what calls are expected to meet: timeouts, broken connections, error statuses and limits."""
    if isinstance(error, _MISUSE):
        return True
    if has_meaning or isinstance(error, _LIMITS) or not isinstance(error, Exception):
        return False
    if isinstance(error, ExceptionGroup):
        return any(map(is_bug, error.exceptions))
    cause: BaseException | None = error
    for _link in range(_MOST_CAUSES):
        if cause is None:
            break
        if _is_of_a_request(cause):
            return False
        # An SDK wraps what it catches. A KeyError in an `except` block is a bug, whatever was caught.
        cause = cause.__cause__ or (None if type(cause).__module__ == "builtins" else cause.__context__)
    return True


def _failed_requests(error: BaseException, exchanges: Sequence[Exchange]) -> Iterator[Exchange | None]:
    """Each failed request behind the exception. None stands for one that is not on record."""
    ours, waiting, met = {id(made.error): made for made in exchanges}, [error], set()
    while waiting:
        if id(cause := waiting.pop()) in met:
            continue
        met.add(id(cause))
        if id(cause) in ours or _is_of_a_request(cause):
            yield ours.get(id(cause))
        else:
            waiting += [inner for inner in (cause.__cause__, cause.__context__) if inner is not None]
            waiting += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()


def no_write_left(exchanges: Sequence[Exchange]) -> bool:
    """Ask once the attempt's record has ended, so that no thread can still add to it."""
    return not any(made.is_write and (made.left or made.outlived) for made in exchanges)


def before_any_write(
    said: Outcome, error: BaseException, is_a_bug: bool, exchanges: Sequence[Exchange]
) -> Retry | None:
    """Under `effects_through_call`: what an exception means if it provably came before any write.

    It speaks of this attempt alone. Any sign of a request that is not on record leaves the doubt as it is.
    """
    if not isinstance(said, Unknown) or not isinstance(error, Exception) or not no_write_left(exchanges):
        return None
    failed = list(_failed_requests(error, exchanges))
    if any(made is None or made.classified for made in failed) or not (is_a_bug or failed):
        return None
    if not is_a_bug:  # A read failed.
        return Retry(said.after, not_sent(said.reason))
    return Retry(
        reason=_("An error in your code, nothing sent by this attempt: %(reason)s", reason=said.reason)
    )


def is_own_refusal(said: Outcome, raised: BaseException | None, exchanges: Sequence[Exchange]) -> bool:
    """The stage refused the work, and nothing shows that the provider had any say in that."""
    if not isinstance(said, Rejected) or not no_write_left(exchanges):
        return False
    if isinstance(said, Unsendable):
        return True
    if said.provider_ref or said.request_id or any(made.status and made.went_wrong for made in exchanges):
        return False
    return raised is None or not (status_of(raised) or arose_in_library(raised))
