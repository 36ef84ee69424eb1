"""Keeping an operation's `masked` input out of what people and services are shown."""

from typing import Any

from reconcile.core import attempt_logs, hiding
from reconcile.core.redaction import MASK
from reconcile.models import OperationRecord


class Mask:
    """Hides an operation's masked fields by name at any depth, and their values wherever they are echoed."""

    hidden = MASK

    def __init__(self, record: OperationRecord) -> None:
        definition = record.declared
        # A release that does not know the operation cannot know what it masks.
        self.everything = definition is None
        self._names: set[str] = hiding.names_in(definition.masked if definition else ())
        inputs = [record.input_after(count) for count in range(record.times_amended + 1)]
        copied = []
        if record.parent:  # A child's input is made from its parent's, perhaps under other names.
            above, own = Mask(record.parent), "\n".join(hiding.texts_in(inputs))
            self._names |= above._names
            copied = [value for value in above._values if value in own]
        values = hiding.texts_in(inputs) if self.everything else hiding.texts_under(inputs, self._names)
        self._values: list[str] = sorted({*values, *copied}, key=lambda text: (-len(text), text))
        self._input = record.input

    @property
    def input(self) -> Any:
        return self.hidden if self.everything else self.json(self._input)

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, self.hidden)
        return text

    def log(self, details: dict[str, Any], *, whole: bool) -> attempt_logs.AttemptLog | None:
        """The log among an evidence's details. It is `whole` for those who may see logs."""
        if (log := attempt_logs.stored_in(details)) is None:
            return None
        spellings = hiding.spellings(self._values)

        def hide(text: str) -> str:
            for spelling in spellings:
                text = text.replace(spelling, self.hidden)
            return text.replace(MASK, self.hidden)

        return log.masked(hide, whole=whole)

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
