"""The terms that stand for a value in the index, and those to ask the index for.

A value has a term from the start of each word to its end, so a B-tree finds the start of any word as a
range. Keys and providers' ids also have a short term at every third character. A part from the middle of
one holds such a character among its first three, so three ranges find it. A hidden value has only a digest.
"""

import hashlib
import zlib

from reconcile.search import text
from reconcile.search.values import Field, Value

STRIDE = 3
SHORTEST_END = 4
SHORTEST_MIDDLE = SHORTEST_END + STRIDE - 1
SHORTEST_START = 2
MOST_WORDS = 24
LONGEST_START, LONGEST_MIDDLE = 200, 12
NOT_TEXT = b"\xff"  # No UTF-8 holds it, so it sorts after all text, and no range of text holds a digest.
_WITH_MIDDLES = (Field.KEY, Field.PROVIDER_REF, Field.EARLIER_ID)


def digest(folded: str) -> bytes:
    return NOT_TEXT + hashlib.sha256(folded.encode()).digest()[:10]


def start(folded: str) -> bytes:
    return folded[:LONGEST_START].encode()


def tenant_code(tenant: str) -> int | None:
    """Tenants may share a code. It only narrows the candidates."""
    return zlib.crc32(tenant.encode()) >> 1 if tenant else None


def of(values: list[Value], tenant: str) -> dict[bytes, int | None]:
    """Each term with its tenant's code. Middles have none, which keeps them out of the second index."""
    starts: set[bytes] = set()
    middles: set[bytes] = set()
    for value in values:
        if not (folded := text.folded(value.text)):
            continue
        if value.is_hidden:
            starts.add(digest(folded))
            continue
        words = set(sorted(text.word_starts(value.text))[:MOST_WORDS])
        starts.update(start(folded[place:]) for place in words)
        if value.field in _WITH_MIDDLES:
            places = set(range(len(folded) - SHORTEST_END, 0, -STRIDE)) - words
            middles.update(folded[place : place + LONGEST_MIDDLE].encode() for place in places)
    return dict.fromkeys(middles) | dict.fromkeys(starts, tenant_code(tenant))


def middles_for(part: str) -> set[bytes]:
    """Any value with middles that holds the part has a term which begins with one of these.

    They are taken from both ends of a long part, since many values may share one end.
    """
    last = len(part) - LONGEST_MIDDLE
    places = [*range(STRIDE), *range(last, last - STRIDE, -1)]
    usable = (place for place in places if 0 <= place <= len(part) - SHORTEST_END)
    return {part[place : place + LONGEST_MIDDLE].encode() for place in usable}
