"""Amounts are integer minor units with an ISO 4217 currency.

The digits come from ISO 4217, not from Babel. Babel follows CLDR, which gives the digits in everyday use:
none for HUF, IDR, COP, ALL and a dozen others where ISO has two, and none for IQD where ISO has three.
"""

from decimal import Decimal
from functools import cache

_NOT_TWO_DIGITS = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
    3: "BHD IQD JOD KWD LYD OMR TND",
    4: "CLF UYW",
}
_DIGITS = {code: count for count, codes in _NOT_TWO_DIGITS.items() for code in codes.split()}


def digits(currency: str) -> int:
    """How many decimal digits the currency's minor unit has: 2 for EUR, 0 for JPY, 3 for KWD."""
    return _DIGITS.get(currency.upper(), 2)


def is_currency(code: object) -> bool:
    """Whether this is an ISO 4217 code, current or withdrawn, in either case."""
    return isinstance(code, str) and code.isascii() and code.upper() in _codes()


def to_major(amount: int, currency: str) -> Decimal:
    """1050 EUR is Decimal("10.50"), exactly, at any size."""
    return Decimal(f"{amount:d}E-{digits(currency)}")


def format_money(amount: int, currency: str, locale: str = "en") -> str:
    """The amount as people in the locale write it, with every minor digit: €1,234.50 or 1.234,50 €.

    The locale may be a Django language code. An unknown one falls back to English.
    """
    from copy import copy

    from babel import Locale, UnknownLocaleError

    try:
        place = Locale.parse((locale or "en").replace("-", "_"))
    except (UnknownLocaleError, ValueError):
        place = Locale("en")
    pattern = copy(place.currency_formats["standard"])
    pattern.frac_prec = (digits(currency), digits(currency))
    return pattern.apply(to_major(amount, currency), place, currency=currency.upper(), currency_digits=False)


@cache
def _codes() -> frozenset[str]:
    from babel.numbers import list_currencies

    # XXX means "no currency".
    return frozenset(list_currencies() - {"XXX"})
