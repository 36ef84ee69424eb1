"""Currency codes and symbols."""

import unicodedata
from functools import lru_cache

from reconcile.core.reasons import _
from reconcile.money import is_currency
from reconcile.tabular.problems import Unreadable, quoted

# The currencies that a symbol may stand for. One that has several needs a currency column or a choice.
SYMBOLS = {
    symbol: codes.split()
    for symbols, codes in {
        "$": "USD CAD AUD NZD SGD HKD MXN ARS CLP COP TWD BRL UYU DOP JMD TTD BBD BSD BZD BMD FJD XCD NAD",
        "£ £GB": "GBP",
        "¥": "JPY CNY",
        "KR KR.": "SEK NOK DKK ISK",
        "RS RS.": "INR PKR LKR NPR MUR",
        "€ EURO 欧元": "EUR",
        "US$ $US 美元": "USD",
        "C$ CA$ $CA": "CAD",
        "A$ AU$ $AU": "AUD",
        "NZ$": "NZD",
        "HK$ 港币 港元": "HKD",
        "S$": "SGD",
        "MX$": "MXN",
        "NT$": "TWD",
        "R$": "BRL",
        "円 JP¥ 日元": "JPY",
        "元 CN¥ RMB 人民币 人民币元": "CNY",
        "₹": "INR",
        "₩ 원": "KRW",
        "₽": "RUB",
        "₺ TL": "TRY",
        "₪": "ILS",
        "₫": "VND",
        "₴": "UAH",
        "₦": "NGN",
        "₱": "PHP",
        "฿": "THB",
        "ZŁ": "PLN",
        "KČ": "CZK",
        "FT": "HUF",
        "LEI": "RON",
        "FR. SFR.": "CHF",
        "RM": "MYR",
        "RP": "IDR",
        "KD": "KWD",
        "R": "ZAR",
    }.items()
    for symbol in symbols.split()
}


def currencies_of(unit: str) -> list[str]:
    return SYMBOLS.get(unit) or ([unit] if is_currency(unit) else [])


@lru_cache(maxsize=512)
def parse_currency(text: str) -> str:
    unit = unicodedata.normalize("NFKC", text).strip(" \t\x00").upper()
    codes = currencies_of(unit)
    if unit and len(codes) != 1:
        raise Unreadable(_("%(cell)s is not an ISO 4217 currency code, such as USD.", cell=quoted(text)))
    return codes[0] if unit else ""
