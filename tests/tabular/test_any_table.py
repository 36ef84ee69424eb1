"""Tables that no layout describes: directions, footers, missing headers, padding and zones."""

from pathlib import Path

import pytest

from reconcile.tabular import Unreadable

SAMPLES = Path(__file__).parent / "samples"


@pytest.mark.parametrize(
    ("header", "out", "into"),
    [("D/C", "D", "C"), ("Af Bij", "Af", "Bij"), ("Type", "debit", "credit"), ("借贷", "借 Dr", "贷 Cr")],
)
def test_a_direction_column_gives_each_amount_its_sign(rows, header, out, into):
    found = rows(f"reference,amount,currency,{header}\na,31.50,EUR,{out}\nb,12.00,EUR,{into}\n")
    assert found.of("amount direction") == [(-3150, "out"), (1200, "in")]


@pytest.mark.parametrize("header", ["Started Date", "Date started (UTC)", "Created on", "Date opération"])
def test_a_date_is_found_under_the_names_that_banks_give_it(rows, header):
    (row,) = rows(f"reference,amount,currency,{header}\nord-1,1.50,EUR,2026-03-14\n")
    assert row.at == "2026-03-14T00:00:00Z"


def test_a_cards_funding_is_not_a_direction(rows):
    assert rows("reference,amount,currency,card funding\na,1.00,EUR,debit\n").of("amount") == [100]


def test_a_column_that_marks_only_some_rows_is_not_taken_for_the_direction(rows):
    found = rows("date,memo,amount,\n2026-03-14,Tea,£6.00,\n2026-03-15,Refund,£2.00,CR\n")
    assert found.of("amount direction") == [(600, ""), (200, "")]
    assert '"#4" gives a direction for only some rows' in found.notes


def test_a_direction_outranks_a_sign_and_an_unknown_one_is_a_question(rows):
    found = rows("reference,amount,currency,D/C\na,-15.00,EUR,C\n")
    assert (found.of("amount"), "Row 2 is negative" in found.notes) == ([1500], True)
    with pytest.raises(Unreadable, match=r'Row 2, column "D/C": "X" does not say whether'):
        rows("reference,amount,currency,D/C\na,15.00,EUR,X\n")


def test_chinese_headers_bring_yuan_and_chinas_time_and_say_so(rows):
    content = (
        "交易日期,交易时间,收/支,金额,交易附言\n20260314,91500,支出,31.50,货款 ord-1\n人民币合计,,,31.50,\n"
    )
    found = rows(content)
    assert found.of("amount currency at text") == [(-3150, "CNY", "2026-03-14T01:15:00Z", "货款 ord-1")]
    assert "read as CNY" in found.notes
    assert "read as Asia/Shanghai" in found.notes
    chosen = rows(content, currency="SGD", timezone="UTC")
    assert chosen.of("currency at") == [("SGD", "2026-03-14T09:15:00Z")]
    assert rows("订单号,金额(分)\nord-1,3150\n").of("amount") == [3150]


@pytest.mark.parametrize("order", [1, -1])
def test_balances_above_and_below_the_rows_are_not_data(rows, order):
    table = [
        ["Date", "Reference", "Label", "Debit", "Credit"],
        ["13/03/2026", "", "Opening balance", "", "940,00"],
        ["14/03/2026", "ord-1", "Rent", "-40,00", ""],
        ["Balance at end of period", "", "", "", "+900,00"],
    ]
    found = rows("Currency: EUR\n" + "\n".join(";".join(row[::order]) for row in table))
    assert found.of("amount currency") == [(-4000, "EUR")]
    assert "Row 5 is a balance" in found.notes


def test_a_reference_that_resembles_a_balance_is_data(rows):
    assert rows("reference,amount,currency\nbalance-12,1.00,EUR\n").of("amount") == [100]


def test_a_row_with_nothing_in_the_columns_that_are_read_is_not_data(rows):
    found = rows("User,ID,Amount,Currency,Ending Balance\nme,,,,\n,1,7.00,USD,\n,,,,7.00\n")
    assert (found.of("provider_ref"), 'Row 2 holds only "me"' in found.notes) == (["1"], True)


def test_a_table_with_no_header_is_read_by_the_look_of_its_cells(rows):
    found = rows("2026-03-14,ord-1,-8.00,EUR,Rent\n2026-03-15,ord-2,12.00,EUR,Tea\n")
    assert found.of("row reference amount text") == [(1, "ord-1", -800, "Rent"), (2, "ord-2", 1200, "Tea")]
    assert "#1 date, #2 reference, #3 amount, #4 currency, #5 text" in found.notes


@pytest.mark.parametrize("order", [1, -1])
def test_with_no_header_a_running_balance_is_not_taken_for_the_amount(rows, order):
    lines = ["2026-03-14,92.00,-8.00,Rent", "2026-03-15,104.00,12.00,Tea", "2026-03-16,103.00,-1.00,Bus"]
    assert rows("\n".join(lines[::order]), currency="EUR").of("amount") == [-800, 1200, -100][::order]


def test_with_no_header_the_balance_tells_debit_from_credit_and_an_account_is_no_reference(rows):
    lines = [
        "2026-03-14,A-77,,£500.00,£500.00",
        "2026-03-15,A-77,£20.00,,£480.00",
        "2026-03-16,A-77,,£1.00,£481.00",
    ]
    assert rows("\n".join(lines)).of("reference amount") == [("", 50000), ("", -2000), ("", 100)]


def test_with_no_header_two_amounts_are_a_question(rows):
    content = "2026-03-14,8.00,7.50,Rent\n2026-03-15,12.00,11.40,Tea\n"
    with pytest.raises(Unreadable, match="no column is known to hold the amount"):
        rows(content, currency="EUR")
    assert rows(content, currency="EUR", columns={"amount": "#2"}).of("amount") == [800, 1200]


def test_padding_outside_quotation_marks_is_dropped(rows):
    found = rows('reference,amount,currency,memo\n"ord-1"\t,\t"1,200.00" ,EUR,"a ""b"" c"\t\n')
    assert found.of("reference amount text") == [("ord-1", 120000, 'a "b" c')]


@pytest.mark.parametrize(
    ("zone", "hour"),
    [
        ("Pacific Time (US & Canada)", 16),
        ("Eastern\xa0Time", 13),
        ("W. Europe Standard Time", 8),
        ("(UTC+01:00) Amsterdam, Berlin, Rome", 8),
        ("London", 9),
        ("北京时间", 1),
    ],
)
def test_a_zone_is_known_by_its_everyday_name(rows, zone, hour):
    found = rows(f'Reference,Date,Time,Time Zone\nord-1,2026-03-14,09:15:00,"{zone}"\n')
    assert found.of("at") == [f"2026-03-14T{hour:02}:15:00Z"]


def test_a_serial_date_takes_its_time_from_another_column(rows):
    assert rows("reference,date,time\na,46095,09:15:00\n").of("at") == ["2026-03-14T09:15:00Z"]


def test_whole_amounts_are_said_to_be_in_doubt_until_one_has_a_fraction(rows):
    content = "id,amount,currency\nt-1,2599,USD\n"
    assert (rows(content).reader.may_be_minor_units, "minor units" in rows(content).notes) == (True, True)
    assert not rows(content + "t-2,1.50,USD\n").reader.may_be_minor_units
    assert not rows(content, minor_units=True).notes


def test_nothing_needs_no_currency(rows):
    assert rows("Reference,Amount,Currency\nord-1,8.00,EUR\nfee-1,0,\n").of("amount") == [800, 0]


@pytest.mark.parametrize(
    "header", ["Amount (USD),Currency,Other", "Gross amount,Currency,Gross currency", "Amount,Other,Currency"]
)
def test_an_amount_is_in_its_own_currency_and_not_anothers(rows, header):
    assert rows(f"Reference,{header}\nord-1,5.00,BRL,USD\n").of("amount currency") == [(500, "USD")]


def test_a_debit_column_whose_credit_is_unknown_is_a_question(rows):
    content = "Date,Reference,Debit,Lodged,Currency\n2026-03-14,a,8.00,,EUR\n2026-03-14,b,,9.00,EUR\n"
    with pytest.raises(Unreadable, match="No column is known to hold the amount"):
        rows(content)
    assert rows(content, columns={"credit": "Lodged"}).of("amount") == [-800, 900]


def test_a_column_that_may_be_the_reference_is_not_skipped_in_silence(rows):
    assert 'in any of "Order no"' in rows("id,Order no,status\n1,ord-1,paid\n").notes


def test_an_empty_column_of_amounts_is_named(rows):
    assert '"amount" was read as the amount, but it is empty' in rows("id,amount,net\n1,,5.00\n").notes


def test_numbered_columns_of_text_are_joined_and_may_be_left_off(rows):
    found = rows(
        "Buchungstag;Betrag;Währung;VWZ1;VWZ2\n14.03.2026;-8,00;EUR;Miete;ord-1\n15.03.2026;1,00;EUR"
    )
    assert found.of("text") == ["Miete ord-1", ""]


@pytest.mark.parametrize(
    ("ids", "expected", "note"),
    [
        (["5512.0", "5512.1"], ["5512.0", "5512.1"], ""),
        (["5512.0", "5513.0"], ["5512", "5513"], "without the .0"),
        (["5512", "5512.1"], ["5512", "5512.1"], 'may have changed ids such as "5512"'),
        (["5512,1"], ["5512,1"], "may have changed"),
        (["5.512"], ["5.512"], "may have changed"),
    ],
)
def test_an_id_that_looks_like_a_number_is_kept_or_changed_with_a_note(rows, ids, expected, note):
    found = rows("reference;status\n" + "".join(f"{each};paid\n" for each in ids))
    assert found.of("reference") == expected
    assert note in found.notes if note else not found.notes


def test_an_old_excel_file_is_read(rows):
    assert rows((SAMPLES / "old.xls").read_bytes()).of("row reference amount at") == [
        (3, "ord-1", -810, "2026-03-14T09:15:00Z"),
        (4, "5512", 1200, "2026-03-15T00:00:00Z"),
    ]
