"""Finds what may be a reference or an id inside longer text, as in a bank's remittance information."""

import re

from reconcile.tabular import Row

# As `core.identity.reference_for` makes them. Banks change their case, and break lines within them.
_OURS = re.compile("(?=(rc[a-z2-7]{28}))")
_WORD = re.compile(r"[^\W_]+(?:[-_./][^\W_]+)*")
SHORTEST = 5
MOST = 40


def our_references(row: Row) -> list[str]:
    """Those of our own form, which no text has by chance."""
    return _OURS.findall("".join(_text_of(row).lower().split()))[:MOST]


def other_names(row: Row) -> list[str]:
    """Words that may be an adopted reference or a provider's id. A number may be one by chance."""
    words = _WORD.findall(_text_of(row))
    pieces = [piece for word in words for piece in (word, *word.split("/"))]
    names = [piece for piece in pieces if len(piece) >= SHORTEST and any(map(str.isdigit, piece))]
    return list(dict.fromkeys(form for name in names[:MOST] for form in (name, name.lower())))


def _text_of(row: Row) -> str:
    return f"{row.reference} | {row.second_reference} | {row.text}"
