"""What every `why_not...` function returns. A page shows it beside a button, and an action raises it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Refusal:
    code: str
    sentence: str  # In the language of whoever asked.
    forbidden: bool = False  # It is because of who is asking, and not because of how things stand.

    def __bool__(self) -> bool:
        return bool(self.code)

    def __str__(self) -> str:
        return self.sentence


ALLOWED = Refusal("", "")  # It is false, and a template shows it as nothing.
