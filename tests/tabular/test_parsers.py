"""Amounts and dates: examples, then seeded properties with Babel and strftime as independent writers."""

from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from babel.dates import format_date
from babel.numbers import format_currency, get_decimal_symbol
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from reconcile.tabular import Unreadable
from reconcile.tabular.amounts import Amounts
from reconcile.tabular.dates import LANGUAGES, Dates, to_iso

DIGITS = {"EUR": 2, "USD": 2, "GBP": 2, "INR": 2, "JPY": 0, "KWD": 3}
LOCALES = ["en_US", "en_IN", "de_DE", "de_CH", "fr_FR", "es_ES", "nl_NL", "sv_SE", "pt_BR", "ja_JP", "pl_PL"]
FORMATS = {
    "%Y-%m-%d %H:%M:%S": "",
    "%Y-%m-%dT%H:%M:%S%z": "",
    "%Y/%m/%d %I:%M:%S %p": "",
    "%a, %d %b %Y %H:%M:%S %z": "",
    "%B %d, %Y at %I:%M:%S%p": "",
    "%H:%M:%S %Y-%m-%d": "",
    "%Y%m%dT%H%M%S": "",
    "%d/%m/%Y %H:%M:%S": "dmy",
    "%d-%m-%Y, %H:%M:%S": "dmy",
    "%d.%m.%y %H:%M:%S": "dmy",
    "%m/%d/%Y %I:%M:%S %p": "mdy",
}
amounts = st.one_of(st.integers(-(10**14), 10**14), st.integers(-999_999, 999_999))
currencies = st.sampled_from(list(DIGITS))
moments = st.integers(10**9, 3 * 10**9).map(lambda seconds: datetime.fromtimestamp(seconds, UTC))
separators = st.sampled_from([",", ";", "\t"])


def seeded(test):
    return seed(42)(settings(max_examples=300, deadline=None, database=None)(test))


@pytest.mark.parametrize(
    ("text", "currency", "amount"),
    [
        ("(1,234.50)", "USD", -123450),
        ("$(12.00)", "USD", -1200),
        ("12,50-", "EUR", -1250),
        ("−€ 5", "EUR", -500),
        ("12,- €", "EUR", 1200),
        ("5.00 DR", "GBP", -500),
        ("Rs.1,23,456.00", "INR", 12345600),
        ("１２．５", "EUR", 1250),
        ("1.2345e+03", "EUR", 123450),
        (".5", "USD", 50),
        ("1,234", "USD", 123400),
        ("500.00", "JPY", 500),
        ("$5.00 USD", "USD", 500),
        ("-", "USD", None),
    ],
)
def test_an_amount_is_read_as_people_write_it(text, currency, amount):
    assert Amounts(separator=",").parse(text, currency) == (amount, currency)


@pytest.mark.parametrize(
    "text",
    ["12,34,5", "1.2.3", "--5", "(-5)", "(5", "5 6", "1_000", "NaN", "5%", "9" * 20, "1.23457E+11", "1.5k"],
)
def test_what_is_not_an_amount_is_refused(text):
    with pytest.raises(Unreadable):
        Amounts().parse(text, "USD")


@seeded
@given(amounts, currencies, st.sampled_from(LOCALES), st.sampled_from(["standard", "accounting"]), separators)
def test_an_amount_in_any_locale_is_read_exactly_or_asked_about(amount, currency, locale, style, separator):
    text = format_currency(
        Decimal(amount).scaleb(-DIGITS[currency]), currency, locale=locale, format_type=style
    )
    mark = {".": "point", ",": "comma"}[get_decimal_symbol(locale)]
    assert Amounts(decimal_mark=mark).parse(text, currency) == (amount, currency)
    try:
        assert Amounts(separator=separator).parse(text, currency) == (amount, currency)
    except Unreadable as problem:
        assert problem.option == "decimal_mark"


@seeded
@given(st.lists(amounts, min_size=1, max_size=5), st.sampled_from(".,"))
def test_a_whole_column_of_cents_is_read_exactly(values, mark):
    cells = [f"{Decimal(value).scaleb(-2):f}".replace(".", mark) for value in values]
    assert Amounts(separator=";").column(cells, ["EUR"] * len(cells))[0] == values


@pytest.mark.parametrize(
    ("text", "at"),
    [
        ("2026-03-04T10:00:00.250Z", "2026-03-04T10:00:00.250000Z"),
        ("14:23:11 PDT 2026-04-04", "2026-04-04T21:23:11Z"),
        ("Wed Mar 04 2026 11:00:00 GMT+0100 (Central European Time)", "2026-03-04T10:00:00Z"),
        ("March 4th, 2026 12:05 a.m.", "2026-03-04T00:05:00Z"),
        ("04-Mar-26", "2026-03-04T00:00:00Z"),
        ("04.03.2026", "2026-03-04T00:00:00Z"),
        ("2026年3月4日 10:00", "2026-03-04T10:00:00Z"),
        ("20260304", "2026-03-04T00:00:00Z"),
        ("46085.5", "2026-03-04T12:00:00Z"),
        ("1772618400", "2026-03-04T10:00:00Z"),
        ("1772618400000", "2026-03-04T10:00:00Z"),
    ],
)
def test_a_date_is_read_as_people_write_it(text, at):
    assert to_iso(Dates().parse(text)) == at


@pytest.mark.parametrize(
    "text", ["10:00", "March 2026", "13/13/2026", "2026-03-04 25:00", "4 Mar", "7", "soon"]
)
def test_what_is_not_a_date_is_refused(text):
    with pytest.raises(Unreadable, match="is not a date"):
        Dates().parse(text)


@seeded
@given(moments, st.sampled_from(list(FORMATS)), st.sampled_from(["UTC", "Europe/Berlin", "Asia/Kathmandu"]))
def test_a_time_in_any_spelling_and_zone_is_read_exactly_or_asked_about(moment, spelling, zone):
    local = moment.astimezone(ZoneInfo(zone))
    if local.fold:
        return  # The hour that the clocks repeat is read as its first round, with a note.
    text = local.strftime(spelling)
    assert Dates(date_order=FORMATS[spelling], timezone=zone).column([text]) == [moment.timestamp()]
    try:
        assert Dates(timezone=zone).parse(text) == moment.timestamp()
    except Unreadable as problem:
        assert (problem.option, local.day <= 12, local.day != local.month) == ("date_order", True, True)


@seeded
@given(moments, st.sampled_from(LANGUAGES), st.sampled_from(["long", "full"]))
def test_a_date_in_words_is_read_in_each_language(moment, language, length):
    text = format_date(moment, length, locale=language)
    assert to_iso(Dates().parse(text)) == f"{moment:%Y-%m-%d}T00:00:00Z"


@seeded
@given(st.one_of(st.text(max_size=12), st.text("0123456789.,-+/:() TZe€²\n", max_size=24)))
def test_any_text_is_read_or_refused_and_never_crashes_a_parser(text):
    with suppress(Unreadable):
        assert isinstance(Amounts().column([text], ["EUR"])[0][0], int | None)
    with suppress(Unreadable):
        assert isinstance(Dates().column([text])[0], float | None)
