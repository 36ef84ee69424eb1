"""Hides an operation's masked fields: by name at any depth, and by value where a provider echoes them."""

import json
from collections.abc import Iterator
from typing import Any

from reconcile.identity import field_of
from reconcile.models import OperationRecord

HIDDEN = "••••••"
_SHORTEST_ECHO = 4  # Anything shorter would match ordinary words and numbers.


class Mask:
    def __init__(self, record: OperationRecord) -> None:
        definition, given = record.definition, record.input
        self.record = record
        # Without the declaration we cannot know which fields are masked, so all are.
        self.everything = definition is None
        self.names = {name.rpartition(".")[2] for name in definition.masked} if definition else set()
        by_path = [field_of(given, path) for path in definition.masked] if definition else given
        values = [*_leaves(by_path), *self._masked_values(given)]
        self.values = sorted({each for each in values if len(each) >= _SHORTEST_ECHO}, key=len, reverse=True)

    def _masked_values(self, value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            for name, each in value.items():
                yield from _leaves(each) if name in self.names else self._masked_values(each)
        elif isinstance(value, list):
            for each in value:
                yield from self._masked_values(each)

    def text(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, HIDDEN)
        return text

    def data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                self.text(name): HIDDEN if name in self.names else self.data(each)
                for name, each in value.items()
            }
        if isinstance(value, list):
            return [self.data(each) for each in value]
        if isinstance(value, str):
            return self.text(value)
        return HIDDEN if str(value) in self.values else value

    def fields(self, value: Any) -> list[tuple[str, str]]:
        """The names and printable values of a JSON object."""
        masked = self.data(value if isinstance(value, dict) else {"": value})
        return [(name, printable(each)) for name, each in masked.items()]

    def input(self) -> list[tuple[str, str]]:
        return [(name, HIDDEN if self.everything else each) for name, each in self.fields(self.record.input)]


def printable(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
