"""Keeping an operation's `masked` input out of what people and services are shown."""

from collections.abc import Iterator
from typing import Any

from reconcile.core.redaction import MASK
from reconcile.models import OperationRecord

_SHORTEST_ECHO = 4  # Anything shorter would match ordinary words.


class Mask:
    """Hides an operation's masked fields by name at any depth, and their values wherever they are echoed."""

    hidden = MASK

    def __init__(self, record: OperationRecord) -> None:
        definition = record.declared
        # A release that does not know the operation cannot know what it masks.
        self.everything = definition is None
        paths = [path.split(".") for path in definition.masked] if definition else []
        # Every ending of a path, because a field's own name may hold a dot.
        self._names: set[str] = {".".join(path[start:]) for path in paths for start in range(len(path))}
        inputs = [record.input_after(count) for count in range(record.times_amended + 1)]
        copied = []
        if record.parent:  # A child's input is made from its parent's, perhaps under other names.
            above, own = Mask(record.parent), "\n".join(_texts(inputs))
            self._names |= above._names
            copied = [value for value in above._values if value in own]
        values = _texts(inputs) if self.everything else self._masked_texts(inputs)
        self._values: list[str] = sorted({*values, *copied}, key=lambda text: (-len(text), text))
        self._input = record.input

    @property
    def input(self) -> Any:
        return self.hidden if self.everything else self.json(self._input)

    def _masked_texts(self, value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            for name, inner in value.items():
                yield from _texts(inner) if name in self._names else self._masked_texts(inner)
        elif isinstance(value, list):
            for inner in value:
                yield from self._masked_texts(inner)

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, self.hidden)
        return text

    def json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                self.text(name): self.hidden if name in self._names else self.json(inner)
                for name, inner in value.items()
            }
        if isinstance(value, list):
            return [self.json(inner) for inner in value]
        if isinstance(value, str):
            return self.text(value)
        return self.hidden if str(value) in self._values else value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif value is not None and not isinstance(value, bool) and len(str(value)) >= _SHORTEST_ECHO:
        yield str(value)
