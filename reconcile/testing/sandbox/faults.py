"""The faults that an account can be scripted with, and which request each one strikes."""

import json
import random
from typing import Any

# Each fault, with its options and their defaults.
FAULTS: dict[str, dict[str, Any]] = {
    "slow": {"seconds": 1.0},
    "slow_before": {"seconds": 1.0},
    "drop_reply": {},
    "drop_request": {},
    "fail": {"status": 500},
    "fail_after_commit": {"status": 500},
    "cached_error": {"status": 500, "commit": False},
    "reject": {"status": 422, "reason": "The request was refused."},
    "rate_limit": {"status": 429, "retry_after": "1"},
    "hang": {"commit": True},
    "trickle": {"part": "body", "interval": 0.1},
    "garbage": {"body": "<html>\x00 upstream \ufffd"},
    "huge": {"bytes": 64 * 1024 * 1024},
    "redirect": {"status": 307, "location": None},
}


def require_number(name: str, value: Any, least: float = 0, most: float = 1e12) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        raise ValueError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")


class Rule:
    def __init__(
        self,
        fault: str,
        times: int | None,
        on: str,
        match: str | None,
        every: int | None,
        rate: float | None,
        seed: int,
        **options: Any,
    ) -> None:
        if fault not in FAULTS:
            raise ValueError(f"There is no fault {fault!r}. Choose from {', '.join(FAULTS)}.")
        if unknown := options.keys() - FAULTS[fault].keys():
            known = ", ".join(FAULTS[fault]) or "none"
            raise ValueError(f"{fault} has no option {min(unknown)!r}. Its options: {known}.")
        if on not in ("send", "lookup", "any"):
            raise ValueError(f"on must be 'send', 'lookup' or 'any', not {on!r}.")
        if options.get("part", "body") not in ("headers", "body"):
            raise ValueError(f"part must be 'headers' or 'body', not {options['part']!r}.")
        if not isinstance(match, str | None):
            raise ValueError(f"match must be text, not {match!r}.")
        for name in ("retry_after", "location"):
            if {"\r", "\n"} & set(str(options.get(name))):
                raise ValueError(f"{name} must be one line.")
        given = {"times": times, "every": every, "rate": rate}
        numbers = {name: value for name, value in given.items() if value is not None} | options
        bounds = {"every": (1,), "rate": (0, 1), "status": (200, 599)}
        for name in numbers.keys() & {"times", "seconds", "interval", "bytes", *bounds}:
            require_number(name, numbers[name], *bounds.get(name, ()))
        self.fault, self.times, self.on, self.match = fault, times, on, match
        self.every, self.rate, self.random = every, rate, random.Random(seed)
        self.options = FAULTS[fault] | options
        self.seen = 0

    def strikes(self, on: str, ref: str | None, body: bytes) -> bool:
        if self.times == 0 or self.on not in (on, "any") or not self._matches(ref, body):
            return False
        self.seen += 1
        if self.every and self.seen % self.every:
            return False
        if self.rate is not None and self.random.random() >= self.rate:
            return False
        if self.times is not None:
            self.times -= 1
        return True

    def _matches(self, ref: str | None, body: bytes) -> bool:
        if self.match is None or self.match in (ref or ""):
            return True
        # Clients differ in whether they escape non-ASCII text.
        return self.match.encode() in body or json.dumps(self.match)[1:-1].encode() in body
