"""Keeps credentials and content out of what is stored and logged."""

import hashlib
import os
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import Any

MASK = "[hidden]"
_SHORTEST_SECRET = 6  # Anything shorter would match ordinary words.
_SEALED = re.compile(rf"{re.escape(MASK)}#[0-9a-f]{{8}}")
_LOGIN = re.compile(r"(?<=://)[^\s/'\"]+@")
_secrets: list[str] = []
_scoped: ContextVar[list[str] | None] = ContextVar("reconcile_secrets", default=None)
_SEALED_FOR_GOOD = f"{MASK}#00000000"

SECRET_NAME = re.compile(
    r"passw|passphrase|secret|token|(api|access|private)[-_]?key|authorization|credential|cookie",
    re.IGNORECASE,
)


def protect(*values: object) -> None:
    """Remember credentials, so that `scrub` removes them wherever a provider echoes them."""
    kept = _secrets if (of_the_block := _scoped.get()) is None else of_the_block
    for value in values:
        text = value.decode("latin-1") if isinstance(value, bytes) else str(value or "")
        for secret in {text, text.rpartition(" ")[2]}:  # "Bearer x" also protects "x".
            if len(secret) >= _SHORTEST_SECRET and secret not in kept:
                kept.append(secret)
    kept.sort(key=len, reverse=True)


@contextmanager
def scoped(secrets: list[str]) -> Iterator[list[str]]:
    """Within the block these are removed as well, and `protect` adds to them alone.

    An account's secrets are kept so. Thousands then cost no time or memory, and a tenant's choice of
    password cannot alter what is stored about another tenant.
    """
    token = _scoped.set(secrets)
    try:
        yield secrets
    finally:
        _scoped.reset(token)


def protected() -> list[str]:
    return list(_secrets)


def scrub(text: str) -> str:
    """The text without credentials, and without what a database cannot hold."""
    for secret in (*(_scoped.get() or ()), *_secrets):
        text = text.replace(secret, MASK)
    return _storable(text)


def hide_logins(text: str) -> str:
    """The text without the user and password of any address in it."""
    return _LOGIN.sub(f"{MASK}@", text)


def seal(text: str) -> str:
    """Like `scrub`, for what later steps use. It says which credential was there, so `unseal` can undo it."""
    for secret in _secrets:
        if secret in text:
            text = text.replace(secret, _seal_of(secret))
    for secret in _scoped.get() or ():
        text = text.replace(secret, _SEALED_FOR_GOOD)
    return _storable(text)


def unseal(text: str) -> str | None:
    """None if it held a credential that has since been replaced."""
    if MASK not in text:
        return text
    for secret in _secrets:
        text = text.replace(_seal_of(secret), secret)
    return None if _SEALED.search(text) else text


def unseal_json(value: Any) -> Any:
    """A copy. What cannot be put back is left out, so that a step which needs it fails."""
    if isinstance(value, dict):
        pairs = [(unseal(key), unseal_json(part), part) for key, part in value.items()]
        return {
            key: whole
            for key, whole, part in pairs
            if key is not None and (whole is not None or part is None)
        }
    if isinstance(value, list):
        return [unseal_json(part) for part in value]
    return unseal(value) if isinstance(value, str) else value


@cache
def _seal_of(secret: str) -> str:
    """The hash is slow and short, so that it does not give a password away."""
    return f"{MASK}#{hashlib.pbkdf2_hmac('sha256', secret.encode(), b'reconcile', 100_000).hex()[:8]}"


def _storable(text: str) -> str:
    if not text.isascii():
        text = text.encode("utf-8", "replace").decode()
    return text.replace("\0", "\ufffd")


def scrub_json(value: Any, depth: int = 12, *, hide: Callable[[str], str] = scrub) -> Any:
    """The value as storable JSON. It never fails, because an outcome must not be lost over its details."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if value - value == 0 else str(value)
    if depth == 0:
        return "[too deep]"
    if isinstance(value, dict):
        return {hide(str(key)): scrub_json(member, depth - 1, hide=hide) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [scrub_json(member, depth - 1, hide=hide) for member in value]
    return hide(str(value))


def is_in_library(path: str) -> bool:
    return "-packages" in path or f"{os.sep}lib{os.sep}" in path


def arose_in_library(error: BaseException) -> bool:
    paths = [frame.f_code.co_filename for frame, _line in traceback.walk_tb(error.__traceback__)]
    return bool(paths) and is_in_library(paths[-1])


def describe_error(error: BaseException) -> str:
    """The kind of an exception and where it arose. Its text may hold content, so is left out."""
    place = place_of(traceback.walk_tb(error.__traceback__))
    return f"{type(error).__name__} at {place}" if place else type(error).__name__


def place_of(stack: Iterable[tuple[FrameType, int]]) -> str:
    """The innermost line that is not a library's, given the frames from the outermost."""
    frames = [(frame.f_code.co_filename, line) for frame, line in stack]
    own = [frame for frame in frames if not is_in_library(frame[0])]
    if not frames:
        return ""
    path, line = (own or frames)[-1]
    return f"{os.sep.join(path.split(os.sep)[-2:])}:{line}"
