"""Keeping an operation's `masked` input out of what people and services are shown."""

from collections.abc import Iterator
from typing import Any

from reconcile.models import OperationRecord
from reconcile.redaction import MASK

_SHORTEST_ECHO = 4  # Anything shorter would match ordinary words.


class Mask:
    """Hides an operation's masked fields by name, and their values wherever else they are echoed."""

    def __init__(self, record: OperationRecord) -> None:
        definition = record.definition
        self._values: list[str] = []
        self._fields = definition.masked if definition else frozenset()
        # A release that does not know the operation cannot know what it masks.
        self.input = self._by_name(record.input, "", self._values) if definition else MASK
        if definition is None:
            self._values += _texts(record.input)
        self._values.sort(key=len, reverse=True)

    def _by_name(self, value: Any, path: str, hidden: list[str]) -> Any:
        if isinstance(value, list):
            return [self._by_name(each, path, hidden) for each in value]
        if not isinstance(value, dict) or not self._fields:
            return value
        shown = {}
        for key, each in value.items():
            if key in self._fields or path + key in self._fields:
                hidden += _texts(each)
                shown[key] = MASK
            else:
                shown[key] = self._by_name(each, f"{path}{key}.", hidden)
        return shown

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def json(self, value: Any) -> Any:
        return self._by_value(self._by_name(value, "", []))

    def _by_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._by_value(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._by_value(each) for each in value]
        if isinstance(value, str):
            return self.text(value)
        return MASK if str(value) in self._values else value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif value is not None and not isinstance(value, bool) and len(str(value)) >= _SHORTEST_ECHO:
        yield str(value)
