"""What a pasted text asks for, and whether a value answers it. Nothing here touches the database."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from reconcile.search import links, terms, text
from reconcile.search.values import Field, Value

MOST_PIECES = 20


class How(StrEnum):
    """In the order in which matches are listed."""

    WHOLE = "whole"
    WORD = "word"  # The text is whole words of the value.
    START = "start"
    PART = "part"
    WITHIN = "within"  # The whole value is a piece of the text.


class Match(NamedTuple):
    field: Field
    how: How
    value: str | None  # None if it may not be shown.
    piece: str = ""

    def dump(self) -> dict[str, str | None]:
        return {"field": self.field.value, "how": self.how.value, "value": self.value}

    @property
    def rank(self) -> tuple[int, int]:
        return list(How).index(self.how), list(Field).index(self.field)


@dataclass(frozen=True)
class Query:
    folded: str
    wholes: dict[str, str]  # Other ways to write all of it: each folded, with how it was typed.
    pieces: dict[str, str]  # Likewise, the parts of a link, a file's name or a sentence.
    pages: list[links.Page]

    @classmethod
    def of(cls, pasted: str) -> "Query":
        bare = text.bare(pasted)
        words = [text.bare(word) for word in bare.split()]
        # A link that a mail program broke across lines is whole again without its spaces.
        spellings = dict.fromkeys([bare.replace(" ", ""), *words])
        found = [link for spelling in spellings for link in links.unwrapped(spelling)][:MOST_PIECES]
        addresses = text.addresses_in(bare)
        wholes = [bare, text.phone_digits(bare), *(addresses if len(addresses) == 1 else ())]
        wholes += [form for link in found for form in links.pasted_forms(link)]
        pieces = [part for link in found for part in links.parts(link)] + addresses
        for name in dict.fromkeys([bare, *words]):
            # A downloaded file is often named after its work, as in orders-E-42.csv.
            stem = text.file_stem(name).replace(" ", "")
            pieces += [stem[place:] for place in sorted(text.word_starts(stem))][-MOST_PIECES // 2 :]
        pieces += sorted(words, key=str.isalpha)
        pages = [page for link in found if (page := links.page_of(link))]
        return cls(text.folded(bare), _by_folded(wholes), {} if pages else _by_folded(pieces), pages)

    @property
    def number(self) -> int:
        is_one = self.folded.isascii() and self.folded.isdecimal() and len(self.folded) < 19
        return int(self.folded) if is_one else 0

    def match(self, value: Value) -> Match | None:
        folded, shown = text.folded(value.text), None if value.is_hidden else value.text
        if folded in self.wholes:
            is_a_token = value.field == Field.LINK and "/" not in folded  # Other links may end in it too.
            return Match(value.field, How.PART if is_a_token else How.WHOLE, shown)
        if not value.is_hidden and len(self.folded) >= terms.SHORTEST_START and self.folded in folded:
            how = self._place_in(folded, text.word_starts(value.text))
            return Match(value.field, how, shown) if how else None
        return Match(value.field, How.WITHIN, shown, folded) if folded in self.pieces else None

    def _place_in(self, folded: str, starts: set[int]) -> How | None:
        part = self.folded
        places = [place for place in starts if folded.startswith(part, place)]
        if any(not folded[place + len(part) :][:1].isalnum() for place in places):
            return How.WORD
        if 0 in places:
            return How.START
        shortest = terms.SHORTEST_END if folded.endswith(part) else terms.SHORTEST_MIDDLE
        return How.PART if places or len(part) >= shortest else None


def _by_folded(texts: list[str]) -> dict[str, str]:
    found = {folded: typed for typed in texts if (folded := text.folded(typed))}
    return dict(list(found.items())[:MOST_PIECES])
