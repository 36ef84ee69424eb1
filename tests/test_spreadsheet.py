import csv
import io
import itertools
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest

from reconcile.spreadsheet import csv_lines, text_cell


@pytest.mark.parametrize(
    "text",
    [
        *["=1+1", "+44 20", "-x", "@SUM(A1)", "  =A1", "\t1", "\r=1", "＝1", "'quoted"],
        *["8816178914130826", "007", "1.10", "12E3", "3/4", "1-2-26"],
    ],
)
def test_text_that_a_spreadsheet_would_run_or_rewrite_is_marked(text):
    assert text_cell(text) == "'" + text


@pytest.mark.parametrize("text", ["", "order-1", "42", "a=b", "ops@example.com", "2026-03-04", "Zoë"])
def test_other_text_is_left_alone(text):
    assert text_cell(text) == text


def test_a_download_keeps_numbers_as_numbers_and_text_as_text():
    noon = datetime(2026, 3, 4, 12, tzinfo=timezone(timedelta(hours=1)))
    data = b"".join(csv_lines(["=name", "é"], [[-5, Decimal("-1E+2"), "-5", None, noon, 'a,"b"\nc']]))
    assert data.startswith(b"\xef\xbb\xbf")
    assert list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""))) == [
        ["'=name", "é"],
        ["-5", "-100", "'-5", "", "2026-03-04T11:00:00+00:00", 'a,"b"\nc'],
    ]


def test_a_download_streams_in_pieces_of_whole_lines():
    endless = ([n, "x" * 50] for n in itertools.count())
    pieces = list(itertools.islice(csv_lines(["n", "text"], endless), 3))
    assert all(piece.endswith(b"\r\n") and len(piece) < 100_000 for piece in pieces)
