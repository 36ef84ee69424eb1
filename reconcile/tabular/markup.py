"""Streams XML, and refuses what would take unbounded memory or time."""

from collections.abc import Collection, Iterator
from typing import IO, Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from reconcile.core.reasons import _
from reconcile.tabular.problems import Unreadable

BLOCK = 2**16
MAX_DEPTH = 64
MAX_ELEMENTS = 1_000_000  # In one record, or between two.
MAX_TOKEN = 2**20

TOO_LARGE = _("A part of the file is too large or too deeply nested to be a statement.")


def records(file: IO[Any], names: Collection[str]) -> Iterator[Element]:
    """Each element with one of these names, whole and without namespaces. It may raise `ExpatError`."""
    parser, found = expat.ParserCreate(namespace_separator=" "), _Records(names)
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler, parser.EndElementHandler = found.start, found.end
    parser.CharacterDataHandler = found.data
    block = file.read(BLOCK).lstrip()
    while block:
        found.blocks_without_a_tag += 1
        parser.Parse(block)
        if found.blocks_without_a_tag * BLOCK > MAX_TOKEN:
            raise Unreadable(TOO_LARGE)
        yield from found.whole
        found.whole.clear()
        block = file.read(BLOCK)
    parser.Parse(b"", True)
    yield from found.whole


def _refuse_doctype(*_declaration: object) -> NoReturn:
    raise Unreadable(_("The XML declares a document type, which no statement does."))


class _Records:
    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self.whole: list[Element] = []
        self.builder: TreeBuilder | None = None
        self.depth = self.record_depth = self.elements = self.blocks_without_a_tag = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        self.elements += 1
        self.blocks_without_a_tag = 0
        if self.depth > MAX_DEPTH or self.elements > MAX_ELEMENTS:
            raise Unreadable(TOO_LARGE)
        name = tag.rpartition(" ")[2]
        if not self.builder and name in self.names:
            self.builder, self.record_depth = TreeBuilder(), self.depth
        if self.builder:
            self.builder.start(name, attributes)

    def data(self, text: str) -> None:
        if self.builder:
            self.builder.data(text)

    def end(self, tag: str) -> None:
        if self.builder:
            element = self.builder.end(tag.rpartition(" ")[2])
            if self.depth == self.record_depth:
                self.whole.append(element)
                self.builder, self.elements = None, 0
        self.depth -= 1
