"""The exports that are recognised by their headers."""

from dataclasses import replace

from reconcile.core.reasons import _
from reconcile.tabular.categories import USUAL_KINDS
from reconcile.tabular.layouts import Layout

_OUR_OWN = "reference|provider_ref"  # A file with these headers was made by hand, whatever it resembles.

STRIPE_BALANCE = Layout(
    _("Stripe balance report"),
    columns={
        "provider_ref": "source_id|source",
        "entry": "balance_transaction_id|id",
        "amount": "gross|amount",
        "currency": "currency",
        "own_amount": "customer_facing_amount",
        "own_currency": "customer_facing_currency",
        "date": "created|created date",
        "kind": "reporting_category|type",
        "text": "description",
    },
    needs="amount|kind",
    marks="balance_transaction_id|reporting_category|available on",
    unless=_OUR_OWN,
    metadata={
        "reference": r"(?:paymentmetadata(.+)|(.+)metadata)",
        "refund_reference": r"refundmetadata(.+)",
    },
    kinds={
        "fee": "*fee|tax*|network_cost*|contribution*|climate*",
        "dispute": "dispute*|adjustment",  # The older history calls a chargeback an adjustment.
        "transfer": "payout*|topup*|*reserve*|*adjustment*|advance*|anticipation*|currency_conversion"
        "|*hold|*release|*unreconciled*|obligation*",
        "reversal": "*failure*|*reversal|transfer_refund|transfer_cancel",
        "refund": "*refund",
        "payment": "*",
    },
    refunds="refund*|payment_refund",
    failures="*failure*",
)
STRIPE_DASHBOARD = Layout(
    _("Stripe dashboard export"),
    columns={
        "provider_ref": "id",
        "status": "status",
        "amount": "amount",
        "currency": "currency",
        "date": "created date|created",
        "text": "description",
    },
    needs="provider_ref|amount|date",
    marks="Created date (UTC)|Created (UTC)|Amount Refunded|Converted Amount",
    unless=_OUR_OWN,
    metadata={"reference": r"(.+)metadata"},
    statuses={"uncaptured": "accepted"},
    signed=False,  # Refunds and payouts are exported with the same headers, and are positive too.
)
PAYPAL = Layout(
    _("PayPal activity"),
    columns={
        "reference": "Invoice Number|Invoice ID|Rechnungsnummer|Numéro de facture|N° de facture"
        "|Identifiant de facture|Número de factura|Id. de factura|Numero fattura|N° ordine commerciante"
        "|Factuurnummer|Factuurreferentie",
        "second_reference": "Custom Number|Custom Field|Zollnummer|Numéro de client|Número personalizado",
        "provider_ref": "Transaction ID|Transaktionscode|Numéro de transaction|N° de transaction"
        "|Id. de transacción|Codice transazione|Transactiereferentie|Transactie-ID",
        "status": "Status|État|Estado|Stato",
        "amount": "Gross|Brutto|Avant commission|Brut|Bruto|Lordo|Amount|Betrag|Montant|Importe|Importo"
        "|Bedrag",
        "currency": "Currency|Währung|Devise|Divisa|Valuta",
        "date": "Date|Datum|Fecha|Data",
        "time": "Time|Uhrzeit|Heure|Hora|Orario|Ora|Tijd",
        "timezone": "TimeZone|Zeitzone|Fuseau horaire|Zona horaria|Fuso orario|Tijdzone",
        "kind": "Type|Typ|Tipo|Description|Beschreibung|Descripción|Descrizione|Omschrijving",
    },
    needs="provider_ref|amount|date|time|kind",
    marks="Gross|Brutto|TimeZone|Zeitzone|Fuseau horaire|Zona horaria|Fuso orario|Tijdzone",
    unless=_OUR_OWN,
    kinds={
        "fee": "*fee|fee*|*Gebühr*|frais*|tarifa*|comisión*|tariffa*|*kosten",
        "transfer": "*hold*|*release*|*conversion*|*withdraw*|*authorization*|*authorisation*|*deposit*"
        "|*cart item*|*reserve*|invoice sent|invoice received|request*|order|*transfer to*|auto-sweep"
        "|add funds*|charge from*"
        "|*Einbehalt*|*Freigabe*|*Umrechnung*|*Abbuchung*|*Autorisierung*|*Bankgutschrift*|*Warenkorb*"
        "|*autorisation*|*virement*|*suspension*|*retrait*|*blocage*|*approvisionnement*"
        "|*retención*|*liberación*|*retirada*|*autorización*"
        "|*blocco*|*prelievo*|*trasferimento*|*bonifico*|*autorizzazione*"
        "|*omrekening*|*opname*|*storting*|*autorisatie*|*vastgehouden*|*vrijgave*",
        "dispute": USUAL_KINDS["dispute"] + "|*rétrofacturation*|*litige*|*terugvordering*",
        "reversal": USUAL_KINDS["reversal"] + "|*annulation*|*cancelación*|*anulación*|*terugboeking*",
        "refund": USUAL_KINDS["refund"],
        "payment": "*pay*|*Zahlung*|*paiement*|*pago*|*pagamento*|*betaling*|*donation*|*checkout*",
    },
)
PAYPAL_REPORT = Layout(
    _("PayPal transaction or settlement report"),
    columns={
        "reference": "Invoice ID",
        "second_reference": "Custom Field",
        "provider_ref": "Transaction ID",
        "status": "Transactional Status",
        "amount": "Gross Transaction Amount",
        "direction": "Transaction Debit or Credit",
        "currency": "Gross Transaction Currency",
        "date": "Transaction Initiation Date",
        "kind": "Transaction Event Code",
    },
    needs="provider_ref|amount|direction|currency",
    kinds={
        "payment": "T00*|T0500|T0501|T1000|T3000",
        "fee": "T01*|T1108|T1109",
        "refund": "T1107|T1113|T1115",
        "dispute": "T1201|T1202|T1205|T1207|T1208",
        "reversal": "T1100|T1102|T1106|T1112|T1114|T1116|T1118|T1119",
        "transfer": "T*",
    },
    # V and F are payments that were given back, wholly or in part, in rows of their own.
    statuses={"S": "done", "V": "done", "F": "done", "P": "accepted", "D": "failed"},
    units="hundredths",
    only={"CH": "SB"},
)
ADYEN = Layout(
    _("Adyen settlement details"),
    columns={
        "reference": "Merchant Reference",
        "provider_ref": "Psp Reference",
        "refund_reference": "Modification Merchant Reference",
        "refund_provider_ref": "Modification Reference",
        "entry": "Modification Reference",
        "debit": "Gross Debit (GC)|Gross Debit",
        "credit": "Gross Credit (GC)|Gross Credit",
        "currency": "Gross Currency",
        "date": "Creation Date",
        "timezone": "TimeZone",
        "kind": "Type|Journal Type",
    },
    needs="provider_ref|debit|credit|kind",
    kinds={
        "fee": "*Fee|Invoice*|MiscCosts|PaymentCost*",
        "transfer": "*Payout*|BalanceTransfer*|Deposit*|Reserve*|*Correct*",
        "dispute": "*Chargeback*",
        "reversal": "*Reversed|*Failed",
        "refund": "*Refund*",
        "payment": "*",
    },
    refunds="*Refund*|*Chargeback*",
    failures="RefundedReversed|SettledReversed|PaidOutReversed|*Failed",
    blank="<auto>",
)
# It has a row for each step of a payment. The one that sends it for settlement stands for the payment.
ADYEN_ACCOUNTING = Layout(
    _("Adyen payment accounting report"),
    columns={
        "reference": "Merchant Reference",
        "provider_ref": "Psp Reference",
        "refund_reference": "Modification Merchant Reference",
        "refund_provider_ref": "Modification Psp Reference",
        "entry": "Modification Psp Reference",
        "amount": "Main Amount",
        "currency": "Main Currency",
        "own_amount": "Captured (PC)",
        "own_currency": "Payment Currency",
        "date": "Booking Date",
        "timezone": "TimeZone",
        "kind": "Record Type",
    },
    needs="provider_ref|amount|kind",
    kinds={
        "payment": "SentForSettle|Refused",
        "refund": "SentForRefund",
        "dispute": "*Chargeback*",
        "reversal": "*Reversed|*Failed",
        "fee": "*Fee",
        "transfer": "*",
    },
    refunds="*Refund*|*Chargeback*",
    failures="Refused|RefundedReversed|SettledReversed|*Failed",
    outgoing="SentForRefund|Refunded|Chargeback|SecondChargeback|CaptureFailed|SettledReversed",
    blank="<auto>",
)
BRAINTREE = Layout(
    _("Braintree transactions"),
    columns={
        "reference": "Order ID",
        "provider_ref": "Transaction ID",
        "status": "Transaction Status",
        "amount": "Amount Submitted For Settlement",
        "currency": "Currency ISO Code",
        "date": "Created Datetime",
        "timezone": "Created Timezone",
        "kind": "Transaction Type",
    },
    needs="provider_ref|status|amount|kind",
    kinds={"payment": "sale", "refund": "credit"},
    outgoing="credit",
    statuses={
        **dict.fromkeys(["authorized", "submitted_for_settlement", "settlement_pending"], "accepted"),
        **dict.fromkeys(["processor_declined", "gateway_rejected", "settlement_declined"], "failed"),
        "settling": "accepted",
        "authorization_expired": "failed",
    },
    date_order="mdy",
)
SQUARE = Layout(
    _("Square transactions"),
    columns={
        "reference": "Order Reference ID",
        "provider_ref": "Payment ID",
        "entry": "Transaction ID",
        "status": "Transaction Status",
        "amount": "Total Collected",
        "date": "Date",
        "time": "Time",
        "timezone": "Time Zone",
        "kind": "Event Type",
        "text": "Description",
    },
    needs="provider_ref|amount|date",
    currency="USD",
)
_CHECKOUT_KINDS = {
    "fee": "*Fee*|*Tax|Network Token*|Account Updater|Void|Authorization|Card Verification|Authentication",
    "transfer": "*Reserve*|Merchant Payout|*Adjustment*|Top Up|*Balance*",
    "dispute": "*Chargeback*|*Dispute*",
    "refund": "*Refund",
    "payment": "Charge|*Capture|Card Payout|Bank Payout",
}
CHECKOUT_ACTIONS = Layout(
    _("Checkout.com financial actions"),
    columns={
        "reference": "Reference",
        "provider_ref": "Payment ID",
        "refund_provider_ref": "Action ID",
        "entry": "Action ID",
        "amount": "Holding Currency Amount",
        "currency": "Holding Currency",
        "own_amount": "Processing Currency Amount",
        "own_currency": "Processing Currency",
        "date": "Processed On",
        "kind": "Breakdown Type",
    },
    needs="provider_ref|amount|kind",
    kinds=_CHECKOUT_KINDS,
    rounded=True,
)
CHECKOUT_SETTLEMENT = Layout(
    _("Checkout.com settlement breakdown"),
    columns={
        "reference": "Reference",
        "provider_ref": "Payment ID",
        "amount": "Gross In Holding Currency",
        "currency": "Holding Currency",
        "own_amount": "Gross In Processing Currency",
        "own_currency": "Processing Currency",
        "date": "Processed On",
        "kind": "Type",
    },
    needs="provider_ref|amount|kind",
    kinds=_CHECKOUT_KINDS,
    rounded=True,
)
WECHAT_TRADES = Layout(
    _("WeChat Pay trade bill"),
    columns={
        "reference": "商户订单号",
        "provider_ref": "微信订单号|微信支付单号",
        "status": "交易状态",
        "amount": "订单金额|总金额|交易金额|应结订单金额",
        "refund_reference": "商户退款单号",
        "refund_provider_ref": "微信退款单号",
        "refund_status": "退款状态",
        "refund_amount": "申请退款金额|退款金额",
        "currency": "货币种类",
        "date": "交易时间",
        "kind": "交易状态",
    },
    needs="reference|provider_ref|amount",
    kinds={"refund": "REFUND|*退款*", "reversal": "REVOKED|*撤销*", "payment": "*"},
    refunds="REFUND|REVOKED",
    outgoing="REFUND|REVOKED",
    statuses={"买家已支付": "done"},
    currency="CNY",
    timezone="Asia/Shanghai",
    summary={
        "credit": "订单总金额|总交易额|应结订单总金额",
        "debit": "申请退款总金额|退款总金额|总退款金额",
    },
)
WECHAT_FUNDS = Layout(
    _("WeChat Pay fund bill"),
    columns={
        "reference": "业务凭证号",
        "provider_ref": "微信支付业务单号",
        "entry": "资金流水单号",
        "amount": "收支金额",
        "direction": "收支类型",
        "date": "记账时间",
        "kind": "业务类型|业务名称",
    },
    needs="provider_ref|amount|direction",
    kinds={
        "fee": "*手续费*",
        "transfer": "*提现*|*充值*|*结算*|*冻结*|*解冻*",
        "refund": "*退款*",
        "payment": "交易|*付款*|*转账*",
    },
    currency="CNY",
    timezone="Asia/Shanghai",
    summary={"credit": "收入金额", "debit": "支出金额"},
)
WECHAT_WALLET = Layout(
    _("WeChat Pay wallet bill"),
    columns={
        "reference": "商户单号",
        "provider_ref": "交易单号",
        "status": "当前状态",
        "amount": "金额",
        "direction": "收/支",
        "date": "交易时间",
        "kind": "交易类型",
    },
    needs="provider_ref|status|amount|direction",
    kinds={"refund": "*退款*", "transfer": "*零钱*|*理财通*|*还款*", "payment": "*"},
    statuses=dict.fromkeys(
        ["已存入零钱", "已转账", "已收钱", "朋友已收钱", "对方已收钱", "提现已到账", "已全额退款"], "done"
    ),
    currency="CNY",
    timezone="Asia/Shanghai",
    blank="/",
)
ALIPAY_TRADES = Layout(
    _("Alipay trade bill"),
    columns={
        "reference": "商户订单号",
        "provider_ref": "支付宝交易号",
        "refund_reference": "退款批次号/请求号|退款批次号",
        "refund_provider_ref": "",  # A refund has no id of its own, and must not be taken for its payment.
        "amount": "订单金额",
        "date": "完成时间|创建时间",
        "kind": "业务类型",
    },
    needs="provider_ref|amount|kind",
    outgoing="退款",
    currency="CNY",
    timezone="Asia/Shanghai",
)
ALIPAY_FUNDS = Layout(
    _("Alipay account bill"),
    columns={
        "reference": "商户订单号",
        "provider_ref": "业务流水号",
        "entry": "账务流水号",
        "credit": "收入金额（+元）",
        "debit": "支出金额（-元）",
        "date": "发生时间",
        "kind": "业务类型",
    },
    needs="entry|credit|debit",
    kinds={
        "fee": "*收费*|*退费*|*服务费*",
        "transfer": "*提现*|*充值*|*冻结*|*解冻*|*保证金*",
        "refund": "*退款*",
        "payment": "在线支付|交易付款|转账",
    },
    currency="CNY",
    timezone="Asia/Shanghai",
)
ALIPAY_WALLET = Layout(
    _("Alipay wallet bill"),
    columns={
        "reference": "商家订单号",
        "provider_ref": "交易订单号|交易号",
        "status": "交易状态",
        "amount": "金额",
        "direction": "收/支",
        "date": "交易时间|交易创建时间",
        "kind": "交易分类",
    },
    needs="provider_ref|amount|direction",
    marks="商品说明|交易来源地",
    kinds={"refund": "退款", "transfer": "投资理财|账户存取"},
    statuses={"等待确认收货": "accepted", "等待对方发货": "accepted"},
    currency="CNY",
    timezone="Asia/Shanghai",
)
TWILIO = Layout(
    _("Twilio message log"),
    columns={
        "provider_ref": "Sid|Message Sid",
        "status": "Status",
        "date": "SentDate|DateSent|Date",
        "kind": "Direction",
    },
    needs="provider_ref|status",
    marks="From|To|SentDate|PriceUnit",
    unless=_OUR_OWN,
    kinds={"transfer": "inbound*|incoming*", "payment": "*"},
)
PROVIDERS = (
    *(ADYEN, ADYEN_ACCOUNTING, BRAINTREE, CHECKOUT_ACTIONS, CHECKOUT_SETTLEMENT, SQUARE, PAYPAL_REPORT),
    *(WECHAT_TRADES, WECHAT_FUNDS, WECHAT_WALLET, ALIPAY_TRADES, ALIPAY_FUNDS, ALIPAY_WALLET),
    *(STRIPE_BALANCE, PAYPAL, TWILIO, STRIPE_DASHBOARD),
)

_CHINESE_AMOUNT = "交易金额|订单金额|金额|发生额|交易金额(分)|订单金额(分)|金额(分)"
_CHINESE_DEBIT = "支出金额|取出金额|转出金额|借方金额|借方发生额|支出"
_CHINESE_CREDIT = "收入金额|存入金额|转入金额|贷方金额|贷方发生额|收入|存入"

# Any other table.
PLAIN = Layout(
    _("Plain headers"),
    columns={
        "reference": "reference|our reference|ref|our ref|merchant reference|client reference"
        "|external reference|external identifier|idempotency key|end to end id|payment reference"
        "|merchant order id|Referenz|Kundenreferenz (End-to-End)|referencia"
        "|商户订单号|商家订单号|商户单号|商家单号|订单号|参考号",
        "provider_ref": "provider_ref|provider reference|provider id|psp reference|transaction id|refund id"
        "|message id|id|payment id|N° de transaction|交易单号|交易号|交易订单号|交易流水号|流水号",
        "status": "status|state|État|estado|交易状态|支付状态|订单状态|当前状态|状态",
        "amount": "amount|amount minor|amount cents|amount in cents|amount minor units|gross|gross amount"
        "|transaction amount|amount (total)|billing amount|Betrag|montant|importe|importo|bedrag"
        f"|{_CHINESE_AMOUNT}",
        "debit": f"debit|debit amount|money out|paid out|withdrawal|withdrawals|Soll|{_CHINESE_DEBIT}",
        "credit": f"credit|credit amount|money in|paid in|deposit|deposits|Haben|{_CHINESE_CREDIT}",
        "direction": "debit/credit|credit/debit|debit or credit|credit debit indicator|dr/cr|cr/dr|d/c|c/d"
        "|Soll/Haben|Af Bij|收/支|收支类型|借贷标志|借/贷|收支方向",
        "currency": "currency|currency code|ccy|Währung|devise|monnaie|Monn.|moneda|divisa|Munt"
        "|币种|币别|货币|货币种类",
        "date": "date|at|datetime|timestamp|created|created at|created date|creation date|transaction date"
        "|booking date|posting date|posted date|date posted|value date|Buchungstag|Buchungsdatum|Datum"
        "|date de valeur|fecha|交易日期|交易日|记账日期|日期|交易时间|完成时间|交易成功时间"
        "|支付时间|创建时间|created on|started date|date started|date opération|date d'opération",
        "time": "time|transaction time|Uhrzeit|heure|hora|交易时间|记账时间|时间",
        "timezone": "timezone|tz|时区",
        "kind": "kind|type|transaction type|transaction kind|entry type|record type|event type|event|object"
        "|category|Typ|tipo|业务类型|交易类型|类型",
        "text": "description|desc|transaction description|narrative|details|memo|label|reason|note|notes"
        "|remittance information|Verwendungszweck|VWZ|libellé|concepto|descrizione|causale|omschrijving"
        "|mededelingen|摘要|交易摘要|客户摘要|附言|交易附言|交易描述|交易说明|交易详情|用途|备注",
    },
    signed=False,
    is_plain=True,
)
PLAIN_CHINESE = replace(
    PLAIN,
    marks=f"{_CHINESE_AMOUNT}|{_CHINESE_DEBIT}|{_CHINESE_CREDIT}",
    currency="CNY",
    timezone="Asia/Shanghai",
)
