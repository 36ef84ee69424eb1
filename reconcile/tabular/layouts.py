"""The exports that are recognised by their headers. Headers are compared as `cells.word` leaves them."""

import re
from dataclasses import dataclass, field

from reconcile.core.reasons import _
from reconcile.tabular.cells import word


def _any(names: str) -> tuple[str, ...]:
    return tuple(word(name) for name in names.split("|"))


def _columns(**names: str) -> dict[str, tuple[str, ...]]:
    return {name: _any(headers) for name, headers in names.items()}


@dataclass(frozen=True)
class Layout:
    """Besides the fields that a person can map, a layout may name these columns:

    `refund_reference` and `refund_provider_ref` replace the payment's ids in the rows whose kind matches
    `refunds`. `second_reference` is another place where our reference may be.
    """

    title: str
    columns: dict[str, tuple[str, ...]]  # for each field its headers, the best first
    needs: tuple[str, ...] = ()  # the fields without which it is not this export
    marks: tuple[str, ...] = ()  # and one of these headers
    metadata: dict[str, str] = field(default_factory=dict)  # a pattern whose group is a metadata key
    refunds: str = ""  # this and the next two are patterns for a row's kind
    reversals: str = ""
    bookkeeping: str = ""

    def kind_is(self, pattern: str, kind: str) -> bool:
        return bool(pattern and re.search(pattern, word(kind)))


STRIPE_BALANCE = Layout(
    _("Stripe balance report"),
    _columns(
        provider_ref="source_id|source",
        amount="gross|amount",
        currency="currency",
        date="created|created date",
        kind="reporting_category|type",
    ),
    needs=("amount", "kind"),
    marks=_any("balance_transaction_id|reporting_category|available on"),
    metadata={
        "reference": r"(?:paymentmetadata(.+)|(.+)metadata)",
        "refund_reference": r"refundmetadata(.+)",
    },
    refunds="refund",
    reversals="failure",
    bookkeeping="fee$|^payout|^tax|^topup|reserve|^networkcost|adjustment|^contribution|^climate",
)
STRIPE_DASHBOARD = Layout(
    _("Stripe dashboard export"),
    _columns(
        provider_ref="id", status="status", amount="amount", currency="currency", date="created date|created"
    ),
    needs=("provider_ref", "amount", "date"),
    marks=("createddateutc", "createdutc", "amountrefunded", "convertedamount"),
    metadata={"reference": r"(.+)metadata"},
)
PAYPAL = Layout(
    _("PayPal activity"),
    _columns(
        reference="Invoice Number|Invoice ID|Rechnungsnummer|Numéro de facture|Número de factura"
        "|Numero fattura|Factuurnummer",
        second_reference="Custom Number|Custom Field|Zollnummer|Numéro de client|Número personalizado",
        provider_ref="Transaction ID|Transaktionscode|Numéro de transaction|Id. de transacción"
        "|Codice transazione|Transactiereferentie",
        status="Status|État|Estado|Stato",
        amount="Gross|Brutto|Avant commission|Brut|Bruto|Lordo|Amount|Betrag|Montant|Importe|Importo|Bedrag",
        currency="Currency|Währung|Devise|Divisa|Valuta",
        date="Date|Datum|Fecha|Data",
        time="Time|Uhrzeit|Heure|Hora|Orario|Ora|Tijd",
        timezone="TimeZone|Zeitzone|Fuseau horaire|Zona horaria|Fuso orario|Tijdzone",
        kind="Type|Typ|Tipo|Description|Beschreibung",
    ),
    needs=("provider_ref", "amount", "date", "time", "kind"),
    bookkeeping="hold|conversion|withdrawal|authori[sz]ation|deposit|cartitem|reserve|fee$|^invoice(sent|rec)"
    "|einbehalt|umrechnung|abbuchung|autorisierung|bankgutschrift|warenkorbartikel"
    "|autorisation|virement|suspension|retencion|retirada|blocco|prelievo|omrekening|opname",
)
ADYEN = Layout(
    _("Adyen settlement details"),
    _columns(
        reference="Merchant Reference",
        provider_ref="Psp Reference",
        refund_reference="Modification Merchant Reference",
        refund_provider_ref="Modification Reference",
        debit="Gross Debit (GC)|Gross Debit",
        credit="Gross Credit (GC)|Gross Credit",
        currency="Gross Currency",
        date="Creation Date",
        timezone="TimeZone",
        kind="Type|Journal Type",
    ),
    needs=("provider_ref", "debit", "credit", "kind"),
    refunds="refund|chargeback",
    reversals="^(refunded|settled|paidout)reversed|failed$",
    bookkeeping="fee$|payout|^balancetransfer|^invoice|^deposit|^reserve|^misccosts|^paymentcost|correct",
)
TWILIO = Layout(
    _("Twilio message log"),
    _columns(
        provider_ref="Sid|Message Sid", status="Status", date="SentDate|DateSent|Date", kind="Direction"
    ),
    needs=("provider_ref", "status"),
    marks=_any("From|To|SentDate|PriceUnit"),
    bookkeeping="^inbound|^incoming",
)
PLAIN = Layout(
    _("Plain headers"),
    _columns(
        reference="reference|our reference|ref|our ref|merchant reference|client reference"
        "|external reference|idempotency key|Referenz|referencia",
        provider_ref="provider_ref|provider reference|provider id|psp reference|transaction id|refund id"
        "|message id|id",
        status="status|state|État|estado",
        amount="amount|amount minor|amount cents|amount in cents|amount minor units|gross|gross amount"
        "|Betrag|montant|importe",
        debit="debit",
        credit="credit",
        currency="currency|currency code|ccy|Währung|devise|moneda",
        date="date|at|datetime|timestamp|created|created at|created date|transaction date|Datum|fecha",
        time="time",
        timezone="timezone|tz",
        kind="kind|type|transaction type|transaction kind|entry type|record type|event type|event|object"
        "|category|Typ|tipo",
    ),
)
PROVIDERS = (ADYEN, STRIPE_BALANCE, PAYPAL, TWILIO, STRIPE_DASHBOARD)
