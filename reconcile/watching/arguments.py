"""A job's arguments, for people to read. No object is asked for its text, since that may run a query."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import islice
from pathlib import PurePath
from typing import Any
from uuid import UUID

from django.db.models import Model

from reconcile.core.redaction import MASK, SECRET_NAME, hide_logins, scrub
from reconcile.queues.jobs import Job

ROOM, LONGEST_TEXT, MOST_ITEMS, DEEPEST = 8000, 500, 50, 6
UNNAMED, CUT = "args", "…"
_SHORTEST_ECHO = 4
_HAVE_PLAIN_TEXT = (Decimal, UUID, date, time, timedelta, PurePath, float)


def by_name(job: Job) -> dict[str, Any]:
    """Positional arguments that the function does not name are listed under `UNNAMED`."""
    try:
        parameters = list(inspect.signature(job.function).parameters.values())[job.takes_first :]  # type: ignore[arg-type]
    except (TypeError, ValueError):
        parameters = []
    names = [
        part.name for part in parameters if part.kind in (part.POSITIONAL_ONLY, part.POSITIONAL_OR_KEYWORD)
    ]
    rest = job.args[len(names) :]
    return {**dict(zip(names, job.args, strict=False)), **({UNNAMED: rest} if rest else {}), **job.kwargs}


class Arguments:
    """`shown` is bounded JSON. `hidden` are the texts that a traceback must not repeat.

    What looks like a secret is never kept. What is `masked` is kept, so that erasure can find it.
    """

    def __init__(self, job: Job, masked: Iterable[str]) -> None:
        self.hidden: set[str] = set()
        self._masked = {path.rpartition(".")[2] for path in masked}
        self._room = ROOM
        self.named = by_name(job)
        # Where none is named, any positional argument may be a masked one, or be all of them as one text.
        texts = (value for value in job.args if type(value) is str)
        none_is_named = UNNAMED not in job.kwargs and len(self.named.get(UNNAMED, ())) == len(job.args)
        self._unnamed_are_secret = none_is_named and bool(self._masked or any(map(SECRET_NAME.search, texts)))
        self.shown = self._plain(self.named, 0)

    def text_at(self, path: str) -> str:
        """The argument at a dotted path, which may lead through dicts and loaded fields."""
        value: Any = self.named
        for name in path.split("."):
            if name == "pk" and isinstance(value, Model):
                value = value.pk
            else:
                value = (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).get(name)
        value = value.pk if isinstance(value, Model) else value
        return scrub(str(value)) if isinstance(value, str | int | UUID) else ""

    def _plain(self, value: Any, depth: int) -> Any:
        kind = type(value)  # Unlike isinstance, it does not evaluate a lazy object.
        self._room -= 8
        if value is None or kind is bool or (kind is int and abs(value) < 2**63):
            return value
        if kind is float and abs(value) < 1e15:
            return value
        if issubclass(kind, Enum):
            return f"{kind.__name__}.{value.name}"
        if issubclass(kind, (str, *_HAVE_PLAIN_TEXT)):
            return self._text(str(value))
        if issubclass(kind, Model):
            return {"model": value._meta.label, "pk": self._plain(value.pk, depth)}
        if issubclass(kind, bytes | bytearray):
            return f"<{len(value):,} bytes>"
        parts = _parts(value)
        if parts is None:
            return f"<{kind.__name__}>"
        if depth >= DEEPEST or self._room < 0:
            return CUT
        if isinstance(parts, dict):
            members = dict(
                self._member(name, item, depth) for name, item in islice(parts.items(), MOST_ITEMS)
            )
            return members | ({CUT: len(parts) - MOST_ITEMS} if len(parts) > MOST_ITEMS else {})
        items = [self._plain(item, depth + 1) for item in islice(parts, MOST_ITEMS)]
        return items + [CUT] * (len(parts) > MOST_ITEMS)

    def _member(self, key: Any, value: Any, depth: int) -> tuple[str, Any]:
        name = scrub(key[:100]) if type(key) is str else str(self._plain(key, DEEPEST))
        self._room -= len(name)
        is_secret = SECRET_NAME.search(name) or (self._unnamed_are_secret and not depth and name == UNNAMED)
        if is_secret or name in self._masked:
            self._hide(value, depth)
        return name, MASK if is_secret else self._plain(value, depth + 1)

    def _text(self, text: str) -> str:
        most = LONGEST_TEXT if self._room > 0 else 40
        self._room -= min(len(text), most)
        # Scrubbed before it is cut, so that no half of a credential is left.
        return hide_logins(scrub(text[: 2 * LONGEST_TEXT]))[:most] + CUT * (len(text) > most)

    def _hide(self, value: Any, depth: int) -> None:
        if type(value) is str and len(value) >= _SHORTEST_ECHO:
            self.hidden |= {value, repr(value)[1:-1]}
        elif type(value) is int and 10 ** (_SHORTEST_ECHO - 1) <= value < 10**100:
            self.hidden.add(str(value))
        elif depth < DEEPEST and len(self.hidden) < ROOM and (parts := _parts(value)):
            for item in islice(parts.values() if isinstance(parts, dict) else parts, MOST_ITEMS):
                self._hide(item, depth + 1)


def _parts(value: Any) -> Any:
    """The dict or collection that holds its members, or None if it is no container."""
    kind = type(value)
    if issubclass(kind, dict | list | tuple | set | frozenset):
        return value
    if dataclasses.is_dataclass(kind):
        return {part.name: getattr(value, part.name, None) for part in dataclasses.fields(kind)}
    return None
