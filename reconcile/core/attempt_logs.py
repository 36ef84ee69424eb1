"""What an attempt leaves for whoever must debug it: its error, its traceback and its requests.

It is kept in the `details` of the attempt's evidence, so it is masked and erased with them.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from reconcile.core.redaction import MASK, hide_logins, scrub

KEY = "attempt_log"
MAX_REQUESTS, MAX_MESSAGE, MAX_TRACEBACK = 30, 1000, 8000

_HEADING = "Traceback (most recent call last):\n"
_ERROR = re.compile(r"^(?:  \| )?([A-Za-z_][\w.<>]*)(?::\s|:?$)", re.MULTILINE)
# HTTP libraries put the whole address in their errors.
_QUERY = re.compile(r"(?<=[\w/])\?[^\s'\"?=]*=[^\s'\"]*")
_PATH = re.compile(r"(https?://[^\s/'\"]+|url: )/[^\s'\"]+")  # A webhook's path is its password.


@dataclass
class RequestLog:
    method: str
    host: str
    status: int | None = None
    request_id: str = ""
    took_ms: int | None = None  # None until it has ended.
    sent: bool = True  # False where it provably never left.
    may_have_effect: bool = False

    @property
    def is_unanswered_write(self) -> bool:
        return self.may_have_effect and self.status is None


@dataclass
class AttemptLog:
    error: str = ""  # The exception's class.
    message: str = ""
    traceback: str = ""
    requests: list[RequestLog] = field(default_factory=list)  # The latest.
    earlier_requests: int = 0
    earlier_effects: bool = False  # One of those may have had an effect.
    saw_requests: bool = True  # False where nothing was watching, so an empty list says nothing.

    @property
    def may_have_effect(self) -> bool:
        return self.earlier_effects or any(request.may_have_effect for request in self.requests)

    def add(self, request: RequestLog) -> None:
        self.requests.append(request)
        if len(self.requests) > MAX_REQUESTS:
            self.earlier_effects |= self.requests.pop(0).may_have_effect
            self.earlier_requests += 1

    def with_traceback(self, text: str, hidden: Iterable[str] = ()) -> Self:
        """`text` is as Python prints it. The `hidden` values are taken out before anything is cut."""
        for value in sorted(hidden, key=len, reverse=True):
            text = text.replace(value, MASK)
        text = hide_logins(_QUERY.sub(f"?{MASK}", _PATH.sub(rf"\1/{MASK}", scrub(text)))).strip()
        error, message = last_error(text)
        if len(text) > MAX_TRACEBACK:
            text = text.removesuffix(message) + message[:MAX_MESSAGE]
        if len(text) > MAX_TRACEBACK:
            text = f"{text[: MAX_TRACEBACK // 4]}\n…\n{text[-MAX_TRACEBACK * 3 // 4 :]}"
        return replace(self, error=error[:200], message=message[:MAX_MESSAGE], traceback=text)

    def dump(self) -> dict[str, Any]:
        return {**vars(self), "requests": [dict(vars(request)) for request in self.requests]}

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        requests = [RequestLog(**_known(RequestLog, request)) for request in stored.get("requests", ())]
        return cls(**{**_known(cls, stored), "requests": requests})


def last_error(traceback: str) -> tuple[str, str]:
    """The class and the message of the exception that a printed traceback ends in."""
    is_group = traceback.lstrip().startswith("+ Exception Group")
    last = traceback.partition(_HEADING)[2] if is_group else traceback.rpartition(_HEADING)[2]
    found = _ERROR.search(last)
    return (found[1], last[found.end() :].strip()) if found else ("", last.strip())


def _known(shape: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """A later release may have stored more."""
    return {part.name: stored[part.name] for part in fields(shape) if part.name in stored}
