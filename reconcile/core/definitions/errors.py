"""`Provider(errors=...)`: what the exceptions of an SDK mean."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reconcile.core.reasons import _
from reconcile.errors import DefinitionError
from reconcile.outcomes import KeyRefused, Outcome, Rejected, Retry, Unknown

Meaning = Rejected | Retry | Unknown
_KINDS = (Rejected, Retry, KeyRefused, Unknown)
# A bug raises these too, and so does a connection that breaks after the request has left.
_TOO_WIDE = (Exception, OSError, ConnectionError, TimeoutError)


def checked_errors(errors: Any, of: str) -> dict[type, Meaning]:
    if not isinstance(errors, Mapping | None):
        raise DefinitionError(f"{of}errors is a dict such as {{stripe.CardError: Rejected}}, not {errors!r}.")
    checked: dict[type, Meaning] = {}
    for kinds, given in (errors or {}).items():
        meaning = given(reason="") if given in _KINDS else given
        for kind in kinds if isinstance(kinds, tuple) else [kinds]:
            if not (isinstance(kind, type) and issubclass(kind, Exception)):
                raise DefinitionError(f"{of}each key of errors is a class of exception, not {kind!r}.")
            if type(meaning) not in _KINDS:
                raise DefinitionError(
                    f"{of}errors gives {given!r} for {kind.__name__}. "
                    "Give Rejected, Retry, KeyRefused or Unknown, or write a classify method."
                )
            if kind in _TOO_WIDE and not isinstance(meaning, Unknown):
                raise DefinitionError(
                    f"{of}{kind.__name__} can follow an effect, so errors cannot call it {meaning.kind}. "
                    "Name the SDK's own exceptions."
                )
            checked[kind] = meaning
    return checked


def meaning_in(errors: Mapping[type, Meaning], error: Exception) -> Outcome | None:
    """The nearest class decides, whatever the order of the declaration."""
    meaning = next((errors[kind] for kind in type(error).__mro__ if kind in errors), None)
    if meaning is None or meaning.reason:
        return meaning
    return replace(meaning, reason=_("The provider's client raised %(error)s.", error=type(error).__name__))
