"""Each provider's export, clean and as people save it again."""

import csv

import pytest

from reconcile.tabular import Unreadable
from tests.statements.files import SAMPLES, Read, as_csv, as_xlsx, table

FIRST, SECOND = "2026-03-04T10:00:00Z", "2026-03-14T11:30:05Z"
EXPECTED = {
    "plain.csv": [
        ("rc_first", "re_101", "succeeded", 123450, "EUR", FIRST, "done"),
        ("rc_second", "re_102", "failed", -1200, "USD", SECOND, "failed"),
        ("rc_third", "re_103", "pending", 50000, "JPY", "2026-03-15T23:00:00Z", "accepted"),
        ("rc_fourth", "re_104", "succeeded", 1234, "KWD", "2026-04-01T00:00:01Z", "done"),
    ],
    "stripe-balance.csv": [
        ("rc_payment", "ch_1", None, 125000, "EUR", FIRST, "done"),
        ("rc_refund", "re_1", None, -4050, "EUR", SECOND, "done"),
        (None, None, None, -200, "EUR", "2026-03-15T02:00:00Z", "other"),
        (None, "po_1", None, -118925, "EUR", "2026-03-16T00:00:00Z", "other"),
    ],
    "stripe-dashboard.csv": [
        ("rc_first", "ch_1", "Paid", 125000, "USD", FIRST, "done"),
        ("rc_second", "ch_2", "Failed", 4050, "USD", SECOND, "failed"),
        (None, "ch_3", "Paid", 5000, "JPY", "2026-03-15T23:00:00Z", "done"),
    ],
    "paypal.csv": [
        ("rc_payment", "1AB23456CD789012E", "Completed", 125000, "USD", FIRST, "done"),
        ("rc_refund", "2BC34567DE890123F", "Completed", -4050, "USD", SECOND, "done"),
        ("rc_payment", "3CD45678EF901234G", "Pending", -10000, "USD", "2026-03-15T23:00:00Z", "other"),
    ],
    "paypal-de.csv": [
        ("rc_payment", "1AB23456CD789012E", "Abgeschlossen", 125000, "EUR", FIRST, "done"),
        ("rc_refund", "2BC34567DE890123F", "Abgeschlossen", -4050, "EUR", "2026-04-14T11:30:05Z", "done"),
    ],
    "adyen.csv": [
        ("rc_payment", "8816178914130826", None, 125000, "EUR", FIRST, "done"),
        ("rc_refund", "8826178914131557", None, -4050, "EUR", "2026-04-14T11:30:05Z", "done"),
        (None, None, None, None, None, "2026-04-15T00:00:00Z", "other"),
    ],
    "twilio.csv": [
        (None, "SM0001", "delivered", None, None, FIRST, "done"),
        (None, "SM0002", "undelivered", None, None, SECOND, "failed"),
        (None, "SM0003", "received", None, None, "2026-03-15T23:00:00Z", "other"),
    ],
}
SAVED_AGAIN = {
    "as it is": as_csv,
    "semicolons": lambda rows: as_csv(rows, delimiter=";"),
    "pipes": lambda rows: as_csv(rows, delimiter="|"),
    "sep line": lambda rows: "sep=;\r\n" + as_csv(rows, delimiter=";"),
    "old Mac line ends": lambda rows: as_csv(rows, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "byte-order mark": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "Unicode text": lambda rows: as_csv(rows, delimiter="\t").encode("utf-16"),
    "UTF-16 with no mark": lambda rows: as_csv(rows).encode("utf-16-be"),
    "Windows": lambda rows: as_csv(rows).encode("cp1252"),
    "titles": lambda rows: as_csv([["Activity, March"], ["Currency", "all"], [], *rows]),
    "blank rows": lambda rows: as_csv([rows[0], [], *rows[1:], [""] * len(rows[0]), [" "]]),
    "units": lambda rows: as_csv([rows[0], ["-"] * len(rows[0]), *rows[1:]]),
    "total and footer": lambda rows: as_csv([*rows, ["Total"], ["Generated on 1 May"]]),
    "header repeated": lambda rows: as_csv([*rows[:2], rows[0], *rows[2:]]),
    "shouting header": lambda rows: as_csv([[f" {name.upper()} " for name in rows[0]], *rows[1:]]),
    "wide brackets": lambda rows: as_csv(rows).replace("(", "（").replace(")", "）"),
    "columns reversed": lambda rows: as_csv([row[::-1] for row in rows]),
    "unnamed column": lambda rows: as_csv([[*rows[0], ""], *([*row, "checked"] for row in rows[1:])]),
    "workbook": lambda rows: as_xlsx(Notes=[["Read me"]], Data=[["Activity"], [], *rows]),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
@pytest.mark.parametrize("name", EXPECTED)
def test_an_export_gives_the_same_rows_however_it_was_saved(read, name, how):
    records = read(SAVED_AGAIN[how](table(name)))
    found = [(*record.values(), meaning) for record, meaning in zip(records, records.meanings, strict=True)]
    assert found == EXPECTED[name]


def test_an_export_from_an_old_macintosh_is_read_once_its_encoding_is_chosen(read):
    content = as_csv(table("paypal-de.csv")).encode("mac-roman")
    with pytest.raises(Unreadable):
        read(content)
    assert read(content, encoding="mac-roman") == Read(SAMPLES / "paypal-de.csv")


def test_each_export_is_recognised_by_name():
    assert {name: Read(SAMPLES / name).title.split()[:2] for name in EXPECTED} == {
        "plain.csv": ["Plain", "headers"],
        "stripe-balance.csv": ["Stripe", "balance"],
        "stripe-dashboard.csv": ["Stripe", "dashboard"],
        "paypal.csv": ["PayPal", "activity"],
        "paypal-de.csv": ["PayPal", "activity"],
        "adyen.csv": ["Adyen", "settlement"],
        "twilio.csv": ["Twilio", "message"],
    }


def test_stripes_time_is_read_from_the_column_that_says_its_zone(read):
    records = read(
        "balance_transaction_id,created,created_utc,currency,gross,reporting_category,source_id\n"
        "txn_1,2026-03-04 02:00:00,2026-03-04 10:00:00,usd,5.00,refund_failure,re_1\n"
    )
    assert (records.column("at"), records.meanings) == ([FIRST], ["failed"])


def test_an_unknown_layout_asks_for_its_columns_and_is_read_once_they_are_given(read):
    content = "Monthly extract\n\nOrder;Outcome;Value;Day\nrc_1;bezahlt;12,50;2026-03-04\n"
    with pytest.raises(Unreadable, match=r'Row 3: No column .* "Order", "Outcome", "Value", "Day"') as caught:
        read(content)
    assert caught.value.option == "columns"
    columns = {"reference": "order", "status": "Outcome", "amount": "#3", "date": "Day"}
    records = read(content, columns=columns, currency="eur", statuses={"Bezahlt": "done"})
    assert list(records[0].values()) == ["rc_1", None, "bezahlt", 1250, "EUR", "2026-03-04T00:00:00Z"]
    assert records.meanings == ["done"]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("reference,amount,Amount,currency", "More than one column could be the amount"),
        ("reference,amount (EUR),amount (USD),date", "More than one column could be the amount"),
        ("reference,value,currency,date", "No column is known to hold the status or the amount"),
    ],
)
def test_a_doubtful_column_is_a_question(read, header, cause):
    with pytest.raises(Unreadable, match=cause):
        read(f"{header}\nrc_1,1.00,2.00,EUR\n")


def test_a_header_may_give_the_currency_the_unit_and_the_zone(read):
    records = read("Reference,Amount in cents (EUR),Date (Europe/Berlin)\nrc_1,1250,2026-07-01 12:00\n")
    assert list(records[0].values())[3:] == [1250, "EUR", "2026-07-01T10:00:00Z"]
    above = read("Time zone: America/New_York\n\nreference,status,date\nrc_1,paid,2026-07-01 12:00\n")
    assert above.column("at") == ["2026-07-01T16:00:00Z"]
