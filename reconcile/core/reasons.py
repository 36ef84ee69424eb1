"""Reasons: sentences that are stored in English, and worded in each reader's language when they are shown.

Write one where it arises, as `_("The provider answered %(status)s.", status=500)`. Its pattern is its code,
and is looked up in the catalogue, so a page can word the reasons of an adapter that it has not imported.
"""

from collections.abc import Callable
from typing import Any, Self

from reconcile.core.redaction import scrub


class Reason(str):
    """The English text. A value may be another reason, and one that is named `reason` is taken to be."""

    code: str
    values: dict[str, str]

    def __new__(cls, code: str, /, **values: object) -> Self:
        texts = {name: str(value) for name, value in values.items()}
        reason = super().__new__(cls, code % texts if texts else code)
        reason.code, reason.values = code, texts
        return reason

    def __str__(self) -> str:
        return self  # So that `str(error)` keeps the code of an exception's message.


_ = Reason  # `makemessages` collects the sentences that are given to this name.


def not_sent(why: object) -> Reason:
    return _("Not sent: %(reason)s", reason=why)


def ran_past(deadline: float) -> Reason:
    return _("It ran past its deadline of %(seconds)s s, and was undone.", seconds=f"{deadline:g}")


def redacted(text: str, hide: Callable[[str], str]) -> str:
    """`hide(text)`. It is still a reason, unless something was hidden that is not wholly within one value."""
    whole = hide(text)
    if not isinstance(text, Reason):
        return whole
    reason = Reason(text.code, **{name: redacted(value, hide) for name, value in text.values.items()})
    return reason if reason == whole else whole


def dump(text: str, hide: Callable[[str], str] = scrub, limit: int = 500) -> tuple[str, Any]:
    """The text to store, and the JSON to store beside it: its code, and where in the text each value is.

    Values are content, so they are not copied. Whatever cuts or erases the text does the same to them.
    """
    text = redacted(text, hide)
    return text[:limit], _outline(text)


def _outline(text: str) -> dict[str, Any] | None:
    if not isinstance(text, Reason):
        return None
    places = {name: [text.find(value), len(value), _outline(value)] for name, value in text.values.items()}
    return {"code": text.code, "values": places}


def load(text: str, outline: Any) -> str:
    """The reason again, or the bare text if it has since been replaced by a release that has no codes."""
    if not outline:
        return text
    values = {
        name: load(text[start : start + length], inner)
        for name, (start, length, inner) in outline["values"].items()
    }
    reason = Reason(outline["code"], **values)
    return reason if reason == text else text
