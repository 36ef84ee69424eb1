"""Opens a text file in the encoding that was chosen, or else in the one that charset-normalizer finds."""

import codecs
import io
from typing import IO, Literal, NamedTuple, Protocol

SAMPLE = 2**20
_UNICODE = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# A table has few letters to judge by, so each further code page would be mistaken for one of these two.
_CODE_PAGES = ["cp1252", "gb18030"]


class Source(Protocol):
    """A path, or a file in an archive."""

    def open(self, mode: Literal["rb"]) -> IO[bytes]: ...


class Encoding(NamedTuple):
    name: str
    guessed: bool = False
    doubtful: bool = False  # The guess is good enough for the columns that are not read, but not for an id.

    def open(self, path: Source, errors: str = "strict", newline: str | None = "") -> IO[str]:
        codec = "utf-8-sig" if self.name == "utf-8" else self.name  # It skips a byte-order mark.
        return io.TextIOWrapper(path.open("rb"), codec, "replace" if self.guessed else errors, newline)


def detect(path: Source, chosen: str = "") -> Encoding | None:
    """None if the file is not text in any of the usual encodings."""
    from charset_normalizer import from_bytes  # Late, since every process loads this module.

    if chosen:
        return Encoding(codecs.lookup(chosen).name)
    # The default threshold suits prose. This one passes untidy tables, but not UTF-16 read as UTF-8.
    matches = from_bytes(
        _sample(path), threshold=2.0, cp_isolation=_UNICODE + _CODE_PAGES, preemptive_behaviour=False
    )
    # The matches come best first. Bytes are hardly ever valid UTF-8 by chance, so that outranks the rest.
    best = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if best is None:
        return None
    name = "utf-8" if best.encoding == "ascii" else codecs.lookup(best.encoding).name
    guessed = best.encoding in _CODE_PAGES
    return Encoding(name, guessed, doubtful=guessed and (name != "cp1252" or best.chaos > 0))


def _sample(path: Source) -> bytes:
    """The start of the file. It is cut after a separator or line end, so that no character is split."""
    with path.open("rb") as file:
        start = file.read(SAMPLE)
    ends = (end for end in range(SAMPLE, 0, -2) if start[end - 1] < ord("0"))
    return start if len(start) < SAMPLE else start[: next(ends, SAMPLE)]
