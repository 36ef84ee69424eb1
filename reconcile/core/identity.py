"""Identities, input compared by meaning, and the references derived from them."""

import base64
import hashlib
import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from reconcile.errors import InvalidInput, LimitExceeded

MAX_TEXT = 200
_MOST_DIGITS = 4300  # Python by default neither writes nor reads a longer number.
_TOO_LONG_FOR_JSON = 10**_MOST_DIGITS
# A time zone can take a time in the first or last year past what a datetime holds.
_FIRST_YEAR, _LAST_YEAR = 2, 9998


def checked_text(value: Any, what: str, *, required: bool = False) -> str:
    """A key, tenant, subject or reference. Numbers and UUIDs are taken as their text."""
    if isinstance(value, bool | float | bytes | list | tuple | dict | set):
        raise InvalidInput(f"The {what} must be text, not {type(value).__name__}.")
    try:
        text = "" if value is None else str(value)
    except ValueError:  # Python refuses to write a number of thousands of digits.
        raise InvalidInput(
            f"The {what} is too long to write as text; the limit is {MAX_TEXT} characters."
        ) from None
    if required and not text.strip():
        raise InvalidInput(f"The {what} is empty. It must name this piece of work and no other.")
    if len(text) > MAX_TEXT:
        raise InvalidInput(f"The {what} has {len(text):,} characters; the limit is {MAX_TEXT}.")
    _check_storable(text, f"The {what}")
    return text


def checked_time(moment: Any, what: str) -> float:
    """A datetime in seconds, or 0 for None."""
    if moment is None:
        return 0
    if not isinstance(moment, datetime):
        raise InvalidInput(f"{what} must be a datetime, not {type(moment).__name__}.")
    if not _FIRST_YEAR <= moment.year <= _LAST_YEAR:
        raise InvalidInput(
            f"{what} is in the year {moment.year}, and must be from {_FIRST_YEAR} to {_LAST_YEAR}. "
            "Leave it out if there is no such time."
        )
    return moment.timestamp() or 1e-6  # The first instant of 1970 is a time too.


def _check_storable(text: str, what: str) -> None:
    if "\0" in text:
        raise InvalidInput(f"{what} holds a NUL character, which the database cannot store.")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidInput(
                f"{what} holds half of a surrogate pair, which is not valid Unicode."
            ) from None


def canonical(value: Any, max_bytes: int, max_depth: int, *, only_json: bool = False) -> str:
    """One spelling for each JSON value: keys sorted, and 1.0 the same as 1.

    A UUID, Decimal, date or datetime becomes text, unless `only_json` refuses it.
    """
    plain = _Walk(max_bytes, max_depth, only_json).plain(value, "input", 0)
    text = json.dumps(plain, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    if len(text.encode()) > max_bytes:
        raise _too_large(max_bytes)
    return text


def _too_large(max_bytes: int) -> LimitExceeded:
    message = f"The input is larger than {max_bytes:,} bytes (MAX_INPUT_BYTES). Pass an id instead."
    return LimitExceeded(message, "MAX_INPUT_BYTES")


def _as_text(item: UUID | Decimal | date, path: str) -> str:
    if isinstance(item, Decimal):
        if not item.is_finite() or abs(item.adjusted()) > _MOST_DIGITS:
            raise InvalidInput(f"{path} is a Decimal that is not finite, or has more than 4,300 digits.")
        return format(item, "f")
    if isinstance(item, datetime) and item.utcoffset() is not None:
        checked_time(item, path)
        item = item.astimezone(UTC)  # A database gives the same moment back in another zone.
    return item.isoformat() if isinstance(item, date) else str(item)


class _Walk:
    """Goes through one input, and stops as soon as it is too large or too deep."""

    def __init__(self, max_bytes: int, max_depth: int, only_json: bool) -> None:
        self.room = self.max_bytes = max_bytes
        self.max_depth, self.only_json = max_depth, only_json

    def plain(self, item: Any, path: str, depth: int) -> Any:
        self.room -= len(item) + 1 if isinstance(item, str) else 1
        if self.room < 0:
            raise _too_large(self.max_bytes)
        if isinstance(item, str):
            _check_storable(item, path)
            return item
        if isinstance(item, int) and abs(item) >= _TOO_LONG_FOR_JSON:
            raise InvalidInput(f"{path} is a number of more than 4,300 digits. Pass it as text.")
        if item is None or isinstance(item, int):
            return item
        if isinstance(item, float):
            if not math.isfinite(item):
                raise InvalidInput(f"{path} is {item}, which JSON cannot hold.")
            return int(item) if item.is_integer() else item
        if isinstance(item, UUID | Decimal | date) and not self.only_json:
            return self.plain(_as_text(item, path), path, depth)
        if not isinstance(item, dict | list | tuple):
            raise InvalidInput(f"{path} is a {type(item).__name__}, which is not JSON. Pass it as text.")
        if depth >= self.max_depth:
            message = f"The input is nested more than {self.max_depth} deep (MAX_INPUT_DEPTH)."
            raise LimitExceeded(message, "MAX_INPUT_DEPTH")
        if not isinstance(item, dict):
            return [self.plain(member, f"{path}[{index}]", depth + 1) for index, member in enumerate(item)]
        if not all(isinstance(key, str) for key in item):
            raise InvalidInput(f"{path} has a key that is not text, which JSON would change.")
        return {
            self.plain(key, f"A key of {path}", depth): self.plain(member, f"{path}[{key[:40]!r}]", depth + 1)
            for key, member in item.items()
        }


def field_of(value: Any, path: str) -> Any:
    """The input field at a dotted path, or None."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _hash(*parts: str) -> bytes:
    return hashlib.sha256("\0".join(parts).encode()).digest()  # No part can hold a NUL.


def identity_of(operation: str, tenant: str, key: str) -> str:
    return _hash(operation, tenant, key).hex()[:40]


def digest_of(canonical_input: str) -> str:
    return _hash(canonical_input).hex()[:40]


def reference_for(scope: str, identity: str, input_digest: str, stage: str, fresh_keys: int = 0) -> str:
    """The same work always gets the same reference, even after a restore, and other work never does."""
    digest = _hash(scope, identity, input_digest, stage, str(fresh_keys))
    return "rc" + base64.b32encode(digest[:20]).decode().lower()[:28]
