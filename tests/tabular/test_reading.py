"""Nothing is guessed or dropped in silence."""

import io
import zipfile
from datetime import datetime

import pytest

from reconcile.tabular import Limits, Options, Unreadable, encodings
from reconcile.tabular.tables import BATCH_ROWS
from tests.statements.files import HEADER, Read, as_csv, as_xlsx


def row(reference="rc_1", provider_ref="re_1", amount="1.00", currency="EUR", date="2026-03-04"):
    return [reference, provider_ref, "paid", amount, currency, date]


def file(*rows, **dialect):
    return as_csv([HEADER.split(","), *rows], **dialect)


@pytest.mark.parametrize(
    ("cell", "message", "choice", "field", "value"),
    [
        (
            {"date": "03/04/2026"},
            'Row 3, column "date": "03/04/2026" could be 3 April or 4 March',
            {"date_order": "dmy"},
            "at",
            "2026-04-03T00:00:00Z",
        ),
        (
            {"amount": "1,234", "currency": "KWD"},
            'Row 3, column "amount": "1,234" could be 1234 KWD or',
            {"decimal_mark": "comma"},
            "amount",
            1234,
        ),
        ({"amount": "1.234"}, '"1.234" could be 1234 EUR or', {"decimal_mark": "comma"}, "amount", 123400),
        ({"amount": "$5", "currency": ""}, "which currency", {"currency": "CAD"}, "currency", "CAD"),
        (
            {"date": "2026-03-04 08:00 CST"},
            '"CST" is the name of several time zones',
            {"timezone": "Asia/Shanghai"},
            "at",
            "2026-03-04T00:00:00Z",
        ),
        (
            {"date": "04-03-26"},
            "begin or end with its year",
            {"date_order": "ymd"},
            "at",
            "2004-03-26T00:00:00Z",
        ),
    ],
)
def test_what_is_ambiguous_names_the_row_the_column_and_the_choice(read, cell, message, choice, field, value):
    content = file(row(amount="7"), row(**cell))
    with pytest.raises(Unreadable, match=message) as caught:
        read(content)
    assert [caught.value.option] == list(choice)
    assert read(content, **choice)[1][field] == value


def test_a_clue_far_down_the_file_decides_the_rows_above_it(read):
    unclear = [row(amount="1,234", currency="KWD", date="03/04/2026")] * (BATCH_ROWS + 5)
    records = read(file(*unclear, row(amount="0,5", date="04/13/2026")))
    assert (records[0]["amount"], records[0]["at"]) == (1234, "2026-03-04T00:00:00Z")


@pytest.mark.parametrize(
    "cells",
    [
        [{"date": "03/04/2026"}, {"date": "13/04/2026"}, {"date": "04/14/2026"}],
        [{"amount": "1.50"}, {"amount": "2,50"}, {"amount": "1,230"}],
    ],
)
def test_clues_that_contradict_each_other_decide_nothing(read, cells):
    with pytest.raises(Unreadable, match=r"Row 4.* has no single"):
        read(file(*(row(**cell) for cell in cells)))


def test_a_choice_that_the_file_contradicts_is_refused(read):
    with pytest.raises(Unreadable, match="does not fit the date order"):
        read(file(row(date="13/04/2026")), date_order="mdy")


def test_a_header_that_says_cet_in_summer_is_a_question(read):
    content = "reference,status,date (CET)\nrc_1,paid,2026-01-10 12:00\nrc_2,paid,2026-07-10 12:00\n"
    with pytest.raises(Unreadable, match=r"Row 3.* does not use on 2026-07-10"):
        read(content)
    assert read(content, timezone="Europe/Berlin").column("at") == [
        "2026-01-10T11:00:00Z",
        "2026-07-10T10:00:00Z",
    ]


@pytest.mark.parametrize("mangled", ["1.2E+17", "8,81618E+15", "1E+17", "8,816,178,914,130,826", "#N/A"])
def test_an_id_that_a_spreadsheet_has_rewritten_is_refused(read, mangled):
    with pytest.raises(Unreadable, match=r'Row 3, column "provider_ref": .*spreadsheet.*original file'):
        read(file(row(), row(provider_ref=mangled)))


def test_long_ids_that_all_end_in_zero_are_refused_until_confirmed(read):
    content = file(*(row(provider_ref=f"88161789141308{n}0") for n in range(4)))
    with pytest.raises(Unreadable, match="lost its last digits"):
        read(content)
    assert len(read(content, exact_ids=True)) == 4
    with pytest.raises(Unreadable, match=r"Row 2.*lost its last digits"):
        read(as_xlsx(Data=[HEADER.split(","), row(provider_ref=8816178914130820)]))


def test_ids_keep_their_text(read):
    ids = ["007", "123456E7", '="8816178914130826"', "'0042", " re_1\x00", "cafe\u0301", "Total-1"]
    found = read(file(*(row(reference=text) for text in ids))).column("reference")
    assert found == ["007", "123456E7", "8816178914130826", "0042", "re_1", "café", "Total-1"]


def test_a_workbooks_numbers_and_dates_are_read_as_such(read):
    rows = [
        row(provider_ref=12, amount=0.1 + 0.2, date=datetime(2026, 3, 4, 10)),
        row(amount=1.234, currency="KWD"),
    ]
    records = read(as_xlsx(Data=[HEADER.split(","), *rows]))
    assert records.column("amount") == [30, 1234]
    assert (records[0]["provider_ref"], records[0]["at"]) == ("12", "2026-03-04T10:00:00Z")


def test_two_sheets_of_data_are_a_question(read):
    content = as_xlsx(March=[HEADER.split(","), row()], April=[HEADER.split(","), row("rc_2")])
    with pytest.raises(Unreadable, match=r'"March", "April"\. Choose the sheet'):
        read(content)
    assert read(content, sheet="April").column("reference") == ["rc_2"]


def test_an_id_in_a_guessed_encoding_is_a_question_but_other_text_is_not(read):
    content = file(row(reference="заказ-1")).encode("cp1251")
    with pytest.raises(Unreadable, match="Choose the encoding"):
        read(content)
    assert read(content, encoding="cp1251").column("reference") == ["заказ-1"]
    assert len(read("reference,status,name\nrc_1,paid,返金の処理\n".encode("cp932"))) == 1
    assert read(file(row("café", amount="1\xa0200,50 €")).encode("cp1252"))[0]["amount"] == 120050


@pytest.mark.parametrize("count", [1, 300])
@pytest.mark.parametrize(
    ("encoding", "status"),
    [
        *((name, "Łódź 退款") for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        *(("utf-8", text) for text in ("ÄÖÜ", "鑫燚")),
        *(("cp1252", text) for text in ("Bestätigt", "Terminé", "Größe für Jürgen")),
        *(("gbk", text) for text in ("退款", "交易成功")),
    ],
)
def test_text_is_read_in_the_usual_encodings_however_short_the_file(read, encoding, status, count):
    content = file(*[["rc_1", "re_1", status, "1.00", "EUR", "2026-03-04"]] * count)
    assert read(content.encode(encoding)).column("status") == [status] * count


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
def test_the_sample_of_a_long_file_does_not_end_inside_a_character(read, monkeypatch, encoding):
    content = ("reference,status\n" + "rc_1,交易成功\n" * 60).encode(encoding)
    for size in range(400, 440, 2):
        monkeypatch.setattr(encodings, "SAMPLE", size)
        assert set(read(content).column("status")) == {"交易成功"}


def test_a_code_page_that_shows_only_after_the_sample_is_a_question(read, monkeypatch):
    monkeypatch.setattr(encodings, "SAMPLE", 100)
    content = file(*[row()] * 9, row("café")).encode("cp1252")
    with pytest.raises(Unreadable, match="not utf-8 throughout") as caught:
        read(content)
    assert (caught.value.option, read(content, encoding="cp1252")[-1]["reference"]) == ("encoding", "café")


def test_every_row_left_out_is_named_and_a_total_is_checked(read):
    records = read(file(row(), row(), ["Total", "", "", "3.00", "EUR", ""], ["End of report"]))
    assert len(records) == 2
    assert "Row 4 is a total" in records.notes
    assert 'Row 5 holds only "End of report"' in records.notes
    assert "total of 3.00 EUR, but the rows add up to 2.00" in records.notes
    assert "add up" not in read(file(row(), ["Total", "", "", "1.00", "", ""])).notes


def test_a_row_of_figures_alone_is_a_total_only_if_it_is_the_sum(read):
    assert len(read(file(row(), row(), ["", "", "", "2.00", "EUR", ""]))) == 2
    assert len(read(file(row(), row(), ["", "", "", "2.50", "EUR", ""]))) == 3


def test_a_reference_called_total_is_data(read):
    assert read(file(row("Total"))).column("reference") == ["Total"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"%PDF-1.7", "a PDF"),
        (b"\xd0\xcf\x11\xe0\xa1", "damaged or cut short, or has a password"),
        ("<!doctype html><title>Sign in</title>", "web page"),
        (as_xlsx(Data=[["a"]])[:300], "damaged or cut short"),
        ("1,2,3\n4,5,6\n", "No row of column names"),
        (f"{HEADER}\nrc_1,re_1,paid,1", 'Row 2, column "currency": The row ends after 4 of 6'),
        (f"{HEADER}\nrc_1,re_1,paid,1,50,EUR,2026-03-04", "Row 2: The row has 7 cells"),
        (
            f'{HEADER}\nrc_1,"re_1,paid,1,EUR,2026-03-04\nrc_2,re_2,paid,1,EUR,2026-03-04',
            "Row 2: A quotation",
        ),
        (file(row(), row(currency="EURO DOLLAR")), 'Row 3, column "currency": .* not an ISO 4217'),
        (file(row(amount="0.005")), "not a whole number of the minor units of EUR"),
        (file(row(amount="£5.00")), "not in EUR"),
        (file(row(date="2026-02-30 10:00:00")), 'Row 2, column "date": .* is not a date'),
        (f"{HEADER}\n" + "x" * 2**21, "line of more than 1 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(read, content, cause):
    with pytest.raises(Unreadable, match=cause):
        read(content)


def test_a_missing_file_and_a_bad_choice_are_named(tmp_path):
    with pytest.raises(Unreadable, match=r"Cannot open .*No such file"):
        Read(tmp_path / "gone.csv")
    for name in ("timezone", "currency", "encoding", "date_order"):
        with pytest.raises(Unreadable, match='"nonsense" is not'):
            Options(**{name: "nonsense"})


def test_a_file_at_a_limit_is_read_and_one_past_it_is_refused(read):
    content = file(*[row()] * 300)
    assert len(read(content, limits=Limits(max_rows=300, max_bytes=len(content)))) == 300
    for limits in (Limits(max_rows=299), Limits(max_rows=10), Limits(max_bytes=len(content) - 1)):
        with pytest.raises(Unreadable, match="Export a shorter period"):
            read(content, limits=limits)


def test_a_workbook_that_unpacks_past_the_limit_is_not_unpacked(read):
    data = io.BytesIO(as_xlsx(Data=[HEADER.split(","), row()]))
    with zipfile.ZipFile(data, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/filler.xml", b"0" * 2_000_000)
    with pytest.raises(Unreadable, match="unpacks to more than 1,000,000 bytes"):
        read(data.getvalue(), limits=Limits(max_unpacked_bytes=1_000_000))


@pytest.mark.parametrize(
    "total",
    [
        ["Total", "2 refunds", "", "2.00", "EUR", ""],
        ["Total", "", "2 rows", "2.00", "EUR", ""],
        ["Total (2 rows)", "", "", "2.00", "EUR", ""],
        ["Total EUR", "", "", "2.00", "EUR", ""],
        ["EUR total", "", "", "2.00", "EUR", ""],
    ],
)
@pytest.mark.parametrize("width", [6, 5])
def test_a_total_with_a_count_or_a_currency_is_not_data(read, total, width):
    records = read(as_csv(each[:width] for each in [HEADER.split(","), row(), row(), total]))
    assert (records.column("amount"), "Row 4 is a total" in records.notes) == ([100, 100], True)


def test_each_currency_may_have_a_total_without_a_label(read):
    totals = [["", "", "", "1.00", "EUR", ""], ["", "", "", "500", "JPY", ""]]
    assert read(file(row(), row(amount="500", currency="JPY"), *totals)).column("amount") == [100, 500]


@pytest.mark.parametrize("day", ["2026-03-14 00:00:00", "14.03.2026 0:00", "3/14/2026 12:00:00 AM"])
def test_a_time_column_counts_beside_a_date_saved_as_its_midnight(read, day):
    assert read(f"reference,date,time\nrc_1,{day},15:30\n").column("at") == ["2026-03-14T15:30:00Z"]


@pytest.mark.parametrize(
    ("header", "cell"), [("Refund status", "E17"), ("How it went", "Failed"), ("Type", "Failed")]
)
def test_rows_do_not_count_as_done_while_an_unread_column_may_hold_their_status(read, header, cell):
    content = f"reference,{header},amount,currency\nrc_1,{cell},1.00,EUR\n"
    with pytest.raises(Unreadable, match=f'"{header}" may hold the status'):
        read(content)
    assert read(content, columns={"status": header}).column("status") == [cell]
    assert read(content, columns={"status": ""}).meanings == ["done"]


@pytest.mark.parametrize(
    "content",
    [
        "balance_transaction_id,currency,gross,reporting_category,source_id\ntxn_1,eur,-1.00,charge_failure,py_1",
        "Psp Reference,Type,Gross Currency,Gross Debit (GC),Gross Credit (GC)\nA1,RefundFailed,EUR,,1.00",
        "Psp Reference,Type,Gross Currency,Gross Debit (GC),Gross Credit (GC)\nA1,PaidOutReversed,EUR,,1.00",
    ],
)
def test_a_ledgers_entry_for_a_failure_does_not_count_as_done(read, content):
    assert read(content).meanings == ["failed"]
