"""A file that would take unbounded time or memory is refused."""

import gzip
import io
import zipfile

import pytest

from reconcile.tabular import Limits, Unreadable, markup, workbooks
from tests.statements.files import as_xlsx
from tests.tabular.test_banks import MT940, OFX, camt

TABLE = "reference,status\nrc_1,paid\n"
BOOK = as_xlsx(Data=[["reference", "status"], ["rc_1", "paid"]])
TOO_LARGE = "too large or too deeply nested"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def book_with(old, new):
    with zipfile.ZipFile(io.BytesIO(BOOK)) as book:
        return zipped({name: book.read(name).replace(old, new) for name in book.namelist()})


HOSTILE = {
    "deep XML": (lambda: camt("<a>" * 100), TOO_LARGE),
    "wide XML": (lambda: camt("<a/>" * 6000), TOO_LARGE),
    "long text": (lambda: camt(f"<Ntry>{'x' * 2**21}</Ntry>"), TOO_LARGE),
    "many long texts": (lambda: camt(f"<Ntry>{('<a/>' + 'x' * 2**19) * 9}</Ntry>"), TOO_LARGE),
    "entities": (lambda: camt().replace("\n", '<!DOCTYPE a [<!ENTITY a "b">]>'), "document type"),
    "deep workbook": (lambda: book_with(b"<sheetData>", b"<a>" * 100), TOO_LARGE),
    "workbook with entities": (lambda: book_with(b"<worksheet", b"<!DOCTYPE a><worksheet"), "document type"),
    "sparse workbook": (lambda: book_with(b'r="B', b'r="XFD'), TOO_LARGE),
    "endless OFX": (lambda: OFX.replace("<BANKTRANLIST>", "<a>" + "x" * 2**21), TOO_LARGE),
    "endless MT940 field": (lambda: MT940.replace("Rent", "\n" * 1000), TOO_LARGE),
    "MT940 with no end of fields": (lambda: MT940 + ":20:S\n" * 21_000, TOO_LARGE),
    "large ZIP": (lambda: zipped({"a.csv": TABLE + " " * 2**23}), "unpacks to more than"),
    "large gzip": (lambda: gzip.compress(b" " * 2**23), "unpacks to more than"),
    "ZIP in a ZIP": (lambda: zipped({"a.zip": zipped({"a.csv": TABLE})}), "another archive"),
    "gzip in gzip": (lambda: gzip.compress(gzip.compress(TABLE.encode())), "another archive"),
    "many files": (lambda: zipped(dict.fromkeys(map(str, range(401)), TABLE)), "more than 400 files"),
    "many empty files": (lambda: zipped(dict.fromkeys(map(str, range(5100)), "")), "more than 400 files"),
    "bzip2": (lambda: zipped({"a.csv": TABLE}, zipfile.ZIP_BZIP2), "unusual way"),
    "blank lines": (lambda: TABLE + "\n" * 10_000, "more than 1,000 rows"),
    "damaged gzip": (lambda: gzip.compress(TABLE.encode())[:-9], "damaged or cut short"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_file_is_refused_with_its_cause(rows, monkeypatch, name):
    monkeypatch.setattr(markup, "MAX_ELEMENTS", 5000)
    monkeypatch.setattr(markup, "MAX_RECORD", 2**22)
    monkeypatch.setattr(workbooks, "MAX_CELLS", 20_000)
    make, cause = HOSTILE[name]
    with pytest.raises(Unreadable, match=cause):
        rows(make(), limits=Limits(max_rows=1000, max_unpacked_bytes=2**22))


def test_the_limits_on_xml_are_for_each_record_and_not_for_the_file(rows, monkeypatch):
    monkeypatch.setattr(markup, "MAX_ELEMENTS", 500)
    assert len(rows(as_xlsx(Data=[["reference", "status"], *[["rc_1", "paid"]] * 500]))) == 500
