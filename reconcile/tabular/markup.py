"""Streams XML, and refuses what would take unbounded memory or time."""

from collections import deque
from collections.abc import Collection, Iterator
from typing import IO, Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from reconcile.core.reasons import _
from reconcile.tabular.problems import Unreadable

BLOCK = 2**16
MAX_DEPTH = 64
MAX_TOKEN = 2**20
# In one record, or between two. A batch of 20,000 payments fits.
MAX_ELEMENTS = 1_000_000
MAX_RECORD = 64 * 2**20

TOO_LARGE = _("A part of the file is too large or too deeply nested to be a statement.")


def records(file: IO[Any], names: Collection[str]) -> Iterator[Element]:
    """Each element with one of these names, whole and without namespaces. It may raise `ExpatError`."""
    return _parse(file, _Records(names))


def check(file: IO[Any], names: Collection[str]) -> None:
    """Refuses what `records` would, and builds nothing."""
    deque(_parse(file, _Bounds(names)), maxlen=0)


def _parse(file: IO[Any], found: "_Bounds") -> Iterator[Element]:
    parser = expat.ParserCreate(namespace_separator=" ")
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler, parser.EndElementHandler = found.start, found.end
    if isinstance(found, _Records):
        parser.CharacterDataHandler = found.data
    block = file.read(BLOCK).lstrip()
    while block:
        found.since_a_tag += len(block)
        found.since_a_record += len(block)
        parser.Parse(block)
        if found.since_a_tag > MAX_TOKEN or found.since_a_record > MAX_RECORD:
            raise Unreadable(TOO_LARGE)
        yield from found.whole
        found.whole.clear()
        block = file.read(BLOCK)
    parser.Parse(b"", True)
    yield from found.whole


def _refuse_doctype(*_declaration: object) -> NoReturn:
    raise Unreadable(_("The XML declares a document type, which no statement does."))


class _Bounds:
    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self.whole: list[Element] = []
        self.depth = self.elements = self.since_a_tag = self.since_a_record = 0
        self.record_depth = 0  # 0 outside a record.

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        self.elements += 1
        self.since_a_tag = 0
        if self.depth > MAX_DEPTH or self.elements > MAX_ELEMENTS:
            raise Unreadable(TOO_LARGE)
        if not self.record_depth and _local(tag) in self.names:
            self.record_depth = self.depth

    def end(self, tag: str) -> None:
        if self.depth == self.record_depth:
            self.record_depth = self.elements = self.since_a_record = 0
        self.depth -= 1


class _Records(_Bounds):
    builder: TreeBuilder

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        super().start(tag, attributes)
        if self.depth == self.record_depth:
            self.builder = TreeBuilder()
        if self.record_depth:
            self.builder.start(_local(tag), attributes)

    def data(self, text: str) -> None:
        if self.record_depth:
            self.builder.data(text)

    def end(self, tag: str) -> None:
        if self.record_depth:
            element = self.builder.end(_local(tag))
            if self.depth == self.record_depth:
                self.whole.append(element)
        super().end(tag)


def _local(tag: str) -> str:
    return tag.rpartition(" ")[2]
