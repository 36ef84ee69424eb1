import json
from datetime import UTC, datetime
from io import StringIO

import openpyxl
import pytest
from django.core.management import CommandError, call_command

from reconcile.models import OperationRecord
from tests.support import stage_of


@pytest.fixture
def adopt(tmp_path, db):
    def run(content, *arguments):
        path = tmp_path / "backlog"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        call_command("reconcile", "adopt", str(path), *arguments, stdout=(out := StringIO()))
        return out.getvalue()

    return run


def test_a_backlog_is_looked_up_by_its_own_references_and_nothing_is_sent(notice, adopt, clock):
    operation, account = notice("both")
    account.plant("messages", "old-1")
    backlog = (
        "operation,key,reference\nnotice,sent,old-1\nnotice,lost,old-2\nnotice,unnamed,\nnotice,sent,old-1\n"
    )
    assert adopt(backlog, "--dry-run").startswith("Would adopt 3. Already known: 0. Repeated in the file: 1.")
    assert not operation.records().exists()
    assert "Without an original reference: 1." in adopt(backlog)
    clock.settle()
    states = {record.key: stage_of(record).state for record in operation.records()}
    assert states == {"sent": "done", "lost": "missing", "unnamed": "unknown"}
    assert {each["method"] for each in account.requests()} == {"GET"}
    assert adopt(backlog).startswith("Adopted 0. Already known: 3.")


ROWS = [
    [
        "Key",
        "Tenant",
        "Started at",
        "input.to.name",
        "input.zip",
        "input.cents",
        "input.unit",
        "input.gift:json",
        "reference.b",
    ],
    ["007", "acme", "13.02.2020 10:00", "Müller; Söhne, KG", "01067", "1250", "EUR", "TRUE", "N-42"],
]


def saved(separator, encoding, before="", end="\r\n"):
    lines = [separator.join(f'"{cell}"' if " " in cell else cell for cell in row) for row in ROWS]
    return (before + end.join([*lines, separator * 7, ""])).encode(encoding)


def workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.active["C2"], book.active["F2"], book.active["H2"] = datetime(2020, 2, 13, 10), 1250, True
    book.save(tmp_path / "book.xlsx")
    return (tmp_path / "book.xlsx").read_bytes()


INPUT = {"to": {"name": "Müller; Söhne, KG"}, "zip": "01067", "cents": 1250, "unit": "EUR", "gift": True}
LINE = {
    "key": "007",
    "tenant": "acme",
    "started_at": "2020-02-13T09:00:00Z",
    "references": {"a": None, "b": "N-42"},
}
FILES = {
    "plain": saved(",", "utf-8", end="\n"),
    "excel-utf8": saved(",", "utf-8-sig"),
    "excel-german": saved(";", "cp1252", "sep=;\r\n"),
    "excel-unicode-text": saved("\t", "utf-16"),
    "title-and-old-mac": saved(",", "utf-8", "Stuck orders\r\r", "\r"),
    "json-lines": ("\n" + json.dumps({**LINE, "input": INPUT}, ensure_ascii=False)).encode(),
    "powershell-json": (json.dumps({**LINE, "input": INPUT}, ensure_ascii=False) + "\r\n").encode("utf-16"),
    "workbook": None,
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_as_people_save_it(name, notice, adopt, tmp_path):
    operation, _ = notice(stages=["a", "b"], stage={"amount": "cents", "currency": "unit"})
    said = adopt(FILES[name] or workbook(tmp_path), "--operation", "notice", "--timezone", "Europe/Berlin")
    assert ("It was read as cp1252." in said) == (name == "excel-german")
    record = operation.get("007", "acme")
    assert (record.input, record.lane, stage_of(record, "b").reference) == (INPUT, "bulk", "N-42")
    assert stage_of(record).facts.adopted.at == datetime(2020, 2, 13, 9, tzinfo=UTC).timestamp()


def test_an_export_with_its_own_headings_is_mapped(notice, adopt):
    operation, _ = notice()
    mapping = ["--column", "Order ID=key", "--column", "Email=input.to", "--ignore", "Notes"]
    adopt("Order ID,Email,Notes\n17,buyer@example.com,called twice\n", "--operation", "notice", *mapping)
    assert operation.get(17).input == {"to": "buyer@example.com"}


MANY = "".join(f"k{n},r{n}\n" for n in range(120))


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "The file is empty"),
        ("key\n", "no rows"),
        ("order,to\n1,x\n", 'No column is headed "key"'),
        ("key,refrence\n1,x\n", 'Row 1: Say what to do with "refrence"'),
        ("key,input,input.to\n1,{},x\n", "give the same thing"),
        ("key,reference\na,1\n\n,2\n", "Row 4: The key is empty"),
        ("key,reference\na,1.23457E+17\n", 'Row 2, column "reference": A spreadsheet has turned'),
        ("key\n" + "".join(f"12345678901234{n}000\n" for n in range(1, 6)), "Row 2.*lost its last digits"),
        ("key,reference\na,1,2\n", "Row 2: A cell has no heading"),
        ('key,reference\na,"1\nb,2\n', "Row 2: A quotation mark is not closed"),
        ("key,reference.mail\na,1\n", "Row 2, column .* among: notify"),
        ("key,input\na,{to}\n", 'Row 2, column "input": The cell is not JSON'),
        ("key,started_at\na,03/04/2020\n", "Row 2.*--date-order"),
        ("key,started_at\na,2150-01-01\n", "Row 2: started_at is in the future"),
        ("key,operation\na,export\n", 'Row 2: The operation is "export"'),
        pytest.param(f"key,reference\n{MANY}k1,other\n", "Row 122: Row 3 has the same key", id="key"),
        pytest.param(f"key,reference\n{MANY}z,r1\n", "Row 122: Row 3 has the same reference", id="reference"),
        (
            '{"key": "a"}\n{"key": \n[1]\n',
            "(?s)Row 2: The line is not one whole.*Row 3: The line is not a JSON",
        ),
        ('{"key": "a", "refs": {}}', 'Row 1: "refs" is not one of'),
        ('{"key": "a", "references": ["x"]}', "Row 1: references must be"),
        ('{"key": 1.5}', "Row 1: The key must be text"),
        (b'{"key": "M\xfcller"}', "Row 1: The line is not UTF-8"),
        ('[{"key": "a"}]', "one JSON array"),
        (b"%PDF-1.7", "a PDF"),
    ],
)
def test_a_fault_is_named_with_its_row_and_nothing_is_adopted(content, says, notice, adopt):
    notice()
    with pytest.raises(CommandError, match=says):
        adopt(content, "--operation", "notice")
    assert not OperationRecord.objects.exists()


def test_an_amount_in_major_units_is_refused(notice, adopt):
    notice(stage={"amount": "cents", "currency": "currency"})
    with pytest.raises(CommandError, match=r"Row 2.*minor units"):
        adopt("key,input.cents,input.currency\na,12.50,EUR\n", "--operation", "notice")


@pytest.mark.parametrize(("row", "says"), [("a,other,r1", "other input"), ("a,x,r2", "another reference")])
def test_a_file_that_contradicts_an_earlier_one_is_refused(row, says, notice, adopt):
    operation, _ = notice()
    adopt("key,input.to,reference\na,x,r1\n", "--operation", "notice")
    with pytest.raises(CommandError, match=f"Row 3: .*{says}"):
        adopt(f"key,input.to,reference\nb,x,r9\n{row}\n", "--operation", "notice")
    assert operation.records().count() == 1


def test_work_that_was_started_here_is_pointed_out(notice, adopt):
    notice()[0].start("a")
    assert "Row 2 was started here" in adopt("key,reference\na,r1\n", "--operation", "notice")


def test_a_missing_file_is_named(db):
    with pytest.raises(CommandError, match=r"Cannot open nowhere\.csv"):
        call_command("reconcile", "adopt", "nowhere.csv")


@pytest.mark.parametrize(("cell", "amount"), [("700.0", 700), ("1,205", 1205), ("-1.205.000", -1205000)])
def test_capitalised_headings_and_a_spreadsheets_whole_numbers_are_read(cell, amount, notice, adopt):
    operation, _account = notice(stage={"amount": "cents", "currency": "currency"})
    headings = "Key;Input.Cents;Input.Currency;Reference.Notify\n"
    adopt(f"{headings}a;{cell};EUR;old-1\n", "--operation", "notice")
    record = operation.records().get()
    assert (record.input, stage_of(record).reference) == ({"cents": amount, "currency": "EUR"}, "old-1")
    with pytest.raises(CommandError, match="not a whole number of minor units"):
        adopt(f"{headings}b;700.00;EUR;old-2\n", "--operation", "notice")
