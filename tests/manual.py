"""Reads the manual's pages and examples, so that tests run exactly what a reader sees."""

import re
from typing import NamedTuple

from django.conf import settings

PAGES = [
    settings.ROOT / "README.md",
    settings.ROOT / "CONTRIBUTING.md",
    *sorted((settings.ROOT / "docs").rglob("*.md")),
]
_FENCE = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    title: str  # The file to save it as, or the terminal to run it in.
    text: str


def page(name):
    """The text of the one page with this file name, in whichever folder it is."""
    (path,) = (path for path in PAGES if path.name == name)
    return path.read_text()


def blocks(text):
    return [Block(*found) for found in _FENCE.findall(text)]


def examples(name, language="python"):
    return [block.text for block in blocks(page(name)) if block.language == language]


def session(text):
    """Each command of a `console` block, with what it prints."""
    return re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text.replace("\\\n", ""), re.MULTILINE)
