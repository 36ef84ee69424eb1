"""What each provider's rows are about, which way their money went, and whose ids they bear."""

import csv
import io
import zipfile

import pytest

from tests.statements.files import as_csv, as_xlsx

FIELDS = "reference provider_ref amount currency category meaning"
WECHAT = """\
交易时间,微信订单号,商户订单号,交易状态,货币种类,微信退款单号,商户退款单号,退款金额,退款状态,订单金额
`2026-03-14 09:15:00,`4200001111,`ord-1,`SUCCESS,`CNY,`0,`0,`0.00,`,`18.80
`2026-03-14 10:20:00,`4200002222,`ord-2,`REFUND,`CNY,`5000003333,`back-1,`6.00,`PROCESSING,`0.00
总交易单数,退款总金额,订单总金额
`2,`6.00,`18.80
"""
ALIPAY = """\
#支付宝业务明细查询
支付宝交易号,商户订单号,业务类型,完成时间,订单金额（元）,退款批次号/请求号
2026220099\t,ord-1\t,交易\t,2026-03-14 09:15:00,50.00,\t
2026220099\t,ord-1\t,退款\t,2026-03-14 10:15:00,-12.00,back-1\t
#-----业务明细列表结束-----
#交易合计：1笔，商家实收共50.00元
"""
# Each file, the time of its first row, and its rows.
EXPORTS = {
    "WeChat Pay trade bill": (
        WECHAT,
        "2026-03-14T01:15:00Z",
        [
            ("ord-1", "4200001111", 1880, "CNY", "payment", "done"),
            ("back-1", "5000003333", -600, "CNY", "refund", "accepted"),
        ],
    ),
    "WeChat Pay fund bill": (
        "记账时间,微信支付业务单号,资金流水单号,业务类型,收支类型,收支金额(元),业务凭证号\n"
        "`2026-03-14 09:15:00,`4201,`f1,`交易,`收入,`18.80,`ord-1\n"
        "`2026-03-14 09:15:00,`4201,`f2,`扣除交易手续费,`支出,`0.11,`ord-1\n"
        "资金流水总笔数,收入笔数,收入金额,支出笔数,支出金额\n`2,`1,`18.80,`1,`0.11\n",
        "2026-03-14T01:15:00Z",
        [("ord-1", "4201", 1880, "CNY", "payment", "done"), ("ord-1", "4201", -11, "CNY", "fee", "other")],
    ),
    "WeChat Pay wallet bill": (
        "交易时间,收/支,金额(元),当前状态,交易单号,商户单号\n"
        "2026-03-14 09:15:00,支出,¥31.50,支付成功,7001,/\n",
        "2026-03-14T01:15:00Z",
        [("", "7001", -3150, "CNY", "payment", "done")],
    ),
    "Alipay trade bill": (
        ALIPAY,
        "2026-03-14T01:15:00Z",
        [
            ("ord-1", "2026220099", 5000, "CNY", "payment", "done"),
            ("back-1", "", -1200, "CNY", "refund", "done"),
        ],
    ),
    "Alipay account bill": (
        "账务流水号,业务流水号,商户订单号,发生时间,收入金额（+元）,支出金额（-元）,业务类型\n"
        "31,2026a,ord-1,2026-03-14 09:15:00,50.00,0.00,在线支付\n"
        "32,2026a,ord-1,2026-03-14 09:15:00,0.00,-0.30,收费\n",
        "2026-03-14T01:15:00Z",
        [("ord-1", "2026a", 5000, "CNY", "payment", "done"), ("ord-1", "2026a", -30, "CNY", "fee", "other")],
    ),
    "Alipay wallet bill": (
        "交易时间,交易分类,商品说明,收/支,金额,交易状态,交易订单号,商家订单号\n"
        "2026-03-14 09:15:00,日用百货,茶,支出,20.00,等待确认收货,2026b,ord-1\n",
        "2026-03-14T01:15:00Z",
        [("ord-1", "2026b", -2000, "CNY", "", "accepted")],
    ),
    "PayPal transaction or settlement report": (
        "RH,2026/03/15 02:00:00 -0700,A\n"
        "CH,Transaction ID,Invoice ID,Transaction Event Code,Transaction Initiation Date,"
        "Transaction Debit or Credit,Gross Transaction Amount,Gross Transaction Currency\n"
        "SB,7AB1,ord-1,T0001,2026/03/14 09:15:00 -0700,DR,80000,JPY\n"
        "sb,7AB2,ord-1,T1114,2026/03/14 10:15:00 -0700,CR,80000,JPY\n"
        "SB,7AB3,ord-2,T0200,2026/03/14 10:15:00 -0700,CR,535,USD\n"
        "SF,JPY,0,80000,0,0,CR\nRC,3\n",
        "2026-03-14T16:15:00Z",
        [
            ("ord-1", "7AB1", -800, "JPY", "payment", "done"),
            ("ord-1", "7AB2", 800, "JPY", "reversal", "done"),
            ("ord-2", "7AB3", 535, "USD", "transfer", "other"),
        ],
    ),
    "Adyen payment accounting report": (
        "Psp Reference,Merchant Reference,Booking Date,TimeZone,Record Type,Modification Psp Reference,"
        "Main Currency,Main Amount,Modification Merchant Reference\n"
        "P1,ord-1,2026-03-14 09:15:00,CET,Authorised,,EUR,9.00,\n"
        "P1,ord-1,2026-03-14 09:16:00,CET,SentForSettle,M1,EUR,9.00,<auto>\n"
        "P1,ord-1,2026-03-15 09:16:00,CET,SentForRefund,M2,EUR,4.00,<auto>\n",
        "2026-03-14T08:15:00Z",
        [
            ("ord-1", "P1", 900, "EUR", "transfer", "other"),
            ("ord-1", "P1", 900, "EUR", "payment", "done"),
            ("", "M2", -400, "EUR", "refund", "done"),
        ],
    ),
    "Braintree transactions": (
        "Transaction ID,Transaction Type,Transaction Status,Created Datetime,Created Timezone,"
        "Currency ISO Code,Amount Submitted For Settlement,Order ID\n"
        "b1,sale,settled,03/04/2026 09:15:00,Central Time (US & Canada),USD,9.00,ord-1\n"
        "b2,credit,settling,03/05/2026 09:15:00,Central Time (US & Canada),USD,4.00,ord-1\n",
        "2026-03-04T15:15:00Z",
        [("ord-1", "b1", 900, "USD", "payment", "done"), ("ord-1", "b2", -400, "USD", "refund", "accepted")],
    ),
    "Square transactions": (
        "Date,Time,Time Zone,Total Collected,Transaction ID,Payment ID,Event Type,Transaction Status\n"
        "2026-03-14,09:15:00,Pacific Time (US & Canada),$8.00,t1,p1,Payment,Complete\n"
        "2026-03-15,09:15:00,Pacific Time (US & Canada),-$3.00,t2,p1,Refund,Complete\n",
        "2026-03-14T16:15:00Z",
        [("", "p1", 800, "USD", "payment", "done"), ("", "p1", -300, "USD", "refund", "done")],
    ),
    "Checkout.com financial actions": (
        "Action ID,Payment ID,Reference,Processed On,Breakdown Type,"
        "Holding Currency,Holding Currency Amount\n"
        "act_1,pay_1,ord-1,2026-03-14T09:15:00.000,Capture,GBP,100\n"
        "act_1,pay_1,ord-1,2026-03-14T09:15:00.000,Scheme Variable Fee,GBP,-0.12750000\n"
        "act_2,pay_1,ord-1,2026-03-15T09:15:00.000,Partial Refund,GBP,-8\n",
        "2026-03-14T09:15:00Z",
        [
            ("ord-1", "pay_1", 10000, "GBP", "payment", "done"),
            ("ord-1", "pay_1", -13, "GBP", "fee", "other"),
            ("ord-1", "act_2", -800, "GBP", "refund", "done"),
        ],
    ),
    "Checkout.com settlement breakdown": (
        "Type,Payment ID,Reference,Processed On,Holding Currency,Gross In Holding Currency\n"
        "Charge,pay_1,ord-1,2026-03-14T09:15:00.000,USD,50\n"
        "Charge,pay_2,ord-2,2026-03-14T09:16:00.000,USD,0\n",
        "2026-03-14T09:15:00Z",
        [("ord-1", "pay_1", 5000, "USD", "payment", "done"), ("ord-2", "pay_2", 0, "USD", "fee", "other")],
    ),
}
SAVED_AGAIN = {
    "as it is": as_csv,
    "Chinese Windows": lambda table: as_csv(table).encode("gb18030"),
    "Unicode text": lambda table: as_csv(table, delimiter="\t").encode("utf-16"),
    "padded rows": lambda table: as_csv([row + [""] * (12 - len(row)) for row in table], delimiter=";"),
    "workbook": lambda table: as_xlsx(Data=table),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
@pytest.mark.parametrize("title", EXPORTS)
def test_an_export_is_read_with_no_choices(rows, title, how):
    text, first, expected = EXPORTS[title]
    found = rows(SAVED_AGAIN[how](list(csv.reader(text.splitlines()))))
    assert (found.reader.title, found[0].at, found.of(FIELDS)) == (title, first, expected)
    assert "may be missing" not in found.notes


def test_a_bills_summary_shows_that_a_row_was_lost(rows):
    header, _payment, *rest = WECHAT.splitlines()
    found = rows("\n".join([header, *rest]))
    assert (found.reader.stated_totals, found.reader.totals) == ({"CNY": 1280}, {"CNY": -600})
    assert "Rows may be missing" in found.notes


def test_alipays_archive_is_read_without_its_summary(rows):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("a.csv", "门店编号,订单金额（元）,商家实收（元）\n合计,38.00,38.00\n".encode("gbk"))
        archive.writestr("b.csv", ALIPAY.replace("，", ",").encode("gbk"))
    assert rows(data.getvalue()).of("amount") == [5000, -1200]


@pytest.mark.parametrize(
    ("header", "kinds"),
    [
        (
            "Date,Time,TimeZone,Type,Currency,Gross,Transaction ID,Invoice Number",
            "Mass Pay Payment|Payment Refund|Payment Release|Mass Pay Reversal",
        ),
        (
            "Datum,Uhrzeit,Zeitzone,Typ,Währung,Brutto,Transaktionscode,Rechnungsnummer",
            "Website-Zahlung|Rückzahlung|Allgemeine Abbuchung",
        ),
        (
            "Date,Heure,Fuseau horaire,Description,Devise,Brut,N° de transaction,Numéro de facture",
            "Paiement express|Remboursement de paiement|Conversion de devise standard",
        ),
        (
            "Fecha,Hora,Zona horaria,Descripción,Divisa,Bruto,Id. de transacción,Id. de factura",
            "Pago estándar|Reembolso|Conversión de divisas",
        ),
        (
            "Data,Orario,Fuso orario,Tipo,Valuta,Lordo,Codice transazione,Numero fattura",
            "Pagamento Express Checkout|Rimborso|Trasferimento standard",
        ),
        (
            "Datum,Tijd,Tijdzone,Omschrijving,Valuta,Bruto,Transactiereferentie,Factuurreferentie",
            "Algemene betaling|Terugbetaling|Algemene opname",
        ),
    ],
)
def test_paypals_activity_is_read_in_each_language(rows, header, kinds):
    lines = [f'14/3/2026,09:15:00,Europe/Berlin,{kind},EUR,"-21,40",7AB,ord-1' for kind in kinds.split("|")]
    found = rows("\n".join([header, *lines]))
    assert set(found.of("reference provider_ref amount at")) == {
        ("ord-1", "7AB", -2140, "2026-03-14T08:15:00Z")
    }
    assert found.of("category") == ["payment", "refund", "transfer", "reversal"][: len(lines)]


def test_stripes_report_gives_the_payments_own_currency_beside_the_settled_one(rows):
    found = rows(
        "balance_transaction_id,currency,gross,reporting_category,source_id,customer_facing_amount,"
        "customer_facing_currency\n"
        "txn_1,usd,43.60,charge,ch_1,40.00,eur\ntxn_2,usd,-7.00,refund,re_1,1000,jpy\ntxn_3,usd,-1.00,fee,,,\n"
    )
    assert found.of("amount own_amount own_currency direction entry") == [
        (4360, 4000, "EUR", "in", "txn_1"),
        (-700, -1000, "JPY", "out", "txn_2"),
        (-100, None, "", "out", "txn_3"),
    ]


def test_stripes_older_history_tells_a_chargeback_from_the_charge_whose_id_it_bears(rows):
    lines = [f"txn,{kind},ch_1,-70.00,usd,2026-03-14 09:15" for kind in ("adjustment", "refund", "payout")]
    found = rows("\n".join(["id,Type,Source,Amount,Currency,Available On (UTC)", *lines]))
    assert found.of("category") == ["dispute", "refund", "transfer"]


def test_a_positive_amount_in_stripes_dashboard_may_have_gone_either_way(rows):
    found = rows("id,Amount,Currency,Created (UTC),Status\nre_1,7.00,usd,2026-03-14 09:15,succeeded\n")
    assert (found.reader.title, found.of("amount direction")) == ("Stripe dashboard export", [(700, "")])
