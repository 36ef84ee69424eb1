"""English sentences that remember how they were made, so that a page can show them in another language.

A worker may read the file long before anyone looks, so the reader cannot know the language.
"""

from collections.abc import Callable
from typing import Any


class Message(str):
    pattern: str
    values: dict[str, object]


def say(pattern: str, **values: object) -> Message:
    """The pattern must be a literal: that is how it gets into the catalogue. A value may be a message."""
    message = Message(pattern % values)
    message.pattern, message.values = pattern, values
    return message


def dump(text: object) -> Any:
    """As JSON, for `render`."""
    if not isinstance(text, Message):
        return str(text)
    return {"pattern": text.pattern, "values": {name: dump(each) for name, each in text.values.items()}}


def render(dumped: Any, translate: Callable[[str], str]) -> str:
    """Only patterns are translated. What came from the file stays as it is."""
    if isinstance(dumped, str):
        return dumped
    values = {name: render(each, translate) for name, each in dumped["values"].items()}
    return translate(dumped["pattern"]) % values
