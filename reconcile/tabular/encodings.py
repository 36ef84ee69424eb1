"""Works out how a text file's bytes are encoded."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

BLOCK = 2**20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WESTERN = frozenset("àáâãäåæçèéêëìíîïñòóôõöøùúûüßœÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜŒ€£¥°ºª§®™µ\xa0’‘“”–—…«»")


class Encoding(NamedTuple):
    name: str
    guessed: bool = False
    # A doubtful guess is good enough for the columns that are not read, but not for an id.
    doubtful: bool = False


def blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(BLOCK):
            yield block


def detect(path: Path, chosen: str = "") -> Encoding:
    start = next(blocks(path), b"")[:4096]
    for mark, name in _MARKS:
        if start.startswith(mark):
            return Encoding(name)
    if chosen:
        return Encoding(chosen)
    if start[1::2].count(0) > len(start) / 4:
        return Encoding("utf-16-le")
    if start[::2].count(0) > len(start) / 4:
        return Encoding("utf-16-be")
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for block in blocks(path):
            decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return _guess(_sample(path))
    return Encoding("utf-8")


def _sample(path: Path) -> bytes:
    """The first lines that are not ASCII, wherever in the file they are."""
    sample = b""
    for block in blocks(path):
        if not block.isascii():
            sample += b"\n".join([line for line in block.splitlines() if not line.isascii()][:500]) + b"\n"
        if len(sample) > 50_000:
            break
    return sample


def _guess(sample: bytes) -> Encoding:
    # A statistical detector has too little to go on in a table with a few accents, so those come first.
    if not re.search(rb"[\x80-\xff]{4}", sample):
        for name in ("cp1252", "mac-roman", "cp850"):
            if {char for char in sample.decode(name, "replace") if not char.isascii()} <= _WESTERN:
                return Encoding(name, guessed=True, doubtful=name != "cp1252")
    from charset_normalizer import from_bytes

    usual = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"]
    best = from_bytes(sample, cp_isolation=[*usual, "cp932", "cp949", "cp950", "gb18030"]).best()
    return Encoding(best.encoding if best else "latin-1", guessed=True, doubtful=True)
