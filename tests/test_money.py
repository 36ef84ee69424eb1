from decimal import Decimal

import pytest

from reconcile.money import digits, format_money, is_currency, to_major


@pytest.mark.parametrize(
    ("currency", "count"),
    [("EUR", 2), ("jpy", 0), ("KWD", 3), ("CLF", 4), ("HUF", 2), ("IDR", 2), ("IQD", 3), ("ISK", 0)],
)
def test_digits_follow_iso_4217_even_where_everyday_use_differs(currency, count):
    assert digits(currency) == count


def test_only_iso_codes_are_currencies():
    assert all(map(is_currency, ["USD", "eur", "HRK"]))
    assert not any(map(is_currency, ["", "US", "ABC", "XXX", "uſd", None, 840]))


def test_major_units_are_exact_at_any_size():
    assert str(to_major(-1050, "EUR")) == "-10.50"
    assert str(to_major(500, "JPY")) == "500"
    assert to_major(10**40 + 1, "KWD") == Decimal("1" + "0" * 37 + ".001")


@pytest.mark.parametrize(
    ("amount", "currency", "locale", "text"),
    [
        (123450, "EUR", "en", "€1,234.50"),
        (123450, "EUR", "de", "1.234,50\xa0€"),
        (-500, "jpy", "en-us", "-¥500"),
        (1230, "IQD", "en", "IQD1.230"),
        (100050, "HUF", "en", "HUF1,000.50"),
        (100, "USD", "zz", "$1.00"),
    ],
)
def test_formatting_keeps_every_minor_digit(amount, currency, locale, text):
    assert format_money(amount, currency, locale) == text
