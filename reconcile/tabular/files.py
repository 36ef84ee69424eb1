"""Tells what a file is by its content, whatever its name says, and opens it as tables."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from reconcile.core.reasons import _
from reconcile.tabular import banks, encodings
from reconcile.tabular.encodings import Source
from reconcile.tabular.options import Limits, Options
from reconcile.tabular.problems import Unreadable, quoted
from reconcile.tabular.tables import Table, text_tables

ZIP, GZIP, OLD_EXCEL = b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0"
MAX_MEMBERS = 400
MAX_PARTS = 5000  # Of a workbook.

_OTHER_FORMATS = {b"%PDF": _("a PDF"), b"\x89PNG": _("a picture"), b"\xff\xd8\xff": _("a picture")}
_TOO_MANY = _("The archive has more than %(limit)s files.", limit=MAX_MEMBERS)
_NOT_TEXT = _("The file is not text. Export the statement as CSV, TSV or XLSX.")


def open_statement(path: Path, options: Options, limits: Limits) -> list[Table]:
    try:
        check_size(path.stat().st_size, limits)
        start = _start(path)
    except OSError as error:
        raise Unreadable(_("Cannot open %(path)s: %(error)s.", path=path, error=error.strerror)) from None
    if not start.startswith((ZIP, GZIP, OLD_EXCEL)):
        return _open_text(path, options)
    from reconcile.tabular import workbooks  # Its libraries are slow to import.

    if start.startswith(OLD_EXCEL):
        _check_unpacked(path.stat().st_size, limits)
        return list(workbooks.open_old_sheets(path, options.sheet))
    with _damage_reported():
        if start.startswith(GZIP):
            return _open_gzip(path, options, limits)
        members = _list_members(path, limits)
        if _is_workbook(member.filename for member in members):
            return list(workbooks.open_sheets(path, options.sheet))
        return _open_members(path, [member.filename for member in members if member.file_size], options)


def _list_members(path: Path, limits: Limits) -> list[zipfile.ZipInfo]:
    # zipfile loads the whole directory before it can be counted, so count the marks of its entries.
    with path.open("rb") as file:
        if sum(block.count(b"PK\x01\x02") for block in iter(partial(file.read, 2**20), b"")) > MAX_PARTS:
            raise Unreadable(_TOO_MANY)
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    # With these two methods zipfile stops at a member's declared size, so a false one does no harm.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise Unreadable(_("The archive is packed in an unusual way, or has a password. Unpack it first."))
    _check_unpacked(sum(member.file_size for member in members), limits)
    return members


def open_tables(path: Path, options: Options, limits: Limits) -> list[Table]:
    """The same, for a file that is not a statement and so cannot be in a bank's format."""
    tables = open_statement(path, options, limits)
    return [table for table in tables if not isinstance(table, banks.BankTable)]


def is_plain_text_inside(path: Path) -> bool:
    """Whether a search of the file as text, or of a workbook's parts as UTF-8, sees all that it says."""
    start = _start(path)
    if start.startswith(ZIP):
        with zipfile.ZipFile(path) as archive:
            return _is_workbook(archive.namelist())
    # MT940 breaks its lines within words.
    is_wrapped = banks.parser_of(start.decode("latin-1")) is banks.mt940.parse
    return not start.startswith((GZIP, OLD_EXCEL)) and not is_wrapped


def _is_workbook(names: Iterable[str]) -> bool:
    return any(name.endswith("workbook.xml") for name in names)


def check_size(size: int, limits: Limits) -> None:
    if size > limits.max_bytes:
        limit = f"{limits.max_bytes:,}"  # A download or a pipe is cut there, so its own size is not known.
        raise Unreadable(_("The file has more than %(limit)s bytes. Export a shorter period.", limit=limit))


def _check_unpacked(size: int, limits: Limits) -> None:
    if size > limits.max_unpacked_bytes:
        limit = f"{limits.max_unpacked_bytes:,}"
        cause = _("The file unpacks to more than %(limit)s bytes. Use a plain CSV file.", limit=limit)
        raise Unreadable(cause)


def _start(source: Source) -> bytes:
    with source.open("rb") as file:
        return file.read(2**16)


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, RuntimeError, UnicodeError, zipfile.BadZipFile, zlib.error) as error:
        cause = _(
            "The archive is damaged or cut short, or has a password (%(error)s).", error=type(error).__name__
        )
        raise Unreadable(cause) from error


@dataclass(frozen=True)
class _Packed:
    """A file in a ZIP archive, or with no name the content of a gzip file. It is never written to disk."""

    path: Path
    name: str = ""

    def open(self, mode: Any) -> IO[bytes]:
        if not self.name:
            return gzip.open(self.path, mode)  # type: ignore[return-value]
        with zipfile.ZipFile(self.path) as archive:
            return archive.open(self.name)

    def read_through(self, limits: Limits) -> None:
        """Meets any damage now, and a size that gzip does not declare."""
        with self.open("rb") as file:
            while file.read(2**20):
                _check_unpacked(file.tell(), limits)


def _open_gzip(path: Path, options: Options, limits: Limits) -> list[Table]:
    packed = _Packed(path)
    packed.read_through(limits)
    return _open_text(packed, options)


def _open_members(path: Path, names: list[str], options: Options) -> list[Table]:
    """Each file is like a workbook's sheet, except that a bank's daily files are read as one."""
    if {"[Content_Types].xml", "mimetype"}.intersection(names):
        raise Unreadable(_("The file is a document, or a workbook of another kind. Use CSV, TSV or XLSX."))
    if len(names) > MAX_MEMBERS:
        raise Unreadable(_TOO_MANY)
    names = [name for name in names if not re.search(r"(?:^|/)\.|\.pdf$", name, re.IGNORECASE)]
    if options.sheet and options.sheet not in names:
        cause = _("There is no sheet named %(name)s.", name=quoted(options.sheet))
        raise Unreadable(cause, option="sheet", choices=names)
    tables: list[Table] = []
    for name in [options.sheet] if options.sheet else sorted(names):
        packed = _Packed(path, name)
        packed.read_through(Limits(max_unpacked_bytes=2**63))
        try:
            tables += _open_text(packed, options, name)
        except Unreadable as problem:
            problem.cause = _("%(name)s in the archive: %(cause)s", name=quoted(name), cause=problem.cause)
            raise
    of_banks = [table for table in tables if isinstance(table, banks.BankTable)]
    return [banks.BankTable([file for table in of_banks for file in table.files])] if of_banks else tables


def _open_text(source: Source, options: Options, name: str = "") -> list[Table]:
    start = _start(source)
    if not start.strip(b" \t\r\n\x00\xef\xbb\xbf\xff\xfe") and len(start) < 2**16:
        raise Unreadable(_("The file is empty."))
    if start.startswith((ZIP, GZIP, OLD_EXCEL)):
        raise Unreadable(_("The archive holds a workbook or another archive. Unpack it first."))
    for signature, kind in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise Unreadable(_("The file is %(kind)s. Save it as CSV, TSV or XLSX.", kind=kind))
    encoding = encodings.detect(source, options.encoding)
    if encoding is None:
        raise Unreadable(_NOT_TEXT, option="encoding")
    try:
        with encoding.open(source, "replace") as file:
            head = file.read(2**18).lstrip("\ufeff")
    except UnicodeError:
        cause = _("The file is not %(encoding)s text.", encoding=encoding.name)
        raise Unreadable(cause, option="encoding") from None
    if parse := banks.parser_of(head):
        return [banks.BankTable([banks.File(source, encoding, parse)])]
    if re.match(r'\s*(<[!?a-zA-Z]|\{\s*"|\[\s*\{)', head):
        raise Unreadable(_("The file is a web page, XML or JSON. Export the statement as CSV, TSV or XLSX."))
    if len(re.findall(r"[\x01-\x08\x0e-\x1a]", head[:2000])) > 40:
        raise Unreadable(_NOT_TEXT)
    return list(text_tables(source, encoding, head, name))
