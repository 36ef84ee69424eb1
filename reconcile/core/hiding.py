"""Takes secrets and masked values out of text that others wrote: tracebacks, messages and error bodies."""

import html
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus

from reconcile.core import redaction
from reconcile.core.redaction import MASK, SECRET_NAME

if TYPE_CHECKING:
    from reconcile.core.calls import Work

SHORTEST_ECHO = 4  # Anything shorter would match ordinary words.

_NAME = rf"(?:password|passwd|signature|{SECRET_NAME.pattern})s?"
_LIKELY_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<kept>\b(?:Bearer|Basic) )(?=[a-z]*[\d_=+/-])[\w.~+/=-]{8,}",
        rf"""(?P<kept>{_NAME}\\?["']?\s?[:=]\s?b?\\?(?P<quote>["']))(?:\\.|(?!(?P=quote)).)+""",
        rf"(?P<kept>{_NAME}[=>])[^\s,;&'\"()\[\]<>]{{6,}}+(?![(\[])",
        rf"(?P<kept>{_NAME}: )(?=[a-z]*[\d_=+/-])[^\s,;&'\"()\[\]<>]{{6,}}",
        r"(?P<kept>\b)(?:[a-z]{2,8}[_-](?:live|test)[_-][a-z\d]{12,}|eyJ[\w-]{8,}\.[\w.-]{8,})",
    )
]
_WRITTEN_AS_IT_IS = re.compile(r"[\w.~-]*", re.ASCII)
# HTTP libraries put the whole address in their errors.
_QUERY = re.compile(r"(?<=[\w/])\?[^\s'\"?=]*=[^\s'\"]*")
_PATH = re.compile(r"(https?://[^\s/'\"]+|url: )/[^\s'\"]+")  # A webhook's path is its password.


def texts_in(value: Any) -> Iterator[str]:
    """The values of some JSON that are long enough to be recognised elsewhere."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)
    elif value is not None and not isinstance(value, bool) and len(str(value)) >= SHORTEST_ECHO:
        yield str(value)


def names_in(paths: Iterable[str]) -> set[str]:
    """Every ending of each dotted path, because a field's own name may hold a dot."""
    split = [path.split(".") for path in paths]
    return {".".join(path[start:]) for path in split for start in range(len(path))}


def texts_under(value: Any, names: Collection[str], *, or_secret: bool = False) -> Iterator[str]:
    """`texts_in` the fields that have these names, at any depth."""
    if isinstance(value, dict):
        for name, inner in value.items():
            is_named = name in names or (or_secret and SECRET_NAME.search(name))
            yield from texts_in(inner) if is_named else texts_under(inner, names, or_secret=or_secret)
    elif isinstance(value, list):
        for inner in value:
            yield from texts_under(inner, names, or_secret=or_secret)


def values_of(work: "Work") -> set[str]:
    parts = [work.input, work.results, work.references, work.provider_ref, work.key, work.tenant]
    return {work.reference, *texts_in(parts)}


def masked_in(work: "Work", masked: Iterable[str]) -> Iterator[str]:
    """The values of those fields, and of any that is named like a secret."""
    return texts_under([work.input, work.results], names_in(masked), or_secret=True)


def spellings(values: Iterable[str]) -> list[str]:
    """Each value as Python, JSON, an address and a page would write it, the longest first."""
    found = set()
    for value in values:
        found.add(value)
        if not _WRITTEN_AS_IT_IS.fullmatch(value):
            encoded, escaped = value.encode(errors="replace"), json.dumps(value)[1:-1]
            found |= {repr(value)[1:-1], repr(encoded)[2:-1], escaped, escaped.replace("/", "\\/")}
            found |= {json.dumps(value, ensure_ascii=False)[1:-1], html.escape(value)}
            found |= {quote(encoded), quote(encoded, safe=""), quote_plus(encoded)}
            found |= {line for line in value.splitlines() if len(line.strip()) >= SHORTEST_ECHO}
    return sorted(found - {""}, key=lambda text: (-len(text), text))


class Hider:
    """Hides the given values, every provider's credentials, and whatever looks like a secret."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._spellings = spellings([*values, *redaction.protected()])

    def known(self, text: str) -> str:
        """This comes before any cut, which could leave half of a value."""
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text

    def __call__(self, text: str, limit: int) -> str:
        return likely_secrets(self.known(text)[: 2 * limit])[:limit]


def likely_secrets(text: str) -> str:
    text = redaction.hide_logins(_QUERY.sub(f"?{MASK}", _PATH.sub(rf"\1/{MASK}", redaction.scrub(text))))
    for pattern in _LIKELY_SECRETS:
        text = pattern.sub(rf"\g<kept>{MASK}", text)
    return text
