"""What adapters share in reading a provider's replies and deliveries."""

import hmac
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import httpx

from reconcile.core import redaction
from reconcile.core.reasons import _
from reconcile.errors import DefinitionError, ReconcileError

MOST_LIKELY = 10
_CODE = re.compile(r"[A-Za-z0-9_.-]{1,60}")


class UnreadableReply(ReconcileError):
    """The reply is not in the form that the provider documents, so it proves nothing."""


def code(value: Any) -> str:
    """A provider's code or status, fit for a reason. Free text may hold content, so is left out."""
    return str(value) if isinstance(value, str | int) and _CODE.fullmatch(str(value)) else "unrecognised"


def codes_in(value: Any) -> Iterator[str]:
    """Every text in a JSON value that has the form of a code, not of a sentence."""
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from codes_in(member)
    elif isinstance(value, str) and _CODE.fullmatch(value):
        yield value


def error_body(error: Exception) -> dict[str, Any]:
    """The JSON object in the reply that raised this, or {}."""
    try:
        body = error.response.json() if isinstance(error, httpx.HTTPStatusError) else None
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def listed(value: Any, what: str) -> list[Any]:
    """A missing list must not pass for an empty one: that would prove absence."""
    if not isinstance(value, list):
        raise UnreadableReply(_("The reply has no list at %(path)s.", path=repr(what)))
    return value


def likely(provider_ref: str, status: str, at: float, why: str) -> dict[str, str]:
    """One of `Unknown.details["likely"]`, which a person is shown and the engine never acts on."""
    when = datetime.fromtimestamp(at, UTC).isoformat()
    return {"provider_ref": provider_ref, "status": code(status), "at": when, "why": why}


def secrets_from(given: str | Iterable[str]) -> list[str]:
    """One secret, or several while one replaces another. An empty one would let anybody sign."""
    secrets = [secret for secret in ([given] if isinstance(given, str) else given) if secret]
    refuse_key_pairs(secrets)
    redaction.protect(*secrets)
    return secrets


def refuse_key_pairs(secrets: Iterable[str]) -> None:
    """Taken as an HMAC secret, a public key would let everybody who has it sign."""
    if any(str(secret).strip().startswith(("whpk_", "whsk_")) for secret in secrets):
        raise DefinitionError('A "whpk_" or "whsk_" key is not a shared secret. Give the "whsec_" one.')


def any_equal(expected: Iterable[str], offered: Iterable[str]) -> bool:
    """In constant time, whatever characters the sender chose."""
    theirs = [signature.encode("utf-8", "replace") for signature in offered]
    return any(hmac.compare_digest(ours.encode(), signature) for ours in expected for signature in theirs)
