"""A statement's part in retention and erasure. Its file and rows go, and its totals stay."""

import html
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO, Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from reconcile import conf
from reconcile.db import clock
from reconcile.errors import Refused
from reconcile.models.proposals import Proposal
from reconcile.models.statements import Statement
from reconcile.signals import Copies
from reconcile.statements import approval, storage
from reconcile.tabular import encodings, files

State = Statement.State
BLOCK = 2**20
_ENDED = (State.APPLIED, State.AGREED, State.WITHDRAWN)


def _at_rest() -> Q:
    proposed = Proposal.objects.open(clock.now()).filter(action=approval.ACTION, key=OuterRef("digest"))
    return Q(state__in=[State.STOPPED, *_ENDED]) | Q(~Exists(proposed), state=State.PREVIEW)


def older_than(moment: datetime) -> "QuerySet[Statement]":
    abandoned = Q(state=State.RECEIVING) | Q(state=State.MATCHING, job="")  # Their request died.
    return Statement.objects.filter(_at_rest() | abandoned, pruned=False, created_at__lt=moment)


@transaction.atomic
def erase(chosen: "QuerySet[Statement]") -> int:
    list(chosen.select_for_update().values_list("id"))
    found = list(chosen)  # Read again, to see a proposal that was made while we waited for the lock.
    for statement in found:
        if statement.state not in (State.PREVIEW, *_ENDED):  # It has no totals.
            statement.delete()
            continue
        statement.parts.all().delete()
        statement.pruned, statement.has_file, statement.header = True, False, {}
        statement.summary |= {"notes": [], "warnings": [], "mapping": None}  # They may quote the file.
        statement.save()
    return len(found)


def copies(value: str, tenant: str | None, **_: Any) -> list[Copies]:
    kept = Statement.objects.filter(pruned=False).order_by("id")
    if tenant is not None:
        kept = kept.filter(tenant__in=[tenant, ""])  # A blank tenant means all of them.
    # The value as a text file, a workbook's XML and stored JSON spell it, but not inside a longer address.
    spellings = {value, html.escape(value, quote=False), json.dumps(value)[1:-1]}
    any_spelling = "|".join(map(re.escape, spellings))
    word = re.compile(rf"(?<![\w.@+-])(?:{any_spelling})(?![\w@-]|\.\w)", re.IGNORECASE)
    return [
        Copies(f"the file and lines of statement {statement.id}", partial(_erase_one, statement.id))
        for statement in kept
        if _holds(statement, word)
    ]


def _erase_one(statement_id: int) -> None:
    erase(Statement.objects.filter(_at_rest(), id=statement_id, pruned=False))
    if Statement.objects.filter(id=statement_id, pruned=False).exists():
        raise Refused("It is being read, applied or withdrawn, or is in an open proposal.")


def _holds(statement: Statement, word: re.Pattern[str]) -> bool:
    if statement.state == State.STOPPED and not statement.problem.get("option"):
        return True  # It is of no use, and may be a PDF or the like, which cannot be searched.
    if word.search(json.dumps(statement.summary.get("notes"))):
        return True
    rows = statement.parts.exclude(kind=storage.FILE)
    for part in list(rows.values_list("kind", "number").distinct()):
        if word.search(storage.get(statement, *part).decode()):
            return True
    with storage.file_of(statement) as path:
        try:
            return any(_found(word, text) for text in _texts(path, statement, word))
        except (ValueError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError):
            return True  # What cannot be searched may hold it.


def _texts(path: Path, statement: Statement, word: re.Pattern[str]) -> Iterator[IO[str]]:
    """The file as text, or each member of a workbook, so that hidden sheets and comments count too."""
    if not files.is_plain_text_inside(path):
        raise ValueError
    if not zipfile.is_zipfile(path):
        encoding = encodings.detect(path, statement.options.get("encoding", ""))
        if encoding is None or (encoding.guessed and not word.pattern.isascii()):
            raise UnicodeError  # A wrong guess would hide the value.
        with encoding.open(path) as text:
            yield text
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > conf.statements().max_unpacked_bytes:
            raise zipfile.BadZipFile
        for member in archive.infolist():
            with io.TextIOWrapper(archive.open(member), "utf-8", "replace") as text:
                yield text


def _found(word: re.Pattern[str], text: IO[str]) -> bool:
    seen = ""
    while block := text.read(BLOCK):
        seen = seen[-len(word.pattern) :] + block
        if word.search(seen):
            return True
    return False
