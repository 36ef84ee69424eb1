"""What an attempt leaves for whoever must debug it: its error, its traceback and its requests.

It is kept in the `details` of the step's evidence, so it costs no statement and is erased with them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from reconcile.core.hiding import Hider, likely_secrets

KEY = "attempt_log"
MAX_REQUESTS, MAX_MESSAGE, MAX_TRACEBACK = 30, 1000, 8000
MAX_ADDRESS, MAX_BODY, MAX_BODIES = 200, 1000, 5

_MOST_LINES = 300
HEADING = "Traceback (most recent call last):\n"
_ERROR = re.compile(r"^(?:  \| )?([A-Za-z_][\w.<>]*)(?::\s|:?$)", re.MULTILINE)


@dataclass
class RequestLog:
    method: str  # Blank where only an SDK's permit was seen.
    host: str
    status: int | None = None
    request_id: str = ""
    took_ms: int | None = None  # None until it has ended.
    sent: bool = True  # False where it provably never left.
    may_have_effect: bool = False
    path: str = ""  # With the query.
    body: str = ""  # The start of an error's body, if that is text.
    body_bytes: int = 0  # The size of all of it.

    @property
    def is_unanswered_write(self) -> bool:
        return self.may_have_effect and self.status is None


@dataclass
class AttemptLog:
    error: str = ""  # The exception's class.
    is_bug: bool = False  # It was no timeout, error status or the like.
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
        if request.body:
            for earlier in [each for each in self.requests if each.body][:-MAX_BODIES]:
                earlier.body, earlier.body_bytes = "", 0

    def with_traceback(self, text: str, hide: Hider | None = None) -> Self:
        """`text` is as Python prints it."""
        lines = (hide or Hider()).known(text).strip("\n").split("\n")
        if len(lines) > 2 * _MOST_LINES:
            last = max((n for n, line in enumerate(lines) if line == HEADING.strip()), default=0)
            last = max(last, _MOST_LINES)  # A long message must not push out the frames that it follows.
            lines = [*lines[:_MOST_LINES], *lines[last : last + _MOST_LINES]]
        text = "\n".join(likely_secrets(line[: 2 * MAX_MESSAGE])[:MAX_MESSAGE] for line in lines).rstrip()
        error, message = last_error(text)
        if len(text) > MAX_TRACEBACK:
            text = text.removesuffix(message) + message[:MAX_MESSAGE]
        if len(text) > MAX_TRACEBACK:
            text = f"{text[: MAX_TRACEBACK // 4]}\n…\n{text[-MAX_TRACEBACK * 3 // 4 :]}"
        return replace(self, error=error[:200], message=message[:MAX_MESSAGE], traceback=text)

    def with_error(self, name: str, message: str, hide: Hider) -> Self:
        return replace(self, error=hide(name, 200), message=hide(message, MAX_MESSAGE))

    def masked(self, mask: Callable[[str], str], *, whole: bool) -> Self:
        """As it is shown. Only the `whole` log has text that the stage or its provider wrote."""
        text = mask if whole else lambda _text: ""
        requests = [
            replace(each, host=mask(each.host), request_id=mask(each.request_id), path=text(each.path))
            for each in self.requests
        ]
        for request in requests:
            request.body = text(request.body)
        return replace(self, message=text(self.message), traceback=text(self.traceback), requests=requests)

    def dump(self) -> dict[str, Any]:
        """Defaults are left out, since most logs are of a send that went well."""
        return {**_given(self, _BLANK), "requests": [_given(each, _BLANK_REQUEST) for each in self.requests]}

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        requests = [RequestLog(**_known(RequestLog, request)) for request in stored.get("requests", ())]
        return cls(**{**_known(cls, stored), "requests": requests})


_BLANK, _BLANK_REQUEST = vars(AttemptLog()), {**vars(RequestLog("", "")), "method": None, "host": None}


def _given(part: object, blank: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in vars(part).items() if value != blank[name]}


def stored_in(details: dict[str, Any]) -> AttemptLog | None:
    """The log in an evidence's details. An earlier release let a stage put anything under that key."""
    try:
        return AttemptLog.load(details[KEY]) if KEY in details else None
    except (AttributeError, TypeError):
        return None


def without_log(details: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in details.items() if name != KEY}


def last_error(traceback: str) -> tuple[str, str]:
    """The class and the message of the exception that a printed traceback ends in."""
    is_group = traceback.lstrip().startswith("+ Exception Group")
    last = traceback.partition(HEADING)[2] if is_group else traceback.rpartition(HEADING)[2]
    found = _ERROR.search(last)
    return (found[1], last[found.end() :].strip()) if found else ("", last.strip())


def _known(shape: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """A later release may have stored more."""
    return {part.name: stored[part.name] for part in fields(shape) if part.name in stored}
