"""Keeps credentials and content out of what is stored and logged."""

import os
import traceback
from typing import Any

MASK = "[hidden]"
_SHORTEST_SECRET = 6  # Anything shorter would match ordinary words.
_secrets: list[str] = []


def protect(*values: object) -> None:
    """Remember credentials, so that `scrub` removes them wherever a provider echoes them."""
    for value in values:
        text = value.decode("latin-1") if isinstance(value, bytes) else str(value or "")
        for secret in {text, text.rpartition(" ")[2]}:  # "Bearer x" also protects "x".
            if len(secret) >= _SHORTEST_SECRET and secret not in _secrets:
                _secrets.append(secret)
    _secrets.sort(key=len, reverse=True)


def scrub(text: str) -> str:
    """The text without credentials, and without what a database cannot hold."""
    for secret in _secrets:
        text = text.replace(secret, MASK)
    if not text.isascii():
        text = text.encode("utf-8", "replace").decode()
    return text.replace("\0", "\ufffd")


def scrub_json(value: Any, depth: int = 12) -> Any:
    """The value as storable JSON. It never fails, because an outcome must not be lost over its details."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if value - value == 0 else str(value)
    if depth == 0:
        return "[too deep]"
    if isinstance(value, dict):
        return {scrub(str(key)): scrub_json(each, depth - 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [scrub_json(each, depth - 1) for each in value]
    return scrub(str(value))


def describe_error(error: BaseException) -> str:
    """The kind of an exception and where it arose. Its text may hold content, so is left out."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [
        frame for frame in frames if "-packages" not in frame[0] and f"{os.sep}lib{os.sep}" not in frame[0]
    ]
    if not frames:
        return type(error).__name__
    path, line = (own or frames)[-1]
    return f"{type(error).__name__} at {os.sep.join(path.split(os.sep)[-2:])}:{line}"
