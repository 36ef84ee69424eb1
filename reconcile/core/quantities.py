"""Durations and rates, as people write them in declarations and settings."""

import math
import re
import sys
from dataclasses import dataclass
from datetime import timedelta

from reconcile.errors import DefinitionError

Duration = float | timedelta

FOR_EVER = 1000 * 365 * 86400.0  # Longer durations are cut to this, so that adding one still gives a date.

_RATE = re.compile(
    r"\s*(\d{1,18})\s*/\s*(\d{0,9})\s*(s|sec|second|m|min|minute|h|hour|d|day)s?\s*", re.IGNORECASE
)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def is_too_large(value: object) -> bool:
    """Python can neither make a float of such a number nor, soon after, print it."""
    return isinstance(value, int) and abs(value) > sys.float_info.max


def _refuse_too_large(value: object, what: str) -> None:
    if is_too_large(value):
        raise DefinitionError(f"{what} is a number of over 300 digits, which is too large.")


def seconds(value: Duration, what: str, *, positive: bool = False) -> float:
    _refuse_too_large(value, what)
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
        raise DefinitionError(f"{what} must be seconds or a timedelta, not {value!r}.")
    if number < 0 or (positive and number == 0):
        raise DefinitionError(f"{what} must be {'more than' if positive else 'at least'} 0, not {value!r}.")
    return min(float(number), FOR_EVER)


def optional_seconds(value: Duration | None, what: str, *, positive: bool = False) -> float | None:
    return None if value is None else seconds(value, what, positive=positive)


def count(value: int, what: str) -> int:
    _refuse_too_large(value, what)
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise DefinitionError(f"{what} must be a whole number of at least 1, not {value!r}.")
    return value


@dataclass(frozen=True)
class Rate:
    count: int
    period: float

    @classmethod
    def parse(cls, text: str, what: str) -> "Rate":
        _refuse_too_large(text, what)
        match = _RATE.fullmatch(text) if isinstance(text, str) else None
        if not match or not int(match[1]) or not int(match[2] or 1):
            raise DefinitionError(f'{what} must look like "50/s", "600/m" or "100/10s", not {text!r}.')
        return cls(int(match[1]), int(match[2] or 1) * _UNITS[match[3][0].lower()])
